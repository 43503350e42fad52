package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
)

// DefaultParallel does not depend on the number of CPUs, because scenarios mostly wait.
const DefaultParallel = 8

// libraryParallel is the -test.parallel of a library package. It is high so that every scenario queues
// in the loop, which knows their profiles and enforces Options.Parallel.
const libraryParallel = 1024

// Options describe a run. The project's loop must be running, or starting.
type Options struct {
	Project *config.Project
	// Scenarios come from Find, usually through Select.
	Scenarios []Scenario
	// Choose, if set, finds and selects the scenarios again. Run calls it if the project's generators may
	// have written tests since.
	Choose func(context.Context) ([]Scenario, error)
	// Env is the environment of child processes. Self is devloop's executable, and CacheDir is the cache
	// that all projects share.
	Env            []string
	Self, CacheDir string

	Keep api.Policy
	// Parallel is how many scenarios may run at once, and Count how often all of them are run, one
	// iteration after another. Zero means DefaultParallel and 1.
	Parallel, Count int
	// Axes selects the combinations of matrices by "axis=value".
	Axes []string
	// Update rewrites golden files.
	Update bool
	// Debug runs the only scenario under Delve at DebugAddress, with no timeout. It starts when an
	// editor attaches.
	Debug bool
	// Drain waits until the namespaces of the scenarios that passed have gone, or are stuck.
	Drain bool
	// Drive, if set, decides how often the only scenario runs, instead of Count. The report has the last trial.
	Drive Driver
}

// DebugAddress is where the debugger of a scenario listens: one port above the operator's.
func DebugAddress(project *config.Project) string {
	return config.Debug{Port: project.Operator.Debug.Port + 1}.Address()
}

// Check returns an error if Debug is set and the scenarios cannot be debugged. Run calls it too.
func (o Options) Check() error {
	switch {
	case !o.Debug:
		return nil
	case len(o.Scenarios) != 1:
		return fmt.Errorf("the debugger takes one scenario, and %d are selected; name one", len(o.Scenarios))
	case o.Scenarios[0].Kind == Command:
		return fmt.Errorf("%s is a command, and the debugger takes only Go tests", o.Scenarios[0].Name)
	}
	return debug.CheckPort(DebugAddress(o.Project))
}

var (
	errInterrupted = errors.New("the run was interrupted")
	errLoopEnded   = errors.New("the loop ended during the run")
)

// run is one call of Run. Each process has a goroutine, and one more follows the loop's stream.
type run struct {
	Options
	loop     *api.Client
	redactor Redactor
	socket   string
	// env is Env with the cluster's kubeconfig in place of the user's.
	env    []string
	folder string
	suites []*suite
	clock  clock
	// id is the loop's ID for the run, and is empty until the run has its hold. build identifies the operator's build.
	id, build string
	crashed   bool

	events *eventQueue

	mu         sync.Mutex
	executions []*execution
	// busy is whether any scenario has its namespace, or waits for its turn.
	busy            bool
	results         []Result
	problems, notes []string
}

