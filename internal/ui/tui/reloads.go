package tui

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// stroke draws n cells of a stage's bar. The kinds of work differ in shape as well as in colour.
func stroke(stage string, n int) string {
	style, cell := special, "▪"
	switch stage {
	case "build":
		style, cell = building, "■"
	case "start", "swap", "pod", "ko", "load":
		style, cell = good, "□"
	case "cluster", "ready":
		style, cell = accent, "▫"
	case "":
		style, cell = dim, "·"
	}
	return style.Render(strings.Repeat(cell, max(0, n)))
}

func roundSeconds(r *loop.Round) float64 {
	return pick(r.Outcome == "", time.Since(r.Began).Seconds(), r.Seconds)
}

func stageSeconds(r *loop.Round, s loop.Stage) float64 {
	return pick(s.Ended, s.Seconds, max(0, roundSeconds(r)-s.Began.Sub(r.Began).Seconds()))
}

// bar draws a round along a time axis of scale seconds. Of stages that overlap, it shows the one
// that ends last, since that is the one waited for.
func bar(r *loop.Round, scale float64, width int) string {
	total := roundSeconds(r)
	cells := clamp(int(total/scale*float64(width)+0.5), 1, width)
	var row, last string
	run := 0
	for i := range cells {
		at, name, latest := (float64(i)+0.5)/float64(cells)*total, "", 0.0
		for _, s := range r.Stages {
			from := s.Began.Sub(r.Began).Seconds()
			if to := from + stageSeconds(r, s); from <= at && at < to && to > latest {
				name, latest = s.Name, to
			}
		}
		if name != last {
			row, last, run = row+stroke(last, run), name, 0
		}
		run++
	}
	if total/scale*float64(width) > float64(width+1) {
		return row + stroke(last, run-1) + dim.Render("»")
	}
	return row + stroke(last, run) + stroke("", width-cells)
}

// legend names the stages with their times. Where room is short, the quickest go first.
func legend(r *loop.Round, width int) string {
	stages := slices.Clone(r.Stages)
	for len(stages) > 0 {
		var parts []string
		quickest := 0
		for i, s := range stages {
			parts = append(parts, stroke(s.Name, 1)+dim.Render(" "+clean(s.Name)+" "+ui.Seconds(stageSeconds(r, s))))
			if stageSeconds(r, s) < stageSeconds(r, stages[quickest]) {
				quickest = i
			}
		}
		if text := strings.Join(parts, " "); widthOf(text) <= width {
			return text
		}
		stages = slices.Delete(stages, quickest, quickest+1)
	}
	return ""
}

func outcomeSign(o loop.Outcome) string {
	switch o {
	case "":
		return spinner()
	case loop.Succeeded:
		return good.Render("✓")
	case loop.Failed:
		return bad.Render("✗")
	}
	return warn.Render("○")
}

// cause says why a round ran, by a file's name alone where room is short.
func cause(r *loop.Round, width int) string {
	text := r.Cause
	if len(r.Files) > 0 && widthOf(text) > width {
		text = path.Base(r.Files[0]) + pick(len(r.Files) > 1, fmt.Sprintf(" +%d", len(r.Files)-1), "")
	}
	return cut(clean(text), width)
}

// roundRows draws rounds, newest first, on one time axis. The first start, which may take minutes,
// does not set it.
func roundRows(rounds []*loop.Round, width int) (rows []string) {
	scale := 0.1
	for _, r := range rounds {
		if r.Number > 1 || len(rounds) == 1 {
			scale = max(scale, roundSeconds(r))
		}
	}
	roomy := width >= 110
	causeWidth, barWidth := pick(roomy, width/4, width*3/10), pick(roomy, width/5, width/6)
	for i, r := range slices.Backward(rounds) {
		style := pick(i == len(rounds)-1, strong, plain)
		row := " " + outcomeSign(r.Outcome) + dim.Render(fmt.Sprintf(" #%-*d ", len(fmt.Sprint(rounds[len(rounds)-1].Number)), r.Number)+pick(roomy, clock(r.Began)+" ", "")) +
			style.Render(fit(cause(r, causeWidth), causeWidth)+fmt.Sprintf("%6s ", ui.Seconds(roundSeconds(r)))) + bar(r, scale, barWidth) + "  "
		rows = append(rows, row+legend(r, width-widthOf(row)))
	}
	return rows
}

// reloads draws the round under way with its long stages, and the latest ones before it.
func (m *model) reloads(count int) []string {
	// The rounds that scenarios ask for would crowd out the saves.
	rounds := slices.DeleteFunc(slices.Clone(m.rounds), func(r *loop.Round) bool { return r.ByScenario() && r.Outcome == loop.Succeeded })
	now := m.status.Round
	if now != nil && (len(rounds) == 0 || rounds[len(rounds)-1].Number < now.Number) {
		rounds = append(rounds, now)
	}
	// The axis is the same however many of them there is room for.
	rows := roundRows(rounds[max(0, len(rounds)-m.reloadRows()):], m.width)
	if now == nil {
		return rows[:min(len(rows), count)]
	}
	const gaugeWidth = 20
	var steps []string
	for _, s := range now.Stages {
		if s.Ended || s.Detail == "" {
			continue
		}
		row := fmt.Sprintf("     %s%6s ", fit(clean(s.Name), 8), elapsed(s.Began))
		if s.Total > 0 {
			done := clamp(s.Done*gaugeWidth/s.Total, 0, gaugeWidth)
			row += stroke(s.Name, done) + stroke("", gaugeWidth-done) + " "
		}
		steps = append(steps, row+clean(s.Detail))
	}
	// The steps take the place of earlier rounds, so that the panes below stay where they are.
	rows = slices.Insert(rows, 1, steps...)
	return rows[:min(len(rows), max(count, 1+len(steps)))]
}

func (m *model) reloadRows() int { return clamp(m.height/8, 1, 6) }

// historyView lists all the rounds that are remembered.
type historyView struct {
	m *model
	scroller
}

func (h *historyView) title() string { return "Reloads" }

func (h *historyView) draw(width, height int, _ bool) []string {
	return h.window(roundRows(h.m.rounds, width), height)
}
