package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// DefaultParallel does not depend on the processors, since scenarios mostly wait.
const DefaultParallel = 8

// queueing is the -test.parallel of a library package. All of its scenarios wait in the loop, which
// alone knows their profiles, and which lets no more than Options.Parallel of them run.
const queueing = 1024

// Options describe a run. The project's loop must be running, or starting.
type Options struct {
	Project *config.Project
	// Scenarios come from Find, usually through Select.
	Scenarios []Scenario
	// Env is the environment of child processes, Self devloop's executable, and CacheDir its
	// folder for what projects share.
	Env            []string
	Self, CacheDir string

	Keep keep.Policy
	// Parallel is how many scenarios may run at once, and Count how often all of them are run, one
	// iteration after another. Zero is the default of each.
	Parallel, Count int
	// Axes selects the combinations of matrices by "axis=value".
	Axes []string
	// Update rewrites golden files.
	Update bool
	// Debug runs the only scenario under Delve at DebugAddress, with no timeout. It starts when an
	// editor attaches.
	Debug bool
	// Drive, if set, runs the only scenario in place of Count. The report then has its last trial.
	Drive Driver
}

// DebugAddress is where the debugger of a scenario listens: one port above the operator's.
func DebugAddress(project *config.Project) string {
	return config.Debug{Port: project.Operator.Debug.Port + 1}.Address()
}

// Check reports options that cannot be run. Run calls it too.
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
	loop   *loop.Client
	keeper *keep.Client
	socket string
	// env is Env with the cluster's kubeconfig in place of the user's.
	env    []string
	folder string
	suites []*suite
	clock  clock
	// id is the loop's name for the run, and build the operator's.
	id, build string

	emitting sync.Mutex
	tell     func(Event)

	mu         sync.Mutex
	executions []*execution
	// busy is whether any scenario has its namespace, or waits for its turn.
	busy     bool
	results  []Result
	problems []string
}

// Run brings the operator up to date with the disk, holds it there, and runs the scenarios. tell
// gets the events one at a time, and none after Run has returned; it should not block for long.
//
// The error says why the run could not be completed, and is ctx's after a cancellation; a failed
// scenario is none. Either way the report has a result for every scenario, and no process is left.
func Run(ctx context.Context, o Options, tell func(Event)) (Report, error) {
	began, root := time.Now(), config.Root{Path: o.Project.Root, ID: o.Project.ID}
	o.Parallel, o.Count = cmp.Or(o.Parallel, DefaultParallel), cmp.Or(o.Count, 1)
	r := &run{
		Options: o, tell: tell, loop: loop.NewClient(root), socket: loop.SocketPath(root), suites: suitesOf(o.Scenarios),
		env:   append(withoutReserved(o.Env), "KUBECONFIG="+cluster.KubeconfigPath(stateDir(o.Project))),
		clock: clock{since: began},
	}
	r.keeper = keep.NewClient(r.socket)
	err := r.perform(ctx)
	if ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		r.problems = append(r.problems, err.Error())
	}
	if len(r.results) == 0 {
		for _, s := range o.Scenarios {
			r.finish(resultOf(s, 1, NotRun, "the run could not start"))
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
		if err := rememberFailures(failuresPath(o.Project), r.results, partial); err != nil {
			r.emit(Event{Type: EventNotice, Text: "--failed will not know of this run: " + err.Error()})
		}
	}
	report := NewReport(began, r.results, append(r.problems, unmatchedAxes(o.Axes, r.results)...)...)
	report.Build = r.build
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
	if r.folder, err = makeFolder(stateDir(r.Project)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.folder) }()

	// The hold outlasts an interrupt, until the processes have gone and their ends are told.
	var background sync.WaitGroup
	defer background.Wait()
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	compiled := make(chan error, 1)
	background.Go(func() { compiled <- r.compile(ctx) })
	outlast := context.AfterFunc(ctx, release)
	first, updates, err := r.keeper.Run(holding, keep.Run{Keep: r.Keep, Parallel: r.Parallel})
	outlast()
	now, _ := r.loop.Status(ctx)
	if err != nil && now.Problem != nil {
		return now.Problem
	} else if err != nil {
		return err
	}
	r.id, r.build = first.ID, now.Operator.Build
	r.update(first)
	background.Go(func() {
		r.follow(updates)
		cancel(errLoopEnded)
	})
	r.emit(Event{Type: EventStarted, Round: lastRound(now)})

	err = <-compiled
	// A generator may have written code that the tests import while they were compiled.
	if err == nil && lastRound(now) != lastRound(before) && len(r.Project.Generate)+len(r.Project.Prepare) > 0 {
		err = r.compile(ctx)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if r.Drive != nil {
		return r.drive(ctx)
	}
	for _, u := range r.suites {
		if u.broken != nil {
			r.problems = append(r.problems, fmt.Sprintf("the scenarios in %s do not compile:\n%v", u.scenarios[0].Package, u.broken))
		}
	}
	for iteration := 1; iteration == 1 || iteration <= r.Count && ctx.Err() == nil; iteration++ {
		r.iterate(ctx, iteration)
	}
	return context.Cause(ctx)
}

func lastRound(status loop.Status) int {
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
			e := &execution{run: r, scenarios: scenarios, binary: u.binary, iteration: iteration, parallel: queueing}
			switch {
			case u.broken != nil:
				e.giveUp(NotRun, "its package does not compile", true)
			case slots.Acquire(ctx, int64(weight)) != nil:
				e.giveUp(NotRun, whyStopped(ctx), false)
			default:
				running.Go(func() {
					defer slots.Release(int64(weight))
					e.execute(ctx)
				})
			}
		}
	}
}

// share is how many slots a library package's process takes, which bounds the number of processes.
// All other scenarios count as one more package.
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

func (r *run) follow(updates iter.Seq[keep.RunUpdate]) {
	for u := range updates {
		r.update(u)
	}
}

func (r *run) update(u keep.RunUpdate) {
	if r.clock.pause(u.Paused) {
		r.emit(Event{Type: EventPaused, Paused: u.Paused})
	}
	if u.Notice != "" {
		r.emit(Event{Type: EventNotice, Text: u.Notice})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Only the library sends a timeout. Any other record is known to the execution that asked for it.
	if r.busy = u.Busy; u.Scenario == nil || u.Scenario.Timeout == "" {
		return
	}
	var owner *execution
	for _, e := range r.executions {
		// The folder only settles a tie, since TestMain may have left it.
		if _, has := e.scenario(u.Scenario.Test); has && (owner == nil || e.scenarios[0].Dir == u.Scenario.Dir) {
			owner = e
		}
	}
	if owner != nil {
		owner.inbox = append(owner.inbox, *u.Scenario)
	}
}

func (r *run) emit(e Event) {
	r.emitting.Lock()
	defer r.emitting.Unlock()
	e.Time = time.Now()
	r.tell(e)
}

func (r *run) finish(result Result) {
	r.mu.Lock()
	r.results = append(r.results, result)
	r.mu.Unlock()
	r.emit(Event{Type: EventResult, Scenario: result.ID, Name: result.Name, Result: &result})
}
