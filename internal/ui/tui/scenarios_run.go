package tui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// run is the scenarios under way. There is one at a time.
type run struct {
	rows  []*scenarioRow
	began time.Time
	done  int
	step  string
	// byHand is false where a save started it, and allPinned says that it has every pinned scenario.
	byHand, allPinned bool

	cancel context.CancelFunc
	// working is held while it has processes.
	working sync.Mutex
}

func (p *scenarioPane) start(rows []*scenarioRow, debug, byHand bool) tea.Cmd {
	ctx, cancel := context.WithCancel(p.m.ctx)
	r := &run{rows: rows, began: time.Now(), step: "waiting for the operator", byHand: byHand, cancel: cancel}
	r.allPinned = !slices.ContainsFunc(p.where(isPinned), func(pinned *scenarioRow) bool { return !slices.Contains(rows, pinned) })
	if p.run, p.problems = r, nil; r.allPinned {
		p.edited, p.tested = false, p.lastReload
	}
	var ids []string
	for _, row := range rows {
		ids = append(ids, row.ID)
		row.failedBefore = hasFailed(row)
		row.state, row.result, row.output = queued, nil, &section{title: keep.TitleOutput, atEnd: true}
	}
	return func() tea.Msg {
		r.working.Lock()
		defer r.working.Unlock()
		defer cancel()
		if p.m.ctx.Err() != nil {
			return nil
		}
		var news backlog
		catchUp := func() {
			for _, e := range news.take() {
				p.observe(e)
			}
		}
		report, err := p.m.Backend.Run(ctx, ids, debug, func(e scenario.Event) {
			if e.Text = clean(e.Text); news.add(e) {
				go p.m.post(act(catchUp))
			}
		})
		p.m.post(func() tea.Cmd { catchUp(); return p.finish(report, err) })
		return nil
	}
}

// awaitRun returns once a cancelled run has no process left.
func (p *scenarioPane) awaitRun() {
	if p.run != nil {
		p.run.working.Lock()
		defer p.run.working.Unlock()
	}
}

