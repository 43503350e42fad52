package cli

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// faultFlags are those of `devloop test` for crashes and races.
type faultFlags struct {
	sweep, stress   bool
	crashAt         string
	ignore          []string
	seed            uint64
	delay, patience time.Duration
	// given reports whether a flag is on the command line.
	given func(name string) bool
}

func (f *faultFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.given = flags.Changed
	flags.BoolVar(&f.sweep, "crash-sweep", false, "run one scenario again for each of the operator's writes, crashing it just before and just after")
	flags.StringVar(&f.crashAt, "crash-at", "", "replay one `POINT` of a crash sweep")
	flags.StringArrayVar(&f.ignore, "ignore", nil, "in a crash sweep, leave this `PATH`, Kind/name or 'Kind/name PATH' out of end states")
	flags.DurationVar(&f.patience, "patience", 0, "in a crash sweep, the `TIME` that a run may take (default 20s and three times a clean run)")
	flags.BoolVar(&f.stress, "stress", false, "repeat one scenario with the operator's traffic delayed, until it fails or --count runs (100) have passed")
	flags.Uint64Var(&f.seed, "seed", 0, "with --stress, start from the delays of seed `N` (default a random one)")
	flags.DurationVar(&f.delay, "delay", 0, "with --stress, make every watch event late by this `TIME`, in place of delays from a seed")
}

func (f faultFlags) wanted() bool {
	return f.sweep || f.stress || f.given != nil && f.given("crash-at")
}

func (f faultFlags) check() error {
	if f.given == nil {
		return nil
	}
	mode, others := "", []string{"crash-sweep", "crash-at", "stress", "list", "failed", "shard", "watch", "debug", "update", "junit", "markdown", "parallel", "upgrade-from"}
	switch {
	case f.stress:
		mode, others = "stress", append(others, "ignore", "patience")
	case f.sweep:
		mode, others = "crash-sweep", append(others, "seed", "delay", "count")
	case f.wanted():
		mode, others = "crash-at", append(others, "seed", "delay", "count")
	case f.given("seed") || f.given("delay"):
		return usagef("--seed and --delay need --stress")
	case f.given("ignore") || f.given("patience"):
		return usagef("--ignore and --patience need --crash-sweep or --crash-at")
	default:
		return nil
	}
	if i := slices.IndexFunc(others, func(name string) bool { return name != mode && f.given(name) }); i >= 0 {
		return usagef("--%s cannot be combined with --%s", mode, others[i])
	}
	switch {
	case f.given("seed") && f.given("delay"):
		return usagef("--delay takes the place of the seed's delays; give --seed or --delay")
	case f.given("delay") && f.delay <= 0, f.given("patience") && f.patience <= 0:
		return usagef("--delay and --patience must be above zero, like 300ms or 2m")
	}
	for _, text := range f.ignore {
		if err := keep.CheckIgnore(text); err != nil {
			return usagef("--ignore: %w", err)
		}
	}
	return nil
}

// underFaults makes a crash sweep or a stress.
func (t *tester) underFaults(ctx context.Context) error {
	f := t.flags.faults
	sweep := fault.Sweep{Ignore: f.ignore, Patience: f.patience}
	if f.given("crash-at") {
		point, err := keep.ParsePoint(f.crashAt)
		if err != nil {
			return usagef("--crash-at: %w", err)
		}
		sweep.At = &point
	}
	o := scenario.Options{Env: t.env, Self: t.options.Self, CacheDir: t.options.CacheDir, Keep: keep.Policy(t.flags.keep), Axes: t.flags.axes}
	var err error
	if o.Project, o.Scenarios, err = t.choose(ctx); err != nil {
		return err
	} else if len(o.Scenarios) != 1 || len(o.Scenarios[0].Only) > 1 {
		return usagef("a crash sweep or a stress takes one scenario; name one of those that `devloop test --list` shows")
	}
	defer func() {
		if ctx.Err() != nil {
			t.progressf("Interrupted before the end, so nothing is known of the rest.")
		}
	}()
	chosen, progress := o.Scenarios[0], ui.FaultProgress(t.Err)
	results := t.Out
	if t.flags.json {
		results = t.Err
	}
	var replayFlags []string
	if t.dir != "." {
		replayFlags = []string{"-C", t.dir}
	}

	if !f.stress {
		sweep.Scenario, sweep.Flags = chosen, replayFlags
		report := fault.NewSweepReport(chosen.Name)
		if err = t.drive(ctx, o, func(ctx context.Context, try scenario.Try) (err error) {
			report, err = sweep.Run(ctx, try, progress)
			return err
		}); err != nil {
			report.OK, report.Problem = false, problemOf(err)
		}
		ui.SweepSummary(results, report)
		return concludeFaults(t, report, report.OK, err)
	}

	stress := fault.Stress{Name: chosen.Name, Flags: replayFlags, Runs: fault.DefaultRuns, Seed: f.seed, Delay: f.delay}
	if len(chosen.Only) > 0 {
		stress.Name += "/" + chosen.Only[0]
	}
	for _, pair := range t.flags.axes {
		stress.Flags = append(stress.Flags, "--axis", pair)
	}
	if f.given("count") {
		stress.Runs = t.flags.count
	}
	if !f.given("seed") && f.delay == 0 {
		stress.Seed = uint64(rand.Uint32())
	}
	report := fault.NewStressReport(stress.Name)
	if err = t.drive(ctx, o, func(ctx context.Context, try scenario.Try) (err error) {
		report, err = stress.Run(ctx, try, progress)
		return err
	}); err != nil {
		report.OK, report.Problem = false, problemOf(err)
	}
	ui.StressSummary(results, report)
	return concludeFaults(t, report, report.OK, err)
}

// drive gives the driver one run, of which it shows only what the driver cannot tell of.
func (t *tester) drive(ctx context.Context, o scenario.Options, driver scenario.Driver) error {
	if err := t.connect(ctx); err != nil {
		return err
	}
	o.Drive = driver
	stopProgress := t.showProgress(ctx)
	view := ui.ScenarioLines(t.Err, t.Err, 0, t.flags.verbose)
	_, err := scenario.Run(ctx, o, func(e scenario.Event) {
		if e.Type == scenario.EventStarted {
			stopProgress()
		} else if e.Type != scenario.EventResult && (e.Type != scenario.EventRunning || t.flags.verbose) {
			view(e)
		}
	})
	stopProgress()
	if cause := t.own.failure(err); cause != nil {
		return cause
	}
	return err
}

func concludeFaults[Report fault.SweepReport | fault.StressReport](t *tester, report Report, ok bool, err error) error {
	if t.flags.json {
		err = errors.Join(err, writeIndented(t.Out, report))
	}
	if err == nil && !ok {
		return shown(exitFailed)
	}
	return err
}

func problemOf(err error) string {
	if errors.Is(err, context.Canceled) {
		return "the run was interrupted"
	}
	return err.Error()
}
