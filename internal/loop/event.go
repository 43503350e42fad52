package loop

import (
	"time"
)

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

// Event is one line of `up --json`. Every view is drawn from these alone.
type Event struct {
	Time time.Time `json:"time"`
	Type EventType `json:"type"`
	Text string    `json:"text,omitempty"`
	// Earlier marks a log line from before the loop started.
	Earlier bool     `json:"earlier,omitempty"`
	Round   *Round   `json:"round,omitempty"`
	Problem *Problem `json:"problem,omitempty"`
	Status  *Status  `json:"status,omitempty"`

	seq uint64
	// warning marks a notice about the operator's behaviour, which whoever runs scenarios must see too.
	warning bool
}
