package fault

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// DefaultStressRuns is enough passes in a row to put the failure rate below 3%, at Confidence.
const DefaultStressRuns = 100

// controlRuns is how many runs with no delays have to fail before a scenario counts as failed.
const controlRuns = 2

// Stress repeats a scenario with the operator's traffic delayed, up to its first failure.
type Stress struct {
	// Name and Flags are the scenario's name and the extra flags for the replay command.
	Name  string
	Flags []string
	Runs  int
	// Seed is the seed of the first run. Each later run adds 1.
	Seed uint64
	// Delay, if set, delays every watch event by this much, and Seed is not used.
	Delay time.Duration
}

// StressVerdict is the outcome of a stress run.
type StressVerdict string

// The verdicts of a stress run.
const (
	StressPassed StressVerdict = "passed"
	// StressFlaky means that the scenario both passed and failed. StressFailed means that it fails without delays too.
	StressFlaky  StressVerdict = "flaky"
	StressFailed StressVerdict = "failed"
)

// StressReport is the result of a stress. Its JSON is what --json prints.
type StressReport struct {
	Version  int    `json:"version"`
	Scenario string `json:"scenario"`
	OK       bool   `json:"ok"`
	// Verdict is empty after a Problem.
	Verdict StressVerdict `json:"verdict,omitempty"`
	Seconds float64       `json:"seconds"`
	// Runs and Passed count only the runs with delays.
	Runs   int `json:"runs"`
	Passed int `json:"passed"`
	// Rate is the share of runs that failed. The true rate is at most RateAtMost, with that Confidence.
	Rate       float64 `json:"rate"`
	RateAtMost float64 `json:"rateAtMost"`
	Confidence float64 `json:"confidence"`
	// Seed is the seed of the run that failed, or else of the first run. It has no effect with a Delay.
	Seed    uint64   `json:"seed"`
	Delay   string   `json:"delay,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
	Replay  string   `json:"replay,omitempty"`
	// Problem is why the stress was not completed.
	Problem string `json:"problem,omitempty"`
	// Coverage is set by --cover.
	Coverage *scenario.Coverage `json:"coverage,omitempty"`
}

// NewStressReport returns the report of a stress that has yet to run anything.
func NewStressReport(name string) StressReport {
	return StressReport{Version: reportFormat, Scenario: name, RateAtMost: 1, Confidence: Confidence}
}

// Texts points to the parts of the report that a test or the operator wrote, for a scenario.Redactor.
func (r *StressReport) Texts() []*string { return append(r.Failure.texts(), &r.Problem) }

// Run repeats the scenario. After an error, the report has the runs so far.
func (s Stress) Run(ctx context.Context, trials scenario.Trials, progress func(Progress)) (report StressReport, err error) {
	began, report := time.Now(), NewStressReport(s.Name)
	defer func() {
		report.Seconds = time.Since(began).Seconds()
		if err != nil {
			report.Problem = err.Error()
		}
	}()
	note := fmt.Sprint("delaying the operator's traffic, from seed ", s.Seed)
	report.Seed = s.Seed
	if s.Delay > 0 {
		report.Delay, note = s.Delay.String(), fmt.Sprint("delaying each of the operator's watch events by ", s.Delay)
	}
	progress(Progress{Note: note})
	var times []time.Duration
	for report.Runs < s.Runs {
		start, seed := time.Now(), s.Seed+uint64(report.Runs)
		report.Failure, err = s.once(ctx, trials, &api.Delays{Seed: seed, Fixed: s.Delay})
		if err != nil {
			return report, err
		}
		report.Runs++
		if report.Failure != nil {
			report.Seed, report.Rate, report.Replay = seed, 1/float64(report.Runs), s.replay(seed)
			break
		}
		report.Passed, times = report.Runs, append(times, time.Since(start))
		report.RateAtMost = upperBound(report.Passed)
		progress(Progress{Done: report.Runs, Total: s.Runs, Left: estimate(times, s.Runs-report.Runs)})
	}
	switch {
	case report.Failure == nil:
		report.OK, report.Verdict = true, StressPassed
	case report.Passed > 0:
		report.Verdict = StressFlaky
	default:
		progress(Progress{Note: "the first run failed; trying it with no delays"})
		report.Verdict, err = s.control(ctx, trials)
	}
	return report, err
}

// control runs the scenario without delays, to tell a flaky scenario from one that always fails.
func (s Stress) control(ctx context.Context, trials scenario.Trials) (StressVerdict, error) {
	for range controlRuns {
		if failure, err := s.once(ctx, trials, nil); err != nil {
			return "", err
		} else if failure == nil {
			return StressFlaky, nil
		}
	}
	return StressFailed, nil
}

func (s Stress) once(ctx context.Context, trials scenario.Trials, delays *api.Delays) (*Failure, error) {
	attempt, err := trials.TryOne(ctx, scenario.Trial{Trial: api.Trial{Faults: api.RunFaults{Delays: delays}}})
	if err != nil {
		return nil, err
	} else if failure := failureOf(attempt); failure != nil {
		return failure, nil
	} else if attempt.Result.AllCasesSkipped() {
		return nil, fmt.Errorf("%s was skipped, so nothing was tested; `%s` says why", s.Name, testCommand(s.Name))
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
	return testCommand(slices.Concat(how, s.Flags, []string{s.Name})...)
}

// Confidence is the confidence level of StressReport.RateAtMost.
const Confidence = 0.95

// upperBound is the highest failure rate at which this many passes in a row still have a probability of
// 1 - Confidence, and 1 for no passes. It is exact, whether the runs were ended by their count or by the first failure.
func upperBound(passes int) float64 {
	return -math.Expm1(math.Log(1-Confidence) / float64(passes))
}
