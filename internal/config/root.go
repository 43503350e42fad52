package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Root identifies a checkout.
type Root struct {
	// Path is the real path of the folder that holds the configuration, or of the Go module.
	Path string
	// ID is 8 hex digits of a hash of Path.
	ID string
}

// FindRoot looks upward from dir for a configuration file, else for a Go module. It parses
// nothing, so it works in a project whose configuration is broken.
func FindRoot(dir string) (Root, error) {
	start, err := filepath.Abs(dir)
	if err == nil {
		start, err = filepath.EvalSymlinks(start)
	}
	if err != nil {
		return Root{}, errorf("cannot use the folder %s: %v; give -C your operator's folder", dir, err)
	}
	if !isDir(start) {
		return Root{}, errorf("%s is not a folder; give -C your operator's folder", dir)
	}
	found := cmp.Or(disk.FindUp(start, FileName, LocalFileName), disk.FindUp(start, "go.mod"))
	if found == "" {
		return Root{}, errorf("no %s or go.mod in %s or above it; run devloop in your operator's folder, or name that with -C",
			FileName, start)
	}
	return rootAt(spelledAsOnDisk(filepath.Dir(found))), nil
}

// spelledAsOnDisk returns an absolute path in the case that its folders were named with. macOS takes a path in any
// case, and each spelling would give the checkout another ID.
func spelledAsOnDisk(path string) string {
	if path == filepath.Dir(path) {
		return path
	}
	parent, name := spelledAsOnDisk(filepath.Dir(path)), filepath.Base(path)
	// A folder that cannot be listed keeps the name as it was given.
	entries, _ := os.ReadDir(parent)
	if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == name }) {
		if i := slices.IndexFunc(entries, func(e os.DirEntry) bool { return strings.EqualFold(e.Name(), name) }); i >= 0 {
			name = entries[i].Name()
		}
	}
	return filepath.Join(parent, name)
}

func rootAt(path string) Root {
	sum := sha256.Sum256([]byte(path))
	return Root{Path: path, ID: hex.EncodeToString(sum[:4])}
}

// FormerRoot returns the Root that a checkout at the absolute path had before it was deleted.
func FormerRoot(path string) Root {
	// Resolve symbolic links as FindRoot did, in the part of the path that still exists.
	for existing, missing := filepath.Clean(path), ""; ; {
		resolved, err := filepath.EvalSymlinks(existing)
		if err == nil || existing == filepath.Dir(existing) {
			return rootAt(filepath.Join(spelledAsOnDisk(resolved), missing))
		}
		existing, missing = filepath.Dir(existing), filepath.Join(filepath.Base(existing), missing)
	}
}

// exists is true for a broken symbolic link too, so that reading it gives an error instead of being skipped.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// kind names each container after its cluster, and a host name has at most 63 characters.
const (
	// maxClusterName is the length of the longest cluster name.
	maxClusterName = 63 - len("-control-plane")
	// MaxBalancedClusterName is that length with several control planes, which get a load balancer.
	MaxBalancedClusterName = 63 - len("-external-load-balancer")
)

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// ClusterName returns the name of the checkout's cluster where the configuration gives none.
func (r Root) ClusterName() string { return r.ClusterNameWithin(maxClusterName) }

// ClusterNameWithin is ClusterName with the folder's name cut so that the whole fits in length.
func (r Root) ClusterNameWithin(length int) string {
	const prefix = "devloop-"
	folder := strings.Trim(notAlphanumeric.ReplaceAllString(strings.ToLower(filepath.Base(r.Path)), "-"), "-")
	room := length - len(prefix) - len("-") - len(r.ID)
	folder = strings.TrimRight(folder[:min(len(folder), room)], "-")
	if folder == "" {
		return prefix + r.ID
	}
	return prefix + folder + "-" + r.ID
}

// StateDir is the folder in which devloop keeps the project's state.
func (r Root) StateDir() string { return filepath.Join(r.Path, StateDirName) }
