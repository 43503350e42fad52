package tui

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// run is a test run that the screen has started. There is at most one at a time.
type run struct {
	rows  []*scenarioRow
	began time.Time
	step  string
	// condition makes a breakpoint stop only for a debugged scenario's namespace.
	condition string
	// byHand is set if a key started the run, and not a save. allPinned is set if the run includes every pinned scenario.
	byHand, allPinned bool

	cancel context.CancelFunc
	// processes is locked while the run may have child processes.
	processes sync.Mutex
}

func (r *run) add(row *scenarioRow) {
	r.rows = append(r.rows, row)
	row.failedBefore, row.other, row.began = hasFailed(row), nil, r.began
	row.state, row.result, row.output = queued, nil, &section{title: evidence.TitleOutput, atEnd: true}
}

func (p *scenarioPane) start(rows []*scenarioRow, debug, byHand bool) tea.Cmd {
	ctx, cancel := context.WithCancel(p.m.ctx)
	r := &run{began: time.Now(), step: "waiting for the operator", byHand: byHand, cancel: cancel}
	r.allPinned = !slices.ContainsFunc(filter(p.rows, isPinned), func(pinned *scenarioRow) bool { return !slices.Contains(rows, pinned) })
	p.run, p.problems = r, nil
	if r.allPinned {
		p.edited, p.testedRound = false, p.lastReload
	}
	var ids []string
	for _, row := range rows {
		ids = append(ids, row.ID)
		r.add(row)
	}
	return func() tea.Msg {
		r.processes.Lock()
		defer r.processes.Unlock()
		defer cancel()
		if p.m.ctx.Err() != nil {
			return nil
		}
		inbox := &p.m.runInbox
		report, err := p.m.Backend.Run(ctx, ids, debug, func(e scenario.Event) {
			if e.Type != scenario.EventOutput || len(inbox.updates) < backlogLines {
				e.Text = pick(e.Type == scenario.EventOutput, cleanInColour, clean)(e.Text)
				inbox.post(act(func() { p.observe(e) }))
			}
		})
		inbox.post(func() tea.Cmd { return p.finish(report, err) })
		return nil
	}
}

// awaitRun returns once a cancelled run has no process left.
func (p *scenarioPane) awaitRun() {
	if p.run != nil {
		p.run.processes.Lock()
		defer p.run.processes.Unlock()
	}
}

func (p *scenarioPane) cancel() tea.Cmd {
	r := p.run
	return p.m.footer.ask("Cancel the running scenarios?", act(func() {
		r.step = "cancelling"
		r.cancel()
	}))
}

func (p *scenarioPane) observe(e scenario.Event) {
	r := p.run
	switch e.Type {
	case scenario.EventCompiling:
		r.step = "compiling " + e.Text
	case scenario.EventStarted:
		r.step = pick(strings.HasPrefix(r.step, "compiling"), r.step, "")
		if r.allPinned {
			p.testedRound = e.Round
		}
	case scenario.EventPaused:
		r.step = pick(e.Paused, "the operator is paused, and so are the timeouts", "")
	case scenario.EventCondition:
		r.condition = e.Text
	case scenario.EventNotice:
		p.m.logs.addOwn(e.Time, logline.Info, e.Text)
	}
	row := cmp.Or(byID(r.rows, e.Scenario), byID(p.rows, e.Scenario))
	if row == nil {
		return
	} else if !slices.Contains(r.rows, row) {
		// The run has added a spec that a chosen one needs.
		r.add(row)
	}
	switch e.Type {
	case scenario.EventRunning:
		if row.state != running {
			row.state, row.began = running, e.Time
		}
		row.namespace, r.step = e.Namespace, pick(strings.HasPrefix(r.step, "compiling") || strings.Contains(r.step, "attach a debugger"), "", r.step)
	case scenario.EventDebugger:
		named := func(address, what string) string { return pick(address == "", "", strong.Render(clean(address))+what) }
		r.step = special.Render("◆ ") + "attach a debugger to " + joined(" or ", named(e.OperatorAddress, " (operator)"), named(e.Address, " (test)"))
		r.condition = e.Text
	case scenario.EventOutput:
		row.output.add(e.Text)
	case scenario.EventResult:
		row.state, row.result = e.Result.Status, e.Result
	}
}

func (p *scenarioPane) finish(report scenario.Report, err error) tea.Cmd {
	r, cancelled := p.run, errors.Is(err, context.Canceled)
	p.run, p.problems = nil, report.Problems
	firstFailure := slices.IndexFunc(r.rows, hasFailed)
	for _, row := range r.rows {
		if row.result == nil {
			row.state = scenario.NotRun
		}
		if row.state == scenario.NotRun && row.failedBefore {
			row.state, row.result, row.output = scenario.Failed, nil, nil
		}
	}
	switch {
	case cancelled:
		p.summary = warn.Render("– ") + "cancelled"
		// One problem is the cancellation itself. Another may be a crash of the operator.
		if len(p.problems) <= 1 {
			p.problems = nil
		}
		return nil
	case err != nil:
		p.summary = bad.Render("✗ ") + "the scenarios could not be run"
		if !slices.Contains(p.problems, err.Error()) {
			p.problems = append([]string{err.Error()}, p.problems...)
		}
	default:
		p.summary = pick(report.OK, good.Render("✓ "), bad.Render("✗ ")) + ui.Tally(report) + dim.Render(" at "+clock(time.Now()))
	}
	cmds := []tea.Cmd{p.rerun()}
	if p.m.body.focus() != view(p) {
		return tea.Batch(append(cmds, p.m.footer.say("Scenarios: "+p.summary))...)
	}
	// Open the first failure only if the user started the run and is not typing.
	if i := firstFailure; i >= 0 && r.byHand && p.m.footer.prompt == nil {
		p.at = max(0, slices.Index(filter(p.rows, p.listed), r.rows[i]))
		cmds = append(cmds, p.open(r.rows[i]))
	}
	return tea.Batch(cmds...)
}

