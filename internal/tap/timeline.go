package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// keptItems bounds each list of a Timeline. When one is full, it keeps keptOfOne items of any one object.
	keptItems = 20000
	keptOfOne = 200
	// keptMarks bounds the starts and the gaps, and longestError an error's text.
	keptMarks    = 1000
	longestError = 4 << 10
	// deliveryTimeout is how long a reader of the timeline waits for the latest watch events.
	deliveryTimeout = 10 * time.Second
)

// Prompt is how soon a controller that has nothing else to do begins a reconcile that is due.
const Prompt = 100 * time.Millisecond

// Timeline is what one operator has been sent, has reconciled and has written, through all its restarts. Each list is oldest
// first. Its times are by the supervisor's clock.
type Timeline struct {
	Operator string
	// Starts are those of the operator's processes.
	Starts     []time.Time
	Events     []Event
	Reconciles []Reported
	// Errors are from the log, for the controllers that report no reconciles. Began and Ended are both the line's time.
	Errors []Reconcile
	Writes []Write
	Gaps   []Gap
}

// Reported is a reconcile that the operator has reported. It has Ended and no Result if the process ended first.
type Reported struct {
	Reconcile
	// BusySince is when its controller last began to work after a pause longer than Prompt. It is zero if the controller
	// has not paused since its first reconcile.
	BusySince time.Time
}

// Gap is a period of which a Timeline lacks something, because the loop fell behind or made room.
type Gap struct {
	From, To time.Time
	// Target, with its Owner, is set if the gap concerns one object only.
	Target wire.Target
	Owner  Object
}

// recorder builds a Tap's Timeline. Its lock is taken after Tap.mu.
type recorder struct {
	watched watched

	mu sync.Mutex
	Timeline
	// reports is the Seq of the latest report, and running holds the reconciles that have not ended.
	reports uint64
	running map[reconcileKey]bool
	// controllers holds those of the latest process that has reported, by name.
	controllers map[string]*controller
	// reported is the time of the latest report. connected is that of the latest connection, until a report comes over it.
	reported, connected time.Time
	// missed is set if some of the present process's reports are lost.
	missed bool
}

type reconcileKey struct {
	logline.Request
	began int64
}

func keyOf(r Reconcile) reconcileKey {
	return reconcileKey{logline.Request{Controller: r.Controller, Namespace: r.Namespace, Name: r.Name}, r.Began.UnixNano()}
}

func requestOf(r Reconcile) logline.Request { return keyOf(r).Request }

type controller struct {
	running            int
	busySince, lastEnd time.Time
}

func newRecorder() *recorder {
	return &recorder{running: map[reconcileKey]bool{}, controllers: map[string]*controller{}}
}

// thin makes room in a full list. It first drops the older items of the objects that have many, so that one hot loop does
// not push out all others, and then the oldest. lost is told of the newest item that goes: of each object, and of all.
func thin[T any, K comparable](items []T, key func(T) K, lost func(newest T, ofAll bool)) []T {
	if len(items) < keptItems {
		return items
	}
	kept, counts := make([]T, 0, keptItems), map[K]int{}
	for _, item := range slices.Backward(items) {
		counts[key(item)]++
		if count := counts[key(item)]; len(kept) == keptItems*3/4 {
			lost(item, true)
			break
		} else if count <= keptOfOne {
			kept = append(kept, item)
		} else if count == keptOfOne+1 {
			lost(item, false)
		}
	}
	slices.Reverse(kept)
	return kept
}

func (h *recorder) addGap(g Gap) {
	if len(h.Gaps) >= keptMarks {
		merged := Gap{To: slices.MaxFunc(h.Gaps[:keptMarks/2], func(a, b Gap) int { return a.To.Compare(b.To) }).To}
		h.Gaps = append([]Gap{merged}, h.Gaps[keptMarks/2:]...)
	}
	h.Gaps = append(h.Gaps, g)
}

// dropped records that thin has dropped an object's items, or those of all objects, up to a time.
func (h *recorder) dropped(until time.Time, target wire.Target, owner Object, ofAll bool) {
	if ofAll {
		target, owner = wire.Target{}, Object{}
	}
	h.addGap(Gap{To: until, Target: target, Owner: owner})
}

func (h *recorder) addEvent(e Event) {
	h.Events = append(thin(h.Events, func(e Event) wire.Target { return e.Target }, func(e Event, ofAll bool) {
		h.dropped(e.Time, e.Target, e.Owner, ofAll)
	}), e)
}

// addWrite appends to the Tap's writes.
func (h *recorder) addWrite(writes []Write, w Write) []Write {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.Running = len(h.running)
	return append(thin(writes, func(w Write) wire.Target { return w.Target }, func(w Write, ofAll bool) {
		h.dropped(w.Began, w.Target, w.Owner, ofAll)
	}), w)
}

