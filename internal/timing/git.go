package timing

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os/exec"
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

// Git is the repository that holds a folder. Env is the environment of the git command.
type Git struct {
	Dir string
	Env []string
}

func (g Git) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks"}, args...)...)
	cmd.Dir, cmd.Env = g.Dir, g.Env
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}

// Resolve returns the commit that a branch, a tag or any other revision names.
func (g Git) Resolve(ctx context.Context, ref string) (commit string, ok bool) {
	commit, err := g.run(ctx, "rev-parse", "--verify", "--quiet", "--end-of-options", ref+"^{commit}")
	return commit, err == nil
}

// Revision returns the present one.
func (g Git) Revision(ctx context.Context) Revision {
	commit, ok := g.Resolve(ctx, "HEAD")
	if !ok {
		return Revision{}
	}
	// Unlike `git diff`, this never rewrites the index.
	diff, err := g.run(ctx, "diff-index", "--patch", "--no-ext-diff", commit, "--")
	if err == nil && diff == "" {
		return Revision{Commit: commit}
	}
	return Revision{Commit: commit, Dirty: true, Edit: fmt.Sprintf("%.4x", sha256.Sum256([]byte(diff)))}
}
