package testrun

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/git"
)

// manualRunGap is the longest pause between two tests started by hand that still count as one run.
const manualRunGap = 2 * time.Second

var errRunEnded = errors.New("the run has ended, or the loop was restarted; run `devloop test` again")

// run is one call of `devloop test`, or a series of tests started by hand.
type run struct {
	id     string
	policy api.Policy
	// began, pid and total are for its status.
	began      time.Time
	pid, total int
	// version is the cluster's resource version when the run's first namespace was created.
	version  atomic.Uint64
	revision func() git.Revision
	// slots has room for as many scenarios as may run at once.
	slots *semaphore.Weighted
	// crashMark is the time from which the operator's crashes count against the run.
	crashMark time.Time
	// detectsRaces is set if the operator's processes were started for this run, with the race detector.
	detectsRaces bool
	trials       trials
	// warnedOfLimit is guarded by Server.keeping.
	warnedOfLimit bool

	// The rest is guarded by registry.mu. open is set while a client reads the run's updates.
	open   bool
	unsent []api.RunUpdate
	// notes holds each notice that the run has been sent, once.
	notes []string
	// active counts the run's scenarios, including those that wait to begin. idleSince is when the last one left.
	active    int
	idleSince time.Time
}

// registry records which runs and scenarios exist, and queues the updates for each run's client.
type registry struct {
	changes  *signal
	revision func() git.Revision

	mu sync.Mutex
	// runs holds the open runs by ID. manual is the run of the tests that were started by hand.
	runs   map[string]*run
	manual *run
	// scenarios are keyed by ID. That is the name of the namespace that was made for the scenario, if one was.
	scenarios map[string]*scenario
	activity
}

// activity is the part of the registry's state that the cleaner and the scenarios depend on.
type activity struct {
	// paused is whether the debugger has paused the operator, and resumed is when the last pause ended.
	paused  bool
	resumed time.Time
	// reaps counts the requests to look for unused namespaces.
	reaps int
}

func newRegistry(changes *signal, revision func() git.Revision) *registry {
	return &registry{changes: changes, revision: revision, runs: map[string]*run{}, scenarios: map[string]*scenario{}}
}

func (g *registry) current() activity {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.activity
}

func (g *registry) requestReap() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reaps++
	g.changes.broadcast()
}

func (g *registry) setPaused(paused bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.paused == paused {
		return
	}
	g.paused = paused
	if !paused {
		g.resumed = time.Now()
	}
	for _, r := range g.runs {
		g.tell(r, api.RunUpdate{})
	}
	g.changes.broadcast()
}

// tell queues an update for a run's client. The caller holds g.mu.
func (g *registry) tell(r *run, update api.RunUpdate) {
	if r.open {
		update.Paused, update.Busy = g.paused, r.active > 0
		r.unsent = append(r.unsent, update)
		g.changes.broadcast()
	}
}

func (g *registry) tellRuns(text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.runs {
		if !slices.Contains(r.notes, text) {
			r.notes = append(r.notes, text)
		}
		g.tell(r, api.RunUpdate{Notice: text})
	}
}

// tellRun shows a text to one run's user, and leaves it out of the run's notes.
func (g *registry) tellRun(r *run, text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tell(r, api.RunUpdate{Notice: text})
}

func (g *registry) notesOf(r *run) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(r.notes)
}

// newRun also requests a reap and starts reading the git revision, and waits for neither. The caller holds g.mu.
func (g *registry) newRun(policy api.Policy) *run {
	r := &run{id: rand.String(10), policy: policy, revision: sync.OnceValue(g.revision), slots: semaphore.NewWeighted(math.MaxInt64)}
	go r.revision()
	g.reaps++
	g.changes.broadcast()
	return r
}

