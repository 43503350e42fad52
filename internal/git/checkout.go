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

// Checkout copies the commit's files to a folder in cache, unless they are there, and returns the project's root in
// it.
func (r Repository) Checkout(ctx context.Context, commit, cache string) (string, error) {
	prefix, err := r.run(ctx, "rev-parse", "--show-prefix")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, commit)
	// Touching the folder marks it as recently used, and fails if it does not exist yet.
	err = os.Chtimes(dir, time.Time{}, time.Now())
	if err != nil {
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

// export writes the commit's files to dir. It uses a temporary index, because `git archive` omits files that are
// marked export-ignore.
func (r Repository) export(ctx context.Context, commit, dir string) (err error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	r.Dir, err = r.run(ctx, "rev-parse", "--show-toplevel")
	if err != nil {
		return err
	}
	r.Env = append(slices.Clone(r.Env), "GIT_INDEX_FILE="+filepath.Join(work, "index"))
	tree := filepath.Join(work, "tree")
	if _, err := r.run(ctx, "-c", "core.splitIndex=false", "read-tree", commit); err != nil {
		return err
	}
	if _, err := r.run(ctx, "checkout-index", "--all", "--prefix="+tree+"/"); err != nil {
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
