package tui

import (
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// binding is a key, and all that the footer and the help say of it.
type binding struct {
	// keys are Bubble Tea's names, with spaces between. The first is shown.
	keys string
	// hint is for the footer, which leaves out a binding without one. help is for the full list.
	hint, help string
	// off marks one that does not apply now.
	off bool
	do  func() tea.Cmd
}

func (b binding) label() string {
	first, _, _ := strings.Cut(b.keys, " ")
	return strings.NewReplacer("left", "←", "right", "→").Replace(first)
}

// act adapts an action that needs no command.
func act(do func()) func() tea.Cmd { return func() tea.Cmd { do(); return nil } }

func (m *model) globalKeys() []binding {
	s := m.status
	keys := []binding{
		{keys: "e", hint: "error", help: "show the whole error", off: s.Problem == nil, do: act(m.openProblem)},
		{keys: "esc", help: "shrink the error to one line, or back", off: s.Problem == nil, do: act(m.foldProblem)},
		{keys: "C", hint: "confirm", help: "apply a CRD change that is held", off: s.Problem == nil || s.Problem.Stage != loop.StageUnconfirmed, do: func() tea.Cmd {
			return m.ask("Stored objects will lose what is listed. Apply the CRDs?", func() tea.Cmd { return m.interrupt("The reload", loop.Request{Insist: true, Confirm: true}) })
		}},
		{keys: "r", hint: "reload", help: "reload now, and retry what failed", do: func() tea.Cmd { return m.interrupt("The reload", loop.Request{Insist: true}) }},
		{keys: "d", hint: pick(s.Mode == config.ModeDebug || s.WantedMode == config.ModeDebug, "end debug", "debug"), help: "run the operator under Delve, or go back", do: m.toggleDebug},
		{keys: "m", hint: pick(m.status.Cluster.TakesImages(), "to "+string(m.otherMode()), ""), help: "move the operator between pod and host", do: func() tea.Cmd { return m.switchMode(m.otherMode()) }},
		{keys: "p", hint: pick(s.Paused, "resume", "pause"), help: "pause watching, or resume it", do: m.togglePause},
		{keys: "H", help: "list the earlier reloads", do: act(func() { m.overlay = &historyView{m: m} })},
		{keys: "tab", help: "next pane; also 1, 2, 3 and shift+tab", do: func() tea.Cmd { return m.showNext(1) }},
		{keys: "shift+tab", do: func() tea.Cmd { return m.showNext(-1) }},
		{keys: "?", help: "list the keys", do: act(m.openHelp)},
		{keys: "ctrl+z", do: func() tea.Cmd { return tea.Suspend }},
		{keys: "ctrl+l", do: func() tea.Cmd { return tea.ClearScreen }},
		{keys: "q", help: pick(m.Attached, "leave; the loop keeps running", "stop the loop; the cluster is kept"), do: m.quit},
	}
	for i, p := range m.panes {
		keys = append(keys, binding{keys: fmt.Sprint(i + 1), do: func() tea.Cmd { return m.show(p) }})
	}
	return keys
}

// activeKeys are those that apply now, the focused view's first.
func (m *model) activeKeys() []binding {
	keys := m.focus().keys()
	if m.overlay != nil {
		keys = append(keys, binding{keys: "esc q", do: act(func() { m.overlay = nil })})
	}
	return slices.DeleteFunc(append(keys, m.globalKeys()...), func(b binding) bool { return b.off })
}

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	name, q := key.String(), m.question
	m.flash, m.question = nil, nil
	switch {
	case name == "ctrl+c":
		return tea.Quit
	case q != nil && (name == "y" || name == "Y"):
		return q.yes()
	case q != nil:
		return nil
	case m.prompt != nil:
		if m.prompt.press(key) {
			m.prompt = nil
		}
		return nil
	}
	for _, b := range m.activeKeys() {
		if slices.Contains(strings.Fields(b.keys), name) {
			return b.do()
		}
	}
	return nil
}

// question holds back something destructive. Any key but y declines.
type question struct {
	text string
	yes  func() tea.Cmd
}

func (m *model) ask(text string, yes func() tea.Cmd) tea.Cmd {
	m.question = &question{text, yes}
	return nil
}

// prompt is a line of input that takes effect as it is typed. Escape empties it.
type prompt struct {
	input   textinput.Model
	changed func(string)
}

func (m *model) read(label string, changed func(string)) {
	input := textinput.New()
	input.Prompt, input.CharLimit = label+": ", 200
	input.SetStyles(textinput.Styles{Focused: textinput.StyleState{Prompt: accent}})
	input.Focus()
	m.prompt = &prompt{input, changed}
	changed("")
}

func (p *prompt) edit(msg tea.Msg) {
	before := p.input.Value()
	if p.input, _ = p.input.Update(msg); p.input.Value() != before {
		p.changed(p.input.Value())
	}
}

func (p *prompt) press(key tea.KeyPressMsg) (done bool) {
	switch key.String() {
	case "esc":
		p.changed("")
	case "enter":
	default:
		p.edit(key)
		return false
	}
	return true
}

// footer shows as many hints as fit, and always how to get the rest.
func (m *model) footer() string {
	switch {
	case m.question != nil:
		return " " + warn.Render("? ") + strong.Render(clean(m.question.text)) + " y/N"
	case m.prompt != nil:
		return spread(" "+m.prompt.input.View(), hint("enter", "keep")+hint("esc", "clear"), m.width)
	case m.flash != nil:
		return " " + *m.flash
	}
	left, right := " ", hint("?", "keys")+hint("q", pick(m.Attached, "leave", "quit"))
	if m.overlay != nil {
		right = hint("esc", "close")
	}
	for _, b := range m.activeKeys() {
		if b.hint == "" {
			continue
		} else if text := hint(b.label(), b.hint); widthOf(left+text+right)-1 <= m.width {
			left += text
		}
	}
	return left + strings.Repeat(" ", max(0, m.width+1-widthOf(left+right))) + strings.TrimRight(right, " ")
}

func hint(key, text string) string { return strong.Render(key) + " " + dim.Render(text) + "  " }

// helpView lists the keys of every pane, the front one's first.
type helpView struct {
	m *model
	scroller
}

func (m *model) openHelp() {
	if _, open := m.overlay.(*helpView); open {
		m.overlay = nil
	} else {
		m.overlay = &helpView{m: m}
	}
}

func (h *helpView) title() string { return "Keys" }

func (h *helpView) draw(width, height int, _ bool) []string {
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
	group("Everywhere", h.m.globalKeys())
	rows = slices.Insert(rows, len(rows)-1, " "+strong.Render("↑ ↓    ")+"move; also j k, pgup pgdown, g G")
	group(h.m.front.title(), h.m.front.keys())
	split := len(rows)
	for _, p := range h.m.panes {
		if p != h.m.front {
			group(p.title(), p.keys())
		}
	}
	if width >= 2*column {
		rows = beside(rows[:split], rows[split:], column, "")
	}
	return h.window(rows, height)
}
