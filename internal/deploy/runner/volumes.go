package runner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// followInterval is how often the mounted files are compared with the cluster. A kubelet can take a minute.
const followInterval = 2 * time.Second

// volume is the content of one of the container's mounts.
type volume struct {
	// Path is the mount's path in the container.
	Path string
	// Files are keyed by their path below it. The key "." means that a single file is mounted.
	Files map[string][]byte
	// Follows is set if the kubelet would keep the files current, which it does not do for a subPath.
	Follows bool
	// Executable is set if the pod may run any of the files.
	Executable bool
}

// mountPath returns a mount's path in a form that ".." cannot lead out of a folder that it is joined to.
func mountPath(mount corev1.VolumeMount) string { return filepath.Clean("/" + mount.MountPath) }

func volumeOf(operator manifest.Operator, mount corev1.VolumeMount) (_ corev1.Volume, found bool) {
	for _, v := range operator.Deployment.Spec.Template.Spec.Volumes {
		if v.Name == mount.Name {
			return v, true
		}
	}
	return corev1.Volume{}, false
}

// isExecutable reports whether a volume gives any of its files a mode that lets it run.
func isExecutable(v corev1.Volume) bool {
	var modes []*int32
	switch {
	case v.ConfigMap != nil:
		modes = append(modes, v.ConfigMap.DefaultMode)
	case v.Secret != nil:
		modes = append(modes, v.Secret.DefaultMode)
	case v.Projected != nil:
		modes = append(modes, v.Projected.DefaultMode)
	}
	for _, source := range manifest.Projections(v) {
		for _, item := range slices.Concat(ptr.Deref(source.ConfigMap, corev1.ConfigMapProjection{}).Items, ptr.Deref(source.Secret, corev1.SecretProjection{}).Items) {
			modes = append(modes, item.Mode)
		}
	}
	return slices.ContainsFunc(modes, func(mode *int32) bool { return ptr.Deref(mode, 0)&0o111 != 0 })
}

// volume returns what the cluster has for a mount now.
func (r resolver) volume(mount corev1.VolumeMount) (volume, error) {
	defined, found := volumeOf(r.operator, mount)
	if !found {
		return volume{}, fmt.Errorf("it mounts the volume %s, which its pod does not have", mount.Name)
	}
	sources := manifest.Projections(defined)
	v := volume{Path: mountPath(mount), Files: map[string][]byte{}, Follows: len(sources) > 0 && mount.SubPath == "", Executable: isExecutable(defined)}
	for _, source := range sources {
		content, err := r.project(source)
		if err != nil {
			return v, fmt.Errorf("volume %s: %w", mount.Name, err)
		}
		for name, data := range content {
			if below, err := filepath.Rel(filepath.Clean(mount.SubPath), name); err == nil && filepath.IsLocal(below) {
				v.Files[below] = data
			}
		}
	}
	if _, has := v.Files[manifest.TrustKey]; has && v.Path == manifest.ServiceAccountPath {
		// Wherever the manifests take this file from, it has to verify the tap.
		v.Files[manifest.TrustKey] = r.trust
	}
	return v, nil
}

func (r resolver) project(source corev1.VolumeProjection) (map[string][]byte, error) {
	if from := source.ConfigMap; from != nil {
		return r.data("ConfigMap", from.Name, from.Items, from.Optional)
	} else if from := source.Secret; from != nil {
		return r.data("Secret", from.Name, from.Items, from.Optional)
	} else if from := source.ServiceAccountToken; from != nil {
		token, err := r.token(*from)
		return map[string][]byte{from.Path: token}, err
	}
	content := map[string][]byte{}
	if source.DownwardAPI != nil {
		for _, item := range source.DownwardAPI.Items {
			value, err := r.downward(item.FieldRef, item.ResourceFieldRef)
			if err != nil {
				return nil, err
			}
			content[item.Path] = []byte(value)
		}
	}
	return content, nil
}

// writeVolumes brings the volumes below root up to date. It keeps the files that the operator has written there.
func writeVolumes(root string, volumes []volume) error {
	if err := os.MkdirAll(filepath.Join(root, "tmp"), 0o700); err != nil {
		return err
	}
	// A container that restarts gets the current files of a subPath. Remove fails for a folder that has content, which stays.
	for _, v := range volumes {
		if v.Follows {
			continue
		}
		for name := range v.Files {
			_ = os.Remove(filepath.Join(root, v.Path, name))
		}
		_ = os.Remove(filepath.Join(root, v.Path))
	}
	// A mount inside another is written first, so that it wins over the outer one's file of the same name.
	for _, v := range slices.SortedFunc(slices.Values(volumes), func(a, b volume) int { return strings.Compare(b.Path, a.Path) }) {
		if err := v.write(root); err != nil {
			return err
		}
	}
	return nil
}

