package cli

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// faultRun is a sweep or a stress run of one scenario, or of one suite.
type faultRun struct {
	test    *testCommand
	options scenario.Options
	// subject stands for what is tested, and has the name for replay commands.
	subject  scenario.Scenario
	view     func(scenario.Event)
	redactor scenario.Redactor
	// replayFlags are the flags that every printed replay command needs.
	replayFlags []string
}

func runWithFaults(ctx context.Context, c *testCommand) error {
	sweep, err := sweepOf(&c.flags)
	if err != nil {
		return err
	}
	// A sweep's shard is one of its points, and not of the scenarios.
	sweep.Shard, c.selection.Shard = c.selection.Shard, scenario.Shard{}
	if err := c.truncateReports(); err != nil {
		return err
	}
	view := ui.ScenarioLines(c.Err, c.inColour(c.Err), c.flags.verbose)
	o, err := c.runOptions(ctx, view)
	if err != nil {
		return err
	}
	subject, ok := o.Subject(c.selection.Names)
	if !ok {
		return usagef("a sweep or a stress takes one scenario, or one Ginkgo or envtest suite; name one of those that `devloop test --list` shows")
	}
	r := faultRun{test: c, options: o, subject: subject, view: view, redactor: o.Redactor(ctx, time.Now())}
	if c.dir != "." {
		r.replayFlags = []string{"-C", c.dir}
	}
	if c.flags.race {
		r.replayFlags = append(r.replayFlags, "--race")
	}
	if len(c.flags.labels) > 0 && len(o.Scenarios) > 1 {
		r.replayFlags = append(r.replayFlags, "--label", strings.Join(c.flags.labels, ","))
	}
	if c.flags.stress {
		err = r.stress(ctx)
	} else {
		err = r.sweep(ctx, sweep)
	}
	if ctx.Err() != nil {
		c.progressf("Interrupted before the end, so nothing is known of the rest.")
	}
	return err
}

// sweepOf returns the part of a sweep that the flags decide.
func sweepOf(f *testFlags) (sweep fault.Sweep, err error) {
	sweep = fault.Sweep{Only: f.points, Ignore: f.ignore, Timeout: f.patience, FailFast: f.failFast, Resume: f.resume}
	if f.given("parallel") {
		sweep.Width = f.parallel
	}
	switch f.faultModes()[0] {
	case "crash-sweep":
		sweep.Kinds = []api.SweepKind{api.SweepCrash}
	case "sweep":
		sweep.Kinds, err = api.ParseSweepKinds(f.sweep)
	case "fault-at", "crash-at":
		sweep.At = new(api.Point)
		*sweep.At, err = api.ParsePoint(f.faultAt)
	}
	if err != nil {
		return sweep, usagef("--%s: %w", f.faultModes()[0], err)
	}
	return sweep, nil
}

func (r faultRun) sweep(ctx context.Context, sweep fault.Sweep) error {
	sweep.Scenario, sweep.Flags, sweep.Store = r.subject, r.replayFlags, fault.Store{Path: r.options.SweepFile(), Redactor: r.redactor}
	report := sweep.NewReport()
	err := r.drive(ctx, func(ctx context.Context, trials scenario.Trials) (err error) {
		report, err = sweep.Run(ctx, trials, ui.FaultProgress(r.test.Err))
		return err
	})
	if err != nil {
		report.OK, report.Problem = false, problemOf(err)
	}
	report.Coverage = r.test.loop.coverage
	ui.CoverageSummary(r.test.textOutput(), report.Coverage)
	ui.SweepSummary(r.test.textOutput(), report)
	r.redact(report.Texts())
	return finishFaultRun(r, report, report.OK, errors.Join(err, r.test.writeReports(report.AsRun())))
}

func (r faultRun) stress(ctx context.Context) error {
	f, chosen := &r.test.flags, r.subject
	stress := fault.Stress{Name: chosen.Name, Flags: r.replayFlags, Runs: fault.DefaultStressRuns, Seed: f.seed, Delay: f.delay}
	if len(chosen.Only) > 0 {
		stress.Name += "/" + chosen.Only[0]
	}
	for _, pair := range f.axes {
		stress.Flags = append(stress.Flags, "--axis", pair)
	}
	if f.given("count") {
		stress.Runs = f.count
	}
	if !f.given("seed") && f.delay == 0 {
		stress.Seed = uint64(rand.Uint32())
	}
	report := fault.NewStressReport(stress.Name)
	err := r.drive(ctx, func(ctx context.Context, trials scenario.Trials) (err error) {
		report, err = stress.Run(ctx, trials, ui.FaultProgress(r.test.Err))
		return err
	})
	if err != nil {
		report.OK, report.Problem = false, problemOf(err)
		if report.Verdict == fault.StressPassed {
			report.Verdict = ""
		}
	}
	report.Coverage = r.test.loop.coverage
	ui.CoverageSummary(r.test.textOutput(), report.Coverage)
	ui.StressSummary(r.test.textOutput(), report)
	r.redact(report.Texts())
	return finishFaultRun(r, report, report.OK, err)
}

// drive runs the scenario under a driver. It hides the result of each trial, which the driver reports.
// A crash of the operator that the driver did not ask for is an error.
func (r faultRun) drive(ctx context.Context, driver scenario.Driver) error {
	c := r.test
	if err := c.begin(ctx); err != nil {
		return err
	}
	r.options.Drive = driver
	report, err := c.loop.run(ctx, r.options, func(e scenario.Event) {
		hidden := e.Type == scenario.EventStarted || e.Type == scenario.EventResult || e.Type == scenario.EventRunning && !c.flags.verbose
		if !hidden {
			r.view(e)
		}
	})
	if cause := c.loop.failure(err); cause != nil {
		return cause
	}
	if report.Crashed && ctx.Err() == nil {
		return errors.New(strings.Join(report.Problems, "\n"))
	}
	return err
}

// redact redacts the texts of a report, if that is to be printed as JSON or written to a file.
func (r faultRun) redact(texts []*string) {
	if f := &r.test.flags; !f.json && len(f.reportFiles()) == 0 {
		return
	} else if err := r.redactor.Apply(texts...); err != nil {
		r.test.progressf("note: output is left out of the report, since Secrets could not be redacted: %v", err)
	}
}

// finishFaultRun prints a redacted report if --json asks for it, and returns the command's error.
func finishFaultRun[Report fault.SweepReport | fault.StressReport](r faultRun, report Report, ok bool, err error) error {
	if r.test.flags.json {
		err = errors.Join(err, writeJSON(r.test.Out, report))
	}
	if err == nil && !ok {
		return exitStatus(exitFailed)
	}
	return err
}

func problemOf(err error) string {
	if errors.Is(err, context.Canceled) {
		return "the run was interrupted"
	}
	return err.Error()
}
