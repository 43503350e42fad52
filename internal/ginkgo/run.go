package ginkgo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// focusStatus is the exit status of a suite that has passed, but has programmatic focus.
const focusStatus = 197

// Status is a spec's verdict.
type Status string

// The verdicts. NotRun means that something else kept the spec from running.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
	NotRun  Status = "not-run"
)

// Result is how a spec has ended.
type Result struct {
	Spec   Spec
	Status Status
	// Reason is the message of a failure, or why the spec was skipped or not run.
	Reason string
	// Report is Ginkgo's, if there is one. A spec that was interrupted has Failed, with the State "interrupted".
	Report agent.Report
}

// Run follows one command that runs chosen specs of a suite, in one process or several. It is safe for concurrent use.
type Run struct {
	suite    Suite
	listed   []Spec
	unlisted bool

	mu sync.Mutex
	// chosen holds the specs that need a result, and known those by ID.
	chosen []Spec
	known  map[string]Spec
	// The sets hold IDs: of the specs that the processes have, that have begun, and that have a result.
	present, begun, ended sets.Set[string]
	missed                []Spec
	// own holds the reports of the suite and its own nodes. failed is set if a spec has failed.
	own     []agent.Report
	failed  bool
	timeout time.Duration
}

// NewRun prepares to run some of the listed specs. With unlisted, it also runs any spec that List did not find:
// set that when the user wants the whole suite, and then in only one shard.
func (s Suite) NewRun(listed, chosen []Spec, unlisted bool) *Run {
	r := &Run{
		suite: s, listed: listed, unlisted: unlisted, chosen: slices.Clone(chosen), known: map[string]Spec{},
		present: sets.New[string](), begun: sets.New[string](), ended: sets.New[string](),
	}
	for _, spec := range chosen {
		r.known[spec.ID] = spec
	}
	return r
}

// Handler completes the caller's handler for one process, whose functions get the IDs of specs. It sets Choose and
// Ended, and calls ended for each spec that has begun, and for others as soon as their result is known.
func (r *Run) Handler(h testhook.Handler, ended func(Result)) testhook.Handler {
	begin := h.Begin
	h.Choose = r.choose
	h.Begin = func(id string) agent.Answer {
		r.mu.Lock()
		r.begun.Insert(id)
		r.mu.Unlock()
		if begin == nil {
			return agent.Answer{}
		}
		return begin(id)
	}
	h.Ended = func(report agent.Report) {
		if result, ok := r.record(report); ok {
			ended(result)
		}
	}
	return h
}

// Spec returns the spec with an ID that a handler has got.
func (r *Run) Spec(id string) Spec {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.known[id]
}

// Timeout returns the suite's own timeout, or 0 if it has none or has not started. Ginkgo does not enforce it, because
// its clock would not stop for a debugger: interrupt the processes instead.
func (r *Run) Timeout() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.timeout
}

func (r *Run) choose(tree agent.Tree) []string {
	specs := r.suite.specsOf(tree)
	ids, listed := identify(specs, r.listed), sets.New(idsOf(r.listed)...)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeout = tree.Timeout
	for i, id := range ids {
		if isNew := !listed.Has(id) && !r.present.Has(id); isNew && r.unlisted {
			r.chosen, r.known[id] = append(r.chosen, specs[i]), specs[i]
		} else if isNew {
			r.missed = append(r.missed, specs[i])
		}
		r.present.Insert(id)
		ids[i] = r.known[id].ID
	}
	return ids
}

// identify returns the listed ID of each spec of a process. A text with a random name or an address in it differs
// from the listed one, so new and vanished specs are paired up if a line has as many of each.
func identify(specs, listed []Spec) []string {
	ids := idsOf(specs)
	present, known := sets.New(ids...), sets.New(idsOf(listed)...)
	added, vanished := map[string][]int{}, map[string][]string{}
	place := func(spec Spec) string { return fmt.Sprint(spec.File, ":", spec.Line) }
	for i, spec := range specs {
		if !known.Has(spec.ID) {
			added[place(spec)] = append(added[place(spec)], i)
		}
	}
	for _, spec := range listed {
		if !present.Has(spec.ID) {
			vanished[place(spec)] = append(vanished[place(spec)], spec.ID)
		}
	}
	for at, indexes := range added {
		for n := 0; len(indexes) == len(vanished[at]) && n < len(indexes); n++ {
			ids[indexes[n]] = vanished[at][n]
		}
	}
	return ids
}