// Run brings the operator up to date with the source, holds it there, and runs the scenarios. view
// gets the events one at a time, and none after Run has returned. It may block without slowing the run.
//
// The error says why the run could not be completed, and is ctx.Err() after a cancellation. A failed
// scenario is not an error. The report always has a result for every scenario, and no process is left.
// The report is not redacted.
func Run(ctx context.Context, o Options, view func(Event)) (Report, error) {
	began, root := time.Now(), config.Root{Path: o.Project.Root, ID: o.Project.ID}
	o.Parallel, o.Count = cmp.Or(o.Parallel, DefaultParallel), cmp.Or(o.Count, 1)
	r := &run{
		Options: o, events: newEventQueue(view), loop: api.NewClient(root), socket: api.SocketPath(root), suites: suitesOf(o.Scenarios),
		env: append(withoutReserved(o.Env), "KUBECONFIG="+cluster.KubeconfigPath(stateDir(o.Project))),
	}
	defer r.events.close()
	r.redactor = NewRedactor(ctx, r.loop, began)
	err := r.perform(ctx)
	o = r.Options
	if ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		r.problems = append(r.problems, err.Error())
	}
	if len(r.results) == 0 {
		for _, s := range o.Scenarios {
			r.finish(resultOf(s, 1, NotRun, notStarted))
		}
	}
	if err != nil && r.id != "" && o.Drive == nil {
		r.results = append(r.results, unbegun(o, r.results, "the run ended before this iteration")...)
	}
	order := map[string]int{}
	for i, s := range o.Scenarios {
		order[s.ID] = i
	}
	slices.SortFunc(r.results, func(a, b Result) int { return cmp.Or(a.Iteration-b.Iteration, order[a.ID]-order[b.ID]) })
	if r.id != "" && o.Drive == nil {
		partial := func(result Result) bool {
			return o.Scenarios[order[result.ID]].Only != nil || len(o.Axes) > 0 && result.mayHaveMatrix()
		}
		if err := rememberFailures(failuresPath(o.Project), r.redactor.names(r.results), partial); err != nil {
			r.notice("cannot record this run's failures for --failed: " + err.Error())
		}
	}
	report := NewReport(began, r.results, append(r.problems, unmatchedAxes(o.Axes, r.results)...)...)
	report.Build, report.Notes, report.started, report.Crashed = r.build, r.notes, r.id != "", r.crashed
	return report, cmp.Or(ctx.Err(), err)
}

func (r *run) perform(ctx context.Context) error {
	if err := r.Check(); err != nil {
		return err
	}
	before, err := r.loop.Status(ctx)
	if err != nil {
		return err
	}
	r.folder, err = makeFolder(stateDir(r.Project))
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.folder) }()

	// An interrupt cancels the wait for the hold. Once granted, the hold lasts until every process has
	// exited and its result has been sent.
	var background sync.WaitGroup
	defer background.Wait()
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	compiled := make(chan error, 1)
	background.Go(func() { compiled <- r.compile(ctx) })
	stopCancelling := context.AfterFunc(ctx, release)
	request := api.Run{Keep: r.Keep, Parallel: r.Parallel}
	if r.Drive == nil {
		request.Total = len(r.Scenarios) * r.Count
	}
	first, updates, err := r.loop.Run(holding, request)
	stopCancelling()
	now, _ := r.loop.Status(ctx)
	if err != nil && now.Problem != nil {
		return now.Problem
	} else if err != nil {
		return err
	}
	r.id, r.build = first.ID, now.Operator.Build
	r.update(first)
	background.Go(func() {
		for u := range updates {
			r.update(u)
		}
		cancel(errLoopEnded)
	})
	r.events.add(Event{Type: EventStarted, Round: lastRound(now)})

	err = <-compiled
	// A generator may have written tests, or code that they import, while they were compiled.
	if err == nil && lastRound(now) != lastRound(before) && len(r.Project.Generate)+len(r.Project.Prepare) > 0 {
		err = r.startOver(ctx)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if r.Drive != nil {
		err = r.drive(ctx)
	} else {
		r.repeat(ctx)
	}
	r.addLoopFindings(ctx)
	return cmp.Or(err, context.Cause(ctx))
}

// startOver chooses and compiles the scenarios again.
func (r *run) startOver(ctx context.Context) error {
	if r.Choose != nil {
		scenarios, err := r.Choose(ctx)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(scenarios, r.Scenarios, func(a, b Scenario) bool { return a.ID == b.ID && a.Kind == b.Kind }) {
			r.Scenarios, r.suites = scenarios, suitesOf(scenarios)
		}
	}
	return r.compile(ctx)
}

