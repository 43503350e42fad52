package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/phrase"
)

// PathWhy takes a WhyQuery, and answers with a Why.
const PathWhy = "/v1/why"

// WhyQuery names an object as kubectl does. An empty Namespace is that of the cluster's kubeconfig.
type WhyQuery struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Why asks for an object's recent reconciles.
func (c *Client) Why(ctx context.Context, q WhyQuery) (Why, error) {
	return Call[Why](ctx, c, PathWhy, q)
}

// WhyVersion is Why.Version.
const WhyVersion = 1

// Why is the output of `devloop why --json`. Fields may be added, but never removed or renamed.
type Why struct {
	Version int `json:"version"`
	// Object is written as kind/name.
	Object    string `json:"object"`
	Namespace string `json:"namespace,omitempty"`
	// Reconciles are the latest, oldest first.
	Reconciles []Reconcile `json:"reconciles"`
	// Owner is set for an object with no reconciles, if one of its owners has some.
	Owner string `json:"owner,omitempty"`
	// Notes say what is inferred or missing, and why.
	Notes []string `json:"notes"`
}

// Cause is a reason for a reconcile other than a watch event.
type Cause string

// The causes.
const (
	CauseStart        Cause = "start"
	CauseRetry        Cause = "retry"
	CauseRequeue      Cause = "requeue"
	CauseRequeueAfter Cause = "requeueAfter"
)

