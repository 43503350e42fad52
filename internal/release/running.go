package release

import (
	"context"
	"slices"
)

// KeepRunning gives each operator of r, which Build has just returned, its binary in the running release if that has the
// same code. One piece of code has a stock binary and may have patched ones, and to change between those would
// restart the operator for nothing. running may be nil.
func (b *Builder) KeepRunning(ctx context.Context, r, running *Release) {
	if running == nil {
		return
	}
	for i, o := range r.Operators {
		at := slices.Index(running.Names(), o.Settings.Name)
		if at >= 0 && b.compiler.whyNotPatch(o.Settings) == "" && b.compiler.sameCode(ctx, o.Program, running.Operators[at].Program) {
			r.Operators[i].Binary = running.Operators[at].Binary
			r.Operators[i].Binary.NotPatched = o.Binary.NotPatched
		}
	}
}

// sameCode reports whether two programs with different binaries have the same stock binary. It links only if
// their sources are the same, which proves nothing by itself, since not every input is watched.
func (c *compiler) sameCode(ctx context.Context, p, q Program) bool {
	if p.Source != q.Source || p.Binary.Sum == q.Binary.Sum || p.Binary.Platform != q.Binary.Platform || p.Binary.Variant != q.Binary.Variant {
		return false
	}
	first, err := c.builder.Stock(ctx, p.Binary)
	if err != nil {
		return false
	}
	second, err := c.builder.Stock(ctx, q.Binary)
	return err == nil && first.Sum == second.Sum
}

// NotPatched returns, by operator, why it has a stock binary although a patched one was wanted.
func (r *Release) NotPatched() map[string]string {
	reasons := map[string]string{}
	for _, o := range r.Operators {
		reasons[o.Settings.Name] = o.Binary.NotPatched
	}
	return reasons
}
