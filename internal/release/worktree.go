package release

import (
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// workTree is a project's work tree at one moment. It is zero where git knows no commit.
type workTree struct {
	git.Status
	// sums holds a digest of the content of each changed file.
	sums map[string][sha256.Size]byte
}

func readWorkTree(ctx context.Context, repository git.Repository) workTree {
	status, err := repository.Status(ctx)
	if err != nil {
		return workTree{}
	}
	w := workTree{Status: status, sums: map[string][sha256.Size]byte{}}
	for _, path := range status.Changed {
		content, _ := os.ReadFile(path) // A deleted file counts as an empty one.
		w.sums[path] = sha256.Sum256(content)
	}
	return w
}

// tracksAll reports whether there is a commit, and git tracks every one of the files.
func (w workTree) tracksAll(ctx context.Context, paths []string) bool {
	if w.Commit == "" {
		return false
	}
	tracked, err := w.Tracked(ctx)
	return err == nil && !slices.ContainsFunc(paths, func(path string) bool { return !tracked[path] })
}

// hasCommitted reports whether a generator would read the same in a fresh checkout of the commit.
func (w workTree) hasCommitted(ctx context.Context, inputs watch.GeneratorInputs) bool {
	paths := inputs.Paths()
	if !w.tracksAll(ctx, paths) {
		return false
	}
	for _, path := range w.Changed {
		// A changed path that has inputs below it is a submodule, whose files cannot be compared here.
		if slices.ContainsFunc(paths, func(input string) bool { return strings.HasPrefix(input, path+"/") }) {
			return false
		}
		if inputs.Concerns(path) {
			content, _ := w.Committed(ctx, path) // An added file counts as one that was empty.
			if !inputs.SameWith(path, content) {
				return false
			}
		}
	}
	return true
}

// isUntouched reports whether the work tree is a checkout of commit, devloop's configuration aside.
func (w workTree) isUntouched(commit string) bool {
	return w.Commit == commit && !slices.ContainsFunc(slices.Concat(w.Changed, w.Untracked), func(path string) bool { return !isConfigFile(path) })
}

func isConfigFile(path string) bool {
	return filepath.Base(path) == config.FileName || filepath.Base(path) == config.LocalFileName
}

// changedSince returns the tracked files whose content is not what it was before, sorted and relative to dir.
func (w workTree) changedSince(before workTree, dir string) []string {
	var names []string
	for _, path := range slices.Concat(before.Changed, w.Changed) {
		if name, err := filepath.Rel(dir, path); err == nil && w.sums[path] != before.sums[path] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
