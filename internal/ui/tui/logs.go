package tui

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

const (
	// logBytes bounds the entries' memory. The oldest go first.
	logBytes      = 24 << 20
	maxTraceBytes = 32 << 10
	sideStep      = 20
)

// logPane is the operator's log, with devloop's remarks and a mark at each reload.
type logPane struct {
	m *model
	// shown are those of all that pass the filters.
	all, shown []*entry
	bytes, seq int
	// last is the operator's latest entry, and mark that of the round under way.
	last, mark *entry

	floor                 level
	controller, namespace string
	query                 string
	// found is whether the query has had a match, which spares each frame a search.
	found bool

	// held is set while the cursor is in use, and the pane does not follow.
	held bool
	cursor
	side int
}

func (p *logPane) title() string   { return "Logs" }
func (p *logPane) badge() string   { return "" }
func (p *logPane) opened() tea.Cmd { return nil }

func (e *entry) weight() int { return 320 + len(e.raw) + 2*len(e.searched) }

func (p *logPane) passes(e *entry) bool {
	return e.round != nil || e.level >= p.floor &&
		(p.controller == "" || e.controller == p.controller) && (p.namespace == "" || e.namespace == p.namespace)
}

// add takes a line of the operator's, and folds it into the one before if it is part of a stack trace.
func (p *logPane) add(e *entry) {
	// zap's development mode adds a trace to warnings too.
	if last := p.last; last != nil && !e.structured && last.level >= levelWarn && len(last.searched) < maxTraceBytes && inTrace(e.raw) {
		p.bytes -= last.weight()
		last.trace, last.searched = append(last.trace, e.message), last.searched+e.searched
		p.bytes += last.weight()
		return
	}
	p.last = e
	p.push(e)
}

func (p *logPane) push(e *entry) {
	p.seq++
	e.seq = p.seq
	if p.all = append(p.all, e); p.passes(e) {
		p.shown, p.found = append(p.shown, e), p.found || p.matches(e)
	}
	for p.bytes += e.weight(); p.bytes > logBytes; p.all = p.all[1:] {
		oldest := p.all[0]
		if len(p.shown) > 0 && p.shown[0] == oldest {
			p.shown[0], p.shown, p.at, p.top = nil, p.shown[1:], max(0, p.at-1), max(0, p.top-1)
		}
		if p.bytes, p.all[0] = p.bytes-oldest.weight(), nil; oldest == p.last {
			p.last = nil
		}
	}
}

// remark adds something that devloop says. Lines after the first are folded.
func (p *logPane) remark(at time.Time, l level, text string) {
	lines := strings.Split(clip(strings.TrimSpace(text), maxTraceBytes), "\n")
	e := &entry{time: at, level: l, own: true, logger: "devloop", message: clean(lines[0]), raw: lines[0]}
	for _, line := range lines[1:] {
		e.trace = append(e.trace, clean(line))
	}
	e.index()
	p.push(e)
}

func (p *logPane) observe(e loop.Event) {
	switch e.Type {
	case loop.EventRoundBegan:
		p.mark = &entry{time: e.Time, round: e.Round, raw: strings.Join(append([]string{e.Round.Cause}, e.Round.Files...), "\n")}
		p.push(p.mark)
	case loop.EventRoundEnded:
		if p.mark != nil && p.mark.round.Number == e.Round.Number {
			p.mark.round = e.Round
		}
	case loop.EventProgress:
		p.remark(e.Time, levelDebug, e.Text)
	case loop.EventNotice:
		p.remark(e.Time, levelInfo, e.Text)
	case loop.EventProblem:
		p.remark(e.Time, pick(e.Problem.Stage == loop.StageDebugger, levelWarn, levelError), e.Problem.Error())
	}
}

// refilter keeps the cursor as near to its entry as it can.
func (p *logPane) refilter() {
	seq := 0
	if p.at < len(p.shown) {
		seq = p.shown[p.at].seq
	}
	p.shown = slices.DeleteFunc(slices.Clone(p.all), func(e *entry) bool { return !p.passes(e) })
	p.found = slices.ContainsFunc(p.shown, p.matches)
	p.at = min(max(0, len(p.shown)-1), sort.Search(len(p.shown), func(i int) bool { return p.shown[i].seq >= seq }))
	p.settle()
}

// settle puts the cursor on the last entry while the pane follows.
func (p *logPane) settle() {
	if !p.held {
		p.at = max(0, len(p.shown)-1)
	}
}

// move takes the cursor up to stop following, and past the end to follow again.
func (p *logPane) move(by int) {
	p.settle()
	if by == -1 && !p.held {
		by, p.held = 0, true
	} else if by != 0 {
		p.held = p.at+by < len(p.shown)
	}
	p.at = clamp(p.at+by, 0, len(p.shown)-1)
}

// seek moves to the nearest entry that is wanted, from an index on and around the ends.
func (p *logPane) seek(from, step int, wanted func(*entry) bool) bool {
	for i, n := 0, len(p.shown); i < n; i++ {
		if at := ((from+i*step)%n + n) % n; wanted(p.shown[at]) {
			p.at, p.held = at, true
			return true
		}
	}
	return false
}

func (p *logPane) matches(e *entry) bool { return strings.Contains(e.searched, p.query) }

func (p *logPane) search() {
	held, at := p.held, p.at
	p.m.read("search", func(text string) {
		p.query, p.held, p.at = strings.ToLower(text), held, at
		if p.settle(); text != "" {
			p.found = p.seek(p.at, -1, p.matches)
		}
	})
}

