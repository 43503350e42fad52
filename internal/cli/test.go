package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// testCommand is one `devloop test`.
type testCommand struct {
	*environment
	flags     testFlags
	options   loop.Options
	selection scenario.Selection
	// scenarioEnv is the environment of the go command and the scenarios.
	scenarioEnv []string
	loop        testLoop
	teardown    teardown
	envtest     *envtestServer
	// edits is set with --watch.
	edits *scenario.Edits
	// testedRound is the loop's round that the latest run tested.
	testedRound int
}

func newTestCommand(e *environment) *cobra.Command {
	c := &testCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "test [SCENARIO...]",
		Short: "Run your e2e tests, and keep the namespaces of those that fail",
		Long:  testHelp,
		RunE:  e.inProject(c.run),
	}
	c.flags.register(cmd.Flags())
	return cmd
}

func (c *testCommand) run(ctx context.Context, root config.Root, names []string) (err error) {
	f := &c.flags
	if f.downLater {
		return runTeardown(ctx, c.environment, root)
	} else if f.list && (f.down || f.watch || f.debug) {
		return usagef("--list runs nothing, so it cannot be combined with --down, --watch or --debug")
	}
	c.options, err = c.loopOptions(root)
	if err != nil {
		return err
	}
	if !f.watch {
		// There are no saves to speed up, so run the operator as it will be released, with its probes and limits.
		c.options.Overrides.DefaultReload = config.ReloadImage
		c.options.Overrides.Testing = true
		c.options.Variant = scenario.Options{Race: f.race, Cover: f.cover}.Variant()
	}
	c.selection, c.scenarioEnv = scenario.Selection{Names: names, Labels: f.labels}, c.env
	c.loop = testLoop{environment: c.environment, root: root, debug: f.debugsOperator(), debugInPod: f.pod}
	c.teardown = teardown{environment: c.environment, wanted: f.down, root: root, self: c.options.Self}
	c.envtest = newEnvtestServer(c.options, func(step string) { c.progressf("%s", step) })
	defer c.envtest.close()
	defer c.loop.leave(ctx, f.down)
	defer func() { err = cmp.Or(err, c.teardown.finish(ctx, err)) }()

	shardErr := parseFlag("shard", f.shard, scenario.ParseShard, &c.selection.Shard)
	if err := errors.Join(f.check(), f.checkFaults(), shardErr, f.loop.parse(&c.options.Overrides)); err != nil {
		return err
	}
	if err := c.resolveUpgradeFrom(ctx); err != nil {
		return err
	}
	switch {
	case f.list:
		return c.list(ctx)
	case f.injectsFaults():
		return runWithFaults(ctx, c)
	case f.watch:
		return watchTests(ctx, c)
	}
	return c.runOnce(ctx)
}

// resolveUpgradeFrom passes --upgrade-from on to the scenarios. It resolves a git ref to a commit now,
// so that a wrong ref fails early, and a branch that moves means the same commit throughout.
func (c *testCommand) resolveUpgradeFrom(ctx context.Context) error {
	name := c.flags.upgradeFrom
	if name == "" {
		return nil
	}
	project, err := config.Load(c.options.Root, c.options.Overrides)
	if err != nil {
		return err
	}
	if _, published := project.Versions[name]; !published {
		name, err = git.Repository{Dir: project.Root, Env: c.env}.Resolve(ctx, name)
		if err != nil {
			return usagef("--upgrade-from: %w", err)
		}
	}
	c.scenarioEnv = append(slices.Clone(c.env), api.EnvUpgradeFrom+"="+name)
	return nil
}

