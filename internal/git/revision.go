package git

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
)

// Revision is a state of the source. It is zero outside a git repository.
type Revision struct {
	Commit string `json:"revision,omitempty"`
	// Dirty is whether tracked files differ from the commit, and Edit tells one such state from another.
	Dirty bool   `json:"dirty,omitempty"`
	Edit  string `json:"edit,omitempty"`
}

// Short names the revision for people.
func (r Revision) Short() string {
	switch {
	case r.Commit == "":
		return "no revision"
	case r.Dirty:
		return fmt.Sprintf("%.7s+dirty", r.Commit)
	}
	return fmt.Sprintf("%.7s", r.Commit)
}

// Revision returns the present one.
func (r Repository) Revision(ctx context.Context) Revision {
	commit, ok := r.Commit(ctx, "HEAD")
	if !ok {
		return Revision{}
	}
	// Unlike `git diff`, this never rewrites the index.
	diff, err := r.run(ctx, nil, "diff-index", "--patch", "--no-ext-diff", commit, "--")
	if err == nil && diff == "" {
		return Revision{Commit: commit}
	}
	return Revision{Commit: commit, Dirty: true, Edit: fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.TrimSpace(diff))))}
}
