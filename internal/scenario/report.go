package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

// Status is how a scenario ended.
type Status string

// The statuses.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
	// NotRun means that the scenario did not start, or that something else ended it early.
	NotRun Status = "not-run"
)

// Result is the outcome of a scenario, or of one of its subtests.
type Result struct {
	// ID, Name and Test are those of the scenario. For a subtest, Name and Test end with the subtest's name.
	ID      string `json:"id"`
	Name    string `json:"name"`
	Test    string `json:"test"`
	Package string `json:"package,omitempty"`
	// Iteration counts from 1 to --count.
	Iteration int     `json:"iteration"`
	Status    Status  `json:"status"`
	Seconds   float64 `json:"seconds"`
	// ReconcileError is the error that the operator kept returning while the test failed, if there is one.
	ReconcileError *api.ReconcileError `json:"reconcileError,omitempty"`
	// Reason is one line: why the test was skipped or not run, or how it failed if its output does not show that.
	Reason string `json:"reason,omitempty"`
	// Output excludes the output of subtests. If it is very long, only its end is kept.
	Output    string `json:"output,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Namespaces is set if the test used others than the one that it was given. KeptNamespaces are those that are kept.
	Namespaces     []string     `json:"namespaces,omitempty"`
	KeptNamespaces []string     `json:"keptNamespaces,omitempty"`
	Kept           bool         `json:"kept,omitempty"`
	Evidence       string       `json:"evidence,omitempty"`
	Timings        []api.Timing `json:"timings,omitempty"`
	// Subtests holds the subtests of every depth, in the order in which they began.
	Subtests []Result `json:"subtests,omitempty"`

	// blocked is set if a compile error or another test's crash kept the test from running. --failed runs it again.
	blocked bool
}

func resultOf(s Scenario, iteration int, status Status, reason string) Result {
	return Result{ID: s.ID, Name: s.Name, Test: s.Test, Package: s.Package, Iteration: iteration, Status: status, Reason: reason}
}

// AllKept returns the namespaces that are kept.
func (r Result) AllKept() []string {
	if r.Kept && len(r.KeptNamespaces) == 0 {
		return []string{r.Namespace}
	}
	return r.KeptNamespaces
}

// All returns the result and its subtests as one list.
func (r Result) All() []Result {
	subtests := r.Subtests
	r.Subtests = nil
	return append([]Result{r}, subtests...)
}

// Cases returns the innermost tests, and each parent that failed or did not run while none of its subtests did the same.
func (r Result) Cases() []Result {
	below := map[string][]Status{}
	for _, sub := range r.Subtests {
		for _, parent := range ancestors(sub.Test) {
			below[parent] = append(below[parent], sub.Status)
		}
	}
	return slices.DeleteFunc(r.All(), func(c Result) bool {
		return below[c.Test] != nil && (c.Status == Passed || c.Status == Skipped || slices.Contains(below[c.Test], c.Status))
	})
}

// AllCasesSkipped reports whether the scenario, or every one of its subtests, was skipped.
func (r Result) AllCasesSkipped() bool {
	return !slices.ContainsFunc(r.Cases(), func(c Result) bool { return c.Status != Skipped })
}

// ancestors returns "A" and "A/b" for "A/b/c".
func ancestors(test string) (names []string) {
	for i, c := range test {
		if c == '/' {
			names = append(names, test[:i])
		}
	}
	return names
}

// Setting is one axis of a matrix, and its value.
type Setting struct{ Axis, Value string }

// Combination reads a name of the form "axis=value,axis=value". It returns nil for any other.
func Combination(name string) (settings []Setting) {
	for pair := range strings.SplitSeq(name, ",") {
		axis, value, ok := strings.Cut(pair, "=")
		if !ok || axis == "" {
			return nil
		}
		settings = append(settings, Setting{axis, value})
	}
	return settings
}

// Combination returns the settings of a subtest that is a combination of a matrix, and else nil.
func (r Result) Combination() []Setting {
	if i := strings.LastIndexByte(r.Test, '/'); i >= 0 && r.Package != "" {
		return Combination(r.Test[i+1:])
	}
	return nil
}

// reportFormat is the version of a Report's JSON. Within a version, fields are only added.
const reportFormat = 1

// Report is the result of a run. Its JSON is what `devloop test --json` prints.
type Report struct {
	Version int `json:"version"`
	// OK means that each scenario passed or was skipped, and that there is no problem.
	OK      bool      `json:"ok"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	// Build identifies the build of the operator under test.
	Build string `json:"build,omitempty"`
	// Passed, Failed, Skipped and NotRun count scenarios, not subtests.
	Passed  int      `json:"passed"`
	Failed  int      `json:"failed"`
	Skipped int      `json:"skipped"`
	NotRun  int      `json:"notRun"`
	Results []Result `json:"results"`
	// Problems are failures that belong to no one scenario, such as a compile error or a crash of the operator.
	Problems []string `json:"problems,omitempty"`
	// Notes are warnings, such as a stuck finalizer. They do not fail the run.
	Notes []string `json:"notes,omitempty"`
	// Coverage is set by --cover.
	Coverage *Coverage `json:"coverage,omitempty"`
	// Crashed is whether Problems has a crash of the operator, or says that one cannot be ruled out.
	Crashed bool `json:"-"`

	// started is whether the run got its hold on the operator.
	started bool
}

