package api

import (
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Request asks the loop to bring the operator up to date with the disk.
type Request struct {
	// Mode and Reload, where set, replace the present ones. Reload is for all operators. Mode is for the one that
	// Operator names, or else for the first, and Wait goes with it.
	Operator string        `json:"operator,omitempty"`
	Mode     config.Mode   `json:"mode,omitempty"`
	Reload   config.Reload `json:"reload,omitempty"`
	Wait     bool          `json:"wait,omitempty"`
	// Pod goes with debug mode, which then runs in the operator's pod.
	Pod bool `json:"pod,omitempty"`
	// Force applies every object again, tries again what failed, and restarts an operator that
	// is out of date even while it is being debugged.
	Force bool `json:"force,omitempty"`
	// Confirm applies a change that loses data, such as a CRD that strips stored fields.
	Confirm bool `json:"confirm,omitempty"`
}

// Moves reports whether the request asks for another mode than the one that the status has for its operator.
func (r Request) Moves(s Status) bool {
	now := s.For(r.Operator)
	return r.Mode != "" && (r.Mode != now.Mode || r.Pod != now.DebugInPod)
}

// The paths that devloop's commands use. Client has a method for each.
const (
	PathStatus = "/v1/status"
	PathEvents = "/v1/events"
	PathSync   = "/v1/sync"
	PathPause  = "/v1/pause"
	PathQuit   = "/v1/quit"
	PathJoin   = "/v1/join"
	PathLeave  = "/v1/leave"
	PathDetach = "/v1/detach"
	PathDown   = "/v1/down"
	PathUsage  = "/v1/usage"
)

// Usage is what a loop holds that cannot be seen from outside its process.
type Usage struct {
	Goroutines int `json:"goroutines"`
	// HeapBytes is what is left after a garbage collection.
	HeapBytes uint64 `json:"heapBytes"`
}

// EventType says which fields of an Event are set.
type EventType string

// The types of event, with the field that each sets.
const (
	EventRoundBegan EventType = "round-began" // Round
	EventRoundEnded EventType = "round-ended" // Round
	EventProgress   EventType = "progress"    // Text
	EventNotice     EventType = "notice"      // Text
	EventLog        EventType = "log"         // Text, a line from the operator
	EventProblem    EventType = "problem"     // Problem
	EventStatus     EventType = "status"      // Status
)

// Event is one line of `up --json`. The plain output and the TUI are drawn from events alone.
type Event struct {
	Time time.Time `json:"time"`
	// Type says what else is set: Round when a round begins or ends, Problem or Status for those types, and otherwise Text.
	Type EventType `json:"type"`
	Text string    `json:"text,omitempty"`
	// Operator names the further operator that wrote a log line. It is absent for the first.
	Operator string `json:"operator,omitempty"`
	// Earlier marks a log line from before the loop started.
	Earlier bool     `json:"earlier,omitempty"`
	Round   *Round   `json:"round,omitempty"`
	Problem *Problem `json:"problem,omitempty"`
	Status  *Status  `json:"status,omitempty"`

	// Seq orders the events within the loop.
	Seq uint64 `json:"-"`
	// Warning marks a notice about the operator's behaviour, which whoever runs scenarios must see too.
	Warning bool `json:"-"`
}