// addLoopFindings adds the loop's problems and notes to the report, once the scenarios have ended. Each crash of
// the operator that no scenario asked for is a problem.
func (r *run) addLoopFindings(ctx context.Context) {
	if errors.Is(context.Cause(ctx), errLoopEnded) {
		return
	}
	var stuck []string
	if r.Drain && ctx.Err() == nil {
		var err error
		stuck, err = r.loop.Drain(ctx)
		if err != nil && ctx.Err() == nil {
			r.notice(err.Error())
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	conclusion, err := r.loop.Conclude(ctx, r.id)
	if err != nil {
		r.addProblems("cannot tell whether the operator crashed: " + err.Error())
	}
	r.addProblems(conclusion.Problems...)
	r.crashed = err != nil || len(conclusion.Problems) > 0
	// The loop's notes were shown as they arrived. Namespaces that were stuck before this run were not.
	r.notes = append(r.notes, conclusion.Notes...)
	for _, text := range stuck {
		r.notice(text)
	}
}

// repeat runs the iterations.
func (r *run) repeat(ctx context.Context) {
	for _, u := range r.suites {
		if u.compileErr != nil {
			r.addProblems(fmt.Sprintf("the scenarios in %s do not compile:\n%v", u.scenarios[0].Package, u.compileErr))
		}
	}
	for iteration := 1; iteration == 1 || iteration <= r.Count && ctx.Err() == nil; iteration++ {
		r.iterate(ctx, iteration)
	}
}

func lastRound(status api.Status) int {
	if status.Last == nil {
		return 0
	}
	return status.Last.Number
}

// iterate runs every scenario once.
func (r *run) iterate(ctx context.Context, iteration int) {
	var running sync.WaitGroup
	defer running.Wait()
	slots, share := semaphore.NewWeighted(int64(r.Parallel)), r.share()
	for _, u := range r.suites {
		size, weight := 1, 1
		if u.scenarios[0].Kind == Library {
			size, weight = len(u.scenarios), share
		}
		for scenarios := range slices.Chunk(u.scenarios, size) {
			e := &execution{run: r, scenarios: scenarios, binary: u.binary, iteration: iteration, parallel: libraryParallel}
			switch {
			case u.compileErr != nil:
				e.skipAll("its package does not compile", true)
			case slots.Acquire(ctx, int64(weight)) != nil:
				e.skipAll(whyStopped(ctx), false)
			default:
				running.Go(func() {
					defer slots.Release(int64(weight))
					e.execute(ctx)
				})
			}
		}
	}
}

// share returns how many parallel slots a library package's process takes. The slots are divided among
// the library packages, and all other scenarios together count as one more package.
func (r *run) share() int {
	packages, others := 0, 0
	for _, u := range r.suites {
		if u.scenarios[0].Kind == Library {
			packages++
		} else {
			others += len(u.scenarios)
		}
	}
	return max(1, (r.Parallel-min(others, r.Parallel/(packages+1)))/max(1, packages))
}

func whyStopped(ctx context.Context) string {
	if errors.Is(context.Cause(ctx), errLoopEnded) {
		return errLoopEnded.Error()
	}
	return errInterrupted.Error()
}

// update handles one message of the loop's stream, and passes its record to the execution that runs the test.
func (r *run) update(u api.RunUpdate) {
	if r.clock.pause(u.Paused) {
		r.events.add(Event{Type: EventPaused, Paused: u.Paused})
	}
	if u.Notice != "" {
		r.events.add(Event{Type: EventNotice, Text: u.Notice})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy = u.Busy
	// Only records of the e2e library have a timeout. An execution already has the records that it asked for itself.
	if u.Scenario == nil || u.Scenario.Timeout == "" {
		return
	}
	var owner *execution
	for _, e := range r.executions {
		s, has := e.scenario(u.Scenario.Test)
		// The folder only breaks a tie, because TestMain may have changed the working directory.
		if has && s.variantSuffix() == u.Scenario.Variant && (owner == nil || e.scenarios[0].Dir == u.Scenario.Dir) {
			owner = e
		}
	}
	if owner != nil {
		owner.inbox = append(owner.inbox, *u.Scenario)
	}
}

// notice shows a note and adds it to the report, unless the report already has it.
func (r *run) notice(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
		r.events.add(Event{Type: EventNotice, Text: text})
	}
}

func (r *run) addProblems(problems ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.problems = append(r.problems, problems...)
}

// finish records a scenario's result, replacing its earlier result in the same iteration, if any.
func (r *run) finish(result Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = slices.DeleteFunc(r.results, func(old Result) bool { return old.Iteration == result.Iteration && old.ID == result.ID })
	r.results = append(r.results, result)
	r.events.add(Event{Type: EventResult, Scenario: result.ID, Name: result.Name, Result: &result, Total: len(r.Scenarios) * r.Count})
}
