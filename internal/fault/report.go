package fault

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// Verdict is the outcome of a point.
type Verdict string

// The verdicts. Failed, Differs and Unsettled are findings.
const (
	Survived Verdict = "survived"
	Failed   Verdict = "failed"
	// Differs and Unsettled mean that the scenario passed, but that its end state differs
	// from that of the clean runs, or that the operator stayed busy.
	Differs    Verdict = "differs"
	Unsettled  Verdict = "unsettled"
	NotReached Verdict = "not-reached"
	// Skipped means that there is no such fault to try.
	Skipped Verdict = "skipped"
)

// IsFinding reports whether the verdict shows a fault in the operator.
func (v Verdict) IsFinding() bool { return v == Failed || v == Differs || v == Unsettled }

// PointResult is the outcome of one point.
type PointResult struct {
	// Name is the scenario's, followed by the subtest's if there is one.
	Name   string        `json:"name"`
	Point  string        `json:"point"`
	Fault  api.SweepKind `json:"fault"`
	Moment api.Moment    `json:"moment"`
	// Write is the write as a clean run made it.
	Write string `json:"write"`
	// Same is another point that leaves the same state, and so was not tried.
	Same        string           `json:"same,omitempty"`
	Verdict     Verdict          `json:"verdict"`
	Seconds     float64          `json:"seconds"`
	Differences []api.Difference `json:"differences,omitempty"`
	// CutShort is the timeout in seconds, if the run failed by exceeding it.
	CutShort float64 `json:"cutShort,omitempty"`
	// Unanswered is set where the scenario's own program needed a webhook while the operator was down.
	// The point then counts as not reached, because such a failure says nothing about recovery from the crash.
	Unanswered bool `json:"unanswered,omitempty"`
	// Why is set where the fault cannot be injected, or need not be.
	Why string `json:"why,omitempty"`
	// Failure is set for a finding, and where the scenario failed before the point was reached.
	Failure *Failure `json:"failure,omitempty"`
	Replay  string   `json:"replay"`
	// Resumed is set if the verdict is that of an earlier sweep.
	Resumed bool `json:"resumed,omitempty"`
}

// Injected describes the fault and its write, as in "a crash just after: create secrets key".
func (p PointResult) Injected() string {
	injection, _, _ := strings.Cut(p.Point, ":")
	return api.Injection(injection).At(p.Write)
}

func (p PointResult) id() string { return p.Name + " " + p.Point }

func (p *PointResult) texts() []*string {
	texts := append(p.Failure.texts(), &p.Write, &p.Why)
	if strings.Contains(p.Name, "/") {
		// The test chose the subtest's name, so the name may hold a Secret's value.
		texts = append(texts, &p.Name, &p.Replay)
	}
	for i := range p.Differences {
		texts = append(texts, &p.Differences[i].Clean, &p.Differences[i].Got)
	}
	return texts
}

// SweepReport is the result of a sweep. Its JSON is what --json prints.
type SweepReport struct {
	Version  int             `json:"version"`
	Scenario string          `json:"scenario"`
	Faults   []api.SweepKind `json:"faults"`
	// OK means that every point was reached and survived.
	OK      bool    `json:"ok"`
	Seconds float64 `json:"seconds"`
	// Planned counts the points, without the skipped ones. After a Problem or --fail-fast, the three counts that follow
	// it add up to fewer.
	Planned    int `json:"planned"`
	Survived   int `json:"survived"`
	Findings   int `json:"findings"`
	NotReached int `json:"notReached"`
	// Points are in the order of their writes.
	Points  []PointResult `json:"points"`
	Skipped []PointResult `json:"skipped,omitempty"`
	// Reused is set if the clean runs were those of an earlier sweep.
	Reused bool `json:"reused,omitempty"`
	// Varying is what differed between the clean runs, and so was not compared.
	Varying []string `json:"varying,omitempty"`
	// QuietSeconds is set for an operator with no metrics. Each end state was taken after that long
	// with no traffic, so later writes were neither points nor compared.
	QuietSeconds float64 `json:"quietSeconds,omitempty"`
	// Notes name the tests that leave nothing to compare, and the points that failed only beside other runs.
	Notes []string `json:"notes,omitempty"`
	// Problem is why the sweep was not completed, and CleanFailure the run behind it, if any.
	Problem      string   `json:"problem,omitempty"`
	CleanFailure *Failure `json:"cleanFailure,omitempty"`
	// Coverage is set by --cover.
	Coverage *scenario.Coverage `json:"coverage,omitempty"`
}

func (r *SweepReport) add(result PointResult) {
	switch result.Verdict {
	case Skipped:
		r.Planned, r.Skipped = r.Planned-1, append(r.Skipped, result)
		return
	case Survived:
		r.Survived++
	case NotReached:
		r.NotReached++
	default:
		r.Findings++
	}
	r.Points = append(r.Points, result)
}

// Texts points to the parts of the report that a test or the operator wrote, for a scenario.Redactor.
func (r *SweepReport) Texts() []*string {
	texts := append(r.CleanFailure.texts(), &r.Problem)
	for _, list := range [][]string{r.Varying, r.Notes} {
		for i := range list {
			texts = append(texts, &list[i])
		}
	}
	for _, list := range [][]PointResult{r.Points, r.Skipped} {
		for i := range list {
			texts = append(texts, list[i].texts()...)
		}
	}
	return texts
}

// AsRun returns the report as that of a run with a scenario for each point, for JUnit and Markdown.
func (r SweepReport) AsRun() scenario.Report {
	var results []scenario.Result
	statuses := map[Verdict]scenario.Status{Survived: scenario.Passed, NotReached: scenario.NotRun, Skipped: scenario.Skipped}
	for _, p := range slices.Concat(r.Points, r.Skipped) {
		result := scenario.Result{Name: p.id(), Package: "sweep", Status: cmp.Or(statuses[p.Verdict], scenario.Failed), Seconds: p.Seconds, Reason: p.Why}
		if p.Verdict != Survived && p.Verdict != Skipped {
			result.Reason = strings.TrimSuffix(fmt.Sprintf("%s with %s; %s", p.Verdict, p.Injected(), p.Why), "; ")
			for _, d := range p.Differences {
				result.Output += d.String() + "\n"
			}
			p.Failure.addTo(&result)
			result.Output += "replay: " + p.Replay + "\n"
		}
		results = append(results, result)
	}
	if r.CleanFailure != nil {
		results = append(results, scenario.Result{Name: r.Scenario + " with no fault", Package: "sweep", Status: scenario.Failed})
		r.CleanFailure.addTo(&results[len(results)-1])
	}
	var problems []string
	if untried := r.Planned - len(r.Points); r.Problem != "" || untried > 0 {
		problems = []string{cmp.Or(r.Problem, fmt.Sprintf("%d of %d points were not tried", untried, r.Planned))}
	}
	run := scenario.NewReport(time.Now().Add(-duration(r.Seconds)), results, problems...)
	run.OK, run.Problems, run.Notes = r.OK, problems, r.Notes
	return run
}

// addTo copies the failure into a result. f may be nil.
func (f *Failure) addTo(r *scenario.Result) {
	if f == nil {
		return
	}
	r.ReconcileError, r.Namespace, r.Kept, r.KeptNamespaces, r.Evidence = f.ReconcileError, f.Namespace, f.Kept, f.KeptNamespaces, f.Evidence
	r.Output += strings.TrimPrefix(f.Reason+"\n", "\n") + f.Output
}
