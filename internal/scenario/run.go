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

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/namespace"
)

var (
	errInterrupted = errors.New("the run was interrupted")
	errLoopEnded   = errors.New("the loop ended during the run")
)

// host is a server of the scenario protocol: the loop, or the one for envtest suites.
type host struct {
	client *api.Client
	// id is the host's ID for the run. It is empty until the run has its hold, and if the run needs none there.
	socket, id string
}

// run is one call of Run. Each process has a goroutine, and one more follows each host's stream.
type run struct {
	Options
	// parallelGiven is set if Options.Parallel is not the default.
	parallelGiven bool
	loop, envtest host
	cluster       *namespace.Cluster
	redactor      Redactor
	folder        string
	clock         clock
	// started is set once the run has its holds. status and certManager are the loop's at that time.
	started, crashed bool
	status           api.Status
	certManager      api.CertManager
	// lostCounters is from the loop's api.Counters.
	lostCounters int
	coverage     *Coverage

	events *eventQueue

	mu        sync.Mutex
	libraries []*libraryRun
	// busy is whether any scenario has its namespace, or waits for its turn.
	busy            bool
	results         []Result
	problems, notes []string
	// conditionShown holds the namespaces for which a breakpoint's condition has been shown.
	conditionShown []string
}

// Run brings the operator up to date with the source, holds it there, and runs the scenarios. view
// gets the events one at a time, and none after Run has returned. It may block without slowing the run.
//
// The error says why the run could not be completed, and is ctx.Err() after a cancellation. A failed
// scenario is not an error. The report always has a result for every scenario, and no process is left.
// The report is not redacted.
func Run(ctx context.Context, o Options, view func(Event)) (Report, error) {
	began, root := time.Now(), o.root()
	r := &run{
		Options: o, parallelGiven: o.Parallel > 0, events: newEventQueue(view), cluster: namespace.Of(root), redactor: o.Redactor(ctx, began),
		loop: host{client: api.NewClient(root), socket: api.SocketPath(root)},
	}
	defer r.events.close()
	r.Parallel, r.Count = cmp.Or(o.Parallel, DefaultParallel), cmp.Or(o.Count, 1)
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
	if err != nil && r.started && o.Drive == nil {
		r.results = append(r.results, unbegun(o, r.results, "the run ended before this iteration")...)
	}
	order := map[string]int{}
	for i, s := range o.Scenarios {
		order[s.ID] = i
	}
	slices.SortStableFunc(r.results, func(a, b Result) int { return cmp.Or(a.Iteration-b.Iteration, order[a.ID]-order[b.ID]) })
	if r.started && o.Drive == nil {
		partial := func(result Result) bool {
			return o.Scenarios[order[result.ID]].Only != nil || len(o.Axes) > 0 && result.mayHaveMatrix()
		}
		if err := rememberFailures(failuresPath(o.Project), o.Scenarios, r.redactor.names(r.results), partial); err != nil {
			r.notice("cannot record this run's failures for --failed: " + err.Error())
		}
	}
	report := NewReport(began, r.results, append(r.problems, unmatchedAxes(o.Axes, r.results)...)...)
	report.Build, report.Notes, report.started, report.Crashed = r.status.Operator.Build, r.notes, r.started, r.crashed
	report.Coverage = r.coverage
	return report, cmp.Or(ctx.Err(), err)
}

