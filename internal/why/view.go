package why

import (
	"cmp"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

const (
	// late is how long even a very busy machine takes to act on an event. One that an idle controller has left for longer
	// was filtered out, as by a predicate.
	late = time.Second
	// mostOthers bounds the events of other objects that are offered as a reconcile's triggers.
	mostOthers = 3

	running = "running"
)

// view is one operator's timeline, as it concerns one object.
type view struct {
	History
	tap.Timeline
	object tap.Object
	// related are the events of the object, and of those that it owns.
	related []tap.Event
}

func (h History) view(t tap.Timeline, o tap.Object) view {
	v := view{History: h, Timeline: t, object: o}
	// Two watches may deliver one change. If one is of metadata only, the other knows more fields.
	type change struct {
		resource, event string
		version         uint64
	}
	places := map[change]int{}
	for _, e := range t.Events {
		if !h.concerns(o, e.Target, e.Owner) {
			continue
		}
		key := change{e.Resource + "/" + e.Name, e.Type, e.ResourceVersion}
		if i, twice := places[key]; !twice {
			places[key], v.related = len(v.related), append(v.related, e)
		} else if known := v.related[i].Changed; len(e.Changed) > len(known) || slices.Contains(known, "metadata.generation") {
			v.related[i].Changed = e.Changed
		}
	}
	return v
}

// startBefore returns when the process started that was running at a time, or zero.
func (v view) startBefore(at time.Time) (start time.Time) {
	for _, s := range v.Starts {
		if !s.After(at) {
			start = s
		}
	}
	return start
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// between returns the events after from, up to and including to.
func between(events []tap.Event, from, to time.Time) (found []tap.Event) {
	for _, e := range events {
		if e.Time.After(from) && !e.Time.After(to) {
			found = append(found, e)
		}
	}
	return found
}

// reported explains the latest of the reconciles that the operator has reported.
func (v view) reported(since time.Time) (all []api.Reconcile) {
	var own []tap.Reported
	for _, r := range v.Reconciles {
		if mayBe(subjectOf(r.Reconcile), v.object) {
			own = append(own, r)
		}
	}
	previous := map[string]tap.Reconcile{}
	for i, r := range own {
		if i >= len(own)-shown && !r.Began.Before(since) {
			all = append(all, v.explain(r, previous[r.Controller]))
		}
		previous[r.Controller] = r.Reconcile
	}
	return all
}

// explain takes a reconcile, and the one before it of the same object and controller, which may be zero.
func (v view) explain(r tap.Reported, previous tap.Reconcile) api.Reconcile {
	start := v.startBefore(r.Began)
	if previous.Began.Before(start) {
		previous = tap.Reconcile{}
	}
	from, to := latest(start, previous.Began), r.Ended
	out := api.Reconcile{
		Time: r.Began, Controller: r.Controller, Result: cmp.Or(string(r.Result), "unfinished"), AfterSeconds: r.After.Seconds(), Error: r.Error,
		Inferred: r.Kind == "", Triggers: []api.Trigger{}, Writes: []api.Written{},
	}
	if r.Ended.IsZero() {
		out.Result, to = running, r.Began.AddDate(1, 0, 0)
	} else {
		out.Seconds = new(r.Ended.Sub(r.Began).Seconds())
	}
	out.Incomplete = v.hasGap(latest(from, r.BusySince.Add(-late)), to)

	// The controller has been busy since these events, so it had no chance to act on them sooner.
	pending := between(v.related, latest(from, r.BusySince.Add(-tap.Prompt)), r.Began)
	for _, e := range pending {
		// With other objects keeping the controller busy, a long wait may also mean that the event was filtered out.
		out.Triggers = v.withTrigger(out.Triggers, e, !previous.Began.IsZero() && r.Began.Sub(latest(e.Time, previous.Ended)) > late)
	}
	created := slices.ContainsFunc(between(v.related, from, r.Began), func(e tap.Event) bool {
		return e.Type == "create" && v.objectOf(e.Target) == v.object
	})
	switch {
	case previous.Began.IsZero() && r.BusySince.IsZero() && !created && !out.Incomplete:
		out.Cause = api.CauseStart
	case previous.Result == wire.RequeueAfter && r.Began.Sub(previous.Ended) >= previous.After:
		out.Cause = api.CauseRequeueAfter
	case len(pending) > 0:
	case previous.Result == wire.Failed && !tap.Terminal(previous):
		out.Cause = api.CauseRetry
	case previous.Result == wire.Requeue:
		out.Cause = api.CauseRequeue
	case !out.Incomplete:
		for _, e := range v.likely(r, previous, from) {
			out.Triggers = v.withTrigger(out.Triggers, e, true)
		}
	}
	v.linkWrites(&out, r.Reconcile, to)
	return out
}

// likely returns the events that may have set off a reconcile which nothing else explains.
func (v view) likely(r tap.Reported, previous tap.Reconcile, from time.Time) []tap.Event {
	slow := between(v.related, latest(from, r.BusySince.Add(-late)), r.Began)
	if r.Began.Sub(previous.Ended) < tap.Prompt {
		// An event that was delivered just before the previous reconcile may have reached the queue just after its start.
		overtaken := between(v.related, previous.Began.Add(-tap.Prompt), previous.Began)
		slow = append(slow, overtaken[max(0, len(overtaken)-1):]...)
		// What came during the previous reconcile had to wait for its end.
		from = latest(from, previous.Ended.Add(-late))
	} else {
		from = latest(from, r.Began.Add(-tap.Prompt))
	}
	// Another object of the same kind has reconciles of its own, which also account for what it owns.
	others := slices.DeleteFunc(between(v.Events, from, r.Began), func(e tap.Event) bool {
		o := v.objectOf(e.Target)
		return o.Group == v.object.Group && o.Kind == v.object.Kind || e.Owner.Group == v.object.Group && e.Owner.Kind == v.object.Kind
	})
	return append(slow, others[max(0, len(others)-mostOthers):]...)
}

func (v view) hasGap(from, to time.Time) bool {
	return slices.ContainsFunc(v.Gaps, func(g tap.Gap) bool {
		return g.To.After(from) && !g.From.After(to) && (g.Target.Name == "" || v.concerns(v.object, g.Target, g.Owner))
	})
}

// name returns a target as resource/name, with its namespace if that is not the object's.
func (v view) name(t wire.Target) (object, namespace string) {
	if t.Namespace != v.object.Namespace {
		namespace = t.Namespace
	}
	if t.Name == "" {
		return t.Resource, namespace
	}
	return t.Resource + "/" + t.Name, namespace
}

// caused reports whether an event is the echo of a write. A delete is answered with the object's old version, or with none.
func caused(w *tap.Write, e *tap.Event) bool {
	if w.Name != e.Name || w.Namespace != e.Namespace || w.Resource != e.Resource || w.Group != e.Group || !w.Effective {
		return false
	} else if e.Type == "delete" {
		return w.Verb == "delete" && w.Began.Before(e.Time) && e.Time.Sub(w.Began) < late
	}
	return w.ResourceVersion == e.ResourceVersion && (w.Verb != "delete" || w.Began.Before(e.Time))
}

func (v view) withTrigger(triggers []api.Trigger, e tap.Event, inferred bool) []api.Trigger {
	t := api.Trigger{Event: e.Type, By: e.By, Changed: append([]string{}, e.Changed...), Inferred: inferred}
	t.Object, t.Namespace = v.name(e.Target)
	for i := range v.Writes {
		t.Own = t.Own || caused(&v.Writes[i], &e)
	}
	return append(triggers, t)
}

// linkWrites adds the writes from a reconcile's start until to. A write to the object or to one that it owns is certain,
// unless another reconcile has the same claim. Any other write is inferred if no other reconcile was running.
func (v view) linkWrites(out *api.Reconcile, r tap.Reconcile, to time.Time) {
	for i := range v.Writes {
		w := &v.Writes[i]
		if w.Began.Before(r.Began) || w.Began.After(to) || w.Bookkeeping() {
			continue
		}
		ours := v.concerns(v.object, w.Target, w.Owner)
		claimed := w.Running > 1 && slices.ContainsFunc(v.Reconciles, func(other tap.Reported) bool {
			during := !other.Began.After(w.Began) && (other.Ended.IsZero() || other.Ended.After(w.Began))
			return during && other.Reconcile != r && v.concerns(subjectOf(other.Reconcile), w.Target, w.Owner)
		})
		switch {
		case ours && !claimed, w.Running <= 1:
			out.Writes = append(out.Writes, v.written(w, !ours))
		case ours || !claimed:
			out.Unlinked++
		}
	}
}

func (v view) written(w *tap.Write, inferred bool) api.Written {
	out := api.Written{
		Verb: w.Verb, Subresource: w.Subresource, Changed: []string{}, Refused: w.Refusal, Unchanged: !w.Effective && w.Refusal == "", Inferred: inferred,
	}
	out.Object, out.Namespace = v.name(w.Target)
	for _, c := range w.Changes {
		out.Changed = append(out.Changed, c.Path)
	}
	// The supervisor keeps few objects to compare a write with, but its echo shows the same change.
	for i := 0; i < len(v.Events) && len(out.Changed) == 0 && w.Verb != "create"; i++ {
		if caused(w, &v.Events[i]) {
			out.Changed = append(out.Changed, v.Events[i].Changed...)
		}
	}
	return out
}
