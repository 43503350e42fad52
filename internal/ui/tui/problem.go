package tui

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/golog"
	"github.com/devloop-k8s/devloop/internal/loop"
)

var position = regexp.MustCompile(`[\w./@+-]+\.(?:go|ya?ml):\d+(?::\d+)?`)

// gist returns the lines of a problem that matter most, and for a crash the place in the project.
func (m *model) gist(p *loop.Problem) (lines []string, place string) {
	lines = strings.Split(strings.TrimSpace(p.Output), "\n")
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" || strings.HasPrefix(line, "# ") })
	if p.Stage != loop.StageOperator {
		return lines, ""
	}
	crash := slices.IndexFunc(lines, golog.StartsCrash)
	if crash < 0 {
		// Its last words say why it left.
		return lines[max(0, len(lines)-4):], ""
	}
	lines = lines[crash:]
	for _, line := range lines {
		if at := position.FindString(line); at != "" && m.relative(line) != line {
			return lines, position.FindString(m.relative(line))
		} else if place == "" && !strings.Contains(at, "runtime/") {
			place = at
		}
	}
	return lines, place
}

// problem draws what is wrong, in at most height rows.
func (m *model) problem(height int) []string {
	p := m.status.Problem
	if p == nil {
		return nil
	}
	style, sign := bad, "✗ "
	if p.Stage == loop.StageDebugger {
		style, sign = warn, "▲ "
	}
	lines, place := m.gist(p)
	var rows []string
	for _, row := range wrap(sign+clean(m.relative(p.Message))+pick(place != "", " at "+clean(place), ""), m.width-4) {
		rows = append(rows, style.Bold(true).Reverse(true).Render(" "+row+" "))
	}
	if _, whole := m.overlay.(*viewer); whole || m.folded == p.Error() {
		return []string{style.Render("┃") + rows[0]}
	}
	for _, line := range lines[:min(len(lines), height)] {
		for _, row := range wrap(prefix(clean(m.relative(line)), 1000), m.width-4) {
			rows = append(rows, "   "+position.ReplaceAllStringFunc(row, func(at string) string { return strong.Render(at) }))
		}
	}
	if len(rows) > height {
		rows = append(rows[:max(1, height-1)], dim.Render("   … e shows all of it"))
	}
	for i, row := range rows {
		rows[i] = style.Render("┃") + row
	}
	return rows
}

func (m *model) openProblem() {
	p := m.status.Problem
	m.overlay = &viewer{m: m, name: fmt.Sprintf("Error (%s)", clean(p.Stage)), problem: true, sections: []*section{newSection("", m.relative(p.Error()))}}
}

func (m *model) foldProblem() {
	text := m.status.Problem.Error()
	m.folded = pick(m.folded == text, "", text)
}
