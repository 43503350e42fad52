package version

import (
	"context"
	"strings"
)

// Refs returns the short names of the repository's branches and tags.
func (r Repository) Refs(ctx context.Context) ([]string, error) {
	out, err := r.git(ctx, nil, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/tags", "refs/remotes")
	return strings.Fields(out), err
}
