package agent

import "time"

// Variable names the environment variable that holds the path of devloop's socket.
const Variable = "DEVLOOP_TEST_HOOK"

// Folder is where the overlay puts this package, below the test package. Patterns such as ./... leave it out.
const Folder = "_devloop"

// Message is what the agent sends. One of the fields up to Output is set. The agent waits for a Reply,
// except to a message with Answers or Output.
type Message struct {
	// PID is set in the first message.
	PID     int      `json:",omitempty"`
	Tree    *Tree    `json:",omitempty"`
	Begins  bool     `json:",omitempty"`
	Report  *Report  `json:",omitempty"`
	Failed  bool     `json:",omitempty"`
	Answers bool     `json:",omitempty"`
	Output  []byte   `json:",omitempty"`
	Failure *Failure `json:",omitempty"` // With Failed, and with Answers unless the answer is no.
	// Test is the current test. Phase counts how often a test has begun or ended.
	Test  string
	Phase int
}

// Reply is what devloop sends: the reply to a Message, or the question whether the current test has failed.
type Reply struct {
	Asks, Deleting bool
	// Setup replies to PID. It is nil if devloop wants nothing from this process.
	Setup *Setup `json:",omitempty"`
	// IDs replies to Tree, and Answer to Begins.
	IDs    []string `json:",omitempty"`
	Answer Answer
}

// Setup is what a process is told when it connects. That happens before the variables of the test package
// are initialized, but possibly after those of packages that it imports.
type Setup struct {
	// Env holds variables to set, and Args flags to add to the command line.
	Env  map[string]string
	Args []string
	// Suite names the test that calls Ginkgo's RunSpecs. If it is set, the tests that the agent reports are that
	// suite's specs, and the other Go tests are skipped.
	Suite string
	// DryRun makes Ginkgo report the specs without running any of the suite's nodes.
	DryRun bool
	// SkipMain leaves out the body of TestMain.
	SkipMain bool
	// SkipBody leaves out the body of the test Suite, and calls RunSpecs with Description and Labels instead.
	SkipBody    bool
	Description string
	Labels      []string
}

// Answer is devloop's answer to a test that begins. The zero value lets the test run.
type Answer struct {
	// Env holds variables to set.
	Env map[string]string `json:",omitempty"`
	// Fail, if not empty, is why the test fails before any of it runs.
	Fail string `json:",omitempty"`
	// Skip, if not empty, is why the test is skipped. A spec's set-up and clean-up still run, as if its first line
	// called Skip, because Ginkgo would otherwise leave out the AfterAll of its container.
	Skip string `json:",omitempty"`
}

// Failure is a failure of the current test.
type Failure struct {
	// Test is the Go test's name or the spec's ID. It is empty for a node of the suite itself, such as BeforeSuite.
	Test string
	// Message, File and Line are only known under Ginkgo.
	Message, File string
	Line          int
	// Panicking means that a panic is still running deferred calls. The test passes after all if it recovers.
	Panicking bool
	// Shared means that a subtest that has not failed is running, in its turn or in parallel, so a request may be
	// that subtest's. Otherwise only failed subtests and their parents are running. It is never set under Ginkgo.
	Shared bool
}

// Tree describes a Ginkgo suite that is about to run.
type Tree struct {
	// Specs are in the order of their declarations.
	Specs []Leaf
	// Timeout is the suite's timeout, which the agent has turned off because it would count time in a debugger.
	Timeout time.Duration
}

// Leaf is a spec in a Tree.
type Leaf struct {
	// Text includes the texts of the spec's containers.
	Text, File string
	Line       int
	// Ordered is the same for the specs of one outermost Ordered container, and 0 outside any.
	Ordered int
}

// Report says how a test, or a node of a Ginkgo suite, has ended. For a Go test only Test and State are set.
type Report struct {
	// Test is the Go test's name or the spec's ID. It is empty for the suite and its own nodes.
	Test string
	// Node is Ginkgo's name for the kind of node, such as "It" or "BeforeSuite". It is empty in the last report
	// of a process, which is about the suite, and whose Message says what failed besides its nodes.
	Node string
	// State is "passed", "failed" or "skipped", or another of Ginkgo's: "pending", "panicked", "aborted",
	// "interrupted" or "timedout".
	State string
	// Message, File and Line say why and where the test failed or was skipped.
	Message, File string
	Line          int
	// Output is Ginkgo's own rendering of the report, with the timeline and, after an interrupt, where the spec hung.
	Output   string
	Duration time.Duration
	Attempts int
	Labels   []string
	Serial   bool
}

// Failed reports whether State is a kind of failure.
func (r Report) Failed() bool {
	return r.State != "passed" && r.State != "skipped" && r.State != "pending"
}