func (r *run) perform(ctx context.Context) (err error) {
	if err := r.Check(); err != nil {
		return err
	}
	var before api.Status
	if r.NeedsLoop() {
		before, err = r.loop.client.Status(ctx)
	}
	if err == nil {
		r.folder, err = makeFolder(r.Project)
	}
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.folder) }()

	// An interrupt cancels the wait for the holds. Once granted, they last until every process has
	// exited and its result has been sent.
	var background sync.WaitGroup
	defer background.Wait()
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	sc := newSchedule(ctx, r, time.Time{})
	warm := sync.OnceFunc(sc.warmUp)
	background.Go(warm)
	stopCancelling := context.AfterFunc(ctx, release)
	err = r.open(holding, &background, func() { cancel(errLoopEnded) })
	stopCancelling()
	if err != nil {
		return err
	}
	r.started = true
	r.events.add(Event{Type: EventStarted, Round: lastRound(r.status)})

	warm()
	// A generator may have written tests, or code that they import, while they were compiled.
	if lastRound(r.status) != lastRound(before) && len(r.Project.Generate)+len(r.Project.Prepare) > 0 {
		sc, err = r.startOver(ctx)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	if err := r.awaitEditor(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if r.Drive != nil {
		err = r.drive(ctx, sc)
	}
	for iteration := 1; r.Drive == nil && (iteration == 1 || iteration <= r.Count && ctx.Err() == nil); iteration++ {
		sc.iterate(ctx, r.Scenarios, iteration, iteration == r.Count)
	}
	for _, e := range sc.entries {
		e.tearDown(ctx)
	}
	r.addFindings(ctx, r.loop)
	r.addFindings(ctx, r.envtest)
	if r.Cover != "" {
		var coverErr error
		r.coverage, coverErr = r.writeCoverage(ctx)
		if coverErr != nil {
			r.crashed = true
			r.addProblems("--cover: " + coverErr.Error())
		}
	}
	return cmp.Or(err, context.Cause(ctx))
}

// open begins the run at each host that it needs, for as long as ctx lasts. It calls ended when a host's stream ends.
func (r *run) open(ctx context.Context, background *sync.WaitGroup, ended func()) (err error) {
	follow := func(h *host, update func(api.RunUpdate)) error {
		request := api.Run{Keep: r.Keep, Parallel: r.Parallel}
		if h == &r.loop {
			request.Build = r.Variant()
		}
		if r.Drive != nil {
			// The driver decides how many trials run at once.
			request.Parallel = 0
		}
		for _, s := range r.Scenarios {
			if r.hostOf(s) == h && r.Drive == nil {
				request.Total += r.Count
			}
		}
		first, updates, err := h.client.Run(ctx, request)
		if err != nil {
			return err
		} else if first.Build != request.Build {
			return fmt.Errorf("the running loop has not built the operator for %s, and may be an older devloop; "+
				"run `devloop down --keep-cluster`, and try again", request.Build)
		}
		h.id, r.certManager = first.ID, cmp.Or(r.certManager, first.CertManager)
		update(first)
		background.Go(func() {
			for u := range updates {
				update(u)
			}
			ended()
		})
		return nil
	}
	if r.NeedsLoop() {
		err = follow(&r.loop, r.update)
		r.status, _ = r.loop.client.Status(ctx)
		if err != nil && r.status.Problem != nil {
			return r.status.Problem
		}
	}
	if err != nil || !r.needsEnvtest() {
		return err
	}
	r.envtest.socket, err = r.Envtest()
	if err != nil {
		return err
	}
	r.envtest.client = api.NewSocketClient(r.envtest.socket)
	return follow(&r.envtest, r.showNotice)
}

func (r *run) hostOf(s Scenario) *host {
	if s.inCluster() {
		return &r.loop
	}
	return &r.envtest
}

// tempDir makes a folder that lasts no longer than the run.
func (r *run) tempDir() (string, error) { return os.MkdirTemp(r.folder, "") }

// startOver chooses and compiles the scenarios again.
func (r *run) startOver(ctx context.Context) (*schedule, error) {
	changed := time.Now()
	if r.Choose != nil {
		scenarios, err := r.Choose(ctx)
		if err != nil {
			return nil, err
		} else if slices.ContainsFunc(scenarios, func(s Scenario) bool { return r.hostOf(s).id == "" }) {
			return nil, errors.New("a generator has written envtest tests; run `devloop test` again")
		}
		r.Scenarios = scenarios
	}
	sc := newSchedule(ctx, r, changed)
	sc.warmUp()
	return sc, nil
}

// addFindings adds a host's problems and notes to the report, once the scenarios have ended. Each crash of
// the operator that no scenario asked for is a problem.
func (r *run) addFindings(ctx context.Context, h host) {
	if h.id == "" || errors.Is(context.Cause(ctx), errLoopEnded) {
		return
	}
	var stuck []string
	if r.Drain && ctx.Err() == nil {
		var err error
		stuck, err = h.client.Drain(ctx)
		if err != nil && ctx.Err() == nil {
			r.notice(err.Error())
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	if h == r.loop && r.Variant().Instrumented() {
		if err := r.finishVariant(ctx); err != nil {
			r.crashed = true
			r.addProblems(fmt.Sprintf("cannot get the results of %s from the loop: %v", r.Variant(), err))
		}
	}
	conclusion, err := h.client.Conclude(ctx, h.id)
	if err != nil {
		r.addProblems("cannot tell whether the operator crashed: " + err.Error())
	}
	r.addProblems(conclusion.Problems...)
	r.crashed = r.crashed || err != nil || len(conclusion.Problems) > 0
	// The host's notes were shown as they arrived. Namespaces that were stuck before this run were not.
	r.notes = append(r.notes, conclusion.Notes...)
	for _, text := range stuck {
		r.notice(text)
	}
}

func lastRound(status api.Status) int {
	if status.Last == nil {
		return 0
	}
	return status.Last.Number
}

func whyStopped(ctx context.Context) string {
	if errors.Is(context.Cause(ctx), errLoopEnded) {
		return errLoopEnded.Error()
	}
	return errInterrupted.Error()
}

// update handles one message of the loop's stream, and passes its record to the process that runs the test.
func (r *run) update(u api.RunUpdate) {
	if r.clock.pause(u.Paused) {
		r.events.add(Event{Type: EventPaused, Paused: u.Paused})
	}
	r.showNotice(u)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy = u.Busy
	// Only records of the e2e library have a timeout. The run has the others, which it asked for itself.
	if u.Scenario == nil || u.Scenario.Timeout == "" {
		return
	}
	var owner *libraryRun
	for _, e := range r.libraries {
		s, has := e.job.scenario(u.Scenario.Test)
		has = has && e.job.trial() == u.Scenario.Trial
		// The folder only breaks a tie, because TestMain may have changed the working directory.
		if has && s.variantSuffix() == u.Scenario.Variant && (owner == nil || e.job.scenarios[0].Dir == u.Scenario.Dir) {
			owner = e
		}
	}
	if owner != nil {
		owner.inbox = append(owner.inbox, *u.Scenario)
	}
}

func (r *run) showNotice(u api.RunUpdate) {
	if u.Notice != "" {
		r.events.add(Event{Type: EventNotice, Text: u.Notice})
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
	for _, problem := range problems {
		if !slices.Contains(r.problems, problem) {
			r.problems = append(r.problems, problem)
		}
	}
}

// finish records a scenario's result, replacing its earlier result in the same iteration, if any.
func (r *run) finish(result Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = slices.DeleteFunc(r.results, func(old Result) bool { return old.Iteration == result.Iteration && old.ID == result.ID })
	r.results = append(r.results, result)
	r.events.add(Event{Type: EventResult, Scenario: result.ID, Name: result.Name, Result: &result, Total: len(r.Scenarios) * r.Count})
}
