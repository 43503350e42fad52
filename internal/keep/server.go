package keep

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// plainRunGap is the longest silence within what counts as one run of plain `go test`.
const plainRunGap = 2 * time.Second

var errStopping = errors.New("the loop is stopping; start it again with `devloop up`")

// Loop is what a Server needs of the loop. The errors of Hold, Restart and Switch may be a *Refusal.
type Loop interface {
	Hold(ctx context.Context, h Hold) (release func(), err error)
	Restart(ctx context.Context) error
	Switch(ctx context.Context, version string) error
	State() State
	// Log returns the operator's lines since a time.
	Log(since time.Time) []string
	Notice(text string)
	// SetKept receives the kept namespaces, newest first, whenever they may have changed.
	SetKept(kept []Record)
}

// Hold is a claim on the operator. While any is granted, the release stays as it is: saves,
// reloads and switches wait.
type Hold struct {
	// Run marks the hold of a whole test run, which is granted once the operator matches the
	// disk, and asks for nothing else. The other fields are for the holds of single scenarios.
	Run bool
	// Alone shuts out every other scenario.
	Alone bool
	// Profile names the settings that the operator must run with; empty is the default.
	Profile string
}

// State is how the loop stands.
type State struct {
	Build, Provider, Mode string
	// Pods is whether the cluster runs any.
	Pods bool
	// Max is the cap on kept namespaces.
	Max int
	// Failpoints holds the type of each of the operator's failpoints.
	Failpoints map[string]string
	// Images are as in a Grant.
	Images map[string]string
}

// Options are a Server's surroundings.
type Options struct {
	Loop    Loop
	Cluster *Cluster
	Tap     *tap.Tap
	// Revision tells which source is being tested.
	Revision func(context.Context) git.Revision
	// Patience is how long a finalizer may take; zero means DefaultPatience.
	Patience time.Duration
}

// Server is the loop's side of the scenario protocol. It owns two goroutines, one that cleans up
// and one that follows the kept namespaces.
type Server struct {
	Options
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	// keeping orders the looks at what is kept. It is taken before mu.
	keeping sync.Mutex

	mu sync.Mutex
	// changed is closed and replaced whenever anything below has changed.
	changed chan struct{}
	// runs are the open ones, and plain is that of the tests which `devloop test` did not start.
	runs  map[string]*run
	plain *run
	// scenarios are by namespace, which is also their ID. active counts those with a connection.
	scenarios map[string]*scenario
	active    int
	// paused is the debugger's state, and resumed when it last let go.
	paused  bool
	resumed time.Time
	// removing holds the namespaces of the clean-up, each with the reason if it is stuck.
	removing map[string]string
	// emptied holds those of them in which the operator has nothing left that it will finalize.
	emptied map[string]bool
	// reaps counts the reapings asked for, and reaped those done.
	reaps, reaped int
	passes        int
	passFailure   error
}

// run is guarded by Server.mu, but for toldOfCap, which is by Server.keeping.
type run struct {
	id       string
	policy   Policy
	faults   *RunFaults
	trial    *trial
	revision func() git.Revision
	open     bool
	// slots has room for as many scenarios as may run at once, or is nil for no limit.
	slots chan struct{}
	// updates wait to be sent.
	updates []RunUpdate
	// active counts its scenarios, waiting ones included, and idleSince is when the last one ended.
	active    int
	idleSince time.Time
	toldOfCap bool
}

// NewServer starts a server. The caller must call Close.
func NewServer(o Options) *Server {
	o.Patience = cmp.Or(o.Patience, DefaultPatience)
	s := &Server{Options: o, changed: make(chan struct{}), runs: map[string]*run{}, scenarios: map[string]*scenario{}, removing: map[string]string{}}
	s.life, s.stop = context.WithCancel(context.Background())
	s.workers.Go(s.cleanUp)
	s.workers.Go(s.followKept)
	return s
}

// Close ends the streams and the background work, which the next server's Reap takes up again.
func (s *Server) Close() {
	s.stop()
	s.workers.Wait()
}

// SetPaused tells whether the debugger holds the operator.
func (s *Server) SetPaused(paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paused == paused {
		return
	}
	if s.paused = paused; !paused {
		s.resumed = time.Now()
	}
	for _, r := range s.runs {
		s.tell(r, RunUpdate{})
	}
	s.broadcast()
}

// broadcast wakes every await. The caller holds s.mu.
func (s *Server) broadcast() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// await returns true once ready, which runs under s.mu, does; or false when ctx or the server ends.
func (s *Server) await(ctx context.Context, ready func() bool) bool {
	for ctx.Err() == nil && s.life.Err() == nil {
		s.mu.Lock()
		done, changed := ready(), s.changed
		s.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.life.Done():
		}
	}
	return false
}

// tell adds a line to a run's stream. The caller holds s.mu.
func (s *Server) tell(r *run, update RunUpdate) {
	if update.Paused, update.Busy = s.paused, r.active > 0; r.open {
		r.updates = append(r.updates, update)
		s.broadcast()
	}
}

// notice tells the loop's user, and every open run.
func (s *Server) notice(text string) {
	s.Loop.Notice(text)
	s.TellRuns(text)
}

// TellRuns passes a notice to every open run.
func (s *Server) TellRuns(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		s.tell(r, RunUpdate{Notice: text})
	}
}

// newRun asks for a reaping, and for the revision, without waiting for either. The caller holds s.mu.
func (s *Server) newRun(policy Policy) *run {
	r := &run{id: rand.String(10), policy: policy, revision: sync.OnceValue(func() git.Revision { return s.Revision(s.life) })}
	go r.revision()
	s.reaps++
	s.broadcast()
	return r
}

// join counts a scenario into the run with the given ID. The caller must call leave.
func (s *Server) join(id string) (r *run, leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id == "" {
		if s.plain == nil || s.plain.active == 0 && time.Since(s.plain.idleSince) > plainRunGap {
			s.plain = s.newRun(KeepFailed)
		}
		for _, sc := range s.scenarios {
			if sc.abandonedAt == s.reaps && !sc.run.open {
				s.reaps++
				s.broadcast()
			}
		}
		r = s.plain
	} else if r = s.runs[id]; r == nil {
		return nil, nil, errors.New("the run of this scenario has ended, or the loop was restarted; run `devloop test` again")
	}
	if r.active++; r.active == 1 {
		s.tell(r, RunUpdate{})
	}
	return r, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.active, r.idleSince = r.active-1, time.Now(); r.active == 0 {
			s.tell(r, RunUpdate{})
		}
	}, nil
}

// takeSlot waits until the run has room for one more scenario. The caller has its hold already: a
// scenario that waited for its profile in a slot would keep out one that could run.
func (r *run) takeSlot(ctx context.Context) (free func(), err error) {
	if r.slots == nil {
		return func() {}, nil
	}
	select {
	case r.slots <- struct{}{}:
		return func() { <-r.slots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