// streamRun opens a run, and passes its updates to send until ctx or the server ends.
func (g *registry) streamRun(ctx context.Context, request api.Run, crashMark time.Time, send func(api.RunUpdate)) {
	g.mu.Lock()
	r := g.newRun(request.Keep)
	r.open, r.crashMark, r.began, r.pid, r.total = true, crashMark, time.Now(), request.PID, request.Total
	r.detectsRaces = request.Build.Race
	if request.Parallel > 0 {
		r.slots = semaphore.NewWeighted(int64(request.Parallel))
	}
	g.runs[r.id] = r
	g.tell(r, api.RunUpdate{ID: r.id})
	g.mu.Unlock()

	var updates []api.RunUpdate
	takeUpdates := func() bool {
		updates, r.unsent = r.unsent, nil
		return len(updates) > 0
	}
	for g.changes.await(ctx, &g.mu, takeUpdates) == nil {
		for _, update := range updates {
			send(update)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	r.open = false
	delete(g.runs, r.id)
	g.changes.broadcast()
}

// openRun returns nil if no open run has the ID.
func (g *registry) openRun(id string) *run {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.runs[id]
}

// join counts a scenario into the run with the given ID, or into the manual run if id is empty. The caller must call leave.
func (g *registry) join(id string) (r *run, leave func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r = g.runs[id]
	if id == "" {
		r = g.manualRun()
	} else if r == nil {
		return nil, nil, errRunEnded
	}
	r.active++
	if r.active == 1 {
		g.tell(r, api.RunUpdate{})
	}
	return r, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		r.active--
		r.idleSince = time.Now()
		if r.active == 0 {
			g.tell(r, api.RunUpdate{})
		}
	}, nil
}

// manualRun returns the run for a test that was started by hand. It requests a reap if a scenario
// has been abandoned since the last one. The caller holds g.mu.
func (g *registry) manualRun() *run {
	if g.manual == nil || g.manual.active == 0 && time.Since(g.manual.idleSince) > manualRunGap {
		g.manual = g.newRun(api.KeepFailed)
	}
	for _, sc := range g.scenarios {
		if sc.progress.abandonedAt == g.reaps && !sc.run.open {
			g.reaps++
			g.changes.broadcast()
		}
	}
	return g.manual
}

// retention is how long an ended scenario outside an open run still answers requests.
const retention = time.Minute

// notAbandoned differs from every value of activity.reaps that a scenario sees, because each run requests a reap.
const notAbandoned = 0

// progress is what the registry knows about one scenario. It is guarded by registry.mu.
type progress struct {
	// ended is zero while the scenario runs.
	ended time.Time
	// ending is set while its outcome is being recorded.
	ending bool
	// outcome and seconds are those of its record, once it has ended.
	outcome api.Outcome
	seconds float64
	// abandonedAt is activity.reaps at the moment when the test disconnected without an outcome, or notAbandoned.
	abandonedAt int
}

// needsNamespace reports whether the scenario may still use its namespace. An abandoned one may, while
// its run is open: the run can still report it as failed.
func (p progress) needsNamespace(runOpen bool) bool {
	return p.ended.IsZero() || p.ending || p.abandonedAt != notAbandoned && runOpen
}

// expired reports whether the reap with the given number may forget the scenario.
func (p progress) expired(runOpen bool, reap int) bool {
	switch {
	case runOpen || p.needsNamespace(runOpen):
		return false
	case p.abandonedAt != notAbandoned:
		return p.abandonedAt < reap
	}
	return time.Since(p.ended) > retention
}

// reserve adds a scenario, unless another has its ID.
func (g *registry) reserve(sc *scenario) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.scenarios[sc.id] != nil {
		return false
	}
	g.scenarios[sc.id] = sc
	return true
}

func (g *registry) unreserve(sc *scenario) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.scenarios, sc.id)
}

// announce tells a scenario's run that the scenario has its namespace.
func (g *registry) announce(sc *scenario, record api.Record) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tell(sc.run, api.RunUpdate{Scenario: &record})
}

// streamScenario sends the grant, and then each change of whether the operator is paused or down, until the scenario ends.
func (g *registry) streamScenario(ctx context.Context, sc *scenario, send func(api.Update)) {
	var paused, ended bool
	update := api.Update{Grant: &sc.grant}
	due := func() bool {
		paused, ended = g.paused || sc.faults.operatorDown(), !sc.progress.ended.IsZero()
		return update.Grant != nil || update.Paused != paused || ended
	}
	for !ended && g.changes.await(ctx, &g.mu, due) == nil {
		update.Paused = paused
		if update.Grant != nil || !ended {
			send(update)
		}
		update.Grant = nil
	}
}

func (g *registry) markEnding(sc *scenario) {
	g.mu.Lock()
	defer g.mu.Unlock()
	sc.progress.ending = true
}

// markEnded records that a scenario has ended, and tells its run.
func (g *registry) markEnded(sc *scenario, record api.Record) {
	g.mu.Lock()
	defer g.mu.Unlock()
	sc.progress = progress{ended: time.Now(), outcome: record.Outcome, seconds: record.Seconds}
	if record.Outcome == api.Abandoned {
		sc.progress.abandonedAt = g.reaps
	}
	g.tell(sc.run, api.RunUpdate{Scenario: &record})
	g.changes.broadcast()
}

// forgetExpired drops the scenarios whose namespaces the reap with the given number may remove.
func (g *registry) forgetExpired(reap int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.scenarios, func(_ string, sc *scenario) bool { return sc.progress.expired(sc.run.open, reap) })
}
