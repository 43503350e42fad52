package fault

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// DefaultRuns passes in a row put the failure rate below 3%.
const DefaultRuns = 100

// controlRuns is how many runs with no delays have to fail before a scenario counts as failed.
const controlRuns = 2

// Stress repeats a scenario with the operator's traffic delayed, up to its first failure.
type Stress struct {
	// Name is the scenario as a replay has to name it, and Flags those that it needs besides its own.
	Name  string
	Flags []string
	Runs  int
	// Seed is that of the first run. Each later one has the next number.
	Seed uint64
	// Delay, if set, makes every watch event that late, in place of delays from the seed.
	Delay time.Duration
}

// Stability is what a stress says of a scenario.
type Stability string

// The stabilities.
const (
	Steady Stability = "passed"
	// Flaky is for one that has both passed and failed, and Broken for one that fails with no delays too.
	Flaky  Stability = "flaky"
	Broken Stability = "failed"
)

// StressReport is the result of a stress. Its JSON is what --json prints.
type StressReport struct {
	Version  int    `json:"version"`
	Scenario string `json:"scenario"`
	OK       bool   `json:"ok"`
	// Verdict is empty after a Problem.
	Verdict Stability `json:"verdict,omitempty"`
	Seconds float64   `json:"seconds"`
	// Runs and Passed count those with delays.
	Runs   int `json:"runs"`
	Passed int `json:"passed"`
	// Rate is the share of runs that failed. The true one is at most RateAtMost, with that Confidence.
	Rate       float64 `json:"rate"`
	RateAtMost float64 `json:"rateAtMost"`
	Confidence float64 `json:"confidence"`
	// Seed is that of the run that failed, and else of the first. It has no effect with a Delay.
	Seed    uint64   `json:"seed"`
	Delay   string   `json:"delay,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
	Replay  string   `json:"replay,omitempty"`
	// Problem is why the stress was not completed.
	Problem string `json:"problem,omitempty"`
}

// NewStressReport returns the report of a stress that has yet to run anything.
func NewStressReport(name string) StressReport {
	return StressReport{Version: reportFormat, Scenario: name, RateAtMost: 1, Confidence: Confidence}
}

// Run makes the stress. With an error, the report has the runs that were made.
func (s Stress) Run(ctx context.Context, try scenario.Try, tell func(Progress)) (report StressReport, err error) {
	began, report := time.Now(), NewStressReport(s.Name)
	defer func() {
		if report.Seconds = time.Since(began).Seconds(); err != nil {
			report.Problem = err.Error()
		}
	}()
	note := fmt.Sprint("delaying the operator's traffic, from seed ", s.Seed)
	if report.Seed = s.Seed; s.Delay > 0 {
		report.Delay, note = s.Delay.String(), fmt.Sprint("delaying each of the operator's watch events by ", s.Delay)
	}
	tell(Progress{Note: note})
	var times []time.Duration
	for report.Runs < s.Runs && report.Failure == nil {
		start, seed := time.Now(), s.Seed+uint64(report.Runs)
		if report.Failure, err = s.once(ctx, try, &wire.Delays{Seed: seed, Fixed: s.Delay}); err != nil {
			return report, err
		}
		if report.Runs++; report.Failure != nil {
			report.Seed, report.Rate, report.Replay = seed, 1/float64(report.Runs), s.replay(seed)
			break
		}
		report.Passed, times = report.Runs, append(times, time.Since(start))
		report.RateAtMost = UpperBound(report.Passed)
		tell(Progress{Done: report.Runs, Total: s.Runs, Left: estimate(times, s.Runs-report.Runs)})
	}
	switch {
	case report.Failure == nil:
		report.OK, report.Verdict = true, Steady
	case report.Passed > 0:
		report.Verdict = Flaky
	default:
		tell(Progress{Note: "the first run failed; trying it with no delays"})
		report.Verdict, err = s.control(ctx, try)
	}
	return report, err
}

func (s Stress) control(ctx context.Context, try scenario.Try) (Stability, error) {
	for range controlRuns {
		if failure, err := s.once(ctx, try, nil); err != nil {
			return "", err
		} else if failure == nil {
			return Flaky, nil
		}
	}
	return Broken, nil
}

func (s Stress) once(ctx context.Context, try scenario.Try, delays *wire.Delays) (*Failure, error) {
	attempt, err := try(ctx, scenario.Trial{Trial: keep.Trial{Faults: keep.RunFaults{Delays: delays}}})
	if err != nil {
		return nil, err
	} else if failure := failureOf(attempt); failure != nil {
		return failure, nil
	} else if skipped(attempt) {
		return nil, fmt.Errorf("%s was skipped, so nothing was tested; `%s` says why", s.Name, command(s.Name))
	} else if len(attempt.Endings) == 0 {
		return nil, fmt.Errorf("%s asked for no namespace, so nothing was delayed; call e2e.New in it", s.Name)
	}
	return nil, nil
}

func (s Stress) replay(seed uint64) string {
	how := []string{"--stress", "--seed", fmt.Sprint(seed)}
	if s.Delay > 0 {
		how = []string{"--stress", "--delay", s.Delay.String()}
	}
	return command(slices.Concat(how, s.Flags, []string{s.Name})...)
}
