package tui

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// far is a step that is longer than any list.
const far = math.MaxInt32 / 2

// motions returns the keys for moving, which are the same in every view.
func motions(page int, move func(by int)) []binding {
	step := func(keys string, by int) binding { return binding{keys: keys, do: act(func() { move(by) })} }
	page = max(1, page-1)
	return []binding{
		step("up k", -1), step("down j", 1), step("pgup ctrl+b ctrl+u", -page), step("pgdown ctrl+f ctrl+d", page),
		step("g home", -far), step("G end", far),
	}
}

func clamp(n, low, high int) int { return max(low, min(n, high)) }

// findAround returns the index of the first wanted item, or -1. It starts at from, moves by step, and wraps around the ends.
func findAround[T any](items []T, from, step int, wanted func(T) bool) int {
	for i, n := 0, len(items); i < n; i++ {
		if at := ((from+i*step)%n + n) % n; wanted(items[at]) {
			return at
		}
	}
	return -1
}

// page is an overlay of rows that scroll, with no cursor.
type page struct {
	name               string
	rows               func(width int) []string
	top, height, total int
}

func (p *page) title() string { return p.name }

func (p *page) note() string {
	more := p.total - p.top - p.height
	return pick(more > 0, fmt.Sprintf("↓ %d more", more), "")
}

func (p *page) keys() []binding {
	return motions(p.height, func(by int) { p.top = clamp(p.top+by, 0, p.total-p.height) })
}

func (p *page) draw(width, height int, _ bool) []string {
	rows := p.rows(width)
	p.height, p.total, p.top = height, len(rows), clamp(p.top, 0, len(rows)-height)
	return rows[p.top:min(len(rows), p.top+height)]
}

// cursor is the position in a list.
type cursor struct{ at, top, height int }

func (c *cursor) motions(total int) []binding {
	return motions(c.height, func(by int) { c.at = clamp(c.at+by, 0, total-1) })
}

// window draws the part of a list that holds the cursor.
func (c *cursor) window(total, width, height int, focused bool, row func(i int) string) (rows []string) {
	c.height, c.at = height, clamp(c.at, 0, total-1)
	c.top = clamp(clamp(c.top, c.at-height+1, c.at), 0, total-height)
	for i := c.top; i < min(total, c.top+height); i++ {
		text := row(i)
		if i == c.at && focused {
			text = inverse.Render(fit("›"+strings.TrimPrefix(ansi.Strip(text), " "), width))
		}
		rows = append(rows, text)
	}
	return rows
}

// list is the state of a pane whose rows are loaded in the background, and can be filtered.
type list struct {
	cursor
	loaded bool
	err    error
	// filter is in lower case.
	filter string
}

func (l *list) note() string { return pick(l.filter == "", "", "/"+clean(l.filter)) }

// passes reports whether the filter lets through a row with these words.
func (l *list) passes(words ...string) bool {
	return strings.Contains(strings.ToLower(strings.Join(words, " ")), l.filter)
}

func (l *list) filterKey(f *footer, help string) binding {
	changed := func(text string) { l.filter, l.at = strings.ToLower(text), 0 }
	return binding{keys: "/", hint: "filter", help: help, do: act(func() { f.read("filter", changed) })}
}

// picker is an overlay in which the user chooses a value. The empty value is shown as "all".
type picker struct {
	name   string
	values []string
	chosen func(string)
	cursor
}

func (p *picker) title() string { return p.name }
func (p *picker) note() string  { return "" }

func (p *picker) keys() []binding {
	return append(p.motions(len(p.values)), binding{keys: "enter", hint: "choose", do: act(func() { p.chosen(p.values[p.at]) })})
}

func (p *picker) draw(width, height int, focused bool) []string {
	return p.window(len(p.values), width, height, focused, func(i int) string { return "  " + cmp.Or(p.values[i], "all") })
}
