package tui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// binding ties keys to an action, with the texts that the footer and the help show for them.
type binding struct {
	// keys are Bubble Tea's names for the keys, separated by spaces. Only the first is shown.
	keys string
	// hint is for the footer, and help for the full list. Each of those omits a binding whose text is empty.
	hint, help string
	// off is set if the binding does not apply now.
	off bool
	do  func() tea.Cmd
}

func (b binding) label() string {
	first, _, _ := strings.Cut(b.keys, " ")
	return strings.NewReplacer("left", "←", "right", "→").Replace(first)
}

// act wraps an action that returns no tea.Cmd.
func act(do func()) func() tea.Cmd { return func() tea.Cmd { do(); return nil } }

func (m *model) globalKeys() []binding {
	s, c := m.loop.status, &m.controls
	debugging := s.Mode == config.ModeDebug || s.WantedMode == config.ModeDebug
	needsConfirmation := s.Problem != nil && s.Problem.Stage == api.StageUnconfirmed
	modeHint := pick(s.Cluster.TakesImages(), "to "+string(c.otherMode()), "")
	keys := []binding{
		{keys: "e", hint: "error", help: "show the whole error", off: s.Problem == nil, do: act(m.openProblem)},
		{keys: "esc", help: "shrink the error to one line, or back", off: s.Problem == nil, do: act(m.loop.toggleFold)},
		{keys: "C", hint: "confirm", help: "apply a CRD change that needs confirmation", off: !needsConfirmation, do: c.confirmCRDs},
		{keys: "o", hint: "operator", help: "pick the next operator, for the log, d and m", off: len(s.Operators) < 2, do: act(func() {
			m.loop.pickNext()
			m.logs.refilter()
		})},
		{keys: "r", hint: "reload", help: "reload now, and retry what failed", do: c.reload},
		{keys: "d", hint: pick(debugging, "end debug", "debug"), help: "run the operator under Delve, or go back", do: c.toggleDebug},
		{keys: "P", help: "run the operator under Delve in its pod", off: !s.Cluster.TakesImages() || s.DebugInPod, do: c.debugInPod},
		{keys: "m", hint: modeHint, help: "move the operator between pod and host", do: c.togglePod},
		{keys: "p", hint: pick(s.Paused, "resume", "pause"), help: "pause watching, or resume it", do: c.togglePause},
		{keys: "H", help: "list the earlier reloads", do: act(func() { m.body.overlay = &page{name: "Reloads", rows: m.loop.history} })},
		{keys: "tab", help: "next pane; also 1, 2, 3 and shift+tab", do: func() tea.Cmd { return m.body.showNext(1) }},
		{keys: "shift+tab", do: func() tea.Cmd { return m.body.showNext(-1) }},
		{keys: "?", help: "list the keys", do: act(m.toggleHelp)},
		{keys: "ctrl+z", do: func() tea.Cmd { return tea.Suspend }},
		{keys: "ctrl+l", do: func() tea.Cmd { return tea.ClearScreen }},
		{keys: "q", help: pick(m.Attached, "leave; the loop keeps running", "stop the loop; the cluster is kept"), do: m.quit},
	}
	for i, p := range m.body.panes {
		keys = append(keys, binding{keys: fmt.Sprint(i + 1), do: func() tea.Cmd { return m.body.show(p) }})
	}
	return keys
}

// activeKeys returns the bindings that apply now. Those of the focused view come first, and so take precedence.
func (m *model) activeKeys() []binding {
	keys := m.body.focus().keys()
	if m.body.overlay != nil {
		keys = append(keys, binding{keys: "esc q", do: act(m.body.closeOverlay)})
	}
	return slices.DeleteFunc(append(keys, m.globalKeys()...), func(b binding) bool { return b.off })
}

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	cmd, handled := m.footer.press(key)
	if handled {
		return cmd
	}
	for _, b := range m.activeKeys() {
		if slices.Contains(strings.Fields(b.keys), key.String()) {
			return b.do()
		}
	}
	return nil
}

// hints draws as many of the active keys as fit, and always the keys for help and for leaving.
func (m *model) hints() string {
	left, right := " ", hint("?", "keys")+hint("q", pick(m.Attached, "leave", "quit"))
	if m.body.overlay != nil {
		right = hint("esc", "close")
	}
	for _, b := range m.activeKeys() {
		if b.hint == "" {
			continue
		}
		if text := hint(b.label(), b.hint); widthOf(left+text+right)-1 <= m.width {
			left += text
		}
	}
	return left + strings.Repeat(" ", max(0, m.width+1-widthOf(left+right))) + strings.TrimRight(right, " ")
}

func (m *model) quit() tea.Cmd {
	leave := func() tea.Cmd { return tea.Quit }
	switch {
	case m.scenarios.run != nil:
		return m.footer.ask("Quitting cancels the running scenarios. Quit?", leave)
	case !m.Attached && m.loop.status.Held:
		return m.footer.ask("Quitting stops the loop, which scenarios are using. Quit?", leave)
	case !m.Attached && m.loop.status.Count(func(o api.NamedOperator) bool { return len(o.Debug.Clients) > 0 }) > 0:
		return m.footer.ask("Quitting ends the debugging session. Quit?", leave)
	}
	return tea.Quit
}