// dataLink is the kubelet's name for the link to a volume's current files.
const dataLink = "..data"

// write puts the volume below root. A volume that follows the cluster has the kubelet's layout, which file watchers
// rely on: each name is a link into dataLink, and replacing that one link changes all files at once.
func (v volume) write(root string) error {
	dir := filepath.Join(root, v.Path)
	if content, single := v.Files["."]; single {
		return v.writeNew(dir, content)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if !v.Follows {
		return v.writeFiles(dir)
	}
	data, err := os.MkdirTemp(dir, time.Now().UTC().Format("..2006_01_02_15_04_05."))
	if err != nil {
		return err
	}
	previous, _ := os.Readlink(filepath.Join(dir, dataLink))
	err = v.writeFiles(data)
	if err == nil {
		err = renameio.Symlink(filepath.Base(data), filepath.Join(dir, dataLink))
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(data))
	}
	if err := linkEntries(dir, dataLink); err != nil || previous == "" {
		return err
	}
	return os.RemoveAll(filepath.Join(dir, previous))
}

func (v volume) writeFiles(dir string) error {
	for name, content := range v.Files {
		if err := v.writeNew(filepath.Join(dir, name), content); err != nil {
			return err
		}
	}
	return nil
}

// writeNew writes a private file, unless an inner mount has taken its path.
func (v volume) writeNew(path string, content []byte) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if v.Executable {
		return os.WriteFile(path, content, 0o700)
	}
	return os.WriteFile(path, content, 0o600)
}

// linkEntries gives dir a link to each entry of the folder data, a path relative to dir, and removes the links to
// entries that have gone.
func linkEntries(dir, data string) error {
	// The path is not cleaned, since data starts with ".." in a subfolder.
	entries, err := os.ReadDir(dir + "/" + data)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path, target := filepath.Join(dir, entry.Name()), filepath.Join(data, entry.Name())
		info, err := os.Lstat(path)
		if err != nil {
			err = os.Symlink(target, path)
		} else if info.IsDir() && entry.IsDir() {
			// The folder holds an inner mount.
			err = linkEntries(path, filepath.Join("..", target))
		}
		if err != nil {
			return err
		}
	}
	present, err := os.ReadDir(dir)
	for _, entry := range present {
		path := filepath.Join(dir, entry.Name())
		target, _ := os.Readlink(path)
		if _, statErr := os.Stat(path); errors.Is(statErr, fs.ErrNotExist) && filepath.Dir(target) == data {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// refresh rewrites each of the launch's volumes that differs from the cluster. As in a pod, a volume whose
// source cannot be read keeps its files.
func (r resolver) refresh(l launch) error {
	mounts, current := r.operator.Container().VolumeMounts, l
	current.Volumes = slices.Clone(l.Volumes)
	for i, old := range l.Volumes {
		if !old.Follows {
			continue
		}
		if v, err := r.volume(mounts[i]); err == nil {
			current.Volumes[i] = v
		}
	}
	r.relocateIn(current)
	for i, v := range current.Volumes {
		if maps.EqualFunc(v.Files, l.Volumes[i].Files, bytes.Equal) {
			continue
		}
		if err := v.write(r.root); err != nil {
			return err
		}
		l.Volumes[i] = v
	}
	return nil
}

// follow keeps the operator's mounted files and its tokens current, until stopFollowing is called.
func (h *host) follow(s *surroundings, l launch) {
	ctx, stop := context.WithCancel(h.life)
	done := make(chan struct{})
	h.stopFollowing = func() {
		stop()
		<-done
	}
	go func() {
		defer close(done)
		// Stop if the folder has been deleted, since a write would make it again.
		for sleep.For(ctx, followInterval) == nil && disk.Exists(s.root) {
			// Ignore a failure: the next attempt comes long before the token expires.
			_ = s.tokens.writeDefault(ctx, h.tokenFile())
			if err := s.resolver(ctx).refresh(l); err != nil {
				h.Report.NoticeOnce("the operator's mounted files could not be updated from the cluster; .devloop/debug.log has the cause")
				slog.Warn("update the operator's mounted files", "error", err)
			}
		}
	}()
}
