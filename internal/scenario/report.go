package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/keep"
)

// Status is how a scenario ended.
type Status string

// The statuses.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
	// NotRun is for one that did not start, or was cut short through no fault of its own.
	NotRun Status = "not-run"
)

// Result is the end of a scenario, or of one of its subtests.
type Result struct {
	// ID is the scenario's. Name and Test are too, followed by the subtest's name.
	ID      string `json:"id"`
	Name    string `json:"name"`
	Test    string `json:"test"`
	Package string `json:"package,omitempty"`
	// Iteration counts from 1 to Options.Count.
	Iteration int     `json:"iteration"`
	Status    Status  `json:"status"`
	Seconds   float64 `json:"seconds"`
	// Reason is one line: why it was skipped or not run, or how it failed where its output cannot say.
	Reason string `json:"reason,omitempty"`
	// Output is its own, without that of its subtests. Of a long one, it is the end.
	Output    string        `json:"output,omitempty"`
	Namespace string        `json:"namespace,omitempty"`
	Kept      bool          `json:"kept,omitempty"`
	Evidence  string        `json:"evidence,omitempty"`
	Timings   []keep.Timing `json:"timings,omitempty"`
	// Subtests holds those of every depth, in the order in which they began.
	Subtests []Result `json:"subtests,omitempty"`

	// casualty marks one that a compile error or another's crash kept from running.
	casualty bool
}

func resultOf(s Scenario, iteration int, status Status, reason string) Result {
	return Result{ID: s.ID, Name: s.Name, Test: s.Test, Package: s.Package, Iteration: iteration, Status: status, Reason: reason}
}

// All returns the result and its subtests as one list.
func (r Result) All() []Result {
	subtests := r.Subtests
	r.Subtests = nil
	return append([]Result{r}, subtests...)
}

// Cases returns the innermost tests, and any other whose failure none below it explains.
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

// reportFormat is the version of a Report's JSON. Within one, fields are only added.
const reportFormat = 1

// Report is the result of a run. Its JSON is what `devloop test --json` prints.
type Report struct {
	Version int `json:"version"`
	// OK means that each scenario passed or was skipped, and that there is no problem.
	OK      bool      `json:"ok"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	// Build is that of the operator under test.
	Build string `json:"build,omitempty"`
	// The counts are of Results, so subtests are not among them.
	Passed  int      `json:"passed"`
	Failed  int      `json:"failed"`
	Skipped int      `json:"skipped"`
	NotRun  int      `json:"notRun"`
	Results []Result `json:"results"`
	// Problems are failures that belong to no one scenario, such as a compile error.
	Problems []string `json:"problems,omitempty"`
}

const allSkipped = "every scenario was skipped, so nothing was tested"

// NewReport sums up a run that began then, and ends now.
func NewReport(began time.Time, results []Result, problems ...string) Report {
	r := Report{Version: reportFormat, Began: began, Seconds: time.Since(began).Seconds(), Results: append([]Result{}, results...), Problems: problems}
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

// unmatchedAxes complains of each "axis=value" that no combination had.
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

// AsShard returns the report without the problems that only the whole suite can have. It is no
// fault of a shard that it was dealt only scenarios that skip, or none with a matrix.
func (r Report) AsShard(axes []string) Report {
	excused := append(unmatchedAxes(axes, r.Results), allSkipped)
	r.Problems = slices.DeleteFunc(slices.Clone(r.Problems), func(problem string) bool { return slices.Contains(excused, problem) })
	r.OK = r.Failed+r.NotRun+len(r.Problems) == 0
	return r
}

// unbegun returns results for the iterations after the last that has any, so that the totals of a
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

// mayHaveMatrix counts a skipped test too, which is what becomes of a matrix that --axis leaves no row.
func (r Result) mayHaveMatrix() bool {
	return slices.ContainsFunc(r.All(), func(part Result) bool { return part.Combination() != nil || part.Status == Skipped })
}
