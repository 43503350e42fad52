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

	running, unfinished = "running", "unfinished"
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
	earlier := map[string][]tap.Reconcile{}
	for i, r := range own {
		if i >= len(own)-shown && !r.Began.Before(since) {
			all = append(all, v.explain(r, earlier[r.Controller]))
		}
		earlier[r.Controller] = append(earlier[r.Controller], r.Reconcile)
	}
	return all
}

// explain takes a reconcile, and those before it of the same object and controller.
func (v view) explain(r tap.Reported, earlier []tap.Reconcile) api.Reconcile {
	start := v.startBefore(r.Began)
	for len(earlier) > 0 && earlier[0].Began.Before(start) {
		earlier = earlier[1:]
	}
	from, to := latest(start, last(earlier).Began), r.Ended
	out := api.Reconcile{
		Time: r.Began, Controller: r.Controller, Result: cmp.Or(string(r.Result), unfinished), AfterSeconds: r.After.Seconds(), Error: r.Error,
		Inferred: r.Kind == "", Triggers: []api.Trigger{}, Writes: []api.Written{},
	}
	if r.Ended.IsZero() {
		out.Result, to = running, r.Began.AddDate(1, 0, 0)
	} else if r.Result != "" {
		out.Seconds = new(r.Ended.Sub(r.Began).Seconds())
	}
	out.Incomplete = v.hasGap(latest(from, r.BusySince.Add(-late)), to)
	v.linkCauses(&out, r, earlier, from)
	v.linkWrites(&out, r.Reconcile, to)
	return out
}

func last(reconciles []tap.Reconcile) tap.Reconcile {
	if len(reconciles) == 0 {
		return tap.Reconcile{}
	}
	return reconciles[len(reconciles)-1]
}

// requeued returns the cause of a reconcile that an earlier one has asked for, if that may have been due.
func requeued(r tap.Reported, earlier []tap.Reconcile) api.Cause {
	previous := last(earlier)
	// client-go's queue keeps a RequeueAfter when an event brings on a reconcile sooner, and ignores a later one meanwhile.
	justDue := func(e tap.Reconcile) bool {
		due := e.Ended.Add(e.After)
		return e.Result == wire.RequeueAfter && due.After(latest(previous.Began, r.BusySince.Add(-tap.Prompt))) && !due.After(r.Began)
	}
	switch {
	case previous.Result == wire.RequeueAfter && r.Began.Sub(previous.Ended) >= previous.After, slices.ContainsFunc(earlier, justDue):
		return api.CauseRequeueAfter
	case previous.Result == wire.Failed && !tap.Terminal(previous):
		return api.CauseRetry
	case previous.Result == wire.Requeue:
		return api.CauseRequeue
	}
	return ""
}

// linkCauses sets a reconcile's cause, and takes its triggers from the events after from.
func (v view) linkCauses(out *api.Reconcile, r tap.Reported, earlier []tap.Reconcile, from time.Time) {
	previous, due := last(earlier), requeued(r, earlier)
	// The controller has been busy since these events, so it had no chance to act on them sooner.
	pending := between(v.related, latest(from, r.BusySince.Add(-tap.Prompt)), r.Began)
	waited := func(e tap.Event) time.Duration { return r.Began.Sub(latest(e.Time, previous.Ended)) }
	// A predicate often filters out the echo of a write. One that passes does not wait for a retry's backoff.
	passed := func(e tap.Event) bool { return !v.isEcho(e) || waited(e) < tap.FirstBackoff }
	// A controller's first reconciles are of the objects that it found at its start, unless it found none to reconcile.
	arrived := func(e tap.Event) bool {
		return v.objectOf(e.Target) == v.object && (e.Type == "create" || waited(e) < tap.Prompt)
	}
	if due == api.CauseRequeueAfter || !slices.ContainsFunc(pending, passed) {
		out.Cause = due
	}
	if previous.Began.IsZero() && r.BusySince.IsZero() && !out.Incomplete && !slices.ContainsFunc(pending, arrived) {
		out.Cause = api.CauseStart
	}
	for _, e := range pending {
		// An event may have been filtered out if the reconcile was due anyway, or if other objects kept it waiting for long.
		doubtful := !previous.Began.IsZero() && (out.Cause != "" || waited(e) > late)
		out.Triggers = v.withTrigger(out.Triggers, e, doubtful)
	}
	// The length of a backoff is not known, so an event may have cut a long one short.
	backedOff := due != "" && due != api.CauseRequeueAfter && r.Began.Sub(previous.Ended) > tap.Prompt
	if len(pending) > 0 || out.Incomplete || out.Cause != "" && !backedOff {
		return
	}
	for _, e := range v.likely(r, previous, from) {
		if !backedOff || !v.isEcho(e) {
			out.Triggers = v.withTrigger(out.Triggers, e, true)
		}
	}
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

// isEcho reports whether one of the operator's writes caused an event.
func (v view) isEcho(e tap.Event) bool {
	for i := range v.Writes {
		if caused(&v.Writes[i], &e) {
			return true
		}
	}
	return false
}

func (v view) withTrigger(triggers []api.Trigger, e tap.Event, inferred bool) []api.Trigger {
	t := api.Trigger{Event: e.Type, By: e.By, Changed: append([]string{}, e.Changed...), Own: v.isEcho(e), Inferred: inferred}
	t.Object, t.Namespace = v.name(e.Target)
	return append(triggers, t)
}

// linkWrites adds the writes from a reconcile's start until to. A write to the object or to one that it owns is left out
// if another reconcile has the same claim, and is inferred if another controller was at work. Any other write is inferred
// if no other reconcile was running.
func (v view) linkWrites(out *api.Reconcile, r tap.Reconcile, to time.Time) {
	var meanwhile []tap.Reconcile
	for i := range v.Reconciles {
		if other := &v.Reconciles[i].Reconcile; overlaps(other, r.Began, to) && *other != r {
			meanwhile = append(meanwhile, *other)
		}
	}
	for i := range v.Writes {
		w := &v.Writes[i]
		if w.Began.Before(r.Began) || w.Began.After(to) || w.Bookkeeping() {
			continue
		}
		ours, alone, claimed, otherController := v.concerns(v.object, w.Target, w.Owner), true, false, false
		for j := range meanwhile {
			if other := &meanwhile[j]; overlaps(other, w.Began, w.Began) {
				alone, otherController = false, otherController || other.Controller != r.Controller
				claimed = claimed || v.concerns(subjectOf(*other), w.Target, w.Owner)
			}
		}
		switch {
		case ours && !claimed, alone:
			out.Writes = append(out.Writes, v.written(w, !ours || otherController))
		case ours || !claimed:
			out.Unlinked++
		}
	}
}

// overlaps reports whether a reconcile was running at some time in a period.
func overlaps(r *tap.Reconcile, from, to time.Time) bool {
	return (r.Ended.IsZero() || r.Ended.After(from)) && !r.Began.After(to)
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
