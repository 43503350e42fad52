// Package git reads the state of a project's git repository, and copies other revisions out of it. It never changes
// the repository's work tree, index or list of work trees.
package git

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Repository is the git repository that holds a project.
type Repository struct {
	// Dir is the project's root, which may be below the repository's.
	Dir string
	Env []string
}

func (r Repository) run(ctx context.Context, args ...string) (string, error) {
	out, err := r.output(ctx, args...)
	return strings.TrimSuffix(string(out), "\n"), err
}

func (r Repository) output(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks"}, args...)...)
	cmd.Dir, cmd.Env = r.Dir, r.Env
	out, err := child.Guarded(cmd).Output()
	if err != nil {
		return nil, fmt.Errorf("git: %w", err)
	}
	return out, nil
}

// Commit returns the hash of the commit that a branch, a tag or any other revision names.
func (r Repository) Commit(ctx context.Context, ref string) (commit string, ok bool) {
	commit, err := r.run(ctx, "rev-parse", "--verify", "--quiet", "--end-of-options", ref+"^{commit}")
	return commit, err == nil
}

// Resolve returns the commit of a version to upgrade from, or an error that says how to fetch it. It also tries
// origin/REF, because a clone in CI usually has no local branches.
func (r Repository) Resolve(ctx context.Context, ref string) (string, error) {
	shallow, err := r.run(ctx, "rev-parse", "--is-shallow-repository")
	if err != nil {
		return "", fmt.Errorf("%q is not under `versions` in .devloop.yaml, and cannot be looked up as a git ref: %w", ref, err)
	}
	for _, name := range []string{ref, "origin/" + ref} {
		if commit, ok := r.Commit(ctx, name); ok {
			return commit, nil
		}
	}
	if shallow == "true" {
		return "", fmt.Errorf("this shallow clone does not have %q; "+
			"run `git fetch --unshallow --tags origin '+refs/heads/*:refs/remotes/origin/*'`, or give actions/checkout `fetch-depth: 0`", ref)
	}
	return "", fmt.Errorf("%q is neither a git ref nor under `versions` in .devloop.yaml; check its spelling, or run `git fetch --tags`", ref)
}

// Refs returns the short names of the repository's branches and tags.
func (r Repository) Refs(ctx context.Context) ([]string, error) {
	out, err := r.run(ctx, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/tags", "refs/remotes")
	return strings.Fields(out), err
}
