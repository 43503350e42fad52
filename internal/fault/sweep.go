package fault

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/tap"
)

const (
	// tries is how often a point is tried before it counts as not reached: which writes an
	// operator makes can depend on a race.
	tries = 3
	// A crashed run gets patienceFactor times as long as a clean one, and patienceBase more.
	patienceBase   = 20 * time.Second
	patienceFactor = 3
)

// Sweep crashes the operator before and after each of the writes that it makes in a scenario.
type Sweep struct {
	Scenario scenario.Scenario
	// At, if set, is the only point to try.
	At *keep.Point
	// Ignore holds what to leave out of end states, as keep.CheckIgnore takes it.
	Ignore []string
	// Patience is how long a crashed run may take. Zero derives it from the clean runs, but for
	// At, which then has the scenario's own timeout.
	Patience time.Duration
	// Flags are those that a replay needs besides its own.
	Flags []string
}

// Verdict is what came of a crash point.
type Verdict string

// The verdicts. Failed, Differs and Unsettled are findings.
const (
	Survived Verdict = "survived"
	Failed   Verdict = "failed"
	// Differs and Unsettled are for a scenario that passed.
	Differs    Verdict = "differs"
	Unsettled  Verdict = "unsettled"
	NotReached Verdict = "not-reached"
)

// PointResult is the outcome of one crash point.
type PointResult struct {
	// Name is the scenario's, followed by the subtest's if there is one.
	Name   string     `json:"name"`
	Point  string     `json:"point"`
	Moment tap.Moment `json:"moment"`
	// Write is the write as a clean run made it.
	Write       string            `json:"write"`
	Verdict     Verdict           `json:"verdict"`
	Seconds     float64           `json:"seconds"`
	Differences []keep.Difference `json:"differences,omitempty"`
	// CutShort is the patience, in seconds, if the run was failed for having used it up.
	CutShort float64 `json:"cutShort,omitempty"`
	// Unanswered is set where the scenario's own program needed a webhook while the operator was down.
	// The verdict is then NotReached, as that says nothing of the crash.
	Unanswered bool `json:"unanswered,omitempty"`
	// Failure is set for a finding, and where the scenario failed before the point was reached.
	Failure *Failure `json:"failure,omitempty"`
	Replay  string   `json:"replay"`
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
	// Problem is why the sweep was not completed, and CleanFailure the run behind it, if any.
	Problem      string   `json:"problem,omitempty"`
	CleanFailure *Failure `json:"cleanFailure,omitempty"`
}

// NewSweepReport returns the report of a sweep that has yet to try anything.
func NewSweepReport(name string) SweepReport {
	return SweepReport{Version: reportFormat, Scenario: name, Points: []PointResult{}}
}

// Progress is a step of a sweep or of a stress.
type Progress struct {
	// Done of Total points or runs have ended, and the rest may take Left.
	Done, Total int
	Left        time.Duration
	// Note is set for news that is no end of a run, and Point for the end of a sweep's.
	Note  string
	Point *PointResult
}

// subject is the scenario, or one of its subtests that has a namespace of its own.
type subject struct {
	test     string
	steps    []keep.Step
	baseline keep.Baseline
	restless bool
	slowest  time.Duration
}

type target struct {
	*subject
	point keep.Point
	write string
}

// Run makes the sweep. With an error, the report has the points that were tried.
func (s Sweep) Run(ctx context.Context, try scenario.Try, tell func(Progress)) (report SweepReport, err error) {
	began, report := time.Now(), NewSweepReport(s.Scenario.Name)
	defer func() {
		if report.Seconds = time.Since(began).Seconds(); err != nil {
			report.Problem = err.Error()
		}
		report.OK = err == nil && report.Survived == report.Planned
	}()
	subjects, err := s.learn(ctx, try, tell, &report)
	if err != nil {
		return report, err
	}
	targets := s.plan(subjects)
	if report.Planned = len(targets); len(targets) == 0 {
		return report, fmt.Errorf("the operator changed nothing in the namespace of %s, so there is no write to crash it at; choose a scenario that gives it work there", s.Scenario.Name)
	}
	var times []time.Duration
	for _, t := range targets {
		times = append(times, t.slowest)
	}
	tell(Progress{Total: len(targets), Left: estimate(times, len(targets)), Note: "crashing the operator at each point"})
	times = nil
	for i, t := range targets {
		result, err := s.crash(ctx, try, t)
		if err != nil {
			return report, err
		}
		switch report.Points = append(report.Points, result); result.Verdict {
		case Survived:
			report.Survived++
		case NotReached:
			report.NotReached++
		default:
			report.Findings++
		}
		times = append(times, time.Duration(result.Seconds*float64(time.Second)))
		tell(Progress{Done: i + 1, Total: len(targets), Left: estimate(times, len(targets)-i-1), Point: &result})
	}
	return report, nil
}

