package release

import (
	"cmp"
	"context"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// Patched reports whether an operator's binary is a patched one. No other program of a release ever is.
func (r *Release) Patched() bool {
	return slices.ContainsFunc(r.Operators, func(o Operator) bool { return o.Binary.Patch != nil })
}

// Stock returns a copy of r with the stock binary of each patched one, or r itself if it has none. From then on,
// Build returns those stock binaries for the same code. Stock reports no stage.
func (b *Builder) Stock(ctx context.Context, r *Release) (*Release, error) {
	if !r.Patched() {
		return r, nil
	}
	stock := *r
	stock.Operators = slices.Clone(r.Operators)
	for i, o := range r.Operators {
		binary, err := b.compiler.stock(ctx, o.Binary)
		if err != nil {
			return nil, inStage(api.StageBuild, err)
		}
		stock.Operators[i].Binary = binary
	}
	return &stock, nil
}

// Prepare does the work that lets later saves of r's operators be patched. Without it, no build is patched. It returns
// at once when ctx ends, and is cheap if there is nothing to do. The result says, by operator, why its saves get stock
// binaries, and lacks those whose saves are patched.
func (b *Builder) Prepare(ctx context.Context, r *Release) (notPatched map[string]string) {
	notPatched = map[string]string{}
	for _, o := range r.Operators {
		reason := b.compiler.whyNotPatch(o.Settings)
		reason = cmp.Or(reason, b.compiler.prepare(ctx, o.Settings.Main, b.compiler.targetFor(o.Settings), reason == ""))
		if reason != "" {
			notPatched[o.Settings.Name] = reason
		}
	}
	return notPatched
}

// whyNotPatch returns the setting that rules out a patched binary for an operator, or "".
func (c *compiler) whyNotPatch(o config.Operator) string {
	switch {
	case c.ws.project.Build.NoShortcuts:
		return "build.shortcuts is false"
	case o.Mode == config.ModeDebug:
		return "the debugger needs debugging information"
	case o.Variant.Instrumented():
		return "the build is for " + o.Variant.String()
	case o.Mode == config.ModePod && o.Reload == config.ReloadImage:
		return "each reload makes an image"
	case c.targetFor(o).platform.OS != "linux":
		return "only a program for Linux can be patched"
	}
	return ""
}
