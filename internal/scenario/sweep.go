package scenario

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
)

const (
	// triesPerPoint is how often a point is tried before it counts as not reached: which writes an
	// operator makes can depend on a race.
	triesPerPoint = 3
	// The default timeout of a crashed run is timeoutBase plus timeoutFactor times the duration of a clean run.
	timeoutBase   = 20 * time.Second
	timeoutFactor = 3
)

// Sweep crashes the operator before and after each of the writes that it makes in a scenario.
type Sweep struct {
	Scenario Scenario
	// At, if set, is the only point to try.
	At *api.Point
	// Ignore holds what to leave out of end states, as evidence.CheckIgnore takes it.
	Ignore []string
	// Timeout is how long a crashed run may take. If it is zero, it is derived from the clean runs,
	// or with At it is the scenario's own timeout.
	Timeout time.Duration
	// Flags are extra flags for the replay commands.
	Flags []string
}

// PointVerdict is the outcome of a crash point.
type PointVerdict string

// The verdicts. PointFailed, PointDiffers and PointUnsettled are findings.
const (
	PointSurvived PointVerdict = "survived"
	PointFailed   PointVerdict = "failed"
	// PointDiffers and PointUnsettled mean that the scenario passed, but that its end state differs
	// from that of the clean runs, or that the operator stayed busy.
	PointDiffers    PointVerdict = "differs"
	PointUnsettled  PointVerdict = "unsettled"
	PointNotReached PointVerdict = "not-reached"
)

// PointResult is the outcome of one crash point.
type PointResult struct {
	// Name is the scenario's, followed by the subtest's if there is one.
	Name   string     `json:"name"`
	Point  string     `json:"point"`
	Moment api.Moment `json:"moment"`
	// Write is the write as a clean run made it.
	Write       string           `json:"write"`
	Verdict     PointVerdict     `json:"verdict"`
	Seconds     float64          `json:"seconds"`
	Differences []api.Difference `json:"differences,omitempty"`
	// CutShort is the timeout in seconds, if the run failed by exceeding it.
	CutShort float64 `json:"cutShort,omitempty"`
	// Unanswered is set where the scenario's own program needed a webhook while the operator was down.
	// The point then counts as not reached, because such a failure says nothing about recovery from the crash.
	Unanswered bool `json:"unanswered,omitempty"`
	// Failure is set for a finding, and where the scenario failed before the point was reached.
	Failure *TrialFailure `json:"failure,omitempty"`
	Replay  string        `json:"replay"`
}

// SweepReport is the result of a sweep. Its JSON is what --json prints.
type SweepReport struct {
	Version  int    `json:"version"`
	Scenario string `json:"scenario"`
	// OK means that every point was reached and survived.
	OK      bool    `json:"ok"`
	Seconds float64 `json:"seconds"`
	// Planned counts the points; after a Problem, the three counts that follow it add up to fewer.
	Planned    int           `json:"planned"`
	Survived   int           `json:"survived"`
	Findings   int           `json:"findings"`
	NotReached int           `json:"notReached"`
	Points     []PointResult `json:"points"`
	// Varying is what differed between the clean runs, and so was not compared.
	Varying []string `json:"varying,omitempty"`
	// QuietSeconds is set for an operator with no metrics. Each end state was taken after that long
	// with no traffic, so later writes were neither crash points nor compared.
	QuietSeconds float64 `json:"quietSeconds,omitempty"`
	// Problem is why the sweep was not completed, and CleanFailure the run behind it, if any.
	Problem      string        `json:"problem,omitempty"`
	CleanFailure *TrialFailure `json:"cleanFailure,omitempty"`
	// Coverage is set by --cover.
	Coverage *Coverage `json:"coverage,omitempty"`
}

// NewSweepReport returns the report of a sweep that has yet to try anything.
func NewSweepReport(name string) SweepReport {
	return SweepReport{Version: faultReportFormat, Scenario: name, Points: []PointResult{}}
}

// Progress is a step of a sweep or of a stress.
type Progress struct {
	// Done of Total points or runs have ended, and the rest may take Left.
	Done, Total int
	Left        time.Duration
	// Note is a message for the user. Point is set when a sweep has finished a crash point.
	Note  string
	Point *PointResult
}

// sweptTest is the scenario, one of its specs, or one of its subtests that has its own namespace.
type sweptTest struct {
	// spec is the name of a Ginkgo spec.
	test, spec string
	steps      []api.Step
	baseline   api.Baseline
	// restless is set if the operator stays busy even without a crash.
	restless bool
	slowest  time.Duration
}

