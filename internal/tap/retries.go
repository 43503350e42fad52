package tap

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/nsset"
)

// An item that waits in a queue for its backoff or its RequeueAfter shows in no metric. This file
// works out from the counts of results, and from the log, whether there may be one.

const (
	keptReadings = 5000
	// logDelay is how much later than in the metrics an error or a panic may show in the log.
	logDelay = 500 * time.Millisecond
	// unseenBackoff bounds the backoff that an object is taken to have built up before Settle
	// was called. The counts alone give no useful bound, since they sum all objects.
	unseenBackoff = 5120 * time.Millisecond
)

// reading is the counts of each controller, and when they were first seen.
type reading struct {
	at     time.Time
	counts map[string]counts
}

// readings are the distinct readings of one process, oldest first. They begin with an empty one.
type readings []reading

func (rs *readings) add(r reading) {
	if !maps.Equal(rs.latest().counts, r.counts) {
		*rs = append((*rs)[max(0, len(*rs)-keptReadings):], r)
	}
}

func (rs readings) latest() reading { return rs[len(rs)-1] }

// since returns the last reading from before a time, and all later ones.
func (rs readings) since(at time.Time) readings {
	first := len(rs) - 1
	for first > 0 && rs[first].at.After(at) {
		first--
	}
	return rs[first:]
}

// rise returns how much one of a controller's counts has grown over the readings.
func (rs readings) rise(controller string, count func(counts) int) int {
	return count(rs.latest().counts[controller]) - count(rs[0].counts[controller])
}

// steady returns the latest readings over which a count of a controller has stayed the same.
func (rs readings) steady(controller string, count func(counts) int) readings {
	first := len(rs) - 1
	for first > 0 && rs[first-1:].rise(controller, count) == 0 {
		first--
	}
	return rs[first:]
}

// window is the period in which some namespaces can have given the operator work, by this machine's clock.
type window struct {
	namespaces nsset.Set
	// since is its start, active the latest traffic in the namespace, and asked the call of Settle.
	since, active, asked time.Time
	// now is a moment after which the operator's workers have been seen idle, and supervisorNow the
	// same moment by the supervisor's clock.
	now, supervisorNow time.Time
}

// pendingRetry returns an error if the operator may still retry an object of the namespace, because its
// last reconcile failed or returned Requeue.
func (p *process) pendingRetry(w window) error {
	if err := p.loggedRetry(w); err != nil {
		return err
	}
	for _, controller := range slices.Sorted(maps.Keys(p.readings.latest().counts)) {
		if err := p.countedRetry(controller, w); err != nil {
			return err
		}
	}
	return nil
}

// loggedRetry is pendingRetry for the objects that the log names.
func (p *process) loggedRetry(w window) error {
	for object, r := range p.failures.waiting {
		if !r.concerns(w) {
			continue
		}
		// If no reconcile has succeeded since this error, the retry is still to come, whatever the rate limiter.
		unresolved := p.readings.steady(object.Controller, counts.final)
		from, to := unresolved[0].counts[object.Controller], unresolved.latest().counts[object.Controller]
		certain := from.retriedErrors() < r.ordinal && r.ordinal <= to.retriedErrors()
		switch {
		case !r.latest.Failed:
			return fmt.Errorf("controller %s has returned Requeue for %s, and waits to try again", object.Controller, object.Name)
		case certain, p.logsEveryResult(object.Controller), !r.written && w.supervisorNow.Before(r.due()):
			return fmt.Errorf("controller %s has failed to reconcile %s %d times, and waits to try again: %s",
				object.Controller, object.Name, r.count, r.latest.Error)
		}
	}
	return nil
}

// logsEveryResult reports whether the log has named every successful reconcile of a controller.
func (p *process) logsEveryResult(controller string) bool {
	logged, counted := p.failures.successes[controller], p.readings.latest().counts[controller]
	return p.failures.verbose[controller] || logged > 0 && logged >= counted.succeeded+counted.requeuedAfter
}

// countedRetry is pendingRetry for the results that only the metrics count. The metrics do not name
// objects, so any such result may be for the namespace.
func (p *process) countedRetry(controller string, w window) error {
	recent, logged := p.readings.since(w.since), p.failures.logged[controller]
	lastError := p.readings.steady(controller, counts.retriedErrors)[0].at
	if recent.latest().counts[controller].retriedErrors() > logged && w.now.Sub(lastError) < logDelay {
		return fmt.Errorf("controller %s has failed a reconcile, and the error is not in the log yet", controller)
	}
	unnamed := func(c counts) (n int) {
		if !p.failures.verbose[controller] {
			n += c.requeued
		}
		if logged == 0 {
			n += c.retriedErrors()
		}
		return n
	}
	inARow := recent.rise(controller, unnamed)
	if inARow <= 0 {
		return nil
	}
	waiting := fmt.Errorf("controller %s has returned Requeue, or an error that it did not log, and may be waiting to try again; "+
		"its metrics do not say for which object, so if that is another scenario's, "+
		"run the operator with --zap-log-level=5 or pass e2e.Alone(); "+
		"if it is in a kept namespace, run `devloop clean`", controller)
	// If no reconcile has succeeded since, the retry is still to come, whatever the rate limiter.
	unresolved := recent.steady(controller, counts.final)
	if unresolved.rise(controller, unnamed) > 0 && !unresolved[0].at.After(w.active) {
		return waiting
	}
	// Otherwise one object may have had all of those results, and the logged errors too.
	last := recent.steady(controller, unnamed)[0].at
	for object, r := range p.failures.waiting {
		if object.Controller == controller && r.concerns(w) {
			inARow, last = inARow+r.count, later(last, r.received)
		}
	}
	// Unless events trigger extra reconciles, an object's backoff grows by no more than the time that passes.
	grown := max(0, last.Sub(w.active), last.Sub(w.asked))
	if w.now.Before(last.Add(withMargin(min(backoff(inARow), unseenBackoff+grown)))) {
		return waiting
	}
	return nil
}