// choose loads the configuration, and returns the scenarios that the command line selects.
func (c *testCommand) choose(ctx context.Context, view func(scenario.Event)) (*config.Project, []scenario.Scenario, error) {
	project, err := config.Load(c.options.Root, c.options.Overrides)
	want := c.selection
	if err == nil && c.flags.failed {
		want.IDs, err = scenario.FailedIDs(project)
	}
	if err != nil {
		return nil, nil, err
	}
	chosen, err := scenario.Finder{Env: c.scenarioEnv, Self: c.options.Self, Variant: c.flags.variant(), View: view}.Choose(ctx, project, want)
	if errors.Is(err, scenario.ErrNoScenarios) && c.flags.list && len(want.Names) == 0 {
		return project, nil, nil
	} else if isA[scenario.SelectionError](err) {
		return nil, nil, usageError{err}
	}
	return project, chosen, err
}

func (c *testCommand) list(ctx context.Context) error {
	_, chosen, err := c.choose(ctx, ui.ScenarioLines(c.Err, c.Err, false))
	switch {
	case err != nil:
		return err
	case c.flags.json:
		err = writeJSON(c.Out, append([]scenario.Scenario{}, chosen...))
	case len(chosen) == 0:
		c.progressf("There are no such scenarios.")
	default:
		ui.ScenarioList(c.Out, chosen)
	}
	if unlisted := scenario.ListError(chosen); unlisted != nil {
		return fmt.Errorf("the list may lack specs, since %w", unlisted)
	}
	return err
}

// runOptions chooses the scenarios, and returns the options that every kind of run shares.
func (c *testCommand) runOptions(ctx context.Context, view func(scenario.Event)) (scenario.Options, error) {
	project, chosen, err := c.chooseToRun(ctx, view)
	o := scenario.Options{
		Project: project, Scenarios: chosen, Env: c.scenarioEnv, Self: c.options.Self, CacheDir: c.options.CacheDir, Envtest: c.envtest.socket,
		Keep: api.Policy(c.flags.keep), Axes: c.flags.axes, Race: c.flags.race, Cover: c.flags.cover,
	}
	if len(chosen) > 0 {
		c.loop.unneeded = !o.NeedsLoop()
	}
	if err == nil && c.edits != nil {
		err = c.edits.Include(ctx, chosen)
	}
	return o, err
}

// runOnce runs the chosen scenarios. It writes the reports even if the run cannot start.
func (c *testCommand) runOnce(ctx context.Context) error {
	began, f := time.Now(), &c.flags
	if err := c.truncateReports(); err != nil {
		return err
	}
	// No scenario has run when these are called, so the report has nothing to redact.
	reportEmpty := func(problems ...string) error {
		report := scenario.NewReport(began, nil, problems...)
		return errors.Join(c.writeReports(report), c.printJSON(report))
	}
	notStarted := func(err error) error { return errors.Join(err, reportEmpty(err.Error())) }
	view := ui.ScenarioLines(c.textOutput(), c.inColour(c.Err), f.verbose)
	o, err := c.runOptions(ctx, view)
	if err != nil {
		return notStarted(err)
	}
	if len(o.Scenarios) == 0 {
		if f.failed {
			c.progressf("No failure is waiting to be run again.")
		} else {
			c.progressf("Shard %s has no scenarios.", f.shard)
		}
		return reportEmpty()
	}
	o.Count, o.Update, o.Debug = f.count, f.update, f.debug
	if f.given("parallel") {
		o.Parallel = f.parallel
	}
	if err := o.Check(); err != nil {
		return notStarted(usagef("--debug: %w", err))
	}
	if err := c.begin(ctx); err != nil {
		return notStarted(err)
	}
	o.Drain = c.loop.session != nil && c.loop.session.Started() && !f.watch
	c.loop.drained = o.Drain
	if !f.debug {
		o.Choose = func(ctx context.Context) ([]scenario.Scenario, error) {
			_, chosen, err := c.choose(ctx, nil)
			return chosen, err
		}
	}
	return c.runAndReport(ctx, o, view)
}

