package tui

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/logline"
)

const keptRounds = 50

// loopState is what the loop has reported about itself. It draws the top of the screen.
type loopState struct {
	// status has the picked operator in the place of the first.
	status api.Status
	// picked names the operator whose log is shown and whose mode the keys change. It is empty for the first.
	picked string
	// rounds are the reloads that have ended, oldest first.
	rounds []*api.Round
	// savePending is set from a save until a reload succeeds. That may be a later reload, which lists no files.
	savePending bool
	// folded is the text of a problem that the user has shrunk to one line. A different problem is shown in full.
	folded string
	// source is the file in which the picked operator was last paused.
	source pausedSource
}

// addRound records a reload that has ended, and reports whether it brought a save to the operator.
func (l *loopState) addRound(r *api.Round) (saveApplied bool) {
	if r.Outcome != api.RoundSuperseded {
		l.rounds = append(l.rounds[max(0, len(l.rounds)-keptRounds+1):], r)
	}
	saved := l.savePending || len(r.Files) > 0
	l.savePending = saved && r.Outcome != api.RoundSucceeded
	return saved && !l.savePending
}

// setStatus takes a new status. If the picked operator has gone, the first is picked.
func (l *loopState) setStatus(s api.Status) {
	if s.CheckOperator(l.picked) != nil {
		l.picked = ""
	}
	l.status = s.For(l.picked)
	l.source.follow(l.status.Debug)
}

// pickNext picks the operator after the picked one.
func (l *loopState) pickNext() {
	names := l.status.Names()
	next := (max(0, slices.Index(names, l.picked)) + 1) % len(names)
	l.picked = pick(next == 0, "", names[next])
	l.setStatus(l.status)
}

// worst returns the status with the operator that most needs attention in the place of the first.
func (l *loopState) worst() api.Status {
	for _, state := range []api.OperatorState{api.Crashed, api.Unready, api.Stopped, api.Paused, api.Starting} {
		if i := slices.IndexFunc(l.status.Operators, func(o api.NamedOperator) bool { return o.State == state }); i >= 0 {
			return l.status.For(l.status.Operators[i].Name)
		}
	}
	return l.status
}

// verdict says whether the operators run the code that was last saved.
func (l *loopState) verdict() string {
	s := l.worst()
	o := s.Operator
	stale := func(why string) string { return warn.Bold(true).Render("▲ STALE") + " " + why }
	switch {
	case s.Round != nil && o.Build == "", o.State == "":
		return spinner() + strong.Render(" starting")
	case s.Round != nil:
		return spinner() + strong.Render(" reloading")
	case o.State == api.Crashed:
		return bad.Bold(true).Render("✗ CRASHED")
	case o.State == api.Unready:
		return bad.Bold(true).Render("✗ NOT READY")
	case o.State == api.Stopped, o.Build == "" && s.Problem != nil:
		return bad.Bold(true).Render("✗ NOT RUNNING")
	case s.Debug.Panic != "":
		return bad.Bold(true).Render("✗ PANICKED")
	case !o.Stale && o.State == api.Starting:
		return warn.Render("○") + strong.Render(" starting")
	case !o.Stale:
		return good.Bold(true).Render("✓ up to date")
	case s.Problem != nil && s.Problem.Stage != api.StageDebugger:
		return stale("until the error is fixed")
	case s.Paused:
		return stale("until r or p")
	case s.Held:
		return stale("until the scenarios end")
	case s.Count(func(o api.NamedOperator) bool { return o.Mode == config.ModeDebug }) > 0:
		return stale("until r, or the editor continues")
	}
	return stale("not the code on disk")
}