func (p *logPane) choose(name string, into *string, of func(*entry) string) {
	seen := map[string]bool{"": true}
	for _, e := range p.all {
		seen[of(e)] = true
	}
	values := slices.Sorted(maps.Keys(seen))
	p.m.overlay = &picker{m: p.m, name: name, values: values, cursor: cursor{at: max(0, slices.Index(values, *into))}, chosen: func(value string) {
		*into = value
		p.refilter()
	}}
}

func (p *logPane) narrowed() bool {
	return p.floor != levelDebug || p.controller != "" || p.namespace != "" || p.query != ""
}

func (p *logPane) keys() []binding {
	p.settle()
	jump := func(step int, wanted func(*entry) bool) func() tea.Cmd {
		return act(func() { p.seek(p.at+step, step, wanted) })
	}
	isMark := func(e *entry) bool { return e.round != nil }
	return append([]binding{
		{keys: "enter", hint: pick(p.held, "open", ""), help: "open the line, with its stack trace", off: len(p.shown) == 0, do: act(p.open)},
		{keys: "f", hint: pick(p.held, "follow", ""), help: "follow the end, or stop following", do: act(func() { p.held = !p.held })},
		{keys: "/", hint: "search", help: "search, upward from here", do: act(p.search)},
		{keys: "n", hint: "next", help: "the match before; N the one after", off: p.query == "", do: jump(-1, p.matches)},
		{keys: "N", off: p.query == "", do: jump(1, p.matches)},
		{keys: "l", hint: "level", help: "raise the lowest level shown", do: act(func() { p.floor = (p.floor + 1) % (levelError + 1); p.refilter() })},
		{keys: "c", hint: pick(p.m.width >= 110, "controller", ""), help: "show one controller", do: act(func() {
			p.choose("Show which controller?", &p.controller, func(e *entry) string { return e.controller })
		})},
		{keys: "s", hint: pick(p.m.width >= 110, "namespace", ""), help: "show one namespace", do: act(func() {
			p.choose("Show which namespace?", &p.namespace, func(e *entry) string { return e.namespace })
		})},
		{keys: "[", help: "the reload before; ] the one after", do: jump(-1, isMark)},
		{keys: "]", do: jump(1, isMark)},
		{keys: "right", help: "scroll sideways; ← back", do: act(func() { p.side = min(p.side+sideStep, 1000) })},
		{keys: "left", do: act(func() { p.side = max(p.side-sideStep, 0) })},
		{keys: "esc", hint: pick(p.narrowed(), "clear", ""), help: "clear search and filters, and follow", off: !p.narrowed() && !p.held, do: act(func() {
			p.floor, p.controller, p.namespace, p.query, p.held, p.side = levelDebug, "", "", "", false, 0
			p.refilter()
		})},
	}, motions(p.height, p.move)...)
}

func (p *logPane) open() {
	e := p.shown[p.at]
	text := e.raw
	if e.structured {
		text = strings.TrimSpace(e.message+"\n"+e.fields) + "\n\n" + pick(len(e.trace) > 0, strings.Join(e.trace, "\n")+"\n\n", "") + "As written:\n" + e.raw
	} else if len(e.trace) > 0 {
		text += "\n" + strings.Join(e.trace, "\n")
	}
	p.m.overlay = &viewer{m: p.m, name: "Log line of " + clock(e.time), sections: []*section{newSection("", p.m.relative(text))}}
}

func (p *logPane) note() string {
	filters := dotted([]string{"", "info+", "warn+", "errors"}[p.floor], p.controller, p.namespace)
	if p.query != "" {
		filters = dotted(filters, "/"+clean(p.query)+pick(p.found, "", " (no match)"))
	}
	if p.held {
		return dotted(filters, warn.Render(fmt.Sprintf("↓ %d", max(0, len(p.shown)-1-p.at))))
	}
	return dotted(filters, dim.Render("following"))
}

func (p *logPane) draw(width, height int, focused bool) []string {
	if len(p.shown) == 0 {
		return paragraph(pick(len(p.all) == 0, "The operator has logged nothing yet.", "No line passes the filters; esc clears them."), width)
	}
	p.settle()
	return p.window(len(p.shown), width, height, focused && p.held, func(i int) string { return p.row(p.shown[i], width) })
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
	row += pick(e.structured || e.level >= levelWarn, levelStyles[e.level].Render(levelNames[e.level]), "   ") + " "
	// Styling is paid for by the byte, so what cannot be on the screen goes first.
	visible := 4 * (width + p.side)
	var parts []string
	for _, part := range []string{
		highlight(prefix(e.source(), visible), p.query, pick(e.own, special, accent)),
		highlight(prefix(e.object(), visible), p.query, dim),
		highlight(prefix(e.message, visible), p.query, pick(e.level == levelError, strong, pick(e.level == levelDebug, dim, plain))),
		highlight(p.m.relative(prefix(e.fields, visible)), p.query, pick(e.level >= levelWarn, plain, dim)),
	} {
		if part != "" {
			parts = append(parts, part)
		}
	}
	text, fold := strings.Join(parts, " "), ""
	if p.side > 0 {
		text = ansi.TruncateLeft(text, p.side, "…")
	}
	if len(e.trace) > 0 {
		fold = dim.Render(fmt.Sprintf(" [+%d lines]", len(e.trace)))
	}
	return cut(row+text, width-widthOf(fold)) + fold
}