type crashPoint struct {
	*sweptTest
	point api.Point
	write string
}

// Run tries every crash point. After an error, the report has the points that were tried.
func (s Sweep) Run(ctx context.Context, try Try, progress func(Progress)) (report SweepReport, err error) {
	began, report := time.Now(), NewSweepReport(s.Scenario.Name)
	defer func() {
		report.Seconds = time.Since(began).Seconds()
		if err != nil {
			report.Problem = err.Error()
		}
		report.OK = err == nil && report.Survived == report.Planned
	}()
	tests, err := s.learn(ctx, try, progress, &report)
	if err != nil {
		return report, err
	}
	points := s.plan(tests)
	report.Planned = len(points)
	if len(points) == 0 {
		return report, fmt.Errorf("the operator changed nothing in the namespace of %s, so there is no write to crash it at; "+
			"choose a scenario that gives it work there", s.Scenario.Name)
	}
	var times []time.Duration
	for _, t := range points {
		times = append(times, t.slowest)
	}
	progress(Progress{Total: len(points), Left: estimate(times, len(points)), Note: "crashing the operator at each point"})
	times = nil
	for i, t := range points {
		result, err := s.crash(ctx, try, t)
		if err != nil {
			return report, err
		}
		report.Points = append(report.Points, result)
		switch result.Verdict {
		case PointSurvived:
			report.Survived++
		case PointNotReached:
			report.NotReached++
		default:
			report.Findings++
		}
		times = append(times, time.Duration(result.Seconds*float64(time.Second)))
		progress(Progress{Done: i + 1, Total: len(points), Left: estimate(times, len(points)-i-1), Point: &result})
	}
	return report, nil
}

// learn runs the scenario twice without a crash, to record the operator's writes and the end state.
func (s Sweep) learn(ctx context.Context, try Try, progress func(Progress), report *SweepReport) (tests []*sweptTest, err error) {
	for run := range 2 {
		progress(Progress{Note: fmt.Sprintf("clean run %d of 2, to learn the operator's writes and the end state", run+1)})
		attempt, err := try(ctx, Trial{Trial: api.Trial{Faults: api.RunFaults{Trace: true}}})
		if err != nil {
			return nil, err
		}
		report.CleanFailure = failureOf(attempt)
		if report.CleanFailure != nil {
			return nil, fmt.Errorf("%s fails with no crash at all (clean run %d of 2), so a crash would prove nothing; make it pass first",
				s.Scenario.Name, run+1)
		} else if attempt.Result.allCasesSkipped() {
			return nil, fmt.Errorf("%s was skipped, so there is nothing to sweep; `%s` says why", s.Scenario.Name, testCommand(s.Scenario.Name))
		}
		passed := slices.DeleteFunc(attempt.Endings, func(e api.Ending) bool { return e.Outcome != api.Passed })
		if run == 0 {
			for _, e := range passed {
				sub := &sweptTest{test: e.Test, baseline: api.Baseline{Ignore: s.Ignore}}
				if e.Within != "" {
					sub.spec = e.Scenario
				}
				tests = append(tests, sub)
			}
		}
		for _, sub := range tests {
			i := slices.IndexFunc(passed, func(e api.Ending) bool { return e.Test == sub.test })
			if i < 0 {
				return nil, fmt.Errorf("%s ran in only one of two clean runs; a sweep needs the same subtests each time", s.nameOf(sub))
			}
			e := passed[i]
			if e.Quiet > 0 && report.QuietSeconds == 0 {
				report.QuietSeconds = e.Quiet.Seconds()
				progress(Progress{Note: fmt.Sprintf("the operator serves no controller-runtime metrics, "+
					"so each end state is taken after %s with no traffic; the scenario itself must wait for any write that comes later", e.Quiet)})
			}
			if e.Unsettled != "" && !sub.restless {
				sub.restless = true
				progress(Progress{Note: fmt.Sprintf("%s leaves the operator busy even without a crash, "+
					"so the sweep will not count that as a failure: %s", s.nameOf(sub), e.Unsettled)})
			}
			sub.learnFrom(run, e)
		}
	}
	for _, sub := range tests {
		report.Varying = append(report.Varying, evidence.Varying(sub.baseline)...)
	}
	report.Varying = distinct(report.Varying)
	return tests, nil
}