// rerun starts the pinned scenarios if their code or the operator has changed since they last ran.
func (p *scenarioPane) rerun() tea.Cmd {
	pinned := filter(p.rows, isPinned)
	if p.run != nil || len(pinned) == 0 || !p.edited && p.lastReload <= p.testedRound {
		return nil
	}
	return p.start(pinned, false, false)
}

// pin pins or unpins scenarios. While any is pinned it watches their code, because the loop watches only the operator's.
func (p *scenarioPane) pin(rows []*scenarioRow, on bool) tea.Cmd {
	for _, row := range rows {
		row.pinned = on
	}
	if len(filter(p.rows, isPinned)) == 0 && p.stopWatching != nil {
		p.stopWatching()
		p.stopWatching = nil
	}
	if !on || p.stopWatching != nil {
		return nil
	}
	ctx, stop := context.WithCancel(p.m.ctx)
	p.stopWatching, p.edited, p.testedRound = stop, false, p.lastReload
	edited := func() tea.Cmd {
		p.edited = p.edited || !p.m.loop.status.Paused
		return p.rerun()
	}
	return func() tea.Msg { return p.m.Backend.WatchScenarios(ctx, func() { p.m.inbox.post(edited) }) }
}

// open shows a running scenario's live output, or a finished scenario's result and evidence.
func (p *scenarioPane) open(row *scenarioRow) tea.Cmd {
	v := &viewer{m: p.m, name: ui.Shorten(clean(row.Name), p.m.width/2)}
	if row.other != nil && !hasFailed(row) {
		return p.m.footer.say("Its output is in the terminal that started it.")
	} else if row.result == nil && row.output != nil {
		v.sections, p.m.body.overlay = []*section{row.output}, v
		return nil
	}
	s, result, problems := row.Scenario, row.result, p.problems
	return background(func() update {
		hasEvidence := func(r scenario.Result) bool { return r.Evidence != "" }
		var failures []scenario.Result
		if result == nil {
			// The scenario failed before this screen was opened, or in another terminal.
			failures = filter([]scenario.Result{{Evidence: p.m.Backend.LastFailure(s)}}, hasEvidence)
			v.sections = sectionsOf(loadEvidence(p.m.Backend, s.Name, failures))
		} else {
			failures = filter(result.All(), hasEvidence)
			summary := strings.Join(append([]string{ui.ScenarioResult(*result)}, problems...), "\n\n")
			texts := append([]evidence.Section{{Title: "Result", Text: summary}}, loadEvidence(p.m.Backend, s.Name, failures)...)
			if result.Status != scenario.Failed && result.Output != "" {
				texts = append(texts, evidence.Section{Title: evidence.TitleOutput, Text: result.Output})
			}
			v.sections = sectionsOf(append(texts, loadTimelines(p.m.Backend, *result)...))
		}
		return func() tea.Cmd {
			if len(v.sections) == 0 {
				return p.m.footer.say("No evidence of that failure is left; t runs it again.")
			} else if i := slices.IndexFunc(failures, func(r scenario.Result) bool { return r.Kept }); i >= 0 {
				v.extra = []binding{{keys: "s", hint: "shell", do: func() tea.Cmd { return p.m.shell(failures[i].AllKept()[0]) }}}
			}
			p.m.showLoaded(p, v)
			return nil
		}
	})
}

// loadEvidence reads the evidence of a scenario's failures. If there are several, each title names its subtest.
func loadEvidence(backend Backend, scenarioName string, failures []scenario.Result) (sections []evidence.Section) {
	for _, failure := range failures {
		saved, err := backend.Evidence(failure.Evidence)
		if err != nil {
			saved = []evidence.Section{{Title: "Evidence", Text: err.Error()}}
		}
		for _, text := range saved {
			if len(failures) > 1 {
				text.Title = fmt.Sprintf("%s: %s", strings.TrimPrefix(failure.Name, scenarioName+"/"), text.Title)
			}
			sections = append(sections, text)
		}
	}
	return sections
}

// loadTimelines asks the loop for the operator's writes in each test that saved no evidence. Evidence includes them.
func loadTimelines(backend Backend, result scenario.Result) (sections []evidence.Section) {
	for _, part := range result.All() {
		if part.Namespace == "" || part.Evidence != "" {
			continue
		}
		title := evidence.TitleWrites
		if subtest, is := strings.CutPrefix(part.Name, result.Name+"/"); is {
			title = subtest + ": " + title
		}
		namespaces := pick(len(part.Namespaces) > 0, part.Namespaces, []string{part.Namespace})
		for _, namespace := range namespaces {
			if text := backend.Timeline(namespace); text != "" {
				sections = append(sections, evidence.Section{Title: title + pick(len(namespaces) > 1, " in "+namespace, ""), Text: text})
			}
		}
	}
	return sections
}
