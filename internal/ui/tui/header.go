package tui

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// verdict answers whether the code that was just saved is the code that runs.
func (m *model) verdict() string {
	s, o := m.status, m.status.Operator
	stale := func(why string) string { return warn.Bold(true).Render("▲ STALE") + " " + why }
	switch {
	case s.Round != nil && o.Build == "", o.State == "":
		return spinner() + strong.Render(" starting")
	case s.Round != nil:
		return spinner() + strong.Render(" reloading")
	case o.State == deploy.Crashed, o.State == deploy.Unready, o.State == deploy.Stopped, o.Build == "" && s.Problem != nil:
		return bad.Bold(true).Render("✗ " + pick(o.State == deploy.Crashed, "CRASHED", pick(o.State == deploy.Unready, "NOT READY", "NOT RUNNING")))
	case s.Debug.Panic != "":
		return bad.Bold(true).Render("✗ PANICKED")
	case !o.Stale && o.State == deploy.Starting:
		return warn.Render("○") + strong.Render(" starting")
	case !o.Stale:
		return good.Bold(true).Render("✓ up to date")
	case s.Problem != nil && s.Problem.Stage != loop.StageDebugger:
		return stale("until the error is fixed")
	case s.Paused:
		return stale("until r or p")
	case s.Held:
		return stale("until the scenarios end")
	case s.Mode == config.ModeDebug:
		return stale("until r, or the editor detaches")
	}
	return stale("not the code on disk")
}

func (m *model) header() []string {
	s := m.status
	var build, cluster, mode string
	if s.Operator.Build != "" {
		build = dim.Render("build ") + clean(s.Operator.Build) + " " + dim.Render(clean(string(s.Operator.State)))
	}
	if s.Mode != "" {
		mode = pick(s.Mode == config.ModeDebug, special, accent).Bold(true).Render(clean(string(s.Mode))) + dim.Render(" mode")
		mode += pick(s.Mode == config.ModePod, dim.Render(", by "+clean(string(s.Reload))), "")
		cluster = dim.Render(clean(string(s.Cluster.Provider))+" cluster ") + clean(s.Cluster.Name)
	}
	var flags string
	if s.Paused {
		flags = warn.Bold(true).Render("watching paused")
	}
	if s.Profile != "" {
		flags = dotted(flags, "profile "+clean(s.Profile))
	}
	name := strong.Render(cut(clean(filepath.Base(s.Project)), 20)) + " "
	state, place := " "+dotted(m.verdict(), build), dotted(mode, flags, cluster)
	rows := []string{spread(state, name, m.width), " " + place}
	if widthOf(state+place+name)+8 <= m.width {
		rows = []string{spread(state, dotted(place, name), m.width)}
	}
	if s.Debug.Address != "" {
		d := s.Debug
		d.File = m.relative(d.File)
		text := wrap(clean(d.String()), m.width-12)
		for i, row := range text[:min(2, len(text))] {
			rows = append(rows, " "+special.Render(pick(i == 0, "◆ debugger ", "           "))+pick(d.Paused || d.Waiting, strong, plain).Render(row))
		}
	}
	return rows
}

// relative shortens the paths in text that are inside the project.
func (m *model) relative(text string) string {
	if m.status.Project == "" {
		return text
	}
	return strings.ReplaceAll(text, m.status.Project+"/", "")
}

var position = regexp.MustCompile(`[\w./@+-]+\.(?:go|ya?ml):\d+(?::\d+)?`)

// gist returns the lines of a problem that matter most, and for a crash the place in the project.
func (m *model) gist(p *loop.Problem) (lines []string, place string) {
	lines = strings.Split(strings.TrimSpace(p.Output), "\n")
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" || strings.HasPrefix(line, "# ") })
	if p.Stage != loop.StageOperator {
		return lines, ""
	}
	crash := slices.IndexFunc(lines, startsCrash)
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