func (p *scenarioPane) cancel() tea.Cmd {
	r := p.run
	return p.m.ask("Cancel the running scenarios?", act(func() {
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
		if r.step = pick(strings.HasPrefix(r.step, "compiling"), r.step, ""); r.allPinned {
			p.tested = e.Round
		}
	case scenario.EventPaused:
		r.step = pick(e.Paused, "the operator is paused, and so are the timeouts", "")
	case scenario.EventNotice:
		p.m.logs.remark(e.Time, levelInfo, e.Text)
	}
	i := slices.IndexFunc(r.rows, func(row *scenarioRow) bool { return row.ID == e.Scenario })
	if i < 0 {
		return
	}
	switch row := r.rows[i]; e.Type {
	case scenario.EventRunning:
		if row.state != running {
			row.state, row.began = running, e.Time
		}
		row.detail, r.step = e.Namespace, pick(strings.HasPrefix(r.step, "compiling"), "", r.step)
	case scenario.EventDebugger:
		r.step = special.Render("◆ ") + "attach a debugger to " + strong.Render(clean(e.Address))
	case scenario.EventOutput:
		row.output.add(e.Text)
	case scenario.EventResult:
		row.state, row.result = e.Result.Status, e.Result
		r.done++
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
		p.summary, p.problems = warn.Render("– ")+"cancelled", nil
		return nil
	case err != nil:
		p.summary, p.problems = bad.Render("✗ ")+"the scenarios could not be run", []string{err.Error()}
	default:
		p.summary = pick(report.OK, good.Render("✓ "), bad.Render("✗ ")) + ui.Tally(report) + dim.Render(" at "+clock(time.Now()))
	}
	cmds := []tea.Cmd{p.rerun()}
	if p.m.focus() != view(p) {
		return tea.Batch(append(cmds, p.m.say("Scenarios: "+p.summary))...)
	}
	// A failure opens by itself only for someone who is waiting for it.
	if i := firstFailure; i >= 0 && r.byHand && p.m.prompt == nil {
		p.at = max(0, slices.Index(p.where(p.listed), r.rows[i]))
		cmds = append(cmds, p.open(r.rows[i]))
	}
	return tea.Batch(cmds...)
}

func (p *scenarioPane) reloaded(round int) tea.Cmd {
	p.lastReload = round
	return p.rerun()
}

// rerun starts the pinned scenarios if they are due.
func (p *scenarioPane) rerun() tea.Cmd {
	pinned := p.where(isPinned)
	if p.run != nil || len(pinned) == 0 || !p.edited && p.lastReload <= p.tested {
		return nil
	}
	return p.start(pinned, false, false)
}

// pin also watches the scenarios' own code for as long as any is pinned, which the loop does not.
func (p *scenarioPane) pin(rows []*scenarioRow, on bool) tea.Cmd {
	for _, row := range rows {
		row.pinned = on
	}
	if len(p.where(isPinned)) == 0 && p.stopWatching != nil {
		p.stopWatching()
		p.stopWatching = nil
	}
	if !on || p.stopWatching != nil {
		return nil
	}
	ctx, stop := context.WithCancel(p.m.ctx)
	p.stopWatching, p.edited, p.tested = stop, false, p.lastReload
	return background(func() update {
		err := p.m.Backend.WatchScenarios(ctx, func() {
			p.m.post(func() tea.Cmd {
				p.edited = p.edited || !p.m.status.Paused
				return p.rerun()
			})
		})
		return func() tea.Cmd { return p.m.complain(err) }
	})
}

// open shows a scenario's output as it comes, or its result with the evidence of each failure in it.
func (p *scenarioPane) open(row *scenarioRow) tea.Cmd {
	v := &viewer{m: p.m, name: clean(row.Name)}
	if row.result == nil && row.output != nil {
		v.sections, p.m.overlay = []*section{row.output}, v
		return nil
	}
	s, result, problems := row.Scenario, row.result, p.problems
	return background(func() update {
		var texts []keep.Section
		var failures []scenario.Result
		if result != nil {
			texts = []keep.Section{{Title: "Result", Text: strings.Join(append([]string{ui.ScenarioResult(*result)}, problems...), "\n\n")}}
			failures = result.All()
		} else {
			failures = []scenario.Result{{Evidence: p.m.Backend.LastFailure(s)}}
		}
		failures = slices.DeleteFunc(failures, func(r scenario.Result) bool { return r.Evidence == "" })
		for _, failure := range failures {
			evidence, err := p.m.Backend.Evidence(failure.Evidence)
			if err != nil {
				evidence = []keep.Section{{Title: "Evidence", Text: err.Error()}}
			}
			for _, text := range evidence {
				if len(failures) > 1 {
					text.Title = fmt.Sprintf("%s: %s", strings.TrimPrefix(failure.Name, s.Name+"/"), text.Title)
				}
				texts = append(texts, text)
			}
		}
		if result != nil && result.Status != scenario.Failed && result.Output != "" {
			texts = append(texts, keep.Section{Title: keep.TitleOutput, Text: result.Output})
		}
		if result != nil {
			texts = append(texts, p.timelines(*result)...)
		}
		v.sections = sectionsOf(texts)
		return func() tea.Cmd {
			if len(v.sections) == 0 {
				return p.m.say("No evidence of that failure is left; t runs it again.")
			} else if i := slices.IndexFunc(failures, func(r scenario.Result) bool { return r.Kept }); i >= 0 {
				v.extra = []binding{{keys: "s", hint: "shell", do: func() tea.Cmd { return p.m.shell(failures[i].Namespace) }}}
			}
			p.m.present(p, v)
			return nil
		}
	})
}

// present shows what a pane has loaded, unless the user has gone elsewhere meanwhile.
func (m *model) present(from pane, v view) {
	if m.focus() == view(from) && m.prompt == nil {
		m.overlay = v
	}
}

// timelines returns the operator's writes for each part of a result that has no evidence to show them.
func (p *scenarioPane) timelines(result scenario.Result) (sections []keep.Section) {
	for _, part := range result.All() {
		if part.Namespace == "" || part.Evidence != "" {
			continue
		}
		title := keep.TitleWrites
		if subtest, is := strings.CutPrefix(part.Name, result.Name+"/"); is {
			title = subtest + ": " + title
		}
		if text := p.m.Backend.Timeline(part.Namespace); text != "" {
			sections = append(sections, keep.Section{Title: title, Text: text})
		}
	}
	return sections
}
