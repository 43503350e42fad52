package loop

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/release"
)

// checkout is the driver's source. It builds the project's folder in the mode that the user chose last.
type checkout struct {
	life      context.Context
	builder   *release.Builder
	cluster   api.Cluster
	overrides config.Overrides
	users     *users
	// configured is told of each configuration that is read.
	configured func(*config.Project)
	// modes holds the last command that chose a mode for each operator, by its name, and reload is the last choice for
	// all of them. They override the configuration until that chooses something new.
	modes  map[string]api.Request
	reload config.Reload
	// variant is what a test run asks of every operator. findings collects what that build finds.
	variant  config.Variant
	findings *runner.Findings
}

func (c *checkout) Changed() []string { return c.builder.Changed() }

func (c *checkout) Choose(r api.Request) {
	if r.Mode != "" {
		c.modes[cmp.Or(r.Operator, config.FirstOperator)] = r
	}
	c.reload = cmp.Or(r.Reload, c.reload)
}

func (c *checkout) Instrument(v config.Variant) { c.variant = v }

func (c *checkout) Settings() []config.Operator { return c.builder.Operators(c.decide) }

// decide is the release.Decide of the code on disk.
func (c *checkout) decide(settings config.Operator) config.Operator {
	fallback := config.ModeHost
	if c.cluster.TakesImages() {
		fallback = config.ModePod
	}
	if choice := c.modes[settings.Name]; choice.Mode != "" {
		settings.Mode, settings.DebugInPod = choice.Mode, choice.Pod
	}
	settings.Mode = cmp.Or(settings.Mode, fallback)
	settings.Reload, settings.Variant = cmp.Or(c.reload, settings.Reload), c.variant
	return settings
}

func (c *checkout) Scan(force bool) error {
	if c.users.forSaves() {
		// If `test` started this loop, its defaults end now that an `up` has joined.
		c.overrides.DefaultReload, c.overrides.Testing = "", false
		c.builder.SetOverrides(c.overrides)
	}
	if force {
		c.builder.Invalidate()
	}
	before := c.builder.Project().AllOperators()
	if err := c.builder.Configure(); err != nil {
		return err
	}
	project := c.builder.Project()
	c.configured(project)
	for _, now := range project.AllOperators() {
		was := config.Operator{Reload: now.Reload}
		if i := slices.IndexFunc(before, func(o config.Operator) bool { return o.Name == now.Name }); i >= 0 {
			was = before[i]
		}
		if choice := c.modes[now.Name]; now.Mode != was.Mode {
			choice.Mode = ""
			c.modes[now.Name] = choice
		}
		if now.Reload != was.Reload {
			c.reload = ""
		}
	}
	if err := checkModes(c.cluster, c.Settings()); err != nil {
		return api.ProblemOf(api.StageConfig, err)
	}
	return c.builder.Scan(c.life, c.decide)
}

func (c *checkout) Build(ctx context.Context, running *release.Release) (*release.Release, error) {
	built, err := c.builder.Build(ctx, c.decide)
	if err != nil {
		return nil, err
	}
	c.builder.KeepRunning(ctx, built, running)
	maps.DeleteFunc(c.modes, func(name string, _ api.Request) bool { return !slices.Contains(built.Names(), name) })
	for i, o := range built.Operators {
		built.Operators[i].WaitForDebugger = c.modes[o.Settings.Name].Wait && o.Settings.Mode == config.ModeDebug
	}
	c.findings.Expect(built)
	return built, nil
}

func (c *checkout) Stock(ctx context.Context, r *release.Release) (*release.Release, error) {
	return c.builder.Stock(ctx, r)
}

func (c *checkout) PrepareSaves(ctx context.Context, r *release.Release) map[string]string {
	if c.overrides.Testing {
		// A loop for one run of the scenarios sees no save.
		return r.NotPatched()
	}
	return c.builder.Prepare(ctx, r)
}

func (c *checkout) Version(ctx context.Context, name string, working *release.Release) (*release.Release, error) {
	return c.builder.Version(ctx, name, working)
}

func (c *checkout) Retain(s state) {
	c.builder.Retain(s.wanted.release, s.observed.release)
	// In any other state, a binary that is not the latest may still be run or packaged.
	if s.runsWorkingVersion() && s.wanted.releaseErr == nil {
		c.builder.Prune(s.wanted.release)
	}
}
