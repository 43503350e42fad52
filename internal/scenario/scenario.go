// Package scenario finds a project's e2e tests and runs them: once, after each edit, or repeatedly under
// injected faults. It runs in the client's process, asks the loop for namespaces and holds, and prints
// nothing: views show its events.
//
// A package whose tests import the e2e library runs as one process, and each of its tests asks the loop
// for a namespace. Every other Go test, and every command, gets its own process and namespace from this package.
package scenario

import (
	"cmp"
	"fmt"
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

// Scenario is a top-level Go test, fuzz test or example, or a command.
type Scenario struct {
	// ID is unique in the project, and the same in every checkout.
	ID string `json:"id"`
	// Name is for people: "scale-up" for TestScaleUp. A name that is not unique gets the prefix "package:".
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Test is the function's name, or the command's configured name.
	Test string `json:"test"`
	// Package is Dir relative to the operator's module. It is empty for a command.
	Package string   `json:"package,omitempty"`
	Dir     string   `json:"dir"`
	File    string   `json:"file,omitempty"`
	Line    int      `json:"line,omitempty"`
	Labels  []string `json:"labels,omitempty"`
	// Variant numbers, from 1, the entries of the configuration that run this test with different settings.
	// It is 0 if there is only one. Otherwise Name ends in "#" and the number, and from 2 on so does ID.
	Variant int `json:"variant,omitempty"`
	// Only narrows a Go test to the subtests that match one of these globs.
	Only []string `json:"only,omitempty"`

	// source is the entry of the configuration that defines the scenario.
	source *config.Scenarios
	// packageTests names all the tests of its package.
	packageTests []string
	// mainOnly marks the TestMain of a package that has no tests, which may do the testing itself.
	mainOnly bool
}

// framed reports whether the scenario's process prints frames. If not, its exit status is its only result.
func (s Scenario) framed() bool { return s.Kind != Command && !s.mainOnly }

// variantSuffix distinguishes later variants from the first, in the ID and in the loop's records.
func (s Scenario) variantSuffix() string {
	if s.Variant < 2 {
		return ""
	}
	return fmt.Sprint("#", s.Variant)
}

func (s Scenario) timeout() time.Duration { return cmp.Or(s.source.Timeout, DefaultTimeout) }

// EventType is the kind of an Event.
type EventType string

// The types of event, with the fields that each sets. In each iteration, a scenario has one EventRunning
// for each namespace that it gets, and then one EventResult. A second EventResult follows only if later
// output contradicts the first.
const (
	EventCompiling EventType = "compiling" // Text, the package
	// EventStarted says that the operator matches the source, and that the run has its hold.
	EventStarted  EventType = "started"  // Round
	EventRunning  EventType = "running"  // Scenario, Name, Namespace
	EventOutput   EventType = "output"   // Scenario, Name, Text, one line
	EventResult   EventType = "result"   // Scenario, Name, Result, Total
	EventDebugger EventType = "debugger" // Scenario, Name, Address
	// EventPaused says that the operator has stopped in the debugger, or has resumed.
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
	// Total is the number of results that the run will have.
	Total int
}