// learnFrom records the end state, the duration and any new writes of clean run 0 or 1.
func (sub *sweptTest) learnFrom(run int, e api.Ending) {
	sub.baseline.Clean[run] = e.State
	sub.slowest = max(sub.slowest, time.Duration(e.Seconds*float64(time.Second)))
	for _, step := range e.Steps {
		for _, name := range e.AllNamespaces() {
			if !slices.Contains(e.Foreign, name) {
				step.Text = strings.ReplaceAll(strings.ReplaceAll(step.Text, name+"/", ""), name, "NAMESPACE")
			}
		}
		if sub.stepAt(step.Point) < 0 {
			sub.steps = append(sub.steps, step)
		}
	}
}

// stepAt returns the index of the write that a point is before or after, or -1.
func (sub *sweptTest) stepAt(p api.Point) int {
	return slices.IndexFunc(sub.steps, func(step api.Step) bool {
		step.Point.Moment = p.Moment
		return step.Point == p
	})
}

func (s Sweep) nameOf(sub *sweptTest) string {
	if sub.spec != "" && sub.test != s.Scenario.Test {
		return sub.spec
	}
	return s.Scenario.Name + strings.TrimPrefix(sub.test, s.Scenario.Test)
}

func (s Sweep) plan(tests []*sweptTest) (points []crashPoint) {
	for _, sub := range tests {
		if s.At != nil {
			write := "a write that no clean run made"
			if i := sub.stepAt(*s.At); i >= 0 {
				write = sub.steps[i].Text
			}
			points = append(points, crashPoint{sub, *s.At, write})
			continue
		}
		for _, step := range sub.steps {
			for _, moment := range []api.Moment{api.Before, api.After} {
				step.Point.Moment = moment
				points = append(points, crashPoint{sub, step.Point, step.Text})
			}
		}
	}
	return points
}

func (s Sweep) crash(ctx context.Context, try Try, t crashPoint) (PointResult, error) {
	began, timeout := time.Now(), s.Timeout
	if s.At == nil {
		timeout = cmp.Or(timeout, (timeoutBase + timeoutFactor*t.slowest).Round(time.Second))
	}
	replay := slices.Concat([]string{"--crash-at", t.point.String()}, s.Flags)
	for _, text := range s.Ignore {
		replay = append(replay, "--ignore", text)
	}
	result := PointResult{
		Name: s.nameOf(t.sweptTest), Point: t.point.String(), Moment: t.point.Moment, Write: t.write, Verdict: PointNotReached,
		Replay: testCommand(append(replay, s.nameOf(t.sweptTest))...),
	}
	faults := api.Trial{Faults: api.RunFaults{CrashAt: &t.point}, Baseline: &t.baseline, Restless: t.restless}
	trial := Trial{Test: t.test, Limit: timeout, Trial: faults}
	for n := 0; n < triesPerPoint && result.Verdict == PointNotReached && (result.Failure == nil || result.Unanswered); n++ {
		attempt, err := try(ctx, trial)
		if err != nil {
			return result, err
		}
		result.judge(attempt, t.test, timeout, s.Scenario.Kind == Library)
	}
	result.Seconds = time.Since(began).Seconds()
	return result, nil
}

// webhookDown matches the API server's error for a webhook that it could not call.
var webhookDown = regexp.MustCompile(`failed calling webhook|conversion webhook for .* failed: Post`)

// judge records the outcome of one trial. resends is whether the scenario's client retries a request while the operator restarts.
func (r *PointResult) judge(attempt Attempt, test string, timeout time.Duration, resends bool) {
	var e api.Ending
	if i := slices.IndexFunc(attempt.Endings, func(e api.Ending) bool { return e.Test == test }); i >= 0 {
		e = attempt.Endings[i]
	}
	r.Failure, r.Differences = failureOf(attempt), e.Differences
	recovered := len(e.Unmet) == 0 && e.Unsettled == "" && len(e.Differences) == 0
	r.Unanswered = e.Reached && !resends && recovered && r.Failure != nil && webhookDown.MatchString(r.Failure.Output)
	switch {
	case !e.Reached, r.Unanswered:
		r.Verdict = PointNotReached
	case r.Failure == nil && e.Outcome == api.Passed:
		r.Verdict = PointSurvived
	case r.Failure == nil:
		r.Verdict, r.Failure = PointFailed, &TrialFailure{Reason: "it was skipped, and it passes with no crash"}
	case len(e.Unmet) > 0:
		r.Verdict = PointFailed
	case e.Unsettled != "":
		r.Verdict, r.Failure.Reason = PointUnsettled, e.Unsettled
	case len(e.Differences) > 0:
		r.Verdict = PointDiffers
	default:
		r.Verdict = PointFailed
		if timeout > 0 && e.Seconds >= timeout.Seconds() {
			r.CutShort = timeout.Seconds()
		}
	}
}