// addReport is called when a reconcile begins and when it ends, in order with the writes.
func (h *recorder) addReport(r Reconcile) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ended, first := !r.Ended.IsZero(), r.Seq == 1
	if r.Seq != h.reports+1 || first {
		h.endAll(r.Began)
		clear(h.controllers)
		h.missed = !first
	}
	if r.Seq != h.reports+1 && !first {
		// A supervisor drops reports while no loop listens.
		h.addGap(Gap{From: h.reported, To: cmp.Or(h.connected, later(r.Began, r.Ended))})
	}
	h.reports, h.reported, h.connected, r.Error = r.Seq, later(r.Began, r.Ended), time.Time{}, bounded(r.Error)
	c := h.controllers[r.Controller]
	if c == nil {
		c = &controller{lastEnd: r.Began}
		if h.missed {
			c.busySince = r.Began
		}
		h.controllers[r.Controller] = c
	}
	if ended {
		c.running, c.lastEnd = max(0, c.running-1), r.Ended
		delete(h.running, keyOf(r))
		if begun := h.find(keyOf(r)); begun != nil {
			begun.Reconcile = r
			return
		}
	} else {
		if c.running == 0 && r.Began.Sub(c.lastEnd) > Prompt {
			c.busySince = r.Began
		}
		c.running, h.running[keyOf(r)] = c.running+1, true
	}
	h.Reconciles = append(thin(h.Reconciles, func(r Reported) logline.Request { return requestOf(r.Reconcile) }, func(r Reported, ofAll bool) {
		if ofAll {
			h.addGap(Gap{To: r.Began})
		}
	}), Reported{r, c.busySince})
}

// bounded does not cut a long text, because redaction would miss part of a secret.
func bounded(text string) string {
	if len(text) > longestError {
		return fmt.Sprintf("an error of %d bytes; see the log", len(text))
	}
	return text
}

func (h *recorder) find(key reconcileKey) *Reported {
	for i := len(h.Reconciles) - 1; i >= 0; i-- {
		if r := &h.Reconciles[i]; keyOf(r.Reconcile) == key {
			return r
		}
	}
	return nil
}

// endAll ends the reconciles that began before a time, and whose end will not be reported.
func (h *recorder) endAll(at time.Time) {
	for key := range h.running {
		if key.began < at.UnixNano() {
			delete(h.running, key)
			if r := h.find(key); r != nil {
				r.Ended = at
			}
		}
	}
}

// addStatus takes the start or the end of a process. A status may be handled before or after the reports around it.
func (h *recorder) addStatus(e wire.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endAll(e.Time)
	if e.Status.State == wire.Running {
		h.Starts = append(h.Starts[max(0, len(h.Starts)-keptMarks):], e.Time)
	}
}

func (h *recorder) addLogged(r logline.Reconcile, e wire.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.controllers[r.Controller]
	reporting := c != nil && len(h.Starts) > 0 && c.lastEnd.After(h.Starts[len(h.Starts)-1])
	if r.Failed && !reporting {
		fields := logline.Fields(e.Line)
		h.Errors = append(thin(h.Errors, requestOf, func(Reconcile, bool) {}), Reconcile{
			Controller: r.Controller, Group: fields["controllerGroup"], Kind: fields["controllerKind"], Namespace: r.Namespace, Name: r.Name,
			Began: e.Time, Ended: e.Time, Result: wire.Failed, Error: bounded(r.Error),
		})
	}
}

// addDelivery is called apart from the traffic, so that decoding objects never holds up an intercepted write.
func (h *recorder) addDelivery(d wire.Delivery) {
	e, isEvent := h.watched.read(d)
	h.mu.Lock()
	defer h.mu.Unlock()
	if isEvent {
		h.addEvent(e)
	} else if d.Type == wire.Lost {
		h.addGap(Gap{From: d.Time, To: d.Until})
	}
}

// addConnection takes a new connection to a supervisor. lossy is set if deliveries may have been lost with the one before.
func (h *recorder) addConnection(now time.Time, lossy bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.connected = now
	if lossy {
		h.addGap(Gap{From: h.reported, To: now})
	}
}

// timeline clones only the reconciles, since no other item changes once it has been appended.
func (h *recorder) timeline(operator string, writes []Write) Timeline {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.Timeline
	t.Operator, t.Reconciles, t.Writes = operator, slices.Clone(t.Reconciles), writes
	return t
}

// Timelines returns the timeline of each operator up to the moment of the call, which must not be changed. Even with an
// error, such as ErrOff, it returns what has been recorded.
func (s *Set) Timelines(ctx context.Context) ([]Timeline, error) {
	taps := s.all()
	timelines := make([]Timeline, len(taps))
	err := each(ctx, taps, disabled, func(_ context.Context, i int) error {
		t := taps[i]
		v, err := t.tappedSnapshot(ctx)
		caughtUp := func(context.Context) (bool, error) { return v.connection.lastDelivery.Load() >= v.Deliveries, nil }
		if err == nil && wait.PollUntilContextTimeout(ctx, pollInterval, deliveryTimeout, true, caughtUp) != nil {
			err = errors.New("the latest watch events have not arrived from the supervisor")
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		timelines[i] = t.recorder.timeline(t.operator, t.writes)
		return err
	})
	return timelines, err
}