const (
	allSkipped = "every scenario was skipped, so nothing was tested"
	notStarted = "the run could not start"
)

// NewReport summarizes a run that has just ended.
func NewReport(began time.Time, results []Result, problems ...string) Report {
	r := Report{Version: reportFormat, Began: began, Seconds: time.Since(began).Seconds(), Problems: problems}
	r.Results = append([]Result{}, results...)
	counts := map[Status]int{}
	for _, result := range results {
		counts[result.Status]++
	}
	r.Passed, r.Failed, r.Skipped, r.NotRun = counts[Passed], counts[Failed], counts[Skipped], counts[NotRun]
	if r.Skipped > 0 && r.Skipped == len(results) {
		r.Problems = append(r.Problems, allSkipped)
	}
	r.OK = r.Failed+r.NotRun+len(r.Problems) == 0
	return r
}

// unmatchedAxes returns a problem for each "axis=value" that matched no combination.
func unmatchedAxes(axes []string, results []Result) (problems []string) {
	seen := map[string]bool{}
	for _, result := range results {
		if result.Status == NotRun {
			return nil
		}
		for _, sub := range result.Subtests {
			for _, setting := range sub.Combination() {
				seen[setting.Axis+"="+setting.Value] = true
			}
		}
	}
	for _, pair := range axes {
		if !seen[strings.ReplaceAll(pair, " ", "_")] {
			problems = append(problems, fmt.Sprintf("no combination of a matrix ran with %s; check --axis", pair))
		}
	}
	return problems
}

// AsShard returns the report without the problems that apply only to a whole suite. A shard may
// happen to get only scenarios that skip, or none with a matrix.
func (r Report) AsShard(axes []string) Report {
	excused := append(unmatchedAxes(axes, r.Results), allSkipped)
	r.Problems = slices.DeleteFunc(slices.Clone(r.Problems), func(problem string) bool { return slices.Contains(excused, problem) })
	r.OK = r.Failed+r.NotRun+len(r.Problems) == 0
	return r
}

// unbegun returns NotRun results for the iterations that never started, so that the totals of a
// run that was cut short add up to what was asked for.
func unbegun(o Options, results []Result, reason string) (rest []Result) {
	last := 0
	for _, r := range results {
		last = max(last, r.Iteration)
	}
	for iteration := last + 1; iteration <= o.Count; iteration++ {
		for _, s := range o.Scenarios {
			rest = append(rest, resultOf(s, iteration, NotRun, reason))
		}
	}
	return rest
}

// mayHaveMatrix is true for a skipped test too, because a matrix is skipped if --axis excludes all its combinations.
func (r Result) mayHaveMatrix() bool {
	return slices.ContainsFunc(r.All(), func(part Result) bool { return part.Combination() != nil || part.Status == Skipped })
}
