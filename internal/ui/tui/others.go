package tui

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// recordDelay is how long another process is given to record its failures, which it does after its run has closed.
const recordDelay = time.Second

// states maps the loop's outcomes to the states of a row. A running scenario has no outcome.
var states = map[api.Outcome]scenario.Status{
	"": running, api.Passed: scenario.Passed, api.Failed: scenario.Failed, api.Skipped: scenario.Skipped, api.Abandoned: scenario.NotRun,
}

// setRuns takes the loop's open runs, and keeps those that other processes started.
func (p *scenarioPane) setRuns(runs []api.RunStatus) tea.Cmd {
	before := len(p.others)
	p.others = filter(runs, func(r api.RunStatus) bool { return r.PID != os.Getpid() })
	p.showOthers()
	if len(p.others) >= before {
		return nil
	}
	// The loop sends only its latest status, so the last results of the run that has closed may have been missed.
	return after(recordDelay, p.opened)
}

// showOthers puts the state of the scenarios in other processes' runs into their rows.
func (p *scenarioPane) showOthers() {
	latest := map[string]api.ScenarioStatus{}
	for _, run := range p.others {
		for _, s := range slices.Concat(run.Ended, run.Running) {
			// The loop knows a subtest that has its own namespace as a scenario. One that fails is its parent's failure.
			parent, _, _ := strings.Cut(s.Scenario, "/")
			if parent != s.Scenario && (latest[parent].Outcome != api.Failed || s.Outcome == "") {
				latest[parent] = s
			}
			latest[s.Scenario] = s
		}
	}
	for _, row := range p.rows {
		s, found := latest[row.Name]
		switch {
		case p.run != nil && slices.Contains(p.run.rows, row):
		case found && (row.other != nil || s.Began.After(row.began)):
			row.other, row.state, row.began, row.result, row.output = &s, states[s.Outcome], s.Began, nil, nil
		case row.other != nil && row.state == running:
			row.other, row.state = nil, ""
		}
	}
}

// describeOthers returns the progress of each run of another process, and what it runs now.
func (p *scenarioPane) describeOthers(width int) (rows []string) {
	for _, run := range p.others {
		rows = append(rows, "  "+spinner()+" in another terminal: "+ui.RunProgress(run))
		var names []string
		for _, s := range run.Running {
			names = append(names, ui.Shorten(clean(s.Scenario), max(20, (width-10)/len(run.Running)-2)))
		}
		rows = append(rows, dim.Render("    now: "+cmp.Or(strings.Join(names, ", "), "no scenario")))
	}
	return rows
}