// lastRequeueAfter returns when a RequeueAfter was last seen, if there has been one since a time.
func (p *process) lastRequeueAfter(since time.Time) (last time.Time, found bool) {
	recent, count := p.readings.since(since), func(c counts) int { return c.requeuedAfter }
	for controller := range recent.latest().counts {
		if recent.rise(controller, count) > 0 {
			last, found = later(last, recent.steady(controller, count)[0].at), true
		}
	}
	return last, found
}

// markSettled records that a window's retries have all been made, so their backoff starts again. It leaves
// a cluster-scoped object that is not named after the namespaces, since another scenario may be waiting for it.
func (p *process) markSettled(w window, at time.Time) {
	maps.DeleteFunc(p.settled, func(_ string, settled time.Time) bool { return at.Sub(settled) > time.Hour })
	p.settled[settledKey(w.namespaces)] = at
	maps.DeleteFunc(p.failures.waiting, func(object logline.Request, r *retry) bool {
		return r.received.Before(at) && r.concerns(w) && (object.Namespace != "" || w.namespaces.NamedBy(object.Name))
	})
}

func settledKey(namespaces nsset.Set) string { return strings.Join(namespaces, " ") }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// controller-runtime's default backoff after a reconcile that fails or returns Requeue.
const (
	FirstBackoff = 5 * time.Millisecond
	lastBackoff  = 1000 * time.Second
)

// backoff is the default delay after an object's nth such reconcile in a row.
func backoff(n int) time.Duration {
	return min(FirstBackoff<<min(max(n, 1)-1, 20), lastBackoff)
}

// withMargin allows for a timer that fires late.
func withMargin(delay time.Duration) time.Duration { return delay + delay/10 + 50*time.Millisecond }

// failures are the objects that the log has shown to be in backoff. The metrics do not show those.
type failures struct {
	// logged counts, by controller, the errors in the log that are tried again.
	logged map[string]int
	// successes counts the successes in the log. An operator may log some itself, in the same words.
	successes map[string]int
	// verbose lists the controllers that have logged a requeue, which shows that they log every result.
	verbose map[string]bool
	waiting map[logline.Request]*retry
}

func newFailures() failures {
	return failures{map[string]int{}, map[string]int{}, map[string]bool{}, map[logline.Request]*retry{}}
}

// retry is one object that is in backoff.
type retry struct {
	// latest is the result that began the current wait, and count is how many such results came in a row.
	latest logline.Reconcile
	count  int
	// at is when latest was logged, by the supervisor's clock, and received is the same by this machine's.
	at, received time.Time
	// triggered is when the last result arrived that was off the backoff's schedule. A change to the
	// object must have triggered that reconcile.
	triggered time.Time
	// ordinal is n if latest was the controller's nth retried error.
	ordinal int
	// written is set once the operator has been seen to work on the object again.
	written bool
}

// due is when the default backoff has passed, by the supervisor's clock.
func (r *retry) due() time.Time { return r.at.Add(withMargin(backoff(r.count))) }

func (f *failures) add(ended logline.Reconcile, at, received time.Time) {
	switch {
	case ended.Succeeded:
		f.successes[ended.Controller]++
	case !ended.Failed:
		f.verbose[ended.Controller] = true
	case ended.Retried:
		f.logged[ended.Controller]++
	}
	if !ended.Retried {
		delete(f.waiting, ended.Request)
		return
	}
	next := &retry{latest: ended, count: 1, at: at, received: received, triggered: received, ordinal: f.logged[ended.Controller]}
	// If the earlier retry was due long ago, it has succeeded, and the backoff starts again. Otherwise
	// assume that the backoff continues: if that is wrong, Settle only waits longer.
	if earlier := f.waiting[ended.Request]; earlier != nil && at.Sub(earlier.due()) < time.Minute {
		next.count += earlier.count
		if late := at.Sub(earlier.at) - backoff(earlier.count); late > -FirstBackoff && late < time.Second {
			next.triggered = earlier.triggered
		}
	}
	f.waiting[ended.Request] = next
}

// wrote treats a write to a failed object as its retry, if the write began after the failure. If the
// retry fails too, the error is logged before the worker becomes idle.
func (f *failures) wrote(w Write, began time.Time) {
	for object, r := range f.waiting {
		if w.Refusal == "" && !w.Bookkeeping() && object.Namespace == w.Namespace && object.Name == w.Name && began.After(r.at) {
			r.written = true
		} else if began.Sub(r.due()) > time.Hour {
			delete(f.waiting, object)
		}
	}
}

// concerns reports whether the retry may belong to the scenario that has used a window's namespaces. Earlier scenarios
// may have left objects there, and a cluster-scoped object has no known owner, so it must have begun to fail in the window.
func (r *retry) concerns(w window) bool {
	inWindow := r.triggered.After(w.since)
	if r.latest.Namespace != "" {
		return inWindow && (len(w.namespaces) == 0 || slices.Contains(w.namespaces, r.latest.Namespace))
	}
	return inWindow || w.namespaces.NamedBy(r.latest.Name)
}
