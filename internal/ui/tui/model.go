package tui

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/logline"
)

const (
	// frameTime is how often spinners and elapsed times are redrawn. An idle screen is not redrawn.
	frameTime           = 200 * time.Millisecond
	minWidth, minHeight = 40, 12
)

// model is the root of the screen. It passes Bubble Tea's messages to the parts, and stacks what they draw.
type model struct {
	Options
	ctx   context.Context
	inbox inbox
	// runInbox is for the events of test runs. It has room to spare, because the event loop stops while a shell
	// has the terminal, and a run that blocked meanwhile would delay every reload, and time out.
	runInbox inbox

	// These are drawn in this order.
	loop   loopState
	body   body
	footer footer

	controls  controls
	logs      *logPane
	scenarios *scenarioPane
	resources *resourcePane

	width, height int
	// ticking is set while the next frame is scheduled.
	ticking   bool
	loopEnded bool
}

func newModel(ctx context.Context, o Options) *model {
	m := &model{Options: o, ctx: ctx}
	m.inbox, m.runInbox = inbox{ctx, make(chan update, inboxSize)}, inbox{ctx, make(chan update, 2*backlogLines)}
	m.controls = controls{ctx: ctx, backend: o.Backend, status: &m.loop.status, operator: &m.loop.picked, footer: &m.footer,
		modeBeforeDebug: map[string]config.Mode{}}
	m.logs, m.scenarios, m.resources = &logPane{m: m, last: map[string]*entry{}}, &scenarioPane{m: m}, &resourcePane{m: m, stopPolling: func() {}}
	m.body = body{panes: []pane{m.logs, m.scenarios, m.resources}, front: m.logs}
	return m
}

func (m *model) Init() tea.Cmd {
	return tea.Batch(m.readEvents, m.inbox.collect, m.runInbox.collect, m.scenarios.opened())
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmds []tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		cmds = append(cmds, m.press(msg))
	case tea.PasteMsg:
		if m.footer.prompt != nil {
			m.footer.prompt.edit(msg)
		}
	case error:
		cmds = append(cmds, m.showError(msg))
	case update:
		cmds = append(cmds, msg())
	case []update:
		for _, u := range msg {
			cmds = append(cmds, u())
		}
	}
	if !m.ticking && (m.loop.status.Round != nil || m.scenarios.run != nil || len(m.scenarios.others) > 0) {
		m.ticking = true
		cmds = append(cmds, after(frameTime, act(func() { m.ticking = false })))
	}
	return m, tea.Batch(cmds...)
}

func (m *model) View() tea.View {
	view := tea.NewView(strings.Join(m.rows(), "\n"))
	view.AltScreen = true
	return view
}

// rows draws the whole screen.
func (m *model) rows() []string {
	if m.width < minWidth || m.height < minHeight {
		advice := wrap(fmt.Sprintf("Make the window at least %d×%d.", minWidth, minHeight), m.width)
		return padded(append([]string{cut(m.loop.verdict(), m.width)}, advice...), m.height)
	}
	rows := m.loop.header(m.width)
	rows = append(rows, m.loop.source.draw(m.loop.status.Debug, m.height)...)
	recent := clamp(m.height/8, 1, 6)
	// In a short window, an overlay or a problem takes the rows of the earlier reloads.
	crowded := m.height < 32 && (m.body.overlay != nil || m.loop.status.Problem != nil)
	rows = append(rows, m.loop.reloads(recent, m.width, pick(crowded, 1, recent))...)
	_, reading := m.body.overlay.(*viewer)
	rows = append(rows, m.loop.banner(m.width, (m.height-len(rows))*3/5, reading)...)
	rows = append(rows, m.body.draw(m.width, max(2, m.height-len(rows)-1))...)
	rows = append(padded(rows, m.height-1), m.footer.draw(m.width, m.hints))
	for i, row := range rows {
		rows[i] = cut(row, m.width)
	}
	return rows
}

