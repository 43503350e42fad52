package build

import (
	"context"
	"errors"
	"runtime/debug"

	"github.com/devloop-k8s/devloop/internal/relink"
)

// Prepare does the work that makes later saves quick, given the request of the latest build: it learns the calls for all
// the user's packages, and with MayPatch it indexes a base. It returns at once when ctx ends, and is cheap if there is
// nothing to do.
//
// It returns why no save can be patched, or "". Any other failure only makes the next save slower.
func (b *Builder) Prepare(ctx context.Context, request Request) (notPatched string) {
	job, err := b.newJob(ctx, request)
	if err != nil {
		return ""
	}
	s, why := newShortcut(job)
	if s == nil {
		return why
	}
	r := b.open(s.key)
	defer r.mu.Unlock()
	if s.Inputs.Unchanged() && r.updatePlan(ctx, s) == nil && r.completePlan(ctx, s) == nil && s.MayPatch {
		r.renewBase(ctx, s)
	}
	if ctx.Err() == nil {
		// An idle process would keep the memory for minutes.
		debug.FreeOSMemory()
	}
	return r.whyNoBase()
}

// Base returns the stock binary that the next patch of a program will apply to, if there is one.
func (b *Builder) Base(recipe Recipe, platform Platform) (_ Binary, ok bool) {
	r := b.open(Request{Recipe: recipe, Platform: platform}.key())
	defer r.mu.Unlock()
	if r.base == nil {
		return Binary{}, false
	}
	return r.base.Binary, true
}

// whyNoBase returns the refusal that keeps saves from being patched, or "".
func (r *replayer) whyNoBase() string {
	if r.plan == nil || r.plan.refusal == nil {
		return ""
	}
	return r.plan.refusal.Error()
}

// completePlan adds the calls for those of the user's packages that are in the build cache. It compiles nothing, since
// their archives in that cache are up to date.
func (r *replayer) completePlan(ctx context.Context, s *shortcut) error {
	p := r.plan
	if p.complete {
		return nil
	}
	all, err := s.dryRun(ctx, r.dir, "-a")
	if err != nil {
		return err
	}
	own, overlaid := s.ownFiles(r.dir), s.overlaySums(r.dir)
	for path, c := range all.compiles {
		if _, planned := p.compiles[path]; planned || !own.Has(c.files[0]) {
			continue
		}
		// The imports of a package in the build cache are in that cache too.
		cached, err := p.cached(path)
		imports := map[string]archive{}
		for imported := range c.archives {
			if err == nil {
				imports[imported], err = p.cached(imported)
			}
		}
		if err != nil {
			r.forgetPlan()
			return err
		}
		cached.from = s.digest(c, imports, overlaid)
		p.compiles[path], r.archives[path] = c, cached
	}
	p.complete = true
	return nil
}

// renewBase makes the stock binary of the present code the base, if there is none or that is outdated.
func (r *replayer) renewBase(ctx context.Context, s *shortcut) {
	if r.base != nil && !r.base.outdated && !s.builder.distrusts(r.base) || r.plan.refusal != nil {
		return
	}
	w, err := s.builder.store.newScratchDir()
	if err != nil {
		return
	}
	defer w.remove()
	l, err := r.compile(ctx, s, w)
	if err != nil || !l.exact {
		return
	}
	stock, ok := s.stored()
	if !ok {
		stock, err = l.run(ctx, w)
	}
	c, writeErr := l.write(w)
	if err != nil || writeErr != nil {
		return
	}
	index, err := relink.NewIndex(ctx, stock.Path, c, r.dir.dir)
	if refusal, refused := errors.AsType[*relink.Refusal](err); refused {
		r.plan.refusal = refusal
		r.setBase(nil)
	} else if err == nil {
		r.setBase(&base{Binary: stock, index: index})
	}
}
