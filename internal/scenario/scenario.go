// Package scenario finds, selects and runs a project's e2e scenarios. It lives in the client's
// process, asks the loop for namespaces and holds, and prints nothing: views draw its events.
//
// A package whose tests import the e2e library runs as one process, and each of its tests asks the
// loop for a namespace. Any other Go test, and a command, gets a process and a namespace from here.
package scenario

import (
	"cmp"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
)

// DefaultTimeout is the time that a scenario may take unless its configuration gives another.
const DefaultTimeout = 10 * time.Minute

// Kind says how a scenario is run.
type Kind string

// The kinds.
const (
	// Library is a Go test in a package that uses the e2e library.
	Library Kind = "library"
	// Plain is any other Go test.
	Plain   Kind = "go"
	Command Kind = "command"
)

// Scenario is a top-level Go test, or a command.
type Scenario struct {
	// ID is unique in the project, and the same in every checkout.
	ID string `json:"id"`
	// Name is for people: "scale-up" for TestScaleUp. Where several share one, "package:" comes first.
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Test is the function's name, or the command's configured one.
	Test string `json:"test"`
	// Package is Dir relative to the operator's module. It is empty for a command.
	Package string   `json:"package,omitempty"`
	Dir     string   `json:"dir"`
	File    string   `json:"file,omitempty"`
	Line    int      `json:"line,omitempty"`
	Labels  []string `json:"labels,omitempty"`
	// Only narrows a Go test to the subtests that match one of these globs. Select sets it.
	Only []string `json:"only,omitempty"`

	// source is the entry of the configuration that it comes from.
	source *config.Scenarios
}

func (s Scenario) timeout() time.Duration { return cmp.Or(s.source.Timeout, DefaultTimeout) }

// EventType says what an Event tells.
type EventType string

// The types of event, with the fields that each sets. In each iteration, every scenario has
// one result; before that it may run, once for each namespace that it gets.
const (
	EventCompiling EventType = "compiling" // Text, the package
	// EventStarted says that the operator matches the disk, and is held.
	EventStarted  EventType = "started"  // Round
	EventRunning  EventType = "running"  // Scenario, Name, Namespace
	EventOutput   EventType = "output"   // Scenario, Name, Text, one line
	EventResult   EventType = "result"   // Scenario, Name, Result
	EventDebugger EventType = "debugger" // Scenario, Name, Address
	// EventPaused says that the operator has stopped in the debugger, or has gone on.
	EventPaused EventType = "paused" // Paused
	EventNotice EventType = "notice" // Text
)

// Event is a step of a run.
type Event struct {
	Time time.Time
	Type EventType
	// Scenario is a Scenario's ID, and Name its name, followed by the subtest's if there is one.
	Scenario, Name string
	Text           string
	Namespace      string
	// Address is where the debugger waits for an editor.
	Address string
	Paused  bool
	// Round is the number of the loop's latest round.
	Round  int
	Result *Result
}
