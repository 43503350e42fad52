// Package tap is the loop's end of the proxy between the operator and the API server, which runs
// in the supervisor. It keeps the operator's writes, explains refusals and hot loops, tells when
// the operator has settled, and decides the faults that scenarios arm.
package tap

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// keptWrites bounds the timeline.
	keptWrites   = 20000
	pollInterval = 10 * time.Millisecond
)

// ErrOff means that the operator's traffic does not pass through the tap.
var ErrOff = errors.New("the tap is off, so devloop cannot see the operator's traffic; " +
	"it needs operator.tap in .devloop.yaml not to be false and, in pod mode, the usual ServiceAccount volume")

// Source is the supervisor under which the operator runs.
type Source struct {
	Client *supervisor.Client
	Kube   *kube.Client
	// Ready reports whether the operator is running and ready for work.
	Ready func() bool
	// User is the operator's name to the API server.
	User func() string
	// Metrics returns the operator's metrics in Prometheus' text format, ErrNoMetrics or ErrNotServed.
	Metrics func(context.Context) ([]byte, error)
}

// ErrNoMetrics means that the operator serves no metrics that devloop knows of.
var ErrNoMetrics = errors.New("the operator serves no metrics")

// ErrNotServed means that there are no metrics where the operator's manifests say, or not yet.
var ErrNotServed = errors.New("nothing serves them")

// Tap lasts as long as the loop, through any number of supervisors. It is safe for concurrent use.
type Tap struct {
	notice func(string)

	// arming is held while the supervisor is told what is armed, so that it hears changes in order.
	arming sync.Mutex

	mu     sync.Mutex
	source *Source
	// received is the number of the last traffic that was dealt with.
	received uint64
	writes   []Write
	armed    []*Faults
	// build is the operator's, and told the warnings that have been given about it.
	build    string
	told     map[string]bool
	streaks  map[wire.Target]*streak
	failures failures
	// idle holds the writes under way whose dry run was no step.
	idle map[attempt]bool
	// unserved is since when a ready operator's metrics have been ErrNotServed.
	unserved time.Time
}

// New returns a Tap that gives its warnings to notice, which must not block.
func New(notice func(string)) *Tap {
	return &Tap{notice: notice, told: map[string]bool{}, streaks: map[wire.Target]*streak{}, idle: map[attempt]bool{}}
}

// Attach listens to a supervisor, in place of any other, until ctx ends or the connection breaks.
func (t *Tap) Attach(ctx context.Context, source Source) error {
	traffic, err := source.Client.Traffic(ctx)
	if err != nil {
		return err
	}
	t.mu.Lock()
	t.source, t.received = &source, 0
	t.mu.Unlock()
	go func() {
		for item := range traffic {
			t.handle(ctx, &source, item)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.source == &source {
			t.source = nil
		}
	}()
	return t.rearm(ctx)
}

// Started tells the Tap of a new process of the operator.
func (t *Tap) Started(build string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.idle)
	if t.failures = (failures{}); build != t.build {
		t.build, t.told, t.streaks, t.unserved = build, map[string]bool{}, map[wire.Target]*streak{}, time.Time{}
	}
}

// Log gives the Tap a line of the operator's output, from which it learns of failed reconciles.
func (t *Tap) Log(at time.Time, line string) {
	if failed, ok := parseFailure(line); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.failures.add(failed, at)
	}
}

// handle deals with traffic one item at a time, so that faults see writes in one order.
func (t *Tap) handle(ctx context.Context, source *Source, item wire.Traffic) {
	var write Write
	if e := item.Exchange; e != nil && e.Code != 0 {
		write = t.record(e)
	}
	if item.Ask != 0 {
		t.answer(ctx, source, item, write)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.source == source {
		t.received = item.Seq
	}
}

func (t *Tap) record(e *wire.Exchange) Write {
	write := describe(e)
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.Code == http.StatusForbidden {
		for _, marker := range markersFor(write.Refusal) {
			t.warn("missing RBAC: " + marker)
		}
	}
	if e.Method == http.MethodGet || write.IsReview() {
		return write
	}
	if len(t.writes) >= keptWrites {
		t.writes = slices.Clone(t.writes[keptWrites/4:])
	}
	t.writes = append(t.writes, write)
	t.failures.wrote(write, e.Began)
	if warning := t.followStreak(write); warning != "" {
		t.warn(warning)
	}
	return write
}

// warn gives each warning once for a build.
func (t *Tap) warn(text string) {
	if !t.told[text] {
		t.told[text] = true
		t.notice(text)
	}
}

func (t *Tap) current() *Source {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.source
}

var errNoOperator = errors.New("the operator is not running")

// Metrics returns the operator's metrics, in Prometheus' text format. Until ctx ends, it waits for an
// operator that is out of reach, as one is while the loop reconnects to its pod.
func (t *Tap) Metrics(ctx context.Context) (text []byte, err error) {
	for {
		var source *Source
		if source, _, err = t.state(ctx, ""); err == nil {
			text, err = t.scrape(ctx, source)
		}
		if err == nil || errors.Is(err, ErrOff) || errors.Is(err, ErrNoMetrics) || sleep.For(ctx, quietPeriod) != nil {
			return text, err
		}
	}
}

// state asks the supervisor, and returns once all that it had seen by then has been dealt with here.
func (t *Tap) state(ctx context.Context, namespace string) (*Source, wire.TapState, error) {
	source := t.current()
	if source == nil {
		return nil, wire.TapState{}, errNoOperator
	}
	state, err := source.Client.TapState(ctx, namespace)
	for err == nil {
		t.mu.Lock()
		caughtUp := t.source != source || t.received >= state.Sent
		t.mu.Unlock()
		if caughtUp {
			break
		}
		err = sleep.For(ctx, time.Millisecond)
	}
	if err == nil && state.Address == "" {
		err = ErrOff
	}
	return source, state, err
}

// Writes returns the operator's writes since a time, oldest first, up to the moment of the call.
// With an error, ErrOff among them, it still returns those that it has.
func (t *Tap) Writes(ctx context.Context, since time.Time) ([]Write, error) {
	_, _, err := t.state(ctx, "")
	t.mu.Lock()
	defer t.mu.Unlock()
	first, _ := slices.BinarySearchFunc(t.writes, since, func(w Write, since time.Time) int { return w.Time.Compare(since) })
	return slices.Clone(t.writes[first:]), err
}
