// Package version gets other versions of a project out of git. It writes nothing to the
// repository: not to its work tree, its index or its list of work trees.
package version

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

// keptCheckouts is how many of a project's most recently used checkouts stay in the cache.
const keptCheckouts = 5

// Repository is the git repository that holds a project.
type Repository struct {
	// Dir is the project's root, which may be below the repository's.
	Dir string
	Env []string
}

func (r Repository) git(ctx context.Context, env []string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = r.Dir, slices.Concat(r.Env, env), &complaint
	out, err := child.Guarded(cmd).Output()
	if err != nil {
		return "", fmt.Errorf("git: %w: %s", err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// Resolve returns the commit that ref names. A branch that only origin has counts, as is usual in CI.
func (r Repository) Resolve(ctx context.Context, ref string) (string, error) {
	shallow, err := r.git(ctx, nil, "rev-parse", "--is-shallow-repository")
	if err != nil {
		return "", fmt.Errorf("%q is not under `versions` in .devloop.yaml, and cannot be looked up as a git ref: %w", ref, err)
	}
	for _, name := range []string{ref, "origin/" + ref} {
		if commit, err := r.git(ctx, nil, "rev-parse", "--verify", "--quiet", "--end-of-options", name+"^{commit}"); err == nil {
			return commit, nil
		}
	}
	if shallow == "true" {
		return "", fmt.Errorf("this shallow clone does not have %q; run `git fetch --unshallow --tags origin '+refs/heads/*:refs/remotes/origin/*'`, "+
			"or give actions/checkout `fetch-depth: 0`", ref)
	}
	return "", fmt.Errorf("%q is neither a git ref nor under `versions` in .devloop.yaml; check its spelling, or run `git fetch --tags`", ref)
}

// Checkout returns the project's root in a copy of the commit below cache, which it makes the first time.
func (r Repository) Checkout(ctx context.Context, commit, cache string) (string, error) {
	prefix, err := r.git(ctx, nil, "rev-parse", "--show-prefix")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, commit)
	if os.Chtimes(dir, time.Time{}, time.Now()) != nil {
		if err := r.export(ctx, commit, dir); err != nil {
			return "", fmt.Errorf("check out %.12s: %w", commit, err)
		}
		pruneCheckouts(cache)
	}
	root, err := filepath.EvalSymlinks(filepath.Join(dir, prefix))
	if err != nil {
		return "", fmt.Errorf("commit %.12s has no folder %s, so it is from before this project", commit, prefix)
	}
	return root, nil
}

// export goes through an index of its own, since `git archive` would leave out what is marked export-ignore.
func (r Repository) export(ctx context.Context, commit, dir string) (err error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if r.Dir, err = r.git(ctx, nil, "rev-parse", "--show-toplevel"); err != nil {
		return err
	}
	index, tree := []string{"GIT_INDEX_FILE=" + filepath.Join(work, "index")}, filepath.Join(work, "tree")
	if _, err := r.git(ctx, index, "-c", "core.splitIndex=false", "read-tree", commit); err != nil {
		return err
	}
	if _, err := r.git(ctx, index, "checkout-index", "--all", "--prefix="+tree+"/"); err != nil {
		return err
	}
	return os.Rename(tree, dir)
}

func pruneCheckouts(cache string) {
	entries, _ := os.ReadDir(cache)
	used := func(entry os.DirEntry) time.Time {
		if info, err := entry.Info(); err == nil {
			return info.ModTime()
		}
		return time.Time{}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return used(b).Compare(used(a)) })
	for _, old := range entries[min(len(entries), keptCheckouts):] {
		_ = os.RemoveAll(filepath.Join(cache, old.Name()))
	}
}
