package tui

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/ui"
)

const (
	// logBytes limits the memory of the entries. The oldest are dropped first.
	logBytes      = 24 << 20
	maxTraceBytes = 32 << 10
	shiftStep     = 20
)

// logPane is the picked operator's log, with devloop's own messages and a mark at each reload.
type logPane struct {
	m *model
	// shown are the entries that pass the filters.
	all, shown []*entry
	bytes      int
	// last holds each operator's latest entry, and mark is the entry of the running reload.
	last map[string]*entry
	mark *entry

	minLevel              logline.Level
	controller, namespace string
	query                 string
	// found caches whether the query has a match, so that drawing need not search.
	found bool

	// scrolled is set once the user has moved the cursor. The pane then stops following new lines.
	scrolled bool
	cursor
	// shift is how many columns the rows are scrolled to the right.
	shift int
}

func (p *logPane) title() string   { return "Logs" }
func (p *logPane) badge() string   { return "" }
func (p *logPane) opened() tea.Cmd { return nil }

func (p *logPane) passes(e *entry) bool {
	return e.round != nil || e.Level >= p.minLevel && (e.fromDevloop || e.operator == p.m.loop.picked) &&
		(p.controller == "" || e.Controller == p.controller) && (p.namespace == "" || e.Namespace == p.namespace)
}

// add appends a line from the operator. A line of a stack trace is attached to the entry before it.
func (p *logPane) add(e *entry) {
	// zap's development mode adds a trace to warnings too.
	last := p.last[e.operator]
	takesTrace := last != nil && last.Level >= logline.Warn && len(last.searchText) < maxTraceBytes
	if takesTrace && !e.Structured && logline.Continues(last.Level, e.raw) {
		p.bytes -= last.size()
		last.Trace, last.searchText = append(last.Trace, e.Message), last.searchText+e.searchText
		p.bytes += last.size()
		return
	}
	p.last[e.operator] = e
	p.push(e)
}

func (p *logPane) push(e *entry) {
	p.all = append(p.all, e)
	p.bytes += e.size()
	if p.passes(e) {
		p.shown = append(p.shown, e)
		p.found = p.found || p.matches(e)
	}
	for p.bytes > logBytes {
		// Clear the slots too, or the slices' arrays would keep the entry in memory.
		oldest := p.all[0]
		p.all[0] = nil
		p.all, p.bytes = p.all[1:], p.bytes-oldest.size()
		if len(p.shown) > 0 && p.shown[0] == oldest {
			p.shown[0] = nil
			p.shown, p.at, p.top = p.shown[1:], max(0, p.at-1), max(0, p.top-1)
		}
		if oldest == p.last[oldest.operator] {
			delete(p.last, oldest.operator)
		}
	}
}

// addOwn appends a message from devloop. Its lines after the first are hidden like a stack trace.
func (p *logPane) addOwn(at time.Time, l logline.Level, text string) {
	lines := strings.Split(clip(strings.TrimSpace(text), maxTraceBytes), "\n")
	e := newEntry(at, logline.Line{Level: l, Logger: "devloop", Message: lines[0], Trace: lines[1:]}, lines[0])
	e.fromDevloop = true
	p.push(e)
}

func (p *logPane) observe(e api.Event) {
	switch e.Type {
	case api.EventRoundBegan:
		p.mark = &entry{time: e.Time, round: e.Round, raw: strings.Join(append([]string{e.Round.Cause}, e.Round.Files...), "\n")}
		p.push(p.mark)
	case api.EventRoundEnded:
		if p.mark != nil && p.mark.round.Number == e.Round.Number {
			p.mark.round = e.Round
		}
	case api.EventProgress:
		p.addOwn(e.Time, logline.Debug, e.Text)
	case api.EventNotice:
		p.addOwn(e.Time, logline.Info, e.Text)
	case api.EventProblem:
		p.addOwn(e.Time, pick(e.Problem.Stage == api.StageDebugger, logline.Warn, logline.Error), e.Problem.Error())
	}
}

// refilter applies changed filters, and keeps the cursor as near to its entry as it can.
func (p *logPane) refilter() {
	var aboveCursor []*entry
	if p.at < len(p.shown) {
		aboveCursor = p.all[:slices.Index(p.all, p.shown[p.at])]
	}
	p.shown = filter(p.all, p.passes)
	p.found = slices.ContainsFunc(p.shown, p.matches)
	p.at = clamp(len(filter(aboveCursor, p.passes)), 0, len(p.shown)-1)
	p.followEnd()
}

