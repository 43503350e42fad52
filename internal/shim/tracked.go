package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

const reasonTracked = "devloop lets no test change a tracked file"

// original returns the path in the work tree for a path in a private copy. Any other path only loses its symbolic links.
func (s settings) original(path string) string {
	path = resolved(path)
	rest, inCopy := strings.CutPrefix(path, resolved(s.Copies)+"/")
	if !inCopy {
		return path
	}
	parts := strings.Split(rest, "/")
	return filepath.Join(s.Top, filepath.Join(parts[min(2, len(parts)):]...))
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// within reports whether path is dir or below it.
func within(dir, path string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// isTracked reports whether git tracks the file at an absolute path, or a file in that folder. It is false for every
// path if git tracks none of the project, which may only lie below another repository.
func (c *call) isTracked(ctx context.Context, path string) bool {
	path = resolved(path)
	if !within(c.Top, path) || !disk.Exists(path) {
		return false
	}
	if c.tracked == nil {
		c.tracked = map[string]bool{}
		if status, err := (git.Repository{Dir: c.Dir, Env: c.env}).Status(ctx); err == nil {
			c.tracked, _ = status.Tracked(ctx)
		}
		for _, file := range slices.Collect(maps.Keys(c.tracked)) {
			for dir := filepath.Dir(file); !c.tracked[dir]; dir = filepath.Dir(dir) {
				c.tracked[dir] = true
			}
		}
	}
	return c.tracked[c.Dir] && c.tracked[path]
}

// runKustomizeEdit skips the edit of a tracked kustomization.
func runKustomizeEdit(ctx context.Context, c *call) error {
	isTracked := func(name string) bool { return c.isTracked(ctx, filepath.Join(c.cwd, name)) }
	if !slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), isTracked) {
		return c.pass()
	}
	words := slices.DeleteFunc(c.args[:min(3, len(c.args))], func(arg string) bool { return strings.Contains(arg, "=") })
	return c.skip(decision{words: words, reason: reasonTracked})
}

// runInPlace runs `sed -i` or `yq -i` in a private copy if it names a tracked file. Skipping it would not do, since it
// may also edit other files, or make a backup that the suite moves back later.
func runInPlace(ctx context.Context, c *call) error {
	namesTracked := false
	for i, arg := range c.args {
		file := disk.Resolve(c.cwd, arg)
		if info, err := os.Stat(file); err == nil && !info.IsDir() && c.isTracked(ctx, file) {
			c.args[i], namesTracked = resolved(file), true
		}
	}
	if !namesTracked {
		return c.pass()
	}
	return c.runInCopy([]string{"-i"})
}

// runInCopy runs the real program in a private copy of the work tree, and then brings back what it did to untracked
// files. words name the step. Call it only after isTracked has said yes.
func (c *call) runInCopy(words []string) error {
	// With --update, the user has asked for the tests' golden files to be rewritten.
	if child.Getenv(c.env, api.EnvUpdate) != "" {
		return c.pass()
	}
	slot, lock, err := lockSlot(c.Copies)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	t := tree{top: c.Top, copy: filepath.Join(slot, filepath.Base(c.Top)), copies: c.Copies, tracked: c.tracked, before: map[string]copied{}}
	if err := t.fill(); err != nil {
		return errors.Join(fmt.Errorf("copy the work tree, so that no tracked file changes: %w", err), os.RemoveAll(slot))
	}
	c.cwd = t.redirect(c.cwd)[0]
	// The inherited PWD may lead to the work tree through a symbolic link, and Makefiles use $(PWD).
	c.args, c.env = t.redirect(c.args...), append(t.redirect(c.env...), "PWD="+c.cwd)
	runErr := c.run()
	dropped, err := t.bringBack()
	if err != nil {
		return fmt.Errorf("bring back its new files from %s: %w", t.copy, err)
	}
	// The program may have printed or stored paths in the copy. The link keeps them working. If the copy cannot be
	// removed, as when a container has left root's files in it, lockSlot passes over it.
	_ = errors.Join(os.RemoveAll(slot), os.Mkdir(slot, 0o700), os.Symlink(t.top, t.copy))
	if len(dropped) > 0 {
		reason := fmt.Sprintf("only its changes to %s, because %s", strings.Join(phrase.Few(dropped, 3), ", "), reasonTracked)
		err = c.skip(decision{words: words, reason: reason})
	}
	return cmp.Or(runErr, err)
}

// lockSlot returns an empty folder for a copy. Folders are reused, because Go's build cache goes by a package's path.
func lockSlot(copies string) (string, *flock.Flock, error) {
	if err := os.MkdirAll(copies, 0o700); err != nil {
		return "", nil, err
	}
	for n := 0; ; n++ {
		slot := filepath.Join(copies, fmt.Sprint(n))
		lock := flock.New(slot + ".lock")
		if locked, err := lock.TryLock(); err != nil {
			return "", nil, err
		} else if locked && os.RemoveAll(slot) == nil {
			return slot, lock, os.Mkdir(slot, 0o700)
		}
		_ = lock.Unlock()
	}
}
