package scenario

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
)

func attempt(status Status, e api.Ending) Attempt {
	e.Test = "it's"
	if e.Outcome == "" {
		e.Outcome = api.Outcome(status)
	}
	e.Namespace = "ns-x7k2"
	return Attempt{Result: Result{Test: e.Test, Status: status}, Endings: []api.Ending{e}}
}

func quiet(Progress) {}

func TestSweepVerdicts(t *testing.T) {
	step := api.Step{Point: api.Point{Verb: "create", Resource: "secrets", Name: "key", Nth: 1}, Text: "create secrets ns-x7k2/key"}
	reached, failed := api.Record{Reached: true}, api.Record{Reached: true, Outcome: api.Failed}
	survived, missed := attempt(Passed, api.Ending{Record: reached}), attempt(Passed, api.Ending{})
	crashed := func(reached bool) api.Record {
		return api.Record{Reached: reached, Outcome: api.Failed, Unmet: []string{"the operator crashed"}}
	}
	unanswered := func(r api.Record) Attempt {
		a := attempt(Failed, api.Ending{Record: r})
		a.Result.Output = `Error from server (InternalError): failed calling webhook "v.example.com": connection refused`
		return a
	}
	for _, c := range []struct {
		name string
		// after holds the attempts at the point after the write; the one before it is survived.
		after    []Attempt
		want     PointVerdict
		cutShort float64
	}{
		{"survived", []Attempt{survived}, PointSurvived, 0},
		{"reached late", []Attempt{missed, missed, survived}, PointSurvived, 0},
		{"never reached", []Attempt{missed, missed, missed}, PointNotReached, 0},
		{"failed with no crash", []Attempt{attempt(Failed, api.Ending{})}, PointNotReached, 0},
		{"failed", []Attempt{attempt(Failed, api.Ending{Record: reached})}, PointFailed, 0},
		{"the webhook was down once", []Attempt{unanswered(reached), survived}, PointSurvived, 0},
		{"the webhook was down every time", slices.Repeat([]Attempt{unanswered(reached)}, triesPerPoint), PointNotReached, 0},
		{"the operator never came back",
			[]Attempt{unanswered(api.Record{Reached: true, Unmet: []string{"the operator did not come back"}})}, PointFailed, 0},
		{"an unplanned crash and a different end state",
			[]Attempt{attempt(Passed, api.Ending{Record: crashed(true), Differences: make([]api.Difference, 1)})}, PointFailed, 0},
		{"an unplanned crash before the point is not retried", []Attempt{attempt(Passed, api.Ending{Record: crashed(false)})}, PointNotReached, 0},
		{"skipped", []Attempt{attempt(Skipped, api.Ending{Record: reached})}, PointFailed, 0},
		{"stuck", []Attempt{attempt(Failed, api.Ending{Record: api.Record{Reached: true, Seconds: 27}})}, PointFailed, 26},
		{"unread", []Attempt{attempt(Passed, api.Ending{Record: failed, Unread: "refused"})}, PointFailed, 0},
		{"differs", []Attempt{attempt(Passed, api.Ending{Record: failed, Differences: make([]api.Difference, 1)})}, PointDiffers, 0},
		{"unsettled", []Attempt{attempt(Passed, api.Ending{Record: failed, Unsettled: "busy"})}, PointUnsettled, 0},
	} {
		clean := func() Attempt {
			return attempt(Passed, api.Ending{Record: api.Record{Steps: []api.Step{step}, Seconds: 2}})
		}
		queue := append([]Attempt{clean(), clean(), survived}, c.after...)
		sweep := Sweep{Scenario: Scenario{Name: "it's", Test: "it's"}, Ignore: []string{"Secret/* data"}}
		report, err := sweep.Run(t.Context(), func(context.Context, Trial) (next Attempt, _ error) {
			next, queue = queue[0], queue[1:]
			return next, nil
		}, quiet)
		if err != nil || len(queue) > 0 || len(report.Points) != 2 || report.OK != (c.want == PointSurvived) {
			t.Fatalf("%s: %d attempts are left, with %+v and %v", c.name, len(queue), report, err)
		}
		const replay = `devloop test --crash-at after:create:secrets:key:1 --ignore 'Secret/* data' 'it'\''s'`
		if got := report.Points[1]; got.Verdict != c.want || got.CutShort != c.cutShort || got.Write != "create secrets key" || got.Replay != replay {
			t.Errorf("%s: the result is %+v", c.name, got)
		}
	}
}

func TestSweepFailsWithoutAUsableCleanRun(t *testing.T) {
	for status, want := range map[Status]string{Passed: "no write", Skipped: "was skipped", Failed: "fails with no crash"} {
		report, err := Sweep{}.Run(t.Context(), func(context.Context, Trial) (Attempt, error) {
			return attempt(status, api.Ending{}), nil
		}, quiet)
		if err == nil || report.OK || !strings.Contains(report.Problem, want) {
			t.Errorf("clean runs that are %s give %+v", status, report)
		}
	}
}

func TestStress(t *testing.T) {
	for _, c := range []struct {
		// failing holds the seeds that fail, and "none" if a run with no delays does.
		failing, tried string
		want           StressVerdict
		seed           uint64
	}{
		{"", "7 8 9", StressPassed, 7},
		{"8 none", "7 8", StressFlaky, 8},
		{"7", "7 none", StressFlaky, 7},
		{"7 none", "7 none none", StressFailed, 7},
	} {
		var tried []string
		report, err := Stress{Name: "it", Runs: 3, Seed: 7}.Run(t.Context(), func(_ context.Context, trial Trial) (Attempt, error) {
			seed, status := "none", Passed
			if trial.Faults.Delays != nil {
				seed = fmt.Sprint(trial.Faults.Delays.Seed)
			}
			tried = append(tried, seed)
			if slices.Contains(strings.Fields(c.failing), seed) {
				status = Failed
			}
			return attempt(status, api.Ending{}), nil
		}, quiet)
		if err != nil || strings.Join(tried, " ") != c.tried || report.Verdict != c.want ||
			report.Seed != c.seed || report.OK != (c.want == StressPassed) {
			t.Errorf("with %q failing it tried %v, and gave %+v and %v", c.failing, tried, report, err)
		}
		if want := fmt.Sprintf("devloop test --stress --seed %d it", c.seed); !report.OK && report.Replay != want {
			t.Errorf("the replay is %q; want %q", report.Replay, want)
		}
	}
}

// The figures are those of Clopper and Pearson's one-sided bound for no failure.
func TestUpperBound(t *testing.T) {
	for passes, want := range map[int]float64{0: 1, 1: 0.95, 10: 0.25887, 100: 0.02951, 200: 0.01487} {
		if got := upperBound(passes); math.Abs(got-want) > 1e-5 {
			t.Errorf("after %d passes the bound is %v; want %v", passes, got, want)
		}
	}
}
