package tui

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// barCells draws n cells of a stage's bar. The kinds of work differ in shape as well as in colour.
func barCells(stage string, n int) string {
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

func roundSeconds(r *api.Round) float64 {
	return pick(r.Outcome == "", time.Since(r.Began).Seconds(), r.Seconds)
}

func stageSeconds(r *api.Round, s api.Stage) float64 {
	return pick(s.Ended, s.Seconds, max(0, roundSeconds(r)-s.Began.Sub(r.Began).Seconds()))
}

// bar draws a reload on a time axis of scale seconds. Where stages overlap, it shows the one that
// ends last, because the reload waits for that one.
func bar(r *api.Round, scale float64, width int) string {
	total := roundSeconds(r)
	cells := clamp(int(total/scale*float64(width)+0.5), 1, width)
	row := slices.Repeat([]string{barCells("", 1)}, width)
	for i := range cells {
		at, latest := (float64(i)+0.5)/float64(cells)*total, 0.0
		for _, s := range r.Stages {
			from := s.Began.Sub(r.Began).Seconds()
			if to := from + stageSeconds(r, s); from <= at && at < to && to > latest {
				row[i], latest = barCells(s.Name, 1), to
			}
		}
	}
	if total/scale*float64(width) > float64(width+1) {
		row[width-1] = dim.Render("»")
	}
	return strings.Join(row, "")
}

// legend names the stages with their times. If they do not fit, it drops the quickest.
func legend(r *api.Round, width int) string {
	stages := slices.Clone(r.Stages)
	for len(stages) > 0 {
		var parts []string
		quickest := 0
		for i, s := range stages {
			parts = append(parts, barCells(s.Name, 1)+dim.Render(" "+clean(s.Name)+" "+ui.Seconds(stageSeconds(r, s))))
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

func outcomeSign(o api.RoundOutcome) string {
	switch o {
	case "":
		return spinner()
	case api.RoundSucceeded:
		return good.Render("✓")
	case api.RoundFailed:
		return bad.Render("✗")
	}
	return warn.Render("○")
}

// cause says why a reload ran. If that does not fit, it gives only the name of a changed file.
func cause(r *api.Round, width int) string {
	text := r.Cause
	if len(r.Files) > 0 && widthOf(text) > width {
		text = path.Base(r.Files[0]) + pick(len(r.Files) > 1, fmt.Sprintf(" +%d", len(r.Files)-1), "")
	}
	return cut(clean(text), width)
}

// roundRows draws reloads, newest first, on one time axis. The axis ignores the first start,
// which may take minutes.
func roundRows(rounds []*api.Round, width int) (rows []string) {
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
		digits := len(fmt.Sprint(rounds[len(rounds)-1].Number))
		label := fmt.Sprintf(" #%-*d ", digits, r.Number) + pick(roomy, clock(r.Began)+" ", "")
		summary := fit(cause(r, causeWidth), causeWidth) + fmt.Sprintf("%6s ", ui.Seconds(roundSeconds(r)))
		row := " " + outcomeSign(r.Outcome) + dim.Render(label) + style.Render(summary) + bar(r, scale, barWidth) + "  "
		rows = append(rows, row+legend(r, width-widthOf(row)))
	}
	return rows
}

// reloads draws the running reload with the progress of its stages, and the ones before it: count rows
// in all, unless the stages need more. The time axis fits the last recent reloads, whatever count is.
func (l *loopState) reloads(recent, width, count int) []string {
	// Hide the reloads that scenarios asked for, which would push those of saves off the screen.
	hidden := func(r *api.Round) bool { return r.ByScenario() && r.Outcome == api.RoundSucceeded }
	rounds := slices.DeleteFunc(slices.Clone(l.rounds), hidden)
	now := l.status.Round
	if now != nil && (len(rounds) == 0 || rounds[len(rounds)-1].Number < now.Number) {
		rounds = append(rounds, now)
	}
	rows := roundRows(rounds[max(0, len(rounds)-recent):], width)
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
			row += barCells(s.Name, done) + barCells("", gaugeWidth-done) + " "
		}
		steps = append(steps, row+clean(s.Detail))
	}
	// The steps take the place of earlier reloads, so that the panes below stay where they are.
	rows = slices.Insert(rows, 1, steps...)
	return rows[:min(len(rows), max(count, 1+len(steps)))]
}

// history draws the last keptRounds reloads.
func (l *loopState) history(width int) []string { return roundRows(l.rounds, width) }
