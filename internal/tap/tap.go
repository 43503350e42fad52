// Package tap records and explains the operator's traffic to the API server. That traffic passes
// through a proxy in the supervisor, the tap, which reports it to this package. From it, the log and
// the metrics, the package warns of missing RBAC and hot loops, tells when the operator has
// settled, finds recovered panics, keeps the timeline that `devloop why` explains, and
// applies the faults that scenarios arm.
package tap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const pollInterval = 10 * time.Millisecond

// ErrOff means that the operator's traffic does not pass through the tap.
var ErrOff = errors.New("the tap is off, so devloop cannot see the operator's traffic")

// ErrDisabled is ErrOff when the user has turned the tap off.
var ErrDisabled = fmt.Errorf("%w; remove `tap: false` from .devloop.yaml", ErrOff)

var errOwnToken = fmt.Errorf("%w; the operator's pod mounts its own ServiceAccount volume, or none; "+
	"give the pod the default volume, or use `devloop mode host`", ErrOff)

// Impossible reports whether an error of Settle or Metrics is permanent, so that waiting longer cannot help.
func Impossible(err error) bool { return errors.Is(err, ErrOff) || errors.Is(err, ErrNoMetrics) }

// Source is the supervisor under which the operator runs.
type Source struct {
	Client *supervisor.Client
	Kube   *kube.Client
	// Ready reports whether the operator is running and ready for work.
	Ready func() bool
	// OffByChoice is set if the user has turned the tap off. It selects the error for a supervisor with no tap.
	OffByChoice bool
	// User returns the name by which the API server knows the operator.
	User func() string
	// Role says what the operator is known to do.
	Role func() Role
	// Metrics returns the operator's metrics in Prometheus' text format. It may fail with ErrNoMetrics or ErrNotServed.
	Metrics func(context.Context) ([]byte, error)
	// External is set if the supervisor runs only the tap, for a process that someone else has started.
	External bool
	// Wrote, if set, receives each write that the API server has accepted, with the object in its response. It must
	// not call the Tap.
	Wrote func(Write, *unstructured.Unstructured)
}

// Role is what an operator is known to do.
type Role struct {
	// Controllers is set if it has logged the start of one, and Webhooks if it serves a webhook or an APIService.
	Controllers, Webhooks bool
}

// ErrNoMetrics means that the operator serves no metrics that devloop knows of.
var ErrNoMetrics = errors.New("the operator serves no metrics that devloop can find")

// ErrNotServed means that nothing serves metrics, so far, at the address that the operator's manifests give.
var ErrNotServed = errors.New("no metrics are served")

// Tap follows one operator for the whole life of the loop, through any number of supervisors. It is
// safe for concurrent use.
type Tap struct {
	operator string
	recorder *recorder
	// mu guards every field below, and each process.
	mu sync.Mutex
	// connection is the latest one, and detach closes it and stops reconnecting.
	connection *connection
	detach     context.CancelFunc
	// supervisorStart identifies the supervisor, and lastEvent is the number of its last handled event.
	supervisorStart time.Time
	lastEvent       uint64
	// process is the current run of the operator, and build identifies its binary.
	process *process
	build   string
	panics  panicList
	// writes are the operator's latest, oldest first.
	writes  []Write
	warner  warner
	armed   []*Faults
	hidings []*hiding
	// unservedSince is when a ready operator was first found not to serve its metrics, or zero.
	unservedSince time.Time
}

// New returns a Tap that passes its warnings to notice, which must not block.
func New(notice func(string)) *Tap {
	return &Tap{operator: config.FirstOperator, warner: newWarner(notice), detach: func() {}, process: newProcess(0), recorder: newRecorder()}
}

// handleTraffic is called for one item at a time, so that all faults see the writes in the same order.
func (t *Tap) handleTraffic(c *connection, item wire.Traffic) {
	for _, r := range item.Reconciles {
		t.recorder.addReport(r)
	}
	var write Write
	if e := item.Exchange; e != nil && e.Code != 0 {
		write = t.record(e)
		if c.Wrote != nil && write.Refusal == "" {
			c.Wrote(write, decode(e.Response))
		}
	}
	if item.Ask != 0 {
		t.answer(c, item, write)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c.lastTraffic = item.Seq
}

// Reconcile is the operator's report that a reconcile has begun or, if Ended is set, that it has ended. Its times are by
// the supervisor's clock. Only a program that has build's reporter sends any.
type Reconcile = wire.Reconcile

// Terminal reports whether a reconcile failed with an error that controller-runtime does not retry.
func Terminal(r Reconcile) bool { return strings.Contains(r.Error, "terminal error") }

// record handles a request that the API server has answered.
func (t *Tap) record(e *wire.Exchange) Write {
	write := describe(e)
	write.Operator = t.operator
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.Code == http.StatusForbidden {
		for _, marker := range markersFor(write.Refusal) {
			t.warner.warn("missing RBAC: " + marker)
		}
	}
	if e.Method == http.MethodGet || write.IsReview() {
		return write
	}
	t.writes = t.recorder.addWrite(t.writes, write)
	t.process.failures.wrote(write, e.Began)
	t.warner.warn(t.warner.streaks.add(write))
	return write
}

// Writes returns the operator's writes from since until the moment of the call, oldest first.
// Even with an error, such as ErrOff, it returns the writes that have been recorded.
func (t *Tap) Writes(ctx context.Context, since time.Time) ([]Write, error) {
	_, err := t.tappedSnapshot(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	first, _ := slices.BinarySearchFunc(t.writes, since, func(w Write, at time.Time) int { return w.Time.Compare(at) })
	return slices.Clone(t.writes[first:]), err
}

// lastWrite returns the latest write that matches. The caller holds t.mu.
func (t *Tap) lastWrite(matches func(Write) bool) (Write, bool) {
	for _, w := range slices.Backward(t.writes) {
		if matches(w) {
			return w, true
		}
	}
	return Write{}, false
}

// process is what the log and the metrics show about one run of the operator.
type process struct {
	run      int
	running  bool
	failures failures
	readings readings
	panics   panicTally
	noOps    noOps
	// settled holds when each set of namespaces was last found settled, by its settledKey.
	settled map[string]time.Time
}

func newProcess(run int) *process {
	return &process{run: run, failures: newFailures(), readings: readings{{}}, noOps: noOps{}, settled: map[string]time.Time{}}
}

// handleEvent handles a log line or a status from the supervisor. It skips the old events that a new connection repeats.
func (t *Tap) handleEvent(c *connection, e wire.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.connection != c || e.Seq <= t.lastEvent {
		return
	}
	t.lastEvent = e.Seq
	if e.Run != t.process.run {
		t.process = newProcess(e.Run)
	}
	if e.Status == nil {
		if result, ok := logline.ParseReconcile(e.Line); ok {
			t.process.failures.add(result, e.Time, time.Now())
			t.recorder.addLogged(result, e)
		}
		t.panics.add(t.process.panics.read(e.Line)...)
		return
	}
	t.recorder.addStatus(e)
	t.process.running = e.Status.State == wire.Running
	if t.process.running && e.Status.Build != t.build {
		t.build = e.Status.Build
		t.warner, t.unservedSince = newWarner(t.warner.notice), time.Time{}
	}
}
