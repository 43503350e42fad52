package tui

import (
	"context"
	"errors"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

const (
	keptRounds = 50
	// frameTime paces spinners and elapsed times. Nothing ticks while nothing is under way.
	frameTime = 200 * time.Millisecond
	flashTime = 6 * time.Second
)

// view is what can fill the body of the screen. A new one goes into model.panes to get a tab, or
// into model.overlay to cover the panes until it is closed.
type view interface {
	title() string
	// note is shown at the right of the title.
	note() string
	keys() []binding
	// draw returns at most height rows. The caller cuts them to the width.
	draw(width, height int, focused bool) []string
}

// pane is a view with a tab.
type pane interface {
	view
	// opened is called when it comes to the front.
	opened() tea.Cmd
	// badge follows its title, whether or not it is in front.
	badge() string
}

type model struct {
	Options
	ctx   context.Context
	inbox chan update

	width, height int
	status        loop.Status
	// rounds are those that have ended, oldest first.
	rounds []*loop.Round
	// saved is set while a save has yet to reach the operator, which a round with no files may bring about.
	saved bool
	// undebugged is the mode to go back to from debug mode.
	undebugged config.Mode
	// folded is the text of a problem that the user has shrunk to one line.
	folded    string
	loopEnded bool

	logs      *logPane
	scenarios *scenarioPane
	resources *resourcePane
	panes     []pane
	front     pane
	overlay   view

	// The footer shows the first of these that is set, and else the keys.
	question *question
	prompt   *prompt
	flash    *string

	ticking bool
}

func newModel(ctx context.Context, o Options) *model {
	m := &model{Options: o, ctx: ctx, inbox: make(chan update, inboxSize)}
	m.logs, m.scenarios, m.resources = &logPane{m: m}, &scenarioPane{m: m}, &resourcePane{m: m}
	m.panes, m.front = []pane{m.logs, m.scenarios, m.resources}, m.logs
	return m
}

func (m *model) Init() tea.Cmd { return tea.Batch(m.follow, m.collect, m.scenarios.opened()) }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmds []tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		cmds = append(cmds, m.press(msg))
	case tea.PasteMsg:
		if m.prompt != nil {
			m.prompt.edit(msg)
		}
	case update:
		cmds = append(cmds, msg())
	case batch:
		for _, u := range msg {
			if cmd := u(); cmd != nil {
				cmds = append(cmds, cmd)
			}
		}
		cmds = append(cmds, m.collect)
	}
	if !m.ticking && (m.status.Round != nil || m.scenarios.run != nil) {
		m.ticking = true
		cmds = append(cmds, after(frameTime, func() tea.Cmd { m.ticking = false; return nil }))
	}
	return m, tea.Batch(cmds...)
}

// observe takes in any event but a log line.
func (m *model) observe(e loop.Event) tea.Cmd {
	m.logs.observe(e)
	switch e.Type {
	case loop.EventStatus:
		if m.status = *e.Status; m.status.Mode != config.ModeDebug {
			m.undebugged = m.status.Mode
		}
		if m.status.Problem == nil {
			m.folded = ""
		}
		if v, ok := m.overlay.(*viewer); ok && v.problem && m.status.Problem == nil {
			m.overlay = nil
		}
	case loop.EventProblem:
		if v, ok := m.overlay.(*viewer); ok && v.problem {
			v.sections = []*section{newSection("", m.relative(e.Problem.Error()))}
		}
	case loop.EventRoundEnded:
		if e.Round.Outcome != loop.Superseded {
			m.rounds = append(m.rounds[max(0, len(m.rounds)-keptRounds+1):], e.Round)
		}
		if m.saved = m.saved || len(e.Round.Files) > 0; m.saved && e.Round.Outcome == loop.Succeeded {
			m.saved = false
			return m.scenarios.reloaded(e.Round.Number)
		}
	}
	return nil
}

// focus is the view that gets the keys.
func (m *model) focus() view {
	if m.overlay != nil {
		return m.overlay
	}
	return m.front
}

func (m *model) show(p pane) tea.Cmd {
	m.front, m.overlay = p, nil
	return p.opened()
}

func (m *model) showNext(step int) tea.Cmd {
	return m.show(m.panes[(slices.Index(m.panes, m.front)+step+len(m.panes))%len(m.panes)])
}

// say puts a message in the footer, until the next key or for a few seconds.
func (m *model) say(text string) tea.Cmd {
	m.flash = &text
	return after(flashTime, func() tea.Cmd {
		if m.flash == &text {
			m.flash = nil
		}
		return nil
	})
}

func (m *model) complain(err error) tea.Cmd {
	if err == nil || errors.Is(err, context.Canceled) {
		return nil
	}
	m.logs.remark(time.Now(), levelError, err.Error())
	return m.say(bad.Render("✗ ") + clean(err.Error()))
}

// request asks the loop for something. The problem of a round arrives as an event, so only a
// refusal is reported here.
func (m *model) request(r loop.Request) tea.Cmd {
	return background(func() update {
		status, err := m.Backend.Sync(m.ctx, r)
		return func() tea.Cmd {
			if status.Problem != nil {
				return nil
			}
			return m.complain(err)
		}
	})
}

// interrupt makes a request that may restart the operator, and asks first if it is being debugged.
func (m *model) interrupt(verb string, r loop.Request) tea.Cmd {
	send := func() tea.Cmd {
		if m.status.Held {
			return tea.Batch(m.request(r), m.say(verb+" follows when the scenarios have ended."))
		}
		return m.request(r)
	}
	if len(m.status.Debug.Clients) > 0 || m.status.Debug.Paused {
		return m.ask(verb+" may end the debugging session. Go on?", send)
	}
	return send()
}

// otherMode is where m leads: from the host to the pod, and from anywhere else to the host.
func (m *model) otherMode() config.Mode {
	if m.status.Mode == config.ModeHost {
		return config.ModePod
	}
	return config.ModeHost
}

func (m *model) switchMode(mode config.Mode) tea.Cmd {
	if mode == config.ModePod && !m.status.Cluster.TakesImages() && m.status.Cluster.Shared() {
		return m.say("A pod needs cluster.registry, so the modes are host and debug (d).")
	} else if mode == config.ModePod && !m.status.Cluster.TakesImages() {
		return m.say("The embedded cluster runs no pods, so the modes are host and debug (d).")
	}
	return m.interrupt("The switch", loop.Request{Mode: mode})
}

func (m *model) toggleDebug() tea.Cmd {
	switch {
	case m.status.WantedMode == config.ModeDebug:
		return m.switchMode(m.status.Mode)
	case m.status.Mode != config.ModeDebug:
		return m.switchMode(config.ModeDebug)
	case m.undebugged != "":
		return m.switchMode(m.undebugged)
	case m.status.Cluster.TakesImages():
		return m.switchMode(config.ModePod)
	}
	return m.switchMode(config.ModeHost)
}

func (m *model) togglePause() tea.Cmd {
	on := !m.status.Paused
	return background(func() update {
		err := m.Backend.Pause(m.ctx, on)
		return func() tea.Cmd { return m.complain(err) }
	})
}

func (m *model) quit() tea.Cmd {
	leave := func() tea.Cmd { return tea.Quit }
	switch {
	case m.scenarios.run != nil:
		return m.ask("Quitting cancels the running scenarios. Quit?", leave)
	case !m.Attached && m.status.Held:
		return m.ask("Quitting stops the loop, which scenarios are using. Quit?", leave)
	case !m.Attached && len(m.status.Debug.Clients) > 0:
		return m.ask("Quitting ends the debugging session. Quit?", leave)
	}
	return tea.Quit
}
