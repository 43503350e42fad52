package why

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

var (
	epoch  = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	widget = tap.Object{Kind: "Widget", Namespace: "ns", Name: "one"}
)

func at(ms int) time.Time { return epoch.Add(time.Duration(ms) * time.Millisecond) }

// object reads "resource/name", which may be followed by "<owner", the name of a Widget.
func object(text string) (target wire.Target, owner tap.Object) {
	text, ownerName, owned := strings.Cut(text, "<")
	if owned {
		owner = tap.Object{Kind: "Widget", Namespace: "ns", Name: ownerName}
	}
	resource, name, _ := strings.Cut(text, "/")
	return wire.Target{Resource: resource, Namespace: "ns", Name: name}, owner
}

// An entry adds to a timeline. Its times are milliseconds since the operator's start.
type entry func(*tap.Timeline)

func event(ms int, kind, what string, version uint64) entry {
	return func(t *tap.Timeline) {
		target, owner := object(what)
		t.Events = append(t.Events, tap.Event{Time: at(ms), Type: kind, Target: target, Owner: owner, ResourceVersion: version})
	}
}

func write(ms int, what string, version uint64, running int) entry {
	return func(t *tap.Timeline) {
		target, owner := object(what)
		t.Writes = append(t.Writes, tap.Write{
			Began: at(ms), Verb: "update", Target: target, Owner: owner, ResourceVersion: version, Effective: true, Running: running,
		})
	}
}

// reconcile is of a Widget. busy is when its controller last left a pause, or 0 if it has made none.
func reconcile(name string, busy, began, ended int, edits ...func(*tap.Reconcile)) entry {
	return func(t *tap.Timeline) {
		r := tap.Reported{Reconcile: tap.Reconcile{
			Controller: "widget", Kind: "Widget", Namespace: "ns", Name: name, Began: at(began), Ended: at(ended), Result: wire.Succeeded,
		}}
		if busy > 0 {
			r.BusySince = at(busy)
		}
		for _, edit := range edits {
			edit(&r.Reconcile)
		}
		t.Reconciles = append(t.Reconciles, r)
	}
}

func failing(text string) func(*tap.Reconcile) {
	return func(r *tap.Reconcile) { r.Result, r.Error = wire.Failed, text }
}

func logged(ms int, text string) entry {
	return func(t *tap.Timeline) {
		t.Errors = append(t.Errors, tap.Reconcile{Namespace: "ns", Name: "one", Began: at(ms), Result: wire.Failed, Error: text})
	}
}

func explain(o tap.Object, entries ...entry) api.Why {
	timeline := tap.Timeline{Starts: []time.Time{epoch}}
	for _, add := range entries {
		add(&timeline)
	}
	kinds := map[string]string{"widgets": "Widget", "configmaps": "ConfigMap", "nodes": "Node"}
	return History{Timelines: []tap.Timeline{timeline}, KindOf: func(_, resource string) string { return kinds[resource] }}.Explain(o, time.Time{})
}

// brief writes each reconcile as "causes > writes". A question mark follows what is inferred, and a star an own write's echo.
func brief(w api.Why) string {
	var all []string
	for _, r := range w.Reconciles {
		var words []string
		add := func(condition bool, word string) {
			if condition {
				words = append(words, word)
			}
		}
		marks := func(inferred, own bool) string {
			return map[bool]string{true: "?"}[inferred] + map[bool]string{true: "*"}[own]
		}
		add(r.Inferred, "inferred")
		add(r.Loop, "loop")
		add(r.Incomplete, "incomplete")
		add(r.Cause != "", string(r.Cause))
		for _, t := range r.Triggers {
			add(true, t.Object+marks(t.Inferred, t.Own))
		}
		add(len(words) == 0, "unknown")
		for _, w := range r.Writes {
			add(true, "> "+w.Object+marks(w.Inferred, false))
		}
		add(r.Unlinked > 0, fmt.Sprint("+", r.Unlinked))
		add(r.Error != "", "!")
		all = append(all, strings.Join(words, " "))
	}
	return strings.Join(all, "; ")
}

