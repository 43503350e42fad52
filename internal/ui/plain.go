package ui

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/devloop-k8s/devloop/internal/loop"
)

// View shows one event.
type View func(loop.Event)

// JSON writes each event as one line of JSON.
func JSON(out io.Writer) View {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(e loop.Event) { _ = encoder.Encode(e) }
}

// Plain writes events as lines for a person. The operator's own lines are behind a bar.
func Plain(out io.Writer) View {
	return func(e loop.Event) {
		if line := plainLine(e); line != "" {
			_, _ = fmt.Fprintln(out, e.Time.Local().Format(time.TimeOnly), Inert(line))
		}
	}
}

func plainLine(e loop.Event) string {
	switch e.Type {
	case loop.EventLog:
		if !e.Earlier {
			return "| " + e.Text
		}
	case loop.EventProgress:
		return "  " + e.Text
	case loop.EventNotice:
		return "note: " + e.Text
	case loop.EventProblem:
		if e.Problem.Stage == loop.StageDebugger {
			return "note: " + e.Problem.Message
		}
		return "error: " + describeProblem(e.Problem)
	case loop.EventRoundBegan:
		return fmt.Sprintf("#%d %s", e.Round.Number, e.Round.Cause)
	case loop.EventRoundEnded:
		line := fmt.Sprintf("#%d %s after %s", e.Round.Number, e.Round.Outcome, Seconds(e.Round.Seconds))
		if times := stageTimes(e.Round); times != "" {
			line += " (" + times + ")"
		}
		if e.Round.Outcome != loop.Superseded && e.Round.Outcome != loop.Interrupted {
			line += ": operator " + describeOperator(*e.Round.Operator)
		}
		return line
	}
	return ""
}

func describeProblem(p *loop.Problem) string {
	if p.Output == "" {
		return p.Message
	}
	return p.Message + "\n" + indent(p.Output, "    ")
}