func (r *Run) record(report agent.Report) (Result, bool) {
	report.File = r.suite.path(report.File)
	r.mu.Lock()
	defer r.mu.Unlock()
	result := Result{Spec: r.known[report.Test], Status: Skipped, Reason: report.Message, Report: report}
	switch {
	case report.Test == "":
		r.own = append(r.own, report)
		return result, false
	case report.Failed():
		result.Status, r.failed = Failed, true
	case report.State == "passed":
		result.Status = Passed
	case report.State == "pending":
		result.Reason = "it is pending"
	case report.Message == "" && !r.begun.Has(report.Test):
		return result, false // Only the end of the suite shows whether a filter or an interrupt is the cause.
	}
	r.ended.Insert(report.Test)
	return result, true
}

// Conclusion is how a run has ended.
type Conclusion struct {
	// Results are those of the chosen specs that had none yet.
	Results []Result
	// Remaining are the specs with NotRun that another process could run, as after the timeout of one spec.
	Remaining []Spec
	// Problem, if not empty, says why the run has failed, other than that specs have. After Process.Interrupt that
	// is "Interrupted by User". Output has Ginkgo's reports of the suite's own nodes that failed.
	Problem, Output string
	// Missed are the specs that List did not find, and that the run was not asked to include.
	Missed []Spec
}

// Conclude checks the reports against the command's exit status, which is -1 after a signal. Close the
// testhook.Server first.
func (r *Run) Conclude(status int) Conclusion {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := Conclusion{Missed: r.missed}
	exit := fmt.Sprint("the process ended with exit status ", status)
	if status < 0 {
		exit = "a signal ended the process"
	}
	var problems []string
	skipReason, finished, passed := "Ginkgo's filters or programmatic focus leave it out", false, true
	for _, report := range r.own {
		switch {
		case report.Node == "":
			finished, passed = true, passed && !report.Failed()
			if report.Failed() && report.Message != "" {
				problems = append(problems, report.Message)
			}
		case report.Failed():
			problems, c.Output = append(problems, report.Node+" failed: "+report.Message), c.Output+report.Output
		case report.State == "skipped" && report.Message != "":
			skipReason = report.Message
		}
	}
	switch {
	case len(problems) > 0:
	case status == focusStatus && finished:
		problems = []string{"the suite has programmatic focus, for which Ginkgo exits with status 197; remove FIt, FDescribe and Focus"}
	case !finished:
		problems = []string{exit + " before Ginkgo had finished"}
	case status != 0 && !r.failed && r.ended.IsSuperset(r.begun):
		problems = []string{exit + ", although no spec had failed"}
	}
	c.Problem = strings.Join(slices.Compact(problems), "\n")
	cause, _, _ := strings.Cut(cmp.Or(c.Problem, "the suite stopped after a failure"), "\n")

	started := sets.New[string]()
	for id := range r.begun {
		started.Insert(cmp.Or(r.known[id].Ordered, id))
	}
	for _, spec := range r.chosen {
		result := Result{Spec: spec, Status: Skipped}
		switch {
		case r.ended.Has(spec.ID):
			continue
		case r.begun.Has(spec.ID):
			result.Status, result.Reason = Failed, exit+" during this spec"
		case len(r.present) > 0 && !r.present.Has(spec.ID):
			result.Status, result.Reason = NotRun, "the suite had this spec when it was listed, but not when it ran"
		case spec.Pending:
			result.Reason = "it is pending"
		case spec.Filtered || finished && passed && r.ended.IsSuperset(r.begun):
			result.Reason = skipReason
		default:
			result.Status, result.Reason = NotRun, cause
			if !started.Has(spec.Ordered) {
				c.Remaining = append(c.Remaining, spec)
			}
		}
		c.Results = append(c.Results, result)
	}
	return c
}