func (m *model) openProblem() {
	p := m.loop.status.Problem
	v := m.showText(fmt.Sprintf("Error (%s)", clean(p.Stage)), m.loop.relative(p.Error()))
	v.showsProblem = true
}

func (m *model) toggleHelp() {
	const title = "Keys"
	if open, ok := m.body.overlay.(*page); ok && open.name == title {
		m.body.closeOverlay()
	} else {
		m.body.overlay = &page{name: title, rows: m.help}
	}
}

// help lists the global keys, then those of the front pane, then those of the other panes.
func (m *model) help(width int) []string {
	const column = 50
	var rows []string
	group := func(title string, keys []binding) {
		rows = append(rows, " "+accent.Render(title))
		for _, b := range keys {
			if b.help != "" {
				rows = append(rows, " "+strong.Render(fit(b.label(), 7))+b.help)
			}
		}
		rows = append(rows, "")
	}
	group("Everywhere", m.globalKeys())
	rows = slices.Insert(rows, len(rows)-1, " "+strong.Render("↑ ↓    ")+"move; also j k, pgup pgdown, g G")
	group(m.body.front.title(), m.body.front.keys())
	split := len(rows)
	for _, p := range m.body.panes {
		if p != m.body.front {
			group(p.title(), p.keys())
		}
	}
	if width >= 2*column {
		rows = beside(rows[:split], rows[split:], column, "")
	}
	return rows
}

// controls sends the user's requests to the loop: to reload, to pause, or to change the mode.
type controls struct {
	ctx     context.Context
	backend Backend
	// status and operator are the loopState's status and picked.
	status   *api.Status
	operator *string
	footer   *footer
	// modeBeforeDebug holds the mode to which each operator returns from debug mode, if the screen has seen another.
	modeBeforeDebug map[string]config.Mode
}

// request sends a request that may restart the operator. If the operator is being debugged, it asks first.
// subject names the request at the start of a sentence.
func (c *controls) request(subject string, r api.Request) tea.Cmd {
	sync := func() tea.Msg {
		// A failed reload also arrives as an event, so only a refused request is shown here.
		if status, err := c.backend.Sync(c.ctx, r); status.Problem == nil {
			return err
		}
		return nil
	}
	send := func() tea.Cmd {
		if c.status.Held {
			return tea.Batch(sync, c.footer.say(subject+" follows when the scenarios have ended."))
		}
		return sync
	}
	if r.Mode != "" && len(c.status.Debug.Clients) > 0 || c.status.Debug.Busy() || r.Force && c.status.Count(api.NamedOperator.IsDebugged) > 0 {
		return c.footer.ask(subject+" may end the debugging session. Go on?", send)
	}
	return send()
}

func (c *controls) reload() tea.Cmd { return c.request("The reload", api.Request{Force: true}) }

func (c *controls) confirmCRDs() tea.Cmd {
	return c.footer.ask("Stored objects will lose what is listed. Apply the CRDs?", func() tea.Cmd {
		return c.request("The reload", api.Request{Force: true, Confirm: true})
	})
}

// otherMode is where the m key moves the operator: from the host to the pod, and from any other mode to the host.
func (c *controls) otherMode() config.Mode {
	return pick(c.status.Mode == config.ModeHost, config.ModePod, config.ModeHost)
}

// debugKeyMode is where the d key moves the operator.
func (c *controls) debugKeyMode() config.Mode {
	switch before := c.modeBeforeDebug[cmp.Or(*c.operator, config.FirstOperator)]; {
	case c.status.WantedMode == config.ModeDebug:
		// The switch to debug mode has not happened, so asking for the current mode cancels it.
		return c.status.Mode
	case c.status.Mode != config.ModeDebug:
		return config.ModeDebug
	case before != "":
		return before
	case c.status.Cluster.TakesImages():
		return config.ModePod
	}
	return config.ModeHost
}

func (c *controls) toggleDebug() tea.Cmd { return c.switchMode(c.debugKeyMode()) }
func (c *controls) togglePod() tea.Cmd   { return c.switchMode(c.otherMode()) }

func (c *controls) debugInPod() tea.Cmd {
	return c.request("The switch", api.Request{Operator: *c.operator, Mode: config.ModeDebug, Pod: true})
}

func (c *controls) switchMode(mode config.Mode) tea.Cmd {
	switch {
	case mode != config.ModePod || c.status.Cluster.TakesImages():
		// Debug mode stays where it is, if this cancels a switch that has failed.
		return c.request("The switch", api.Request{Operator: *c.operator, Mode: mode, Pod: mode == config.ModeDebug && c.status.DebugInPod})
	case c.status.Cluster.Shared():
		return c.footer.say("A pod needs cluster.registry, so the modes are host and debug (d).")
	}
	return c.footer.say("The embedded cluster runs no pods, so the modes are host and debug (d).")
}

func (c *controls) togglePause() tea.Cmd {
	on := !c.status.Paused
	return func() tea.Msg { return c.backend.Pause(c.ctx, on) }
}
