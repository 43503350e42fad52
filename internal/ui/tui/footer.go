package tui

import (
	"time"

	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"
)

// flashTime is how long a message stays in the footer.
const flashTime = 6 * time.Second

// footer is the last row of the screen. It shows a question, a prompt or a message, in that order, or else hints about keys.
type footer struct {
	question string
	prompt   *prompt
	flash    *string
	// yes is what happens if the user confirms the question.
	yes func() tea.Cmd
}

// ask has the user confirm a destructive action. Any key but y declines.
func (f *footer) ask(question string, yes func() tea.Cmd) tea.Cmd {
	f.question, f.yes = question, yes
	return nil
}

// say shows a message until the next key, or for flashTime.
func (f *footer) say(text string) tea.Cmd {
	f.flash = &text
	return after(flashTime, act(func() {
		if f.flash == &text {
			f.flash = nil
		}
	}))
}

// read opens a prompt. It calls changed with "" at once, and again after each edit.
func (f *footer) read(label string, changed func(string)) {
	input := textinput.New()
	input.Prompt, input.CharLimit = label+": ", 200
	input.SetStyles(textinput.Styles{Focused: textinput.StyleState{Prompt: accent}})
	input.Focus()
	f.prompt = &prompt{input, changed}
	changed("")
}

// press clears the message, and gives the key to the open question or prompt, if there is one.
func (f *footer) press(key tea.KeyPressMsg) (cmd tea.Cmd, handled bool) {
	name, asked := key.String(), f.question != ""
	f.flash, f.question = nil, ""
	switch {
	case name == "ctrl+c":
		return tea.Quit, true
	case asked && (name == "y" || name == "Y"):
		return f.yes(), true
	case asked:
	case f.prompt == nil:
		return nil, false
	case name == "esc":
		f.prompt.changed("")
		f.prompt = nil
	case name == "enter":
		f.prompt = nil
	default:
		f.prompt.edit(key)
	}
	return nil, true
}

func (f *footer) draw(width int, hints func() string) string {
	switch {
	case f.question != "":
		return " " + warn.Render("? ") + strong.Render(clean(f.question)) + " y/N"
	case f.prompt != nil:
		return spread(" "+f.prompt.input.View(), hint("enter", "keep")+hint("esc", "clear"), width)
	case f.flash != nil:
		return " " + *f.flash
	}
	return hints()
}

func hint(key, text string) string { return strong.Render(key) + " " + dim.Render(text) + "  " }

// prompt is a line of input that takes effect as it is typed.
type prompt struct {
	input   textinput.Model
	changed func(string)
}

func (p *prompt) edit(msg tea.Msg) {
	before := p.input.Value()
	p.input, _ = p.input.Update(msg)
	if p.input.Value() != before {
		p.changed(p.input.Value())
	}
}
