package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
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
		return Root{}, errorf("no %s or go.mod in %s or above it; run devloop in your operator's folder, or name that with -C", FileName, start)
	}
	path := filepath.Dir(found)
	sum := sha256.Sum256([]byte(path))
	return Root{Path: path, ID: hex.EncodeToString(sum[:4])}, nil
}

// exists counts a broken link too, so that it is reported rather than passed over.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// maxClusterName leaves room for kind's suffix within the 63 characters of a host name.
const maxClusterName = 63 - len("-control-plane")

var (
	clusterName     = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)
	notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)
)

// ClusterName returns the name of the checkout's cluster where the configuration gives none.
func (r Root) ClusterName() string {
	const prefix = "devloop-"
	folder := strings.Trim(notAlphanumeric.ReplaceAllString(strings.ToLower(filepath.Base(r.Path)), "-"), "-")
	room := maxClusterName - len(prefix) - len("-") - len(r.ID)
	folder = strings.TrimRight(folder[:min(len(folder), room)], "-")
	if folder == "" {
		return prefix + r.ID
	}
	return prefix + folder + "-" + r.ID
}