func (l *loopState) header(width int) []string {
	s := l.status
	var build, cluster, mode string
	if s.Operator.Build != "" {
		build = dim.Render("build ") + clean(s.Operator.Build) + " " + dim.Render(clean(string(s.Operator.State)))
	}
	if s.Mode != "" {
		mode = pick(s.Mode == config.ModeDebug, special, accent).Bold(true).Render(clean(string(s.Mode))) + dim.Render(" mode")
		mode += pick(s.Mode == config.ModePod, dim.Render(", by "+clean(string(s.Reload))), "")
		mode += pick(s.DebugInPod, dim.Render(", in the pod"), "")
		cluster = dim.Render(clean(string(s.Cluster.Provider))+" cluster ") + clean(s.Cluster.Name)
	}
	var flags string
	if s.Paused {
		flags = warn.Bold(true).Render("watching paused")
	}
	if s.Profile != "" {
		flags = dotted(flags, "profile "+clean(s.Profile))
	}
	if s.BuiltFor != "" {
		flags = dotted(flags, "built for "+clean(s.BuiltFor))
	}
	name := strong.Render(cut(clean(filepath.Base(s.Project)), 20)) + " "
	state, place := " "+dotted(l.verdict(), build), dotted(mode, flags, cluster)
	rows := []string{spread(state, name, width), " " + place}
	if widthOf(state+place+name)+8 <= width {
		rows = []string{spread(state, dotted(place, name), width)}
	}
	if len(s.Operators) > 1 {
		rows = append(rows, l.operators())
	}
	if s.Debug.Address != "" {
		d := s.Debug
		d.File = l.relative(d.File)
		text := wrap(clean(d.String()), width-12)
		for i, row := range text[:min(2, len(text))] {
			label := special.Render(pick(i == 0, "◆ debugger ", "           "))
			rows = append(rows, " "+label+pick(d.Paused || d.Waiting, strong, plain).Render(row))
		}
	}
	return rows
}

// operators draws the name, state and mode of each operator, with the picked one marked.
func (l *loopState) operators() (row string) {
	for _, o := range l.status.Operators {
		style := pick(o.State == api.Running, good, pick(o.State == api.Crashed || o.State == api.Unready, bad, warn))
		name := " " + clean(o.Name) + " "
		if o.Name == cmp.Or(l.picked, config.FirstOperator) {
			name = inverse.Bold(true).Render("[" + clean(o.Name) + "]")
		}
		row += " " + name + " " + style.Render(clean(string(o.State))) + dim.Render(", "+clean(o.Mode.Spelled(o.DebugInPod)))
	}
	return row
}

// relative removes the project's folder from the paths in text.
func (l *loopState) relative(text string) string {
	if l.status.Project == "" {
		return text
	}
	return strings.ReplaceAll(text, l.status.Project+"/", "")
}

var position = regexp.MustCompile(`[\w./@+-]+\.(?:go|ya?ml):\d+(?::\d+)?`)

// excerpt returns the most useful lines of a problem's output. For a crash it also returns the file and
// line of the first frame in the project, or else of the first frame outside Go's runtime.
func (l *loopState) excerpt(p *api.Problem) (lines []string, place string) {
	lines = strings.Split(strings.TrimSpace(p.Output), "\n")
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" || strings.HasPrefix(line, "# ") })
	if p.Stage != api.StageOperator {
		return lines, ""
	}
	crash := slices.IndexFunc(lines, logline.StartsCrash)
	if crash < 0 {
		// The operator's last lines usually say why it exited.
		return lines[max(0, len(lines)-4):], ""
	}
	lines = lines[crash:]
	for _, line := range lines {
		if at := position.FindString(line); at != "" && l.relative(line) != line {
			return lines, position.FindString(l.relative(line))
		} else if place == "" && !strings.Contains(at, "runtime/") {
			place = at
		}
	}
	return lines, place
}

// banner draws the current problem in at most height rows, or only the headline if brief is set.
func (l *loopState) banner(width, height int, brief bool) []string {
	p := l.status.Problem
	if p == nil {
		return nil
	}
	style, sign := bad, "✗ "
	if p.Stage == api.StageDebugger {
		style, sign = warn, "▲ "
	}
	lines, place := l.excerpt(p)
	var rows []string
	for _, row := range wrap(sign+clean(l.relative(p.Message))+pick(place != "", " at "+clean(place), ""), width-4) {
		rows = append(rows, style.Bold(true).Reverse(true).Render(" "+row+" "))
	}
	if brief || l.folded == p.Error() {
		return []string{style.Render("┃") + rows[0]}
	}
	for _, line := range lines[:min(len(lines), height)] {
		for _, row := range wrap(prefix(clean(l.relative(line)), 1000), width-4) {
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

func (l *loopState) toggleFold() {
	text := l.status.Problem.Error()
	l.folded = pick(l.folded == text, "", text)
}
