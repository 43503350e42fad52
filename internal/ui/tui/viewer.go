package tui

import (
	"fmt"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/colour"
	"github.com/devloop-k8s/devloop/internal/evidence"
)

const (
	// pieceBytes is the length at which a line is split, so that scrolling by lines reaches all of it.
	pieceBytes = 600
	// sectionBytes limits the memory of a section. Its first lines are dropped first.
	sectionBytes = 6 << 20
)

// section is one text of a viewer. Its lines have been through cleanInColour.
type section struct {
	title string
	lines []string
	bytes int
	// top is the first line shown. With atEnd, the last lines are shown instead.
	top   int
	atEnd bool
}

func newSection(title, text string) *section {
	s := &section{title: clean(title)}
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		s.add(cleanInColour(strings.TrimSuffix(line, "\r")))
	}
	return s
}

func sectionsOf(texts []evidence.Section) (sections []*section) {
	for _, text := range texts {
		if strings.HasSuffix(text.Title, evidence.TitleOperator) {
			text.Text = readable(text.Text)
		}
		s := newSection(text.Title, text.Text)
		// A pod's latest lines matter most, as do the latest reconciles.
		s.atEnd = strings.HasPrefix(text.Title, evidence.TitlePod) || text.Title == evidence.TitleReconciles
		sections = append(sections, s)
	}
	return sections
}

func (s *section) add(line string) {
	const overhead = 32
	for more := true; more; more = line != "" {
		piece := prefix(line, pieceBytes)
		s.lines, s.bytes, line = append(s.lines, piece), s.bytes+len(piece)+overhead, line[len(piece):]
	}
	for s.bytes > sectionBytes {
		s.bytes, s.lines, s.top = s.bytes-len(s.lines[0])-overhead, s.lines[1:], max(0, s.top-1)
	}
}

// viewer is an overlay for reading: evidence, an object, a log line or an error.
type viewer struct {
	m        *model
	name     string
	sections []*section
	at       int
	// showsProblem is set if the text is the loop's problem. The viewer then closes when the problem is gone.
	showsProblem bool
	// extra are further keys, from the code that opened the viewer.
	extra []binding

	query string
	// found is the line of the latest match, or -1. height and lastTop, the furthest that
	// the text can scroll, are set by draw.
	found, height, lastTop int
}

func (v *viewer) title() string { return v.name }

func (v *viewer) note() string {
	s := v.sections[v.at]
	var search, place string
	if v.query != "" {
		search = "/" + clean(v.query) + pick(v.found < 0, " (no match)", "")
	}
	if v.lastTop > 0 {
		place = dim.Render(fmt.Sprintf("line %d of %d", s.top+1, len(s.lines)))
	}
	return dotted(search, place)
}

func (v *viewer) matches(line string) bool {
	return strings.Contains(strings.ToLower(colour.Drop(line)), v.query)
}

func (v *viewer) seek(from, step int) {
	s := v.sections[v.at]
	v.found = findAround(s.lines, from, step, v.matches)
	if v.found >= 0 {
		s.top, s.atEnd = v.found, false
	}
}

func (v *viewer) keys() []binding {
	s, n := v.sections[v.at], len(v.sections)
	turn := func(step int) { v.at, v.found = (v.at+step+n)%n, 0 }
	return slices.Concat([]binding{
		{keys: "right l tab ]", hint: "next section", off: n < 2, do: act(func() { turn(1) })},
		{keys: "left h shift+tab [", off: n < 2, do: act(func() { turn(-1) })},
		{keys: "/", hint: "search", do: act(func() {
			from := s.top
			v.m.footer.read("search", func(text string) {
				v.query = strings.ToLower(text)
				v.seek(from, 1)
			})
		})},
		{keys: "n", hint: "next", off: v.query == "", do: act(func() { v.seek(v.found+1, 1) })},
		{keys: "N", off: v.query == "", do: act(func() { v.seek(v.found-1, -1) })},
	}, v.extra, motions(v.height, func(by int) {
		s.top = clamp(s.top+by, 0, v.lastTop)
		s.atEnd = by > 0 && s.top == v.lastTop
	}))
}

// sectionTabs draws the sections' titles. It drops the first ones if the open section's would not fit.
func (v *viewer) sectionTabs(width int) string {
	var tabs []string
	for i, s := range v.sections {
		tabs = append(tabs, pick(i == v.at, accent.Bold(true).Render("["+s.title+"]"), dim.Render(" "+s.title+" ")))
	}
	from := 0
	for from < v.at && widthOf(strings.Join(tabs[from:v.at+1], " ")) > width-3 {
		from++
	}
	return pick(from > 0, "…", " ") + strings.Join(tabs[from:], " ")
}

func (v *viewer) draw(width, height int, _ bool) (rows []string) {
	s := v.sections[v.at]
	if len(v.sections) > 1 {
		rows = append(rows, v.sectionTabs(width))
	}
	v.height = height - len(rows)
	fold := func(line string) []string { return wrapIndented(v.m.loop.relative(line), width-2) }
	room := v.height
	for v.lastTop = len(s.lines); v.lastTop > 0; v.lastTop-- {
		room -= len(fold(s.lines[v.lastTop-1]))
		if room < 0 {
			break
		}
	}
	v.lastTop = clamp(v.lastTop, 0, len(s.lines)-1)
	s.top = pick(s.atEnd, v.lastTop, min(s.top, v.lastTop))
	for i := s.top; i < len(s.lines) && len(rows) < height; i++ {
		for _, row := range fold(s.lines[i]) {
			if v.query != "" && v.matches(row) {
				row = highlight(colour.Drop(row), v.query, plain)
			}
			rows = append(rows, " "+row)
		}
	}
	return rows[:min(len(rows), height)]
}
