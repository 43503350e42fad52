// Package why works out, from the timelines that package tap records, what set off each reconcile of an object and what
// that reconcile wrote. It only decides, and reads nothing but its arguments.
package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

const (
	// shown is how many of an object's reconciles are explained.
	shown = 50
	// loopLength is the least number of reconciles that is called a loop. Fewer may be the steps of one status.phase.
	loopLength = 10
)

// History is the timelines of a project's operators.
type History struct {
	Timelines []tap.Timeline
	// KindOf returns the kind of a resource, or "".
	KindOf func(group, resource string) string
}

func (h History) objectOf(t wire.Target) tap.Object {
	return tap.Object{Group: t.Group, Kind: h.KindOf(t.Group, t.Resource), Namespace: t.Namespace, Name: t.Name}
}

func subjectOf(r tap.Reconcile) tap.Object {
	return tap.Object{Group: r.Group, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name}
}

// mayBe reports whether the subject of a reconcile may be o. Some controllers do not name their kind.
func mayBe(subject, o tap.Object) bool {
	return subject == o || subject.Kind == "" && subject.Namespace == o.Namespace && subject.Name == o.Name
}

// concerns reports whether target is the subject of a reconcile, or has that as its owner.
func (h History) concerns(subject tap.Object, target wire.Target, owner tap.Object) bool {
	if subject.Namespace == "" {
		owner.Namespace = ""
	}
	return owner.Name != "" && mayBe(subject, owner) || target.Name == subject.Name && mayBe(subject, h.objectOf(target))
}

// Name writes an object as `devloop why` takes it.
func Name(o tap.Object) string { return strings.ToLower(o.Kind) + "/" + o.Name }

// Explain returns the reconciles of an object that began at since or later.
func (h History) Explain(o tap.Object, since time.Time) api.Why {
	answer := api.Why{Version: api.WhyVersion, Object: Name(o), Namespace: o.Namespace, Reconciles: []api.Reconcile{}, Notes: []string{}}
	for _, timeline := range h.Timelines {
		v := h.view(timeline, o)
		reconciles := slices.Concat(v.reported(since), v.inferred())
		for i := range reconciles {
			if len(h.Timelines) > 1 {
				reconciles[i].Operator = timeline.Operator
			}
		}
		answer.Reconciles = append(answer.Reconciles, reconciles...)
	}
	slices.SortStableFunc(answer.Reconciles, func(a, b api.Reconcile) int { return a.Time.Compare(b.Time) })
	all := slices.DeleteFunc(answer.Reconciles, func(r api.Reconcile) bool { return r.Time.Before(since) })
	answer.Reconciles = all[max(0, len(all)-shown):]
	markLoops(answer.Reconciles)
	note := func(text string, applies func(api.Reconcile) bool) {
		if slices.ContainsFunc(answer.Reconciles, applies) {
			answer.Notes = append(answer.Notes, text)
		}
	}
	reported := func(r api.Reconcile) bool { return r.Seconds != nil || r.Result == running || r.Result == unfinished }
	note("These reconciles are inferred from writes that follow each other and from logged errors, so any that did neither is missing. "+
		"The operator reports them itself only with controller-runtime 0.16 or later, its default logger, and no -overlay flag.",
		func(r api.Reconcile) bool { return r.Inferred && !reported(r) })
	note("A controller that does not say which kind it reconciles is matched by the object's name alone.",
		func(r api.Reconcile) bool { return r.Inferred && reported(r) })
	note("An inferred cause or write is linked to its reconcile by timing alone.", func(r api.Reconcile) bool {
		return !r.Inferred && (slices.ContainsFunc(r.Triggers, func(t api.Trigger) bool { return t.Inferred }) ||
			slices.ContainsFunc(r.Writes, func(w api.Written) bool { return w.Inferred }))
	})
	return answer
}

// markLoops finds the runs of reconciles that only the operator's own writes keep going. An operator that takes a new step
// in each is not in a loop, so at least half of the reconciles that write must repeat an earlier one.
func markLoops(reconciles []api.Reconcile) {
	foreign := func(t api.Trigger) bool { return !t.Own }
	for from, to := 0, 0; from < len(reconciles); from = to + 1 {
		writing, distinct := 0, map[string]bool{}
		for to = from; to < len(reconciles); to++ {
			r := reconciles[to]
			// A write from a stale cache is refused, and its retry is part of the loop.
			retry := to > from && r.Cause != "" && r.Cause != api.CauseStart &&
				slices.ContainsFunc(reconciles[to-1].Writes, func(w api.Written) bool { return w.Refused != "" })
			if slices.ContainsFunc(r.Triggers, foreign) || (len(r.Triggers) == 0 || r.Cause != "") && !retry {
				break
			}
			if slices.ContainsFunc(r.Writes, func(w api.Written) bool { return w.Refused == "" && !w.Unchanged }) {
				writing, distinct[fmt.Sprint(r.Writes)] = writing+1, true
			}
		}
		for i := from; i < to; i++ {
			reconciles[i].Loop = writing >= loopLength && len(distinct) <= writing/2
		}
	}
}

// Objects returns the objects that have been reconciled, written or changed since a time, the most recent last. Each
// maps to its owner, if it has one.
func (h History) Objects(since time.Time) (objects []tap.Object, owners map[tap.Object]tap.Object) {
	latest, owners := map[tap.Object]time.Time{}, map[tap.Object]tap.Object{}
	add := func(o, owner tap.Object, at time.Time) {
		if o.Kind == "" || o.Name == "" || at.Before(since) {
			return
		} else if latest[o].IsZero() {
			objects = append(objects, o)
		}
		if at.After(latest[o]) {
			latest[o] = at
		}
		owners[o] = cmp.Or(owner, owners[o])
	}
	for _, t := range h.Timelines {
		for _, r := range t.Reconciles {
			add(subjectOf(r.Reconcile), tap.Object{}, r.Began)
		}
		for _, r := range t.Errors {
			add(subjectOf(r), tap.Object{}, r.Began)
		}
		for _, e := range t.Events {
			add(h.objectOf(e.Target), e.Owner, e.Time)
		}
		for _, w := range t.Writes {
			if !w.Bookkeeping() {
				add(h.objectOf(w.Target), w.Owner, w.Began)
			}
		}
	}
	slices.SortStableFunc(objects, func(a, b tap.Object) int { return latest[a].Compare(latest[b]) })
	return objects, owners
}
