package tui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// The states of a scenario before it has a result.
const (
	queued  scenario.Status = "queued"
	running scenario.Status = "running"
)

const (
	// stateWidth is the room that a row needs besides its name and its detail.
	stateWidth = 28
	// nameRows is the room for the whole name of the scenario under the cursor.
	nameRows = 3
)

// scenarioRow is a scenario and what the screen knows of it.
type scenarioRow struct {
	scenario.Scenario
	selected, pinned bool
	// state is empty until the scenario is run, or Failed if it failed before the screen opened.
	state scenario.Status
	// failedBefore is whether the state was Failed when the latest run began.
	failedBefore bool
	began        time.Time
	namespace    string
	result       *scenario.Result
	output       *section
	// other is set if the state is from a run that another process started. result and output are then nil.
	other *api.ScenarioStatus
}

// scenarioPane lists the scenarios, and runs them.
type scenarioPane struct {
	m    *model
	rows []*scenarioRow
	list

	run *run
	// others are the open runs of other processes.
	others []api.RunStatus
	// summary describes the latest run, and problems are the errors of that run that belong to no scenario.
	summary  string
	problems []string

	// The pinned scenarios run again if their code was edited, or if lastReload is later than testedRound,
	// the reload that they last ran against.
	edited                  bool
	lastReload, testedRound int
	stopWatching            context.CancelFunc
}

func (p *scenarioPane) title() string { return "Scenarios" }

func (p *scenarioPane) badge() string {
	if p.run != nil || len(p.others) > 0 {
		return spinner()
	} else if failed := filter(p.rows, hasFailed); len(failed) > 0 {
		return bad.Render(fmt.Sprint("✗", len(failed)))
	} else if len(p.problems) > 0 {
		return bad.Render("✗")
	}
	return ""
}

// opened reads the list again, because tests may have been added or removed.
func (p *scenarioPane) opened() tea.Cmd { return p.load(false) }

// load reads the list. Ginkgo suites are compiled for that only afterwards, and only if the pane is shown, so that
// they delay neither the list nor the operator's first build.
func (p *scenarioPane) load(compile bool) tea.Cmd {
	return background(func() update {
		all, failed, err := p.m.Backend.Scenarios(p.m.ctx, compile)
		return func() tea.Cmd {
			p.loaded, p.err = true, err
			if err != nil {
				return nil
			}
			p.merge(all, failed)
			if !compile && p.m.body.focus() == view(p) && slices.ContainsFunc(all, scenario.Scenario.IsSpec) {
				return p.load(true)
			} else if scenario.ListError(all) != nil {
				return p.m.footer.say("A Ginkgo suite does not compile, so the list may lack specs; running it shows why.")
			}
			return nil
		}
	})
}

// merge replaces the list, and keeps the state of the scenarios that are still in it.
func (p *scenarioPane) merge(all []scenario.Scenario, failed []string) {
	var rows []*scenarioRow
	for _, s := range all {
		row := cmp.Or(byID(p.rows, s.ID), &scenarioRow{})
		row.Scenario = s
		recorded := slices.Contains(failed, s.ID)
		if recorded && !hasFailed(row) && len(p.others) == 0 {
			row.other = nil
		}
		if row.result == nil && row.output == nil && row.other == nil {
			row.state = pick(recorded, scenario.Failed, "")
		}
		rows = append(rows, row)
	}
	p.rows = rows
	p.showOthers()
}

func byID(rows []*scenarioRow, id string) *scenarioRow {
	if i := slices.IndexFunc(rows, func(r *scenarioRow) bool { return r.ID == id }); i >= 0 {
		return rows[i]
	}
	return nil
}

func hasFailed(r *scenarioRow) bool  { return r.state == scenario.Failed }
func isSelected(r *scenarioRow) bool { return r.selected }
func isPinned(r *scenarioRow) bool   { return r.pinned }

func (p *scenarioPane) listed(r *scenarioRow) bool {
	return p.passes(r.Name, r.Test, strings.Join(r.Labels, " "))
}

func (p *scenarioPane) keys() []binding {
	listed, selected, failed := filter(p.rows, p.listed), filter(p.rows, isSelected), filter(p.rows, hasFailed)
	here, none, busy := &scenarioRow{}, len(listed) == 0, p.run != nil
	if !none {
		here = listed[clamp(p.at, 0, len(listed)-1)]
	}
	targets := pick(len(selected) > 0, selected, []*scenarioRow{here})
	start := func(rows []*scenarioRow, debug bool) func() tea.Cmd {
		return func() tea.Cmd {
			if busy {
				return p.m.footer.say("Scenarios are running; c cancels them.")
			}
			return p.start(rows, debug, true)
		}
	}
	idle := func(hint string) string { return pick(busy, "", hint) }
	readable := here.state != ""
	return append([]binding{
		{keys: "c", hint: "cancel", help: "cancel the run", off: !busy, do: p.cancel},
		{keys: "enter", hint: "open", help: "open its output and evidence", off: !readable, do: func() tea.Cmd { return p.open(here) }},
		{keys: "enter", off: none || readable, do: start(targets, false)},
		{keys: "t", hint: idle("run"), help: "run the selected ones, or this one", off: none, do: start(targets, false)},
		{keys: "a", hint: idle("all"), help: "run all that are listed", off: none, do: start(listed, false)},
		{keys: "f", hint: idle("failed"), help: "run the failed ones again", off: len(failed) == 0, do: start(failed, false)},
		{keys: "space", hint: "select", help: "select this one", off: none, do: act(func() {
			here.selected = !here.selected
			p.at = min(p.at+1, len(listed)-1)
		})},
		{keys: "w", hint: pick(targets[0].pinned, "unpin", "pin"), help: "pin: run again on every save",
			off: none, do: func() tea.Cmd { return p.pin(targets, !targets[0].pinned) }},
		{keys: "D", hint: idle("debug test"), help: "run it and the operator under Delve", off: none, do: start([]*scenarioRow{here}, true)},
		p.filterKey(&p.m.footer, "filter by name or label"),
		{keys: "esc", hint: "clear", help: "clear the filter and the selection", off: p.filter == "" && len(selected) == 0, do: act(func() {
			p.filter = ""
			for _, r := range selected {
				r.selected = false
			}
		})},
	}, p.motions(len(listed))...)
}

