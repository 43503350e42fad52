package why

import (
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// pause is the longest time between two writes, or a write and a logged error, that are taken for one reconcile.
const pause = 250 * time.Millisecond

// step is a write or a logged error.
type step struct {
	at     time.Time
	write  *tap.Write
	failed tap.Reconcile
}

// inferred groups writes and logged errors into reconciles, for the processes after the last that reported one of the object.
func (v view) inferred() (all []api.Reconcile) {
	steps := v.unreportedSteps()
	var previous time.Time
	for len(steps) > 0 {
		// An error ends a reconcile, and one reconcile seldom makes the same write twice.
		n := 1
		for n < len(steps) && steps[n-1].write != nil && steps[n].at.Sub(steps[n-1].at) < pause && !slices.ContainsFunc(steps[:n], steps[n].repeats) {
			n++
		}
		r := api.Reconcile{Time: steps[0].at, Inferred: true, Triggers: []api.Trigger{}, Writes: []api.Written{}}
		r.Incomplete = v.hasGap(latest(previous, r.Time.Add(-late)), steps[n-1].at)
		for _, e := range between(v.related, latest(previous, r.Time.Add(-late)), r.Time) {
			r.Triggers = v.withTrigger(r.Triggers, e, true)
		}
		for _, s := range steps[:n] {
			if s.write != nil {
				r.Writes = append(r.Writes, v.written(s.write, true))
			} else {
				r.Controller, r.Result, r.Error = s.failed.Controller, string(s.failed.Result), s.failed.Error
			}
		}
		all, previous, steps = append(all, r), r.Time, steps[n:]
	}
	return all
}

func (s step) repeats(earlier step) bool {
	return s.write != nil && s.write.Target == earlier.write.Target && s.write.Verb == earlier.write.Verb
}

// unreportedSteps returns the latest steps that concern the object, oldest first. It returns none for an object that is merely
// written to, if its owner's reconciles explain that, or the operator reports its reconciles.
func (v view) unreportedSteps() (steps []step) {
	var reportedIn time.Time
	reported := false
	for _, r := range slices.Backward(v.Reconciles) {
		if mayBe(subjectOf(r.Reconcile), v.object) {
			reportedIn, reported = v.startBefore(r.Began), true
			break
		}
	}
	unreported := func(at time.Time) bool { return !reported || v.startBefore(at).After(reportedIn) }
	reconciled := false
	for i, w := range v.Writes {
		if w.Running == 0 && !w.Bookkeeping() && v.concerns(v.object, w.Target, w.Owner) && unreported(w.Began) {
			steps = append(steps, step{at: w.Began, write: &v.Writes[i]})
			reconciled = reconciled || w.Owner.Name == "" && len(v.Reconciles) == 0 || w.Subresource == "status" || v.objectOf(w.Target) != v.object
		}
	}
	for _, r := range v.Errors {
		if mayBe(subjectOf(r), v.object) && unreported(r.Began) {
			steps, reconciled = append(steps, step{at: r.Began, failed: r}), true
		}
	}
	if !reconciled {
		return nil
	}
	slices.SortStableFunc(steps, func(a, b step) int { return a.at.Compare(b.at) })
	return steps[max(0, len(steps)-10*shown):]
}
