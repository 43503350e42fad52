// Package git tells which revision a project is at, and checks out others. It writes nothing to the
// repository: not to its work tree, its index or its list of work trees.
package git

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Repository is the git repository that holds a project.
type Repository struct {
	// Dir is the project's root, which may be below the repository's.
	Dir string
	Env []string
}

func (r Repository) run(ctx context.Context, env []string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = r.Dir, slices.Concat(r.Env, env), &complaint
	out, err := child.Guarded(cmd).Output()
	if err != nil {
		return "", fmt.Errorf("git: %w: %s", err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// Commit returns the one that a branch, a tag or any other revision names.
func (r Repository) Commit(ctx context.Context, ref string) (commit string, ok bool) {
	commit, err := r.run(ctx, nil, "rev-parse", "--verify", "--quiet", "--end-of-options", ref+"^{commit}")
	return commit, err == nil
}

// Resolve is Commit for a version to upgrade from. A branch that only origin has counts, as is
// usual in CI.
func (r Repository) Resolve(ctx context.Context, ref string) (string, error) {
	shallow, err := r.run(ctx, nil, "rev-parse", "--is-shallow-repository")
	if err != nil {
		return "", fmt.Errorf("%q is not under `versions` in .devloop.yaml, and cannot be looked up as a git ref: %w", ref, err)
	}
	for _, name := range []string{ref, "origin/" + ref} {
		if commit, ok := r.Commit(ctx, name); ok {
			return commit, nil
		}
	}
	if shallow == "true" {
		return "", fmt.Errorf("this shallow clone does not have %q; run `git fetch --unshallow --tags origin '+refs/heads/*:refs/remotes/origin/*'`, "+
			"or give actions/checkout `fetch-depth: 0`", ref)
	}
	return "", fmt.Errorf("%q is neither a git ref nor under `versions` in .devloop.yaml; check its spelling, or run `git fetch --tags`", ref)
}

// Refs returns the short names of the repository's branches and tags.
func (r Repository) Refs(ctx context.Context) ([]string, error) {
	out, err := r.run(ctx, nil, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/tags", "refs/remotes")
	return strings.Fields(out), err
}