// followEnd puts the cursor on the last entry, unless the user has scrolled.
func (p *logPane) followEnd() {
	if !p.scrolled {
		p.at = max(0, len(p.shown)-1)
	}
}

// move moves the cursor. Moving up stops following new lines, and moving past the end resumes it.
func (p *logPane) move(by int) {
	p.followEnd()
	if by == -1 && !p.scrolled {
		by, p.scrolled = 0, true
	} else if by != 0 {
		p.scrolled = p.at+by < len(p.shown)
	}
	p.at = clamp(p.at+by, 0, len(p.shown)-1)
}

// seek moves the cursor to the first wanted entry in the direction of step, and reports whether there is one.
func (p *logPane) seek(from, step int, wanted func(*entry) bool) bool {
	at := findAround(p.shown, from, step, wanted)
	if at >= 0 {
		p.at, p.scrolled = at, true
	}
	return at >= 0
}

func (p *logPane) matches(e *entry) bool { return strings.Contains(e.searchText, p.query) }

func (p *logPane) search() {
	scrolled, at := p.scrolled, p.at
	p.m.footer.read("search", func(text string) {
		p.query, p.scrolled, p.at = strings.ToLower(text), scrolled, at
		p.followEnd()
		if text != "" {
			p.found = p.seek(p.at, -1, p.matches)
		}
	})
}

// choose lets the user set a filter to one of the values that the entries have.
func (p *logPane) choose(name string, into *string, of func(*entry) string) {
	seen := map[string]bool{"": true}
	for _, e := range p.all {
		seen[of(e)] = true
	}
	values := slices.Sorted(maps.Keys(seen))
	current := cursor{at: max(0, slices.Index(values, *into))}
	p.m.body.overlay = &picker{name: name, values: values, cursor: current, chosen: func(value string) {
		p.m.body.closeOverlay()
		*into = value
		p.refilter()
	}}
}

func (p *logPane) keys() []binding {
	p.followEnd()
	jump := func(step int, wanted func(*entry) bool) func() tea.Cmd {
		return act(func() { p.seek(p.at+step, step, wanted) })
	}
	filtered := p.minLevel != logline.Debug || p.controller != "" || p.namespace != "" || p.query != ""
	isMark := func(e *entry) bool { return e.round != nil }
	return append([]binding{
		{keys: "enter", hint: pick(p.scrolled, "open", ""), help: "open the line, with its stack trace",
			off: len(p.shown) == 0, do: act(p.open)},
		{keys: "f", hint: pick(p.scrolled, "follow", ""), help: "follow the end, or stop following",
			do: act(func() { p.scrolled = !p.scrolled })},
		{keys: "/", hint: "search", help: "search, upward from here", do: act(p.search)},
		{keys: "n", hint: "next", help: "the match before; N the one after", off: p.query == "", do: jump(-1, p.matches)},
		{keys: "N", off: p.query == "", do: jump(1, p.matches)},
		{keys: "l", hint: "level", help: "raise the lowest level shown", do: act(func() {
			p.minLevel = (p.minLevel + 1) % (logline.Error + 1)
			p.refilter()
		})},
		{keys: "c", hint: pick(p.m.width >= 110, "controller", ""), help: "show one controller", do: act(func() {
			p.choose("Show which controller?", &p.controller, func(e *entry) string { return e.Controller })
		})},
		{keys: "s", hint: pick(p.m.width >= 110, "namespace", ""), help: "show one namespace", do: act(func() {
			p.choose("Show which namespace?", &p.namespace, func(e *entry) string { return e.Namespace })
		})},
		{keys: "[", help: "the reload before; ] the one after", do: jump(-1, isMark)},
		{keys: "]", do: jump(1, isMark)},
		{keys: "right", help: "scroll sideways; ← back", do: act(func() { p.shift = min(p.shift+shiftStep, 1000) })},
		{keys: "left", do: act(func() { p.shift = max(p.shift-shiftStep, 0) })},
		{keys: "esc", hint: pick(filtered, "clear", ""), help: "clear search and filters, and follow",
			off: !filtered && !p.scrolled, do: act(p.reset)},
	}, motions(p.height, p.move)...)
}

func (p *logPane) reset() {
	p.minLevel, p.controller, p.namespace, p.query = logline.Debug, "", "", ""
	p.scrolled, p.shift = false, 0
	p.refilter()
}

func (p *logPane) open() {
	e := p.shown[p.at]
	trace := strings.Join(e.Trace, "\n")
	text := joined("\n", e.raw, trace)
	if e.Structured {
		text = joined("\n\n", strings.TrimSpace(e.Message+"\n"+e.Details), trace, "As written:\n"+e.raw)
	}
	p.m.showText("Log line of "+clock(e.time), p.m.loop.relative(text))
}

