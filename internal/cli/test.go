package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

type testFlags struct {
	list, failed, watch, debug, update, down, json, verbose  bool
	keep, shard, junit, markdown, cluster, mode, upgradeFrom string
	parallel, count                                          int
	labels, axes                                             []string
	faults                                                   faultFlags
	// downLater marks the process that --down starts.
	downLater bool
}

func (a *app) testCommand() *cobra.Command {
	var f testFlags
	cmd := &cobra.Command{
		Use:   "test [SCENARIO...]",
		Short: "Run e2e scenarios side by side, and keep what failed",
		Long: "Bring the operator up to date with the disk, and run scenarios against it, each in a namespace of its own.\n" +
			"It uses the running loop, or starts one for the run and keeps the cluster.\n\n" +
			"A SCENARIO is a name (scale-up or TestScaleUp), a glob ('scale-*'), or a subtest (scale-up/size=3).",
		RunE: a.inProject(func(ctx context.Context, root config.Root, names []string) error { return a.test(ctx, root, f, names) }),
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.list, "list", false, "list the scenarios, and run nothing")
	flags.BoolVar(&f.failed, "failed", false, "take only those that failed and have not passed since")
	flags.StringSliceVar(&f.labels, "label", nil, "take only those with this `LABEL`, or with !LABEL those without it")
	flags.StringSliceVar(&f.axes, "axis", nil, "of a matrix, take only the combinations with this `AXIS=VALUE`")
	flags.StringVar(&f.shard, "shard", "", "take only part `I/N` of the scenarios")
	flags.BoolVar(&f.watch, "watch", false, "run them again after each reload or edit of a test")
	flags.BoolVar(&f.debug, "debug", false, "run one scenario under Delve, and wait for an editor to attach")
	flags.StringVar(&f.keep, "keep", string(keep.KeepFailed), "which namespaces stay: failed, all or none")
	flags.IntVar(&f.parallel, "parallel", scenario.DefaultParallel, "run up to `N` scenarios at once")
	flags.IntVar(&f.count, "count", 1, "run each scenario `N` times")
	flags.BoolVar(&f.update, "update", false, "rewrite golden files")
	flags.BoolVar(&f.down, "down", false, "do as devloop down does afterwards, whatever happens")
	flags.StringVar(&f.junit, "junit", "", "write a JUnit report to `FILE`")
	flags.StringVar(&f.markdown, "markdown", "", "write the results as Markdown tables to `FILE`")
	flags.BoolVar(&f.json, "json", false, "print the report, or the list, as JSON")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "show the output of every scenario as it comes")
	flags.StringVar(&f.cluster, "cluster", "", "for a loop that it starts, which cluster to use: auto, kind, embedded or existing")
	flags.StringVar(&f.mode, "mode", "", "for a loop that it starts, where the operator runs: pod, host or debug")
	flags.StringVar(&f.upgradeFrom, "upgrade-from", "", "the git `REF`, or entry of versions, that upgrade scenarios start on")
	f.faults.register(cmd)
	flags.BoolVar(&f.downLater, "down-later", false, "")
	_ = flags.MarkHidden("down-later")
	return cmd
}

func (f testFlags) check() error {
	switch {
	case !slices.Contains(keep.Policies, keep.Policy(f.keep)):
		return usagef("--keep: %.80q is not one of failed, all and none", f.keep)
	case f.parallel < 1:
		return usagef("--parallel must be at least 1")
	case f.count < 1:
		return usagef("--count must be at least 1")
	}
	for _, pair := range f.axes {
		if settings := scenario.Combination(pair); len(settings) != 1 || settings[0].Value == "" {
			return usagef("--axis: %.80q is not of the form axis=value", pair)
		}
	}
	return nil
}

// tester is one `devloop test`.
type tester struct {
	*app
	flags     testFlags
	options   loop.Options
	selection scenario.Selection
	// client is nil until a loop is needed, and own is that loop if it runs in this process.
	client *loop.Client
	own    *ownLoop
	// round is the loop's latest when the operator was last held.
	round int
}

func (a *app) test(ctx context.Context, root config.Root, f testFlags, names []string) (err error) {
	if f.downLater {
		return a.downLater(ctx, root)
	} else if f.list && (f.down || f.watch || f.debug) {
		return usagef("--list runs nothing, so it cannot be combined with --down, --watch or --debug")
	}
	t := &tester{app: a, flags: f, selection: scenario.Selection{Names: names, Labels: f.labels}}
	if t.options, err = a.loopOptions(root); err != nil {
		return err
	}
	defer t.stopLoop(ctx)
	if f.down {
		down, armErr := t.armDown()
		if armErr != nil {
			return armErr
		}
		defer func() {
			if downErr := down(); err == nil {
				err = downErr
			}
		}()
	}
	if err := errors.Join(
		f.check(),
		f.faults.check(),
		parseFlag("shard", f.shard, scenario.ParseShard, &t.selection.Shard),
		parseFlag("mode", f.mode, config.ParseMode, &t.options.Overrides.Mode),
		parseFlag("cluster", f.cluster, config.ParseProvider, &t.options.Overrides.Provider),
	); err != nil {
		return err
	}
	if err := t.chooseVersion(ctx); err != nil {
		return err
	}
	switch {
	case f.list:
		return t.list(ctx)
	case f.faults.wanted():
		return t.underFaults(ctx)
	case f.watch:
		return t.watch(ctx)
	}
	return t.once(ctx)
}