// begin arms --down and joins the loop if that is needed. These are the first steps that change anything, so the command
// line must have been checked. Later calls do nothing.
func (c *testCommand) begin(ctx context.Context) error {
	if err := c.teardown.start(ctx); err != nil {
		return err
	}
	return c.loop.join(ctx, c.options)
}

// textOutput returns where results go as text. With --json, standard output is kept for the JSON.
func (c *testCommand) textOutput() io.Writer {
	if c.flags.json {
		return c.inColour(c.Err)
	}
	return c.inColour(c.Out)
}

func (c *testCommand) runAndReport(ctx context.Context, o scenario.Options, view func(scenario.Event)) error {
	started := false
	report, err := c.loop.run(ctx, o, func(e scenario.Event) {
		if e.Type == scenario.EventStarted {
			started, c.testedRound = true, e.Round
		}
		// If the run cannot start, print one error instead of a result for each scenario.
		if started || e.Type != scenario.EventResult {
			view(e)
		}
	})
	if c.selection.Shard.Count > 1 {
		report = report.AsShard(o.Axes)
	}
	redacted := o.Redactor(ctx, report.Began).Report(report)
	if cause := c.loop.failure(err); cause != nil && !started {
		// The cause needs no redacting: a loop gives up only if it gets no cluster, so it has seen no Secret.
		err, redacted.Problems, redacted.Notes = cause, []string{cause.Error()}, nil
	} else if cause != nil {
		report.Problems = append(report.Problems, cause.Error())
	}
	// Write the files first, because printing the summary may block on a slow reader.
	filesErr := c.writeReports(redacted)
	if started {
		ui.ScenarioSummary(c.textOutput(), report)
		err = nil
	}
	err = errors.Join(err, filesErr, c.printJSON(redacted))
	if err == nil && !report.OK {
		return exitStatus(exitFailed)
	}
	return err
}

// reportFile is a file that a flag asks for, with the function that writes its format.
type reportFile struct {
	flag, path string
	write      func(io.Writer, scenario.Report) error
}

func (f *testFlags) reportFiles() []reportFile {
	files := []reportFile{{"--junit", f.junit, ui.JUnit}, {"--markdown", f.markdown, ui.Markdown}}
	return slices.DeleteFunc(files, func(file reportFile) bool { return file.path == "" })
}

// truncateReports creates or empties the report files. That finds a bad path before the run, and keeps a
// killed run from leaving an earlier run's passes behind.
func (c *testCommand) truncateReports() error {
	for _, file := range c.flags.reportFiles() {
		err := os.MkdirAll(filepath.Dir(file.path), 0o755)
		if err == nil {
			err = os.WriteFile(file.path, nil, 0o644)
		}
		if err != nil {
			return usagef("%s: %w", file.flag, err)
		}
	}
	if c.flags.cover == "" {
		return nil
	}
	return emptyProfile(c.flags.cover)
}

// emptyProfile writes a profile with no blocks. It spares a file that is no profile, such as a script that was meant as the scenario.
func emptyProfile(path string) error {
	const header = "mode: "
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if old, err := os.ReadFile(path); err == nil && !bytes.HasPrefix(old, []byte(header)) {
			return usagef("--cover: %s exists and is not a coverage profile; remove it, or name another file", path)
		}
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(header+"atomic\n"), 0o644)); err != nil {
		return usagef("--cover: %w", err)
	}
	return nil
}

// writeReports writes the report files. The report must have been redacted, unless no scenario has run.
func (c *testCommand) writeReports(report scenario.Report) (failures error) {
	for _, file := range c.flags.reportFiles() {
		var text bytes.Buffer
		if err := errors.Join(file.write(&text, report), os.WriteFile(file.path, text.Bytes(), 0o644)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", file.flag, err))
		}
	}
	return failures
}

// printJSON prints a report if --json asks for it. The same rule of redacting applies as for writeReports.
func (c *testCommand) printJSON(report scenario.Report) error {
	if !c.flags.json {
		return nil
	}
	return writeJSON(c.Out, report)
}
