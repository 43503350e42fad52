package scenario

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// xdgFolders are the defaults, on Linux, of the variables that name folders in the home directory.
var xdgFolders = map[string]string{
	"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state",
}

// home is a process's substitute for the user's home directory, since many suites open ~/.kube/config by its path and
// would test the user's own cluster. It links to everything else in the real one. The zero value is no substitute.
type home struct {
	dir string
	// env holds the variables to append to the process's.
	env []string
}

// newHome makes a home in which .kube/config is kubeconfig, or is missing if that is "". It makes none if the user has no
// such file, or if the entry sets HOME.
func newHome(ctx context.Context, source *config.Scenarios, env []string, kubeconfig string) (home, error) {
	own := child.Getenv(env, "HOME")
	if source.Env["HOME"] != "" || !filepath.IsAbs(own) || !disk.Exists(filepath.Join(own, ".kube", "config")) {
		return home{}, nil
	}
	// In the project, the links would lead a tool that follows them back to the project.
	dir, err := os.MkdirTemp("", "devloop-home-")
	if err != nil {
		return home{}, err
	}
	h, kube := home{dir, []string{"HOME=" + dir}}, filepath.Join(dir, ".kube")
	err = errors.Join(linkAll(own, dir, ".kube"), os.Mkdir(kube, 0o700), linkAll(filepath.Join(own, ".kube"), kube, "config"))
	if err == nil && kubeconfig != "" {
		err = os.Symlink(kubeconfig, filepath.Join(kube, "config"))
	}
	if err != nil {
		h.remove()
		return home{}, fmt.Errorf("hide ~/.kube/config from the tests: %w; to go without that, set HOME in the entry's `env`", err)
	}
	// Go's build cache and podman's database hold absolute paths, so these folders must keep theirs.
	for name, folder := range xdgFolders {
		if runtime.GOOS == "linux" && child.Getenv(env, name) == "" {
			h.env = append(h.env, name+"="+filepath.Join(own, folder))
		}
	}
	if path, err := child.Go(ctx, dir, append(slices.Clip(env), "GOTOOLCHAIN=local"), "env", "GOPATH").Output(); err == nil {
		h.env = append(h.env, "GOPATH="+strings.TrimSpace(string(path)))
	}
	return h, nil
}

// linkAll links each entry of one folder, except one, into another folder.
func linkAll(from, to, except string) error {
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if entry.Name() != except {
			err = errors.Join(err, os.Symlink(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())))
		}
	}
	return err
}

// remove follows no link.
func (h home) remove() { _ = os.RemoveAll(h.dir) }