// chooseVersion passes --upgrade-from on to the scenarios. A ref is resolved here, so that a wrong
// one is known at once, and one that moves is the same throughout.
func (t *tester) chooseVersion(ctx context.Context) error {
	name := t.flags.upgradeFrom
	if name == "" {
		return nil
	}
	project, err := config.Load(t.options.Root, t.options.Overrides)
	if err != nil {
		return err
	}
	if _, published := project.Versions[name]; !published {
		if name, err = (git.Repository{Dir: project.Root, Env: t.env}).Resolve(ctx, name); err != nil {
			return usagef("--upgrade-from: %w", err)
		}
	}
	t.env = append(slices.Clone(t.env), keep.EnvUpgradeFrom+"="+name)
	return nil
}

func (t *tester) choose(ctx context.Context) (*config.Project, []scenario.Scenario, error) {
	project, err := config.Load(t.options.Root, t.options.Overrides)
	if err != nil {
		return nil, nil, err
	}
	all, err := scenario.Find(ctx, project, t.env)
	if err != nil {
		return nil, nil, err
	} else if len(all) == 0 && t.flags.list && len(t.selection.Names) == 0 {
		return project, nil, nil
	}
	chosen, err := scenario.Select(all, t.selection)
	if err != nil {
		return nil, nil, usageError{err}
	}
	if t.flags.failed {
		chosen, err = scenario.Failures(project, chosen)
	}
	return project, chosen, err
}

func (t *tester) list(ctx context.Context) error {
	_, chosen, err := t.choose(ctx)
	switch {
	case err != nil:
		return err
	case t.flags.json:
		return writeIndented(t.Out, append([]scenario.Scenario{}, chosen...))
	case len(chosen) == 0:
		t.progressf("There are no such scenarios.")
	}
	ui.ScenarioList(t.Out, chosen)
	return nil
}

// once makes one run, and its reports even if it could not start.
func (t *tester) once(ctx context.Context) error {
	began, f := time.Now(), t.flags
	if err := t.checkReportFiles(); err != nil {
		return err
	}
	o := scenario.Options{
		Env: t.env, Self: t.options.Self, CacheDir: t.options.CacheDir,
		Keep: keep.Policy(f.keep), Parallel: f.parallel, Count: f.count, Axes: f.axes, Update: f.update, Debug: f.debug,
	}
	var err error
	if o.Project, o.Scenarios, err = t.choose(ctx); err == nil && len(o.Scenarios) == 0 {
		if f.failed {
			t.progressf("No failure is waiting to be run again.")
		} else {
			t.progressf("Shard %s has no scenarios.", f.shard)
		}
		return t.writeReports(scenario.NewReport(began, nil))
	}
	if err == nil {
		if err = o.Check(); err != nil {
			err = usageError{fmt.Errorf("--debug: %w", err)}
		}
	}
	if err == nil {
		err = t.connect(ctx)
	}
	if err != nil {
		return errors.Join(err, t.writeReports(scenario.NewReport(began, nil, err.Error())))
	}
	return t.run(ctx, o)
}

func (t *tester) run(ctx context.Context, o scenario.Options) error {
	results := t.Out
	if t.flags.json {
		results = t.Err
	}
	stopProgress := t.showProgress(ctx)
	view, started := ui.ScenarioLines(results, t.Err, len(o.Scenarios)*o.Count, t.flags.verbose), false
	report, err := scenario.Run(ctx, o, func(e scenario.Event) {
		if e.Type == scenario.EventStarted {
			started, t.round = true, e.Round
			stopProgress()
		}
		// Where the run cannot start, one error says more than a line for each scenario.
		if started || e.Type != scenario.EventResult {
			view(e)
		}
	})
	stopProgress()
	if cause := t.own.failure(err); cause != nil {
		err, report.Problems = cause, []string{cause.Error()}
	}
	if t.selection.Shard.Count > 1 {
		report = report.AsShard(o.Axes)
	}
	if started {
		ui.ScenarioSummary(results, report)
		err = nil
	}
	if err = errors.Join(err, t.writeReports(report)); err == nil && !report.OK {
		return shown(exitFailed)
	}
	return err
}
