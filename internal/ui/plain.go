package ui

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/doctor"
)

// View shows one event.
type View func(api.Event)

// JSON writes each event as one line of JSON.
func JSON(out io.Writer) View {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(e api.Event) { _ = encoder.Encode(e) }
}

// Plain writes events as lines for a person. The operator's own lines are prefixed with "| ", and those of a
// further operator with its name too.
func Plain(out io.Writer) View {
	return func(e api.Event) {
		if line := plainLine(e); line != "" {
			Linef(out, "%s %s", e.Time.Local().Format(time.TimeOnly), line)
		}
	}
}

func plainLine(e api.Event) string {
	switch e.Type {
	case api.EventLog:
		if !e.Earlier {
			return strings.TrimPrefix(e.Operator+" | ", " ") + e.Text
		}
	case api.EventProgress:
		return "  " + e.Text
	case api.EventNotice:
		return "note: " + e.Text
	case api.EventProblem:
		if e.Problem.Stage == api.StageDebugger {
			return "note: " + e.Problem.Message
		}
		return "error: " + describeProblem(e.Problem)
	case api.EventRoundBegan:
		return fmt.Sprintf("#%d %s", e.Round.Number, e.Round.Cause)
	case api.EventRoundEnded:
		line := fmt.Sprintf("#%d %s after %s", e.Round.Number, e.Round.Outcome, Seconds(e.Round.Seconds))
		var times []string
		for _, stage := range e.Round.Stages {
			if stage.Ended {
				times = append(times, stage.Name+" "+Seconds(stage.Seconds))
			}
		}
		if len(times) > 0 {
			line += " (" + strings.Join(times, ", ") + ")"
		}
		if e.Round.Outcome != api.RoundSuperseded && e.Round.Outcome != api.RoundInterrupted {
			line += ": operator " + describeOperator(*e.Round.Operator)
			for _, o := range further(e.Round.Operators) {
				line += "; " + o.Name + " " + describeOperator(o.Operator)
			}
		}
		return line
	}
	return ""
}

func describeProblem(p *api.Problem) string {
	if p.Output == "" {
		return p.Message
	}
	return p.Message + "\n" + indent(p.Output, "    ")
}

// Status describes a status for a person.
func Status(s api.Status) string {
	var text strings.Builder
	row := func(label, format string, args ...any) { Linef(&text, "%-10s%s", label, fmt.Sprintf(format, args...)) }
	linker := func(notPatched string) {
		if notPatched != "" {
			row("linker", "saves use the stock linker: %s", notPatched)
		}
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
		linker(s.NotPatched)
	}
	if s.Debug.Address != "" {
		row("debugger", "%s", s.Debug)
	}
	for _, o := range further(s.Operators) {
		row(o.Name+" ", "%s", describeRunning(s.For(o.Name)))
		if o.NotPatched != s.NotPatched {
			linker(o.NotPatched)
		}
		if o.Debug.Address != "" {
			row("debugger", "%s", o.Debug)
		}
	}
	if r := s.Round; r != nil {
		row("now", "#%d %s, for %s", r.Number, r.Cause, Seconds(time.Since(r.Began).Seconds()))
	} else if r := s.Last; r != nil {
		row("last", "#%d %s: %s after %s", r.Number, r.Cause, r.Outcome, Seconds(r.Seconds))
	}
	for _, run := range s.Runs {
		row("test run", "%s", RunProgress(run))
		for _, now := range run.Running {
			row("  running", "%s, for %s", OneLine(now.Scenario), Seconds(time.Since(now.Began).Seconds()))
		}
		for _, ended := range run.Ended {
			if ended.Outcome == api.Failed {
				row("  failed", "%s", OneLine(ended.Scenario))
			}
		}
	}
	for _, kept := range s.Kept {
		row("kept", "%s, in namespace %s", OneLine(kept.Scenario), kept.Namespace)
	}
	if s.Problem != nil {
		row("problem", "%s", describeProblem(s.Problem))
	}
	return text.String()
}

// RunProgress says how far a test run has come.
func RunProgress(r api.RunStatus) string {
	done := r.Passed + r.Failed + r.Skipped
	text := fmt.Sprint(done)
	// The loop counts each subtest that has its own namespace, and the total may not.
	if r.Total > 0 && r.Total >= done+len(r.Running) {
		text += fmt.Sprint(" of ", r.Total)
	}
	text += " done" + count(r.Failed, "failed") + count(r.Skipped, "skipped") + ", " + Seconds(time.Since(r.Began).Seconds())
	if r.PID != 0 {
		text += fmt.Sprintf(" (pid %d)", r.PID)
	}
	return text
}

// further returns the operators after the first.
func further(all []api.NamedOperator) []api.NamedOperator { return all[min(1, len(all)):] }

// StatusLine says what runs after a reload or a switch, in one line for each operator.
func StatusLine(s api.Status) string {
	text := "operator " + describeRunning(s)
	for _, o := range further(s.Operators) {
		text += "\n" + o.Name + " " + describeRunning(s.For(o.Name))
	}
	return text
}

// describeRunning says how the status's operator is, and where it runs.
func describeRunning(s api.Status) string {
	line := fmt.Sprintf("%s; mode %s", describeOperator(s.Operator), describeMode(s))
	if s.Debug.Address != "" {
		line += "; debugger at " + s.Debug.Address
	}
	return line
}

var readyWords = map[string]string{"log": "its workers have started", "probe": "its readiness probe passes", "process": "its process is alive"}

// describeOperator gives the operator's state and build, and how devloop knows that it is ready.
func describeOperator(o api.Operator) string {
	text := string(o.State)
	if o.Build != "" {
		text += ", build " + o.Build
	}
	if o.State == api.Running {
		text += " (" + readyWords[o.ReadyBy] + ")"
	}
	if o.Patched {
		text += ", patched"
	}
	if o.Stale && o.Build != "" {
		text += "; STALE: not the code on disk"
	}
	return text
}

func describeMode(s api.Status) string {
	text := s.Mode.Spelled(s.DebugInPod)
	if s.Mode == config.ModePod {
		text = fmt.Sprintf("%s, reloading by %s", s.Mode, s.Reload)
	}
	if s.BuiltFor != "" {
		text += ", built for " + s.BuiltFor
	}
	return text
}

var checkWords = map[doctor.Status]string{doctor.OK: "ok", doctor.Warning: "WARN", doctor.Failed: "FAIL"}

// Doctor writes a line for each check, and its remedy below it.
func Doctor(out io.Writer, report doctor.Report) {
	for _, c := range report.Checks {
		Linef(out, "%-5s %-14s %s", checkWords[c.Status], c.Name, strings.Join(strings.Fields(c.Detail), " "))
		if c.Remedy != "" {
			Linef(out, "%20s %s", "remedy:", c.Remedy)
		}
	}
}
