package fault

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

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
		report, err := Stress{Name: "it", Runs: 3, Seed: 7}.Run(t.Context(), trialsOf(func(trial scenario.Trial) scenario.Attempt {
			seed, status := "none", scenario.Passed
			if trial.Faults.Delays != nil {
				seed = fmt.Sprint(trial.Faults.Delays.Seed)
			}
			tried = append(tried, seed)
			if slices.Contains(strings.Fields(c.failing), seed) {
				status = scenario.Failed
			}
			return attempt(status, api.Ending{})
		}), quiet)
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

func TestAReplayTakesTheNameAsText(t *testing.T) {
	for name, want := range map[string]string{
		"scale-up/size=1": "scale-up/size=1", "it's $(id)": `'it'\''s $(id)'`, "--down": "-- --down", "a\nb": `$'a\012b'`,
	} {
		if got := (Stress{Name: name}).replay(7); got != "devloop test --stress --seed 7 "+want {
			t.Errorf("%q is replayed with %s", name, got)
		}
	}
}
