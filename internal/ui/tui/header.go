package tui

import (
	"path/filepath"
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
