package testrun

import (
	"reflect"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// statusInterval is the least time between two reports of the runs' progress.
	statusInterval = 100 * time.Millisecond
	// maxEnded limits the ended scenarios in one run's status.
	maxEnded = 50
)

// publishRuns passes the progress of the open runs to the loop, until the server ends.
func (s *Server) publishRuns() {
	var published, runs []api.RunStatus
	changed := func() bool {
		runs = s.registry.statuses()
		return !reflect.DeepEqual(runs, published)
	}
	for s.changes.await(s.life, &s.registry.mu, changed) == nil {
		s.Loop.SetRuns(runs)
		published = runs
		_ = sleep.For(s.life, statusInterval)
	}
}

// statuses describes the open runs, oldest first. The caller holds g.mu.
func (g *registry) statuses() (runs []api.RunStatus) {
	for _, r := range g.runs {
		var scenarios []api.ScenarioStatus
		for _, sc := range g.scenarios {
			p := sc.progress
			// A Setup scenario is not one of the run's tests, so it shows only until the first of them begins.
			if sc.run != r || sc.request.Setup && p.outcome != api.Failed && (sc.yielded.Load() || p.outcome != "") {
				continue
			}
			status := api.ScenarioStatus{Scenario: sc.name, Began: sc.began, Outcome: p.outcome, Seconds: p.seconds}
			if p.outcome == "" {
				status.Namespaces = sc.usage.scope().Namespaces
			}
			scenarios = append(scenarios, status)
		}
		runs = append(runs, summarise(api.RunStatus{ID: r.id, Began: r.began, PID: r.pid, Total: r.total}, scenarios))
	}
	slices.SortFunc(runs, func(a, b api.RunStatus) int { return a.Began.Compare(b.Began) })
	return runs
}

// summarise adds scenarios to a run's status. Beyond maxEnded it leaves out the oldest, and failures last.
func summarise(run api.RunStatus, scenarios []api.ScenarioStatus) api.RunStatus {
	slices.SortFunc(scenarios, func(a, b api.ScenarioStatus) int { return a.Began.Compare(b.Began) })
	counts := map[api.Outcome]int{}
	for _, s := range scenarios {
		counts[s.Outcome]++
	}
	run.Passed, run.Failed, run.Skipped = counts[api.Passed], counts[api.Failed], counts[api.Skipped]
	excessFailures := max(0, run.Failed-maxEnded)
	excessOthers := len(scenarios) - counts[""] - maxEnded - excessFailures
	for _, s := range scenarios {
		switch {
		case s.Outcome == "":
			run.Running = append(run.Running, s)
		case s.Outcome == api.Failed && excessFailures > 0:
			excessFailures--
		case s.Outcome != api.Failed && excessOthers > 0:
			excessOthers--
		default:
			run.Ended = append(run.Ended, s)
		}
	}
	return run
}