func TestExplain(t *testing.T) {
	start := reconcile("one", 0, 10, 20)
	requeueAfter := func(r *tap.Reconcile) { r.Result, r.After = wire.RequeueAfter, 500*time.Millisecond }
	for name, test := range map[string]struct {
		entries []entry
		want    string
	}{
		"a new object": {[]entry{event(9, "create", "widgets/one", 1), start}, "widgets/one"},
		"an owned object, and not another's": {[]entry{
			start, event(4998, "update", "configmaps/a<one", 2), event(4999, "update", "configmaps/b<two", 3), reconcile("one", 5000, 5000, 5010),
		}, "start; configmaps/a"},
		"an echo has the write's version": {[]entry{
			start, write(12, "widgets/one", 2, 1), event(14, "update", "widgets/one", 2), event(15, "update", "widgets/one", 3), reconcile("one", 0, 21, 22),
		}, "start > widgets/one; widgets/one* widgets/one"},
		"a predicate filtered the echo": {[]entry{
			start, write(12, "widgets/one", 2, 1), event(14, "update", "widgets/one", 2), event(299, "update", "configmaps/a<one", 3), reconcile("one", 300, 300, 310),
		}, "start > widgets/one; configmaps/a"},
		"an event waits for a slow reconcile": {[]entry{
			reconcile("one", 0, 10, 9000), event(20, "update", "widgets/one", 2), reconcile("one", 0, 9001, 9002),
		}, "start; widgets/one"},
		"a long wait behind other objects": {[]entry{
			start, event(30, "update", "widgets/one", 2), reconcile("two", 0, 21, 9000), reconcile("one", 0, 9001, 9002),
		}, "start; widgets/one?"},
		"a slow machine":     {[]entry{start, event(4600, "update", "widgets/one", 2), reconcile("one", 5000, 5000, 5010)}, "start; widgets/one?"},
		"an old event":       {[]entry{start, event(30, "update", "widgets/one", 2), reconcile("one", 5000, 5000, 5010)}, "start; unknown"},
		"an overtaken event": {[]entry{event(8, "create", "widgets/one", 1), event(9, "create", "configmaps/a<one", 2), start, reconcile("one", 0, 21, 22)}, "widgets/one configmaps/a; configmaps/a?"},
		"another object's event": {[]entry{
			start, event(4000, "update", "nodes/old", 2), event(4998, "update", "widgets/two", 3), event(4999, "update", "nodes/a", 4), reconcile("one", 5000, 5000, 5010),
		}, "start; nodes/a?"},
		"a retry needs no other event": {[]entry{
			reconcile("one", 0, 10, 20, failing("no")), event(24, "update", "nodes/a", 2), reconcile("one", 0, 25, 26),
		}, "start !; retry"},
		"a retry after an echo that a predicate may have filtered": {[]entry{
			reconcile("one", 0, 10, 20, failing("no")), write(12, "widgets/one", 2, 1), event(14, "update", "widgets/one", 2), reconcile("one", 0, 25, 26),
		}, "start > widgets/one !; retry widgets/one?*"},
		"an echo that comes before the retry": {[]entry{
			reconcile("one", 0, 10, 20, failing("no")), write(12, "widgets/one", 2, 1), event(14, "update", "widgets/one", 2), reconcile("one", 0, 21, 22),
		}, "start > widgets/one !; widgets/one*"},
		"an edit during a backoff": {[]entry{
			reconcile("one", 0, 10, 20, failing("no")), event(4990, "update", "widgets/one", 2), reconcile("one", 5000, 5000, 5010),
		}, "start !; widgets/one"},
		"another object's event during a backoff": {[]entry{
			reconcile("one", 0, 10, 20, failing("no")), event(4999, "create", "configmaps/missing", 2), reconcile("one", 5000, 5000, 5010),
		}, "start !; retry configmaps/missing?"},
		"an edit that first passes a predicate": {[]entry{event(4999, "update", "widgets/one", 2), reconcile("one", 0, 5000, 5010)}, "widgets/one"},
		"a write that outlasts the reconcile":   {[]entry{start, reconcile("two", 0, 11, 40), write(19, "configmaps/b<two", 2, 1)}, "start"},
		"a write while another controller works": {[]entry{
			start, reconcile("two", 0, 11, 19, func(r *tap.Reconcile) { r.Controller = "backup" }), write(12, "widgets/one", 2, 2),
		}, "start > widgets/one?"},
		"a terminal error is not retried": {[]entry{reconcile("one", 0, 10, 20, failing("terminal error: no")), reconcile("one", 900, 900, 910)}, "start !; unknown"},
		"a requeue": {[]entry{
			reconcile("one", 0, 10, 20, func(r *tap.Reconcile) { r.Result = wire.Requeue }), reconcile("one", 0, 25, 26),
		}, "start; requeue"},
		"a RequeueAfter that is due":     {[]entry{reconcile("one", 0, 10, 20, requeueAfter), reconcile("one", 521, 521, 522)}, "start; requeueAfter"},
		"a RequeueAfter that is not due": {[]entry{reconcile("one", 0, 10, 20, requeueAfter), reconcile("one", 300, 300, 301)}, "start; unknown"},
		"a RequeueAfter from before an event": {[]entry{
			reconcile("one", 0, 10, 20, requeueAfter), event(19, "update", "widgets/one", 2), reconcile("one", 0, 21, 30, requeueAfter),
			reconcile("one", 521, 521, 522),
		}, "start; widgets/one; requeueAfter"},
		"a RequeueAfter that an event replaced": {[]entry{
			reconcile("one", 0, 10, 20, requeueAfter), event(19, "update", "widgets/one", 2), reconcile("one", 0, 21, 30), reconcile("one", 900, 900, 901),
		}, "start; widgets/one; unknown"},
		"a restart forgets the error": {[]entry{
			reconcile("one", 0, 10, 20, failing("no")), func(t *tap.Timeline) { t.Starts = append(t.Starts, at(22)) }, reconcile("one", 0, 25, 26),
		}, "start !; start"},
		"a write to any other object": {[]entry{start, write(12, "nodes/a", 2, 1), write(25, "nodes/b", 3, 0)}, "start > nodes/a?"},
		"reconciles side by side": {[]entry{
			start, reconcile("two", 0, 11, 19), write(12, "configmaps/a<one", 2, 2), write(13, "configmaps/b<two", 3, 2), write(14, "nodes/a", 4, 2),
		}, "start > configmaps/a +1"},
		"a write that two can claim": {[]entry{start, reconcile("child", 0, 11, 19), write(12, "widgets/child<one", 2, 2)}, "start +1"},
		"no guess across a gap": {[]entry{
			start, event(4999, "update", "nodes/a", 2), reconcile("one", 5000, 5000, 5010), reconcile("one", 9000, 9000, 9010),
			func(t *tap.Timeline) {
				t.Gaps = []tap.Gap{{From: at(4000), To: at(4990)}, {To: at(9000), Target: wire.Target{Resource: "widgets", Name: "hot"}}}
			},
		}, "start; incomplete; unknown"},
		"a controller with no kind": {[]entry{reconcile("one", 0, 10, 20, func(r *tap.Reconcile) { r.Kind = "" })}, "inferred start"},
		"no reports": {[]entry{
			event(9, "create", "widgets/one", 1), write(10, "configmaps/a<one", 2, 0), write(20, "widgets/one", 3, 0), event(21, "update", "widgets/one", 3),
			write(30, "widgets/one", 4, 0), logged(31, "no"), logged(40, "no"), write(5000, "configmaps/a<one", 5, 0),
		}, "inferred widgets/one? > configmaps/a? > widgets/one?; inferred widgets/one?* > widgets/one? !; inferred !; inferred > configmaps/a?"},
	} {
		if got := brief(explain(widget, test.entries...)); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOwnedObjectGetsNoInferredReconciles(t *testing.T) {
	if got := brief(explain(tap.Object{Kind: "ConfigMap", Namespace: "ns", Name: "a"}, write(10, "configmaps/a<one", 2, 0))); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyRepeatedWritesAreALoop(t *testing.T) {
	for target, wantLoop := range map[string]bool{"configmaps/same%.0s<one": true, "configmaps/step-%s<one": false} {
		entries := []entry{event(1, "create", "widgets/one", 1)}
		for i := 1; i <= 20; i++ {
			what := fmt.Sprintf(target, fmt.Sprint(i))
			entries = append(entries, reconcile("one", 0, 10*i, 10*i+5), write(10*i+1, what, uint64(i+1), 1), event(10*i+2, "update", what, uint64(i+1)))
		}
		w := explain(widget, entries...)
		text := w.String()
		folded := strings.Contains(text, "a loop: 19 reconciles in 180ms") && strings.Count(text, "controller widget") == 3
		if w.Reconciles[0].Loop || w.Reconciles[1].Loop != wantLoop || folded != wantLoop {
			t.Errorf("writes to %s give\n%s", target, text)
		}
	}
}

func TestRepeatedWritesThatAreNoLoop(t *testing.T) {
	for name, test := range map[string]struct {
		reconciles int
		edit       func(*tap.Reconcile)
	}{
		"a few phases": {6, func(*tap.Reconcile) {}},
		"retries":      {20, failing("no")},
		"polling":      {20, func(r *tap.Reconcile) { r.Result, r.After = wire.RequeueAfter, 40*time.Millisecond }},
	} {
		var entries []entry
		for i := range test.reconciles {
			version := uint64(i + 1)
			entries = append(entries,
				reconcile("one", 0, 50*i, 50*i+5, test.edit), write(50*i+1, "widgets/one", version, 1), event(50*i+2, "update", "widgets/one", version))
		}
		if got := brief(explain(widget, entries...)); strings.Contains(got, "loop") {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestLoopOfInferredReconcilesSaysSo(t *testing.T) {
	var entries []entry
	for i := 1; i <= 20; i++ {
		entries = append(entries, write(500*i, "widgets/one", uint64(i), 0), event(500*i+1, "update", "widgets/one", uint64(i)))
	}
	if text := explain(widget, entries...).String(); !strings.Contains(text, "a loop (inferred)") {
		t.Errorf("got\n%s", text)
	}
}

func TestReconcileWithNoReportedEndHasNoDuration(t *testing.T) {
	w := explain(widget, reconcile("one", 0, 10, 9000, func(r *tap.Reconcile) { r.Result = "" }))
	if r := w.Reconciles[0]; r.Seconds != nil || r.Result != "unfinished" {
		t.Errorf("got\n%s", w)
	}
}

func TestReconcilesOfDifferentControllersAreNotFolded(t *testing.T) {
	var entries []entry
	for _, name := range []string{"a", "b", "c"} {
		entries = append(entries, reconcile("one", 0, 10, 20, func(r *tap.Reconcile) { r.Controller = name }))
	}
	if text := explain(widget, entries...).String(); strings.Count(text, "controller ") != 3 {
		t.Errorf("got\n%s", text)
	}
}
