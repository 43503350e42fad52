package git

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// keptCheckouts is how many of a project's most recently used checkouts stay in the cache.
const keptCheckouts = 5

// Checkout returns the project's root in a copy of the commit below cache, which it makes the first time.
func (r Repository) Checkout(ctx context.Context, commit, cache string) (string, error) {
	prefix, err := r.run(ctx, nil, "rev-parse", "--show-prefix")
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
	if r.Dir, err = r.run(ctx, nil, "rev-parse", "--show-toplevel"); err != nil {
		return err
	}
	index, tree := []string{"GIT_INDEX_FILE=" + filepath.Join(work, "index")}, filepath.Join(work, "tree")
	if _, err := r.run(ctx, index, "-c", "core.splitIndex=false", "read-tree", commit); err != nil {
		return err
	}
	if _, err := r.run(ctx, index, "checkout-index", "--all", "--prefix="+tree+"/"); err != nil {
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
