package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	etcd              = "etcd"
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"

	assetsVariable = "KUBEBUILDER_ASSETS"
	// kubernetesVersion is the release to compile, unless the programs in KUBEBUILDER_ASSETS are of another.
	kubernetesVersion = "v1.37.2"
)

// programNames are in the order of starting.
var programNames = []string{etcd, apiServer, controllerManager}

var releaseVersion = regexp.MustCompile(`\bv1\.\d+\.\d+`)

func findPrograms(ctx context.Context, o Options) (map[string]string, error) {
	return Programs(ctx, o, programNames...)
}

// Programs returns the path of each of the control plane's named programs: from KUBEBUILDER_ASSETS, else from the
// cache, where it is compiled if need be. Of the options it reads Env, CacheDir and Progress.
func Programs(ctx context.Context, o Options, names ...string) (map[string]string, error) {
	paths := map[string]string{}
	var missing []string
	assets := child.Getenv(o.Env, assetsVariable)
	if assets != "" && !disk.Exists(assets) {
		return nil, fmt.Errorf("%s is %s, which does not exist; correct it, or unset it to have the programs compiled", assetsVariable, assets)
	}
	for _, name := range names {
		path := disk.Absolute(filepath.Join(assets, name))
		if assets == "" || !disk.Exists(path) {
			missing = append(missing, name)
			continue
		}
		if _, err := exec.LookPath(path); err != nil {
			return nil, fmt.Errorf("%s: %w; make it executable, or unset the variable", assetsVariable, err)
		}
		paths[name] = path
	}
	if len(missing) == 0 {
		return paths, nil
	}
	if o.CacheDir == "" {
		return nil, fmt.Errorf("there is no cache folder to compile %s into; set %s", missing[0], assetsVariable)
	}
	version, err := matchingVersion(ctx, o.Env, paths)
	if err != nil {
		return nil, err
	}
	dir := disk.Absolute(filepath.Join(o.CacheDir, "controlplane", version+"-"+runtime.GOOS+"-"+runtime.GOARCH))
	c := &compiler{o: o, version: version}
	if err := fillCache(ctx, o, dir, missing, c.compile); err != nil {
		return nil, err
	}
	for _, name := range missing {
		paths[name] = filepath.Join(dir, name)
	}
	return paths, nil
}

// matchingVersion returns the Kubernetes release to compile: that of the user's own programs, if there are any. A
// controller manager would wait for ever on APIs that an older API server lacks.
func matchingVersion(ctx context.Context, env []string, have map[string]string) (string, error) {
	for _, name := range []string{apiServer, controllerManager} {
		if have[name] == "" {
			continue
		}
		out, err := output(ctx, env, nil, have[name], "--version")
		if err != nil {
			return "", fmt.Errorf("%s: %w", assetsVariable, err)
		}
		version := releaseVersion.FindString(out)
		if version == "" {
			return "", fmt.Errorf("%s reports the version %q, which is not a Kubernetes release; put all three programs in %s, or unset it",
				have[name], lastLines(out), assetsVariable)
		}
		return version, nil
	}
	return kubernetesVersion, nil
}

// fillCache builds the named programs that dir lacks, under a lock that all devloop processes share. build writes a
// program to scratch/name, and fillCache moves it into dir once it is complete.
func fillCache(ctx context.Context, o Options, dir string, names []string, build func(_ context.Context, scratch, name string) error) error {
	lacking := func() []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return disk.Exists(filepath.Join(dir, name)) })
	}
	if len(lacking()) == 0 {
		return nil
	}
	unlock, err := lockFile(ctx, o, filepath.Join(dir, "lock"), "another devloop to compile the control plane")
	if err != nil {
		return err
	}
	defer unlock()
	scratch := filepath.Join(dir, "scratch")
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	for _, name := range lacking() {
		if err := build(ctx, scratch, name); err != nil {
			return err
		}
		if err := syncAndRename(filepath.Join(scratch, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// syncAndRename renames a file after syncing it, so that a power cut cannot leave a truncated program.
func syncAndRename(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(from, to)
}