// readEvents is the command that reads the loop's events. It parses log lines here, to spare the event loop.
func (m *model) readEvents() tea.Msg {
	for e := range m.Events {
		u := func() tea.Cmd { return m.observe(e) }
		if e.Type == api.EventLog {
			line := parseLine(e.Time, e.Text)
			line.operator = e.Operator
			u = act(func() { m.logs.add(line) })
		}
		if !m.inbox.post(u) {
			return nil
		}
	}
	m.inbox.post(func() tea.Cmd {
		m.loopEnded = true
		return tea.Quit
	})
	return nil
}

// observe handles any event except a log line.
func (m *model) observe(e api.Event) tea.Cmd {
	m.logs.observe(e)
	v, isViewer := m.body.overlay.(*viewer)
	problemOpen := isViewer && v.showsProblem
	switch e.Type {
	case api.EventStatus:
		picked := m.loop.picked
		m.loop.setStatus(*e.Status)
		if m.loop.picked != picked {
			m.logs.refilter()
		}
		for _, o := range e.Status.Operators {
			if o.Mode != config.ModeDebug {
				m.controls.modeBeforeDebug[o.Name] = o.Mode
			}
		}
		if e.Status.Problem == nil {
			m.loop.folded = ""
			if problemOpen {
				m.body.closeOverlay()
			}
		}
		return m.scenarios.setRuns(e.Status.Runs)
	case api.EventProblem:
		if problemOpen {
			v.sections = []*section{newSection("", m.loop.relative(e.Problem.Error()))}
		}
	case api.EventRoundEnded:
		if saveApplied := m.loop.addRound(e.Round); saveApplied {
			m.scenarios.lastReload = e.Round.Number
			return m.scenarios.rerun()
		}
	}
	return nil
}

// showError puts an error in the log pane and the footer. It ignores nil and cancellation.
func (m *model) showError(err error) tea.Cmd {
	if err == nil || errors.Is(err, context.Canceled) {
		return nil
	}
	m.logs.addOwn(time.Now(), logline.Error, err.Error())
	return m.footer.say(bad.Render("✗ ") + clean(err.Error()))
}

// showText covers the panes with a viewer of one text.
func (m *model) showText(name, text string) *viewer {
	v := &viewer{m: m, name: name, sections: []*section{newSection("", text)}}
	m.body.overlay = v
	return v
}

// showLoaded opens a view that a pane has loaded in the background, unless the user has moved on meanwhile.
func (m *model) showLoaded(from pane, v view) {
	if m.body.focus() == view(from) && m.footer.prompt == nil {
		m.body.overlay = v
	}
}

// update is a message that changes the model. It runs in Bubble Tea's event loop.
type update func() tea.Cmd

// background runs work outside the event loop, and then the update that work returns.
func background(work func() update) tea.Cmd { return func() tea.Msg { return work() } }

func after(d time.Duration, u update) tea.Cmd {
	return tea.Tick(d, func(time.Time) tea.Msg { return u })
}

const (
	inboxSize = 512
	// backlogLines limits the waiting output of a test run. Dropping more is safe: a scenario's result includes its output.
	backlogLines = 10000
	// A batch ends at either limit, so that a flood of log lines costs only a few frames a second
	// and keys are still handled.
	batchTime = 40 * time.Millisecond
	batchSize = 2000
)

// inbox carries updates from other goroutines to the event loop, in batches, until ctx ends.
type inbox struct {
	ctx     context.Context
	updates chan update
}

// post queues an update, and blocks while the queue is full. It returns false if the screen has closed.
func (in *inbox) post(u update) bool {
	select {
	case in.updates <- u:
		return true
	case <-in.ctx.Done():
		return false
	}
}

// collect is the command that waits for the next batch. The batch's last update starts the command again.
func (in *inbox) collect() tea.Msg {
	var updates []update
	var due <-chan time.Time
	again := func() tea.Cmd { return in.collect }
	for len(updates) < batchSize {
		select {
		case u := <-in.updates:
			updates = append(updates, u)
			if due == nil {
				due = time.After(batchTime)
			}
		case <-due:
			return append(updates, again)
		case <-in.ctx.Done():
			return nil
		}
	}
	return append(updates, again)
}
