package build

import (
	"context"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Go prepares a go command that runs in dir, and that dies with ctx, compilers and all.
func Go(ctx context.Context, dir string, env []string, args ...string) (*child.Cmd, error) {
	goTool, err := child.FindGo(env)
	if err != nil {
		return nil, err
	}
	return child.Group(ctx, dir, mergeEnv(env, []string{"PWD=" + dir}), goTool, args...), nil
}

// Flags returns the flags with which Compile builds r. Another build that has them, and GoEnv,
// shares its cache.
func (b *Builder) Flags(r Recipe, debug bool) []string {
	return buildFlags(r, debug, mergeEnv(b.opts.Env, r.Env))
}

// Explain words the output of a failed go command that ran in dir with env.
func (b *Builder) Explain(output, dir string, env []string) *Error {
	return compileError(output, dir, b.opts.Dir, child.Getenv(env, "CGO_ENABLED") == "1")
}
