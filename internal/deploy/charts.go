package deploy

import (
	"context"
	"errors"
	"slices"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/helm"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// planWithCharts renders the revisions of a release's charts, and plans the release with their objects.
func planWithCharts(ctx context.Context, pl *planner, releases *helm.Releases, r *release.Release) (*plan, error) {
	revisions, objects, err := releases.Render(ctx, helm.Sources{Charts: r.Charts, Objects: r.Objects, Version: r.Version})
	if err != nil {
		return nil, err
	}
	rendered := *r
	rendered.Objects = objects
	p, err := pl.makePlan(ctx, &rendered)
	if err == nil {
		p.revisions = revisions
	}
	return p, err
}

// beforeHooks returns the objects of the sources before the first chart if a hook is due, since that may need them.
func (p *plan) beforeHooks() []manifest.Object {
	if len(p.revisions.Due(p.hooks)) == 0 {
		return nil
	}
	earlier := p.early
	if first := slices.IndexFunc(earlier, func(o manifest.Object) bool { return o.Release != "" }); first >= 0 {
		earlier = earlier[:first]
	}
	return slices.DeleteFunc(slices.Clone(earlier), apply.IsWebhookConfiguration)
}

// runOrRetryAfterHooks calls run, which starts the operator. If that fails, the charts' remaining hooks get a while to run,
// and run is called again, since a pod may mount what a post-install hook makes.
func runOrRetryAfterHooks(ctx context.Context, revisions helm.Revisions, run func() error) error {
	err := run()
	_, refused := errors.AsType[*apply.ManifestError](err)
	if err == nil || refused || ctx.Err() != nil || errors.Is(err, runner.ErrDebugging) || errors.Is(err, runner.ErrPatchFailed) {
		return err
	}
	if ranHooks, hookErr := revisions.Continue(ctx, apply.SettleTimeout); hookErr != nil {
		return errors.Join(err, hookErr)
	} else if !ranHooks {
		return err
	}
	return run()
}

// allCharts returns the charts of a release's dependencies and of its manifests.
func allCharts(r *release.Release) (charts []*manifest.Chart) {
	for _, source := range r.Dependencies {
		charts = append(charts, source.Charts...)
	}
	return slices.Concat(charts, r.Charts)
}
