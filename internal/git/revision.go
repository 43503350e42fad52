package git

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
)

// Revision identifies the source: a commit and any uncommitted edits. It is zero outside a git repository.
type Revision struct {
	Commit string `json:"revision,omitempty"`
	// Dirty is true if tracked files differ from the commit. Edit is then a short hash of the difference.
	Dirty bool   `json:"dirty,omitempty"`
	Edit  string `json:"edit,omitempty"`
}

// Short returns the revision for display, such as 1a2b3c4+dirty.
func (r Revision) Short() string {
	switch {
	case r.Commit == "":
		return "no revision"
	case r.Dirty:
		return fmt.Sprintf("%.7s+dirty", r.Commit)
	}
	return fmt.Sprintf("%.7s", r.Commit)
}

// Revision returns the current revision of the work tree.
func (r Repository) Revision(ctx context.Context) Revision {
	commit, ok := r.Commit(ctx, "HEAD")
	if !ok {
		return Revision{}
	}
	// Unlike `git diff`, this never rewrites the index.
	diff, err := r.run(ctx, "diff-index", "--patch", "--no-ext-diff", commit, "--")
	if err == nil && diff == "" {
		return Revision{Commit: commit}
	}
	return Revision{Commit: commit, Dirty: true, Edit: fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.TrimSpace(diff))))}
}

// Status says how the work tree differs from the commit that is checked out. Its paths are absolute.
type Status struct {
	Commit string
	// Changed are the tracked files that were edited, added or deleted, and the submodules with such files.
	Changed []string
	// Untracked are the other files and folders that git does not ignore.
	Untracked []string

	// top is the repository, with Dir at its top folder.
	top Repository
}

// Status runs `git status`. It fails outside a repository, and in a repository without commits.
func (r Repository) Status(ctx context.Context) (Status, error) {
	head, err := r.run(ctx, "rev-parse", "--show-cdup", "HEAD^{commit}")
	if err != nil {
		return Status{}, err
	}
	up, commit, _ := strings.Cut(head, "\n")
	s := Status{Commit: commit, top: Repository{Dir: filepath.Join(r.Dir, up), Env: r.Env}}
	entries, err := r.run(ctx, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=untracked")
	for entry := range strings.SplitSeq(entries, "\x00") {
		// An entry is two letters, a space and a path.
		switch {
		case strings.HasPrefix(entry, "?? "):
			s.Untracked = append(s.Untracked, filepath.Join(s.top.Dir, entry[3:]))
		case len(entry) > 3:
			s.Changed = append(s.Changed, filepath.Join(s.top.Dir, entry[3:]))
		}
	}
	return s, err
}

// Tracked returns the absolute paths of the files that git tracks, in submodules too.
func (s Status) Tracked(ctx context.Context) (map[string]bool, error) {
	names, err := s.top.run(ctx, "ls-files", "-z", "--recurse-submodules")
	tracked := map[string]bool{}
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		tracked[filepath.Join(s.top.Dir, name)] = true
	}
	return tracked, err
}

// Committed returns the content that checking out s.Commit would give the file at an absolute path. It fails if the
// commit has no such file.
func (s Status) Committed(ctx context.Context, path string) ([]byte, error) {
	name, err := filepath.Rel(s.top.Dir, path)
	if err != nil {
		return nil, err
	}
	return s.top.output(ctx, "cat-file", "--filters", s.Commit+":"+name)
}