// learn makes the two clean runs.
func (s Sweep) learn(ctx context.Context, try scenario.Try, tell func(Progress), report *SweepReport) (subjects []*subject, err error) {
	for run := range 2 {
		tell(Progress{Note: fmt.Sprintf("clean run %d of 2, to learn the operator's writes and the end state", run+1)})
		attempt, err := try(ctx, scenario.Trial{Trial: keep.Trial{Faults: keep.RunFaults{Trace: true}}})
		if err != nil {
			return nil, err
		} else if report.CleanFailure = failureOf(attempt); report.CleanFailure != nil {
			return nil, fmt.Errorf("%s fails with no crash at all (clean run %d of 2), so a crash would prove nothing; make it pass first", s.Scenario.Name, run+1)
		} else if skipped(attempt) {
			return nil, fmt.Errorf("%s was skipped, so there is nothing to sweep; `%s` says why", s.Scenario.Name, command(s.Scenario.Name))
		}
		passed := slices.DeleteFunc(attempt.Endings, func(e keep.Ending) bool { return e.Outcome != keep.Passed })
		if run == 0 {
			for _, e := range passed {
				subjects = append(subjects, &subject{test: e.Test, baseline: keep.Baseline{Ignore: s.Ignore}})
			}
		}
		for _, sub := range subjects {
			i := slices.IndexFunc(passed, func(e keep.Ending) bool { return e.Test == sub.test })
			if i < 0 {
				return nil, fmt.Errorf("%s ran in only one of two clean runs; a sweep needs the same subtests each time", s.nameOf(sub))
			}
			e := passed[i]
			if e.Unsettled != "" && !sub.restless {
				sub.restless = true
				tell(Progress{Note: fmt.Sprintf("for %s, not settling is no finding, since it happens with no crash: %s", s.nameOf(sub), e.Unsettled)})
			}
			sub.baseline.Clean[run], sub.slowest = e.State, max(sub.slowest, time.Duration(e.Seconds*float64(time.Second)))
			for _, step := range e.Steps {
				if step.Text = strings.ReplaceAll(strings.ReplaceAll(step.Text, e.Namespace+"/", ""), e.Namespace, "NAMESPACE"); sub.stepAt(step.Point) < 0 {
					sub.steps = append(sub.steps, step)
				}
			}
		}
	}
	for _, sub := range subjects {
		report.Varying = append(report.Varying, sub.baseline.Varying()...)
	}
	slices.Sort(report.Varying)
	report.Varying = slices.Compact(report.Varying)
	return subjects, nil
}

func (sub *subject) stepAt(p keep.Point) int {
	return slices.IndexFunc(sub.steps, func(step keep.Step) bool {
		step.Point.Moment = p.Moment
		return step.Point == p
	})
}

func (s Sweep) nameOf(sub *subject) string {
	return s.Scenario.Name + strings.TrimPrefix(sub.test, s.Scenario.Test)
}

func (s Sweep) plan(subjects []*subject) (targets []target) {
	for _, sub := range subjects {
		if s.At != nil {
			write := "a write that no clean run made"
			if i := sub.stepAt(*s.At); i >= 0 {
				write = sub.steps[i].Text
			}
			targets = append(targets, target{sub, *s.At, write})
			continue
		}
		for _, step := range sub.steps {
			for _, step.Point.Moment = range []tap.Moment{tap.Before, tap.After} {
				targets = append(targets, target{sub, step.Point, step.Text})
			}
		}
	}
	return targets
}

func (s Sweep) crash(ctx context.Context, try scenario.Try, t target) (PointResult, error) {
	began, patience := time.Now(), s.Patience
	if s.At == nil {
		patience = cmp.Or(patience, (patienceBase + patienceFactor*t.slowest).Round(time.Second))
	}
	replay := slices.Concat([]string{"--crash-at", t.point.String()}, s.Flags)
	for _, text := range s.Ignore {
		replay = append(replay, "--ignore", text)
	}
	result := PointResult{
		Name: s.nameOf(t.subject), Point: t.point.String(), Moment: t.point.Moment, Write: t.write, Verdict: NotReached,
		Replay: command(append(replay, s.nameOf(t.subject))...),
	}
	trial := scenario.Trial{Test: t.test, Limit: patience, Trial: keep.Trial{Faults: keep.RunFaults{CrashAt: &t.point}, Baseline: &t.baseline, Restless: t.restless}}
	for n := 0; n < tries && result.Verdict == NotReached && (result.Failure == nil || result.Unanswered); n++ {
		attempt, err := try(ctx, trial)
		if err != nil {
			return result, err
		}
		result.judge(attempt, t.test, patience, s.Scenario.Kind == scenario.Library)
	}
	result.Seconds = time.Since(began).Seconds()
	return result, nil
}

// webhookDown matches the API server's words for a webhook that it could not call.
var webhookDown = regexp.MustCompile(`failed calling webhook|conversion webhook for .* failed: Post`)

// judge records what came of one run. resends says that the scenario's client waits out a restart by itself.
func (r *PointResult) judge(attempt scenario.Attempt, test string, patience time.Duration, resends bool) {
	var e keep.Ending
	if i := slices.IndexFunc(attempt.Endings, func(e keep.Ending) bool { return e.Test == test }); i >= 0 {
		e = attempt.Endings[i]
	}
	r.Failure, r.Differences = failureOf(attempt), e.Differences
	r.Unanswered = e.Reached && !resends && len(e.Unmet) == 0 && e.Unsettled == "" && len(e.Differences) == 0 && r.Failure != nil && webhookDown.MatchString(r.Failure.Output)
	switch {
	case !e.Reached, r.Unanswered:
		r.Verdict = NotReached
	case r.Failure == nil && e.Outcome == keep.Passed:
		r.Verdict = Survived
	case r.Failure == nil:
		r.Verdict, r.Failure = Failed, &Failure{Reason: "it was skipped, and it passes with no crash"}
	case e.Unsettled != "":
		r.Verdict, r.Failure.Reason = Unsettled, e.Unsettled
	case len(e.Differences) > 0:
		r.Verdict = Differs
	default:
		if r.Verdict = Failed; patience > 0 && e.Seconds >= patience.Seconds() {
			r.CutShort = patience.Seconds()
		}
	}
}