// Reconcile is one run of a reconciler. What is not known is left out.
type Reconcile struct {
	Time time.Time `json:"time"`
	// Operator is set if the project has several.
	Operator   string   `json:"operator,omitempty"`
	Controller string   `json:"controller,omitempty"`
	Seconds    *float64 `json:"seconds,omitempty"`
	// Result is success, error, requeue, requeueAfter, running, or unfinished if no end was reported.
	Result       string    `json:"result,omitempty"`
	AfterSeconds float64   `json:"requeueAfterSeconds,omitempty"`
	Error        string    `json:"error"`
	Cause        Cause     `json:"cause,omitempty"`
	Triggers     []Trigger `json:"triggers"`
	Writes       []Written `json:"writes"`
	// Unlinked counts the writes meanwhile that may as well be those of another reconcile.
	Unlinked int `json:"unlinkedWrites,omitempty"`
	// Inferred is set if the operator did not report this as a reconcile of the object.
	Inferred bool `json:"inferred,omitempty"`
	// Loop is set in a run of reconciles that set each other off by repeating their writes.
	Loop bool `json:"loop,omitempty"`
	// Incomplete is set if devloop has missed or dropped some of what happened at that time.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Trigger is a watch event that set a reconcile off.
type Trigger struct {
	// Object is written as resource/name. Namespace is set if it is not that of the reconciled object.
	Object    string `json:"object"`
	Namespace string `json:"namespace,omitempty"`
	// Event is create, update or delete, and By its field manager.
	Event   string   `json:"event"`
	By      string   `json:"by,omitempty"`
	Changed []string `json:"changed"`
	// Own is set if the change is the operator's own write, and Inferred if only timing links it to the reconcile.
	Own      bool `json:"own,omitempty"`
	Inferred bool `json:"inferred,omitempty"`
}

// Written is a write during a reconcile. Its fields are as in Trigger.
type Written struct {
	Verb        string   `json:"verb"`
	Object      string   `json:"object"`
	Namespace   string   `json:"namespace,omitempty"`
	Subresource string   `json:"subresource,omitempty"`
	Changed     []string `json:"changed"`
	// Refused is the API server's message. Unchanged is set if it accepted a write that changed nothing.
	Refused   string `json:"refused,omitempty"`
	Unchanged bool   `json:"unchanged,omitempty"`
	Inferred  bool   `json:"inferred,omitempty"`
}

// String shows the reconciles to a person, with loops and repeats folded. It may hold control characters.
func (w Why) String() string {
	lines := []string{w.Object + when(w.Namespace != "", " in namespace "+w.Namespace)}
	for rest := w.Reconciles; len(rest) > 0; {
		first, n := rest[0], 1
		for n < len(rest) && rest[n].Loop == first.Loop && (first.Loop || rest[n].repeats(first)) {
			n++
		}
		lines = append(append(lines, first.heading()), first.details()...)
		if last := rest[n-1]; first.Loop && n > 2 {
			const loop = "  … a loop%s: %d reconciles in %s, each set off by the operator's own write"
			lines = append(lines, fmt.Sprintf(loop, when(first.Inferred, " (inferred)"), n, span(last.Time.Sub(first.Time))))
			lines = append(append(lines, last.heading()), last.details()...)
		} else if n > 2 {
			lines = append(lines, fmt.Sprintf("  … the same %d more times, until %s", n-1, clock(last.Time)))
		} else {
			n = 1
		}
		rest = rest[n:]
	}
	return strings.Join(append(lines, w.Notes...), "\n")
}

func (r Reconcile) repeats(earlier Reconcile) bool {
	return r.Operator == earlier.Operator && r.Controller == earlier.Controller && slices.Equal(r.details(), earlier.details())
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func clock(t time.Time) string { return t.Local().Format("15:04:05.000") }

func span(d time.Duration) string {
	if d < 10*time.Millisecond {
		return d.Round(10 * time.Microsecond).String()
	}
	return d.Round(time.Millisecond).String()
}

func seconds(s float64) string { return span(time.Duration(s * float64(time.Second))) }

func (r Reconcile) heading() string {
	parts := []string{clock(r.Time), r.Operator, when(r.Controller != "", "controller "+r.Controller), "", when(r.Inferred, "(inferred)")}
	if r.Seconds != nil {
		parts[3] = "took " + seconds(*r.Seconds)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "  ")
}

var (
	causes = map[Cause]string{
		CauseStart: "the operator's start", CauseRetry: "a retry after the error", CauseRequeue: "its Requeue", CauseRequeueAfter: "its RequeueAfter",
	}
	results = map[string]string{"requeue": "Requeue", "running": "none yet; it is still running", "unfinished": "none; its end was not reported, as when the operator stops"}
)

func (r Reconcile) details() (lines []string) {
	const most = 6
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, fmt.Sprintf("  %-8s%s", label, strings.Join(strings.Fields(text), " ")))
		}
	}
	describe := func(object, namespace, about string, changed []string, inferred bool) string {
		return object + when(namespace != "", " in "+namespace) + about +
			when(len(changed) > 0, ": "+strings.Join(phrase.Few(changed, most), ", ")) + when(inferred && !r.Inferred, " (inferred)")
	}
	add("cause", cmp.Or(causes[r.Cause], when(len(r.Triggers) == 0, "not known")))
	for _, t := range r.Triggers {
		by := cmp.Or(when(t.Own, " by the operator's own write"), when(t.By != "", " by "+t.By))
		by += when(t.Event == "update" && len(t.Changed) == 0, ", in fields that are not known")
		add("cause", t.Event+" of "+describe(t.Object, t.Namespace, by, t.Changed, t.Inferred))
	}
	for _, w := range r.Writes {
		about := when(w.Subresource != "", " "+w.Subresource) + when(w.Unchanged, ": no change") + when(w.Refused != "", ": refused: "+w.Refused)
		add("wrote", w.Verb+" "+describe(w.Object, w.Namespace, about, w.Changed, w.Inferred))
	}
	add("unsure", when(r.Unlinked > 0, fmt.Sprintf("writes meanwhile that may be another reconcile's: %d", r.Unlinked)))
	add("unsure", when(r.Incomplete, "devloop has missed or dropped some of what happened at this time"))
	add("result", cmp.Or(results[r.Result], when(r.AfterSeconds > 0, "RequeueAfter "+seconds(r.AfterSeconds))))
	add("error", r.Error)
	return lines
}
