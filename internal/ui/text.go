// Package ui holds the views of a loop's events: plain lines and JSON. The TUI is in tui.
package ui

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// Inert spells out the control characters in text, but for tabs and line ends, so that a terminal
// shows them and does not obey them.
func Inert(text string) string {
	dangerous := func(r rune) bool {
		return unicode.IsControl(r) && r != '\t' && r != '\n' || r == utf8.RuneError || unicode.Is(unicode.Bidi_Control, r)
	}
	if !strings.ContainsFunc(text, dangerous) {
		return text
	}
	var safe strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if dangerous(r) {
			safe.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// Seconds is a duration with no more precision than a person can use.
func Seconds(s float64) string {
	switch {
	case s < 0.995:
		return fmt.Sprintf("%.2fs", s)
	case s < 59.95:
		return fmt.Sprintf("%.1fs", s)
	}
	return fmt.Sprintf("%dm%02ds", int(s+0.5)/60, int(s+0.5)%60)
}

// stageTimes lists how long each stage of a round took.
func stageTimes(r *loop.Round) string {
	var parts []string
	for _, stage := range r.Stages {
		if stage.Ended {
			parts = append(parts, stage.Name+" "+Seconds(stage.Seconds))
		}
	}
	return strings.Join(parts, ", ")
}

var readyWords = map[string]string{"log": "its workers have started", "probe": "its readiness probe passes", "process": "its process is alive"}

// describeOperator says what runs, and how that is known.
func describeOperator(o loop.Operator) string {
	text := string(o.State)
	if o.Build != "" {
		text += ", build " + o.Build
	}
	if o.State == deploy.Running {
		text += " (" + readyWords[o.ReadyBy] + ")"
	}
	if o.Stale && o.Build != "" {
		text += "; STALE: not the code on disk"
	}
	return text
}

func describeMode(s loop.Status) string {
	if s.Mode == config.ModePod {
		return fmt.Sprintf("%s, reloading by %s", s.Mode, s.Reload)
	}
	return string(s.Mode)
}

func indent(text, by string) string { return by + strings.ReplaceAll(text, "\n", "\n"+by) }