func (p *logPane) note() string {
	filters := dotted([]string{"", "info+", "warn+", "errors"}[p.minLevel], p.controller, p.namespace)
	if p.query != "" {
		filters = dotted(filters, "/"+clean(p.query)+pick(p.found, "", " (no match)"))
	}
	if p.scrolled {
		return dotted(filters, warn.Render(fmt.Sprintf("↓ %d", max(0, len(p.shown)-1-p.at))))
	}
	return dotted(filters, dim.Render("following"))
}

func (p *logPane) draw(width, height int, focused bool) []string {
	if len(p.shown) == 0 {
		return paragraph(pick(p.last[p.m.loop.picked] == nil, "The operator has logged nothing yet.", "No line passes the filters; esc clears them."), width)
	}
	p.followEnd()
	return p.window(len(p.shown), width, height, focused && p.scrolled, func(i int) string { return p.row(p.shown[i], width) })
}

var levelStyles = []lipgloss.Style{dim, building, warn.Bold(true), bad.Bold(true)}

func (p *logPane) row(e *entry, width int) string {
	row := " " + dim.Render(clock(e.time)) + " "
	if r := e.round; r != nil {
		outcome := pick(r.Outcome == "", "", fmt.Sprintf("%s %s in %s ", outcomeSign(r.Outcome), r.Outcome, ui.Seconds(r.Seconds)))
		room := width - widthOf(row+outcome) - 12
		row += accent.Render(fmt.Sprintf("━━━ #%d %s ", r.Number, cause(r, room))) + outcome
		return row + accent.Render(strings.Repeat("━", max(0, width-widthOf(row)-1)))
	}
	row += pick(e.Structured || e.Level >= logline.Warn, levelStyles[e.Level].Render(e.Level.String()), "   ") + " "
	// Styling takes time for every byte, so first cut off what cannot be on the screen.
	visible := 4 * (width + p.shift)
	messageStyle := pick(e.Level == logline.Error, strong, pick(e.Level == logline.Debug, dim, plain))
	text := joined(" ",
		highlight(prefix(e.Source(), visible), p.query, pick(e.fromDevloop, special, accent)),
		highlight(ui.Shorten(e.Object(), max(24, width/3)), p.query, dim),
		highlight(prefix(e.Message, visible), p.query, messageStyle),
		highlight(p.m.loop.relative(prefix(e.Details, visible)), p.query, pick(e.Level >= logline.Warn, plain, dim)),
	)
	if p.shift > 0 {
		text = ansi.TruncateLeft(text, p.shift, "…")
	}
	fold := pick(len(e.Trace) > 0, dim.Render(fmt.Sprintf(" [+%d lines]", len(e.Trace))), "")
	return cut(row+text, width-widthOf(fold)) + fold
}

// entry is a row of the log pane: a line with its stack trace, or the mark of a reload. All of its
// text except raw has been through clean.
type entry struct {
	logline.Line
	time time.Time
	// operator names the further operator that wrote the line. It is empty for the first.
	operator string
	// fromDevloop is set if devloop wrote the line, and not the operator.
	fromDevloop bool
	// round is set if the entry marks a reload.
	round *api.Round
	raw   string
	// searchText is all of the entry's text, in lower case.
	searchText string
}

func parseLine(at time.Time, text string) *entry {
	text = clip(text, maxLineBytes)
	return newEntry(at, logline.Parse(text), text)
}

func newEntry(at time.Time, line logline.Line, raw string) *entry {
	e := &entry{Line: line, time: at, raw: raw}
	for _, text := range []*string{&e.Time, &e.Logger, &e.Controller, &e.Namespace, &e.Name, &e.Message, &e.Details} {
		*text = clean(*text)
	}
	for i, text := range e.Trace {
		e.Trace[i] = clean(text)
	}
	words := append([]string{e.Logger, e.Controller, e.Object(), e.Message, e.Details}, e.Trace...)
	e.searchText = strings.ToLower(strings.Join(words, " "))
	return e
}

// size estimates the entry's memory, in bytes.
func (e *entry) size() int { return 320 + len(e.raw) + 2*len(e.searchText) }

// readable rewrites the structured lines of a log as the log pane shows them.
func readable(log string) string {
	var lines []string
	for line := range strings.SplitSeq(log, "\n") {
		lines = append(lines, logline.Brief(line)...)
	}
	return strings.Join(lines, "\n")
}
