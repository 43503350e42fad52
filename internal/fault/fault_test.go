package fault

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

func attempt(status scenario.Status, e keep.Ending) scenario.Attempt {
	if e.Test = "it's"; e.Outcome == "" {
		e.Outcome = keep.Outcome(status)
	}
	e.Namespace = "ns-x7k2"
	return scenario.Attempt{Result: scenario.Result{Test: e.Test, Status: status}, Endings: []keep.Ending{e}}
}

func quiet(Progress) {}

func TestSweepVerdicts(t *testing.T) {
	step := keep.Step{Point: keep.Point{Verb: "create", Resource: "secrets", Name: "key", Nth: 1}, Text: "create secrets ns-x7k2/key"}
	reached, failed := keep.Record{Reached: true}, keep.Record{Reached: true, Outcome: keep.Failed}
	survived, missed := attempt(scenario.Passed, keep.Ending{Record: reached}), attempt(scenario.Passed, keep.Ending{})
	unanswered := func(r keep.Record) scenario.Attempt {
		a := attempt(scenario.Failed, keep.Ending{Record: r})
		a.Result.Output = `Error from server (InternalError): failed calling webhook "v.example.com": connection refused`
		return a
	}
	for _, c := range []struct {
		name string
		// after holds the attempts at the point after the write; the one before it is survived.
		after    []scenario.Attempt
		want     Verdict
		cutShort float64
	}{
		{"survived", []scenario.Attempt{survived}, Survived, 0},
		{"reached late", []scenario.Attempt{missed, missed, survived}, Survived, 0},
		{"never reached", []scenario.Attempt{missed, missed, missed}, NotReached, 0},
		{"failed with no crash", []scenario.Attempt{attempt(scenario.Failed, keep.Ending{})}, NotReached, 0},
		{"failed", []scenario.Attempt{attempt(scenario.Failed, keep.Ending{Record: reached})}, Failed, 0},
		{"the webhook was down once", []scenario.Attempt{unanswered(reached), survived}, Survived, 0},
		{"and every time", slices.Repeat([]scenario.Attempt{unanswered(reached)}, tries), NotReached, 0},
		{"and for good", []scenario.Attempt{unanswered(keep.Record{Reached: true, Unmet: []string{"the operator did not come back"}})}, Failed, 0},
		{"skipped", []scenario.Attempt{attempt(scenario.Skipped, keep.Ending{Record: reached})}, Failed, 0},
		{"stuck", []scenario.Attempt{attempt(scenario.Failed, keep.Ending{Record: keep.Record{Reached: true, Seconds: 27}})}, Failed, 26},
		{"unread", []scenario.Attempt{attempt(scenario.Passed, keep.Ending{Record: failed, Unread: "refused"})}, Failed, 0},
		{"differs", []scenario.Attempt{attempt(scenario.Passed, keep.Ending{Record: failed, Differences: make([]keep.Difference, 1)})}, Differs, 0},
		{"unsettled", []scenario.Attempt{attempt(scenario.Passed, keep.Ending{Record: failed, Unsettled: "busy"})}, Unsettled, 0},
	} {
		clean := func() scenario.Attempt {
			return attempt(scenario.Passed, keep.Ending{Record: keep.Record{Steps: []keep.Step{step}, Seconds: 2}})
		}
		queue := append([]scenario.Attempt{clean(), clean(), survived}, c.after...)
		sweep := Sweep{Scenario: scenario.Scenario{Name: "it's", Test: "it's"}, Ignore: []string{"Secret/* data"}}
		report, err := sweep.Run(t.Context(), func(context.Context, scenario.Trial) (next scenario.Attempt, _ error) {
			next, queue = queue[0], queue[1:]
			return next, nil
		}, quiet)
		if err != nil || len(queue) > 0 || len(report.Points) != 2 || report.OK != (c.want == Survived) {
			t.Fatalf("%s: %d attempts are left, with %+v and %v", c.name, len(queue), report, err)
		}
		const replay = `devloop test --crash-at after:create:secrets:key:1 --ignore 'Secret/* data' 'it'\''s'`
		if got := report.Points[1]; got.Verdict != c.want || got.CutShort != c.cutShort || got.Write != "create secrets key" || got.Replay != replay {
			t.Errorf("%s: the result is %+v", c.name, got)
		}
	}
}

func TestSweepOfNothingIsNoPass(t *testing.T) {
	for status, want := range map[scenario.Status]string{scenario.Passed: "no write", scenario.Skipped: "was skipped", scenario.Failed: "fails with no crash"} {
		report, err := Sweep{}.Run(t.Context(), func(context.Context, scenario.Trial) (scenario.Attempt, error) {
			return attempt(status, keep.Ending{}), nil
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
		want           Stability
		seed           uint64
	}{
		{"", "7 8 9", Steady, 7},
		{"8 none", "7 8", Flaky, 8},
		{"7", "7 none", Flaky, 7},
		{"7 none", "7 none none", Broken, 7},
	} {
		var tried []string
		report, err := Stress{Name: "it", Runs: 3, Seed: 7}.Run(t.Context(), func(_ context.Context, trial scenario.Trial) (scenario.Attempt, error) {
			seed, status := "none", scenario.Passed
			if trial.Faults.Delays != nil {
				seed = fmt.Sprint(trial.Faults.Delays.Seed)
			}
			if tried = append(tried, seed); slices.Contains(strings.Fields(c.failing), seed) {
				status = scenario.Failed
			}
			return attempt(status, keep.Ending{}), nil
		}, quiet)
		if err != nil || strings.Join(tried, " ") != c.tried || report.Verdict != c.want || report.Seed != c.seed || report.OK != (c.want == Steady) {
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
		if got := UpperBound(passes); math.Abs(got-want) > 1e-5 {
			t.Errorf("after %d passes the bound is %v; want %v", passes, got, want)
		}
	}
}
