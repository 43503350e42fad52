package tui

import (
	"fmt"
	"math"
)

// far is a step beyond either end of any list.
const far = math.MaxInt32 / 2

// motions are the keys that every view moves by.
func motions(page int, move func(by int)) []binding {
	step := func(keys string, by int) binding { return binding{keys: keys, do: act(func() { move(by) })} }
	page = max(1, page-1)
	return []binding{
		step("up k", -1), step("down j", 1), step("pgup ctrl+b ctrl+u", -page), step("pgdown ctrl+f ctrl+d", page),
		step("g home", -far), step("G end", far),
	}
}

func clamp(n, low, high int) int { return max(low, min(n, high)) }

// scroller is the position in rows that have no cursor.
type scroller struct{ top, height, total int }

func (s *scroller) keys() []binding {
	return motions(s.height, func(by int) { s.top = clamp(s.top+by, 0, s.total-s.height) })
}

func (s *scroller) note() string {
	if more := s.total - s.top - s.height; more > 0 {
		return fmt.Sprintf("↓ %d more", more)
	}
	return ""
}

func (s *scroller) window(rows []string, height int) []string {
	s.height, s.total, s.top = height, len(rows), clamp(s.top, 0, len(rows)-height)
	return rows[s.top:min(len(rows), s.top+height)]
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
		if text := row(i); i == c.at && focused {
			rows = append(rows, selected(text, width))
		} else {
			rows = append(rows, text)
		}
	}
	return rows
}

// picker is an overlay that chooses one value, or none for all of them.
type picker struct {
	m      *model
	name   string
	values []string
	chosen func(string)
	cursor
}

func (p *picker) title() string { return p.name }
func (p *picker) note() string  { return "" }

func (p *picker) keys() []binding {
	return append(p.motions(len(p.values)), binding{keys: "enter", hint: "choose", do: act(func() {
		p.m.overlay = nil
		p.chosen(p.values[p.at])
	})})
}

func (p *picker) draw(width, height int, focused bool) []string {
	return p.window(len(p.values), width, height, focused, func(i int) string { return "  " + pick(p.values[i] == "", "all", p.values[i]) })
}