func (p *scenarioPane) draw(width, height int, focused bool) []string {
	listed := filter(p.rows, p.listed)
	switch {
	case p.err != nil:
		return paragraph("The scenarios cannot be listed: "+p.err.Error(), width)
	case !p.loaded:
		return paragraph("Looking for scenarios…", width)
	case len(p.rows) == 0:
		return paragraph("This project has no scenarios. "+
			"Add e2e tests in test/e2e, or list them under `scenarios` in .devloop.yaml.", width)
	case len(listed) == 0:
		return paragraph("No scenario passes the filter; esc clears it.", width)
	}
	// Long names may take all but the room for the state. The foot then has what the cursor's row has no room for.
	nameWidth := 0
	for _, r := range listed {
		nameWidth = clamp(widthOf(r.Name), nameWidth, max(width*2/5, width-stateWidth))
	}
	foot := append(p.runSummary(width), p.describeOthers(width)...)
	here := listed[clamp(p.at, 0, len(listed)-1)]
	if nameWidth > width*2/5 {
		text := wrap(dotted(clean(here.Name), clean(here.detail())), width-4)
		name := []string{""}
		for _, row := range padded(text, clamp(height/2-len(foot)-1, 0, nameRows)) {
			name = append(name, "  "+dim.Render(row))
		}
		foot = append(name, filter(foot, func(row string) bool { return row != "" })...)
	}
	foot = foot[:min(len(foot), height/2)]
	rows := p.window(len(listed), width, height-len(foot), focused, func(i int) string { return listed[i].draw(nameWidth) })
	return append(rows, foot...)
}

// runSummary draws the progress of the current run, or the outcome of the last one.
func (p *scenarioPane) runSummary(width int) []string {
	summary := p.summary
	if r := p.run; r != nil {
		done := filter(r.rows, func(row *scenarioRow) bool { return row.result != nil })
		summary = dotted(fmt.Sprintf("%s %d of %d done, %s", spinner(), len(done), len(r.rows), elapsed(r.began)), r.step,
			pick(r.condition == "", "", "breakpoint condition: "+r.condition))
	} else if summary == "" {
		return nil
	}
	rows := []string{""}
	for _, row := range wrap(summary, width-3) {
		rows = append(rows, "  "+row)
	}
	for line := range strings.Lines(clip(strings.Join(p.problems, "\n"), maxLineBytes)) {
		for _, row := range wrap(clean(p.m.loop.relative(strings.TrimRight(line, "\n"))), width-4) {
			rows = append(rows, bad.Render("┃ ")+row)
		}
	}
	return rows
}

// detail is the most useful thing to know of a scenario besides its state.
func (r *scenarioRow) detail() string {
	switch res := r.result; {
	case res != nil:
		return cmp.Or(ui.Cause(*res), pick(res.Kept, "kept "+strings.Join(res.AllKept(), ", "), ""))
	case r.other != nil:
		return joined(" ", "in another terminal", pick(r.state == running, strings.Join(r.other.Namespaces, ", "), ""))
	case r.state == running:
		return r.namespace
	case r.state == scenario.Failed:
		return "in an earlier run"
	}
	return strings.Join(r.Labels, " ")
}

func (r *scenarioRow) draw(nameWidth int) string {
	sign, word, took := dim.Render("·"), plain, ""
	if r.result != nil && r.state != scenario.NotRun {
		took = ui.Seconds(r.result.Seconds)
	} else if r.other != nil {
		took = ui.Seconds(r.other.Seconds)
	}
	switch r.state {
	case queued:
		sign, word = dim.Render("○"), dim
	case running:
		sign, word, took = spinner(), accent, elapsed(r.began)
	case scenario.Passed:
		sign, word = good.Render("✓"), good
	case scenario.Failed:
		sign, word = bad.Render("✗"), bad.Bold(true)
	case scenario.Skipped, scenario.NotRun:
		sign, word = warn.Render("–"), dim
	}
	return " " + pick(r.selected, accent.Render("●"), " ") + " " + sign + " " + fit(ui.Shorten(clean(r.Name), nameWidth), nameWidth) + " " +
		word.Render(fit(strings.ReplaceAll(string(r.state), "-", " "), 7)) + fmt.Sprintf("%6s  ", took) +
		pick(r.pinned, special.Render("pinned "), "") + dim.Render(clean(r.detail()))
}
