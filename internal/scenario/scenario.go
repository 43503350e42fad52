// Package scenario finds a project's e2e tests and runs them: once, after each edit, or in the trials
// that a Driver asks for. It runs in the client's process, asks the loop for namespaces and holds, and prints
// nothing: views show its events.
//
// Each kind of suite implements the interface suite, which says how its scenarios are grouped into processes, and runs
// one such process as a job. The tests of a package that calls e2e.New ask the loop for namespaces themselves.
// Every other process gets an access: a namespace, a proxy in front of the API server, and stand-ins for programs.
package scenario

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/ginkgo"
)

// DefaultTimeout is the time that a scenario may take unless its configuration gives another.
const DefaultTimeout = 10 * time.Minute

// Kind says how a scenario is run.
type Kind string

// The kinds.
const (
	// Library is a Go test in a package that calls e2e.New, itself or through a Matrix or another package.
	Library Kind = "library"
	// Plain is any other Go test.
	Plain   Kind = "go"
	Command Kind = "command"
	// Ginkgo is a spec of a Ginkgo suite. Chainsaw and Kuttl are tests of those tools.
	Ginkgo   Kind = "ginkgo"
	Chainsaw Kind = "chainsaw"
	Kuttl    Kind = "kuttl"
	// Envtest is a Go test or a spec that starts its own control plane.
	Envtest Kind = "envtest"
)

// Scenario is a top-level Go test, fuzz test or example, a Ginkgo spec, a chainsaw or kuttl test, or a command.
type Scenario struct {
	// ID is unique in the project, and the same in every checkout.
	ID string `json:"id"`
	// Name is for people: "scale-up" for TestScaleUp. A name that is not unique gets the prefix "package:".
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Test is the function's name, the spec's text, or the name of the test or command.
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
	suite  suite
	// base is Name without the package and the variant.
	base string
	// packageTests names all the tests of its package.
	packageTests []string
	// mainOnly marks the TestMain of a package that has no tests, which may do the testing itself.
	mainOnly bool
	// spec is set for a Ginkgo spec. One with no ID stands for all the specs of a suite that has not been listed.
	spec *ginkgo.Spec
	// needed marks a spec that runs only because a chosen one follows it in an Ordered container. inWhole marks one
	// that was chosen with its whole suite.
	needed, inWhole bool
	// limit, if set, shortens the timeout.
	limit time.Duration
}

// IsSpec reports whether the scenario is part of a Ginkgo suite, whose specs Finder.Find may not know.
func (s Scenario) IsSpec() bool { return s.spec != nil }

// isGoTest reports whether the scenario is a function of a Go test binary.
func (s Scenario) isGoTest() bool {
	return !s.IsSpec() && s.Kind != Command && s.Kind != Chainsaw && s.Kind != Kuttl
}

// inCluster reports whether the scenario needs the loop and its cluster.
func (s Scenario) inCluster() bool { return s.Kind != Envtest }

// expanded returns the scenario with the references in its args and env replaced.
func (s Scenario) expanded(namespace, kubeconfig string) Scenario {
	s.source = new(s.source.Expand(namespace, kubeconfig))
	return s
}

// framed reports whether the scenario's process prints frames. If not, its exit status is its only result.
func (s Scenario) framed() bool { return s.isGoTest() && !s.mainOnly }

// variantSuffix distinguishes later variants from the first, in the ID and in the loop's records.
func (s Scenario) variantSuffix() string {
	if s.Variant < 2 {
		return ""
	}
	return fmt.Sprint("#", s.Variant)
}

// recordedName is Name in the loop's records, where the first variant has no number.
func (s Scenario) recordedName() string {
	if s.Variant == 1 {
		return strings.TrimSuffix(s.Name, "#1")
	}
	return s.Name
}

func (s Scenario) timeout() time.Duration {
	configured := cmp.Or(s.source.Timeout, DefaultTimeout)
	return min(configured, cmp.Or(s.limit, configured))
}

// setupTimeout limits the work around the scenarios of an entry, such as its setup or a BeforeSuite.
func (s Scenario) setupTimeout() time.Duration { return max(s.source.Timeout, DefaultTimeout) }

// EventType is the kind of an Event.
type EventType string

// The types of event, with the fields that each sets. In each iteration, a scenario has one EventRunning
// for each namespace that it gets, and then one EventResult. A second EventResult follows only if later
// output contradicts the first.
const (
	EventCompiling EventType = "compiling" // Text, the package
	// EventStarted says that the operator matches the source, and that the run has its hold.
	EventStarted EventType = "started" // Round
	EventRunning EventType = "running" // Scenario, Name, Namespace; only Name for a setup or teardown
	EventOutput  EventType = "output"  // Scenario, Name, Text, one line
	EventResult  EventType = "result"  // Scenario, Name, Result, Total
	// EventDebugger says that a scenario waits for an editor. Text, if set, is a breakpoint's condition for the namespace
	// that the scenario will get.
	EventDebugger EventType = "debugger" // Scenario, Name, Address, OperatorAddress, Text
	// EventCondition gives a breakpoint's condition for a namespace that a debugged scenario uses.
	EventCondition EventType = "condition" // Text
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
	// Address is where an editor attaches to the test, and OperatorAddress to the operator. One of them may be empty.
	Address, OperatorAddress string
	Paused                   bool
	// Round is the number of the loop's latest round.
	Round  int
	Result *Result
	// Total is the number of results that the run will have.
	Total int
}
