package deploy

import (
	"time"

	"github.com/devloop-k8s/devloop/internal/debug"
)

// State is the operator's condition, in one word.
type State string

// The states.
const (
	Stopped  State = "stopped"
	Starting State = "starting"
	// Running means that the reported build is the one that runs, and is ready for work.
	Running State = "running"
	// Unready means that it runs but has not become ready in good time.
	Unready State = "unready"
	Crashed State = "crashed"
	// Waiting and Paused are the debugger's doing.
	Waiting State = "waiting"
	Paused  State = "paused"
)

// Health is what is known of the operator.
type Health struct {
	State State
	// Build is the SHA-256 of its binary.
	Build string
	// Run counts the starts under one supervisor.
	Run int
	// Pod is empty on the host, and PID is 0 in a pod.
	Pod string
	PID int
	// ReadyBy is the evidence for Running: "log", "probe" or "process".
	ReadyBy string
	// Fault explains Unready, Crashed, and a pause at a panic.
	Fault *OperatorError
	// Debug is set in debug mode.
	Debug *debug.State
	// Webhooks is whether the operator serves any.
	Webhooks bool
}

// OperatorError says that the right build was started, but is not working.
type OperatorError struct {
	Reason string
	// Output is the end of what the operator wrote.
	Output []string
}

func (e *OperatorError) Error() string { return e.Reason }

// LogLine is a line of the operator's output.
type LogLine struct {
	Time time.Time
	Text string
	// Earlier marks a line written before the loop was listening.
	Earlier bool
}
