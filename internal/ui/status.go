package ui

import (
	"fmt"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/loop"
)

// Status describes a status for a person.
func Status(s loop.Status) string {
	var text strings.Builder
	row := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-10s%s\n", label, Inert(fmt.Sprintf(format, args...)))
	}
	switch {
	case !s.Running:
		row("loop", "not running; start it with `devloop up`")
	case s.Paused:
		row("loop", "running, pid %d; watching is paused", s.PID)
	default:
		row("loop", "running, pid %d", s.PID)
	}
	if s.Cluster.Name == "" {
		row("cluster", "none")
	} else {
		row("cluster", "%s (%s)", s.Cluster.Name, s.Cluster.Provider)
	}
	if s.Running {
		row("mode", "%s", describeMode(s))
		row("operator", "%s", describeOperator(s.Operator))
	}
	if s.Debug.Address != "" {
		row("debugger", "%s", s.Debug)
	}
	if r := s.Round; r != nil {
		row("now", "#%d %s, for %s", r.Number, r.Cause, Seconds(time.Since(r.Began).Seconds()))
	} else if r := s.Last; r != nil {
		row("last", "#%d %s: %s after %s", r.Number, r.Cause, r.Outcome, Seconds(r.Seconds))
	}
	for _, kept := range s.Kept {
		row("kept", "%s, in namespace %s", kept.Scenario, kept.Namespace)
	}
	if s.Problem != nil {
		row("problem", "%s", describeProblem(s.Problem))
	}
	return text.String()
}

// StatusLine is the one line that says what runs after a reload or a switch.
func StatusLine(s loop.Status) string {
	line := fmt.Sprintf("operator %s; mode %s", describeOperator(s.Operator), describeMode(s))
	if s.Debug.Address != "" {
		line += "; debugger at " + s.Debug.Address
	}
	return line
}
