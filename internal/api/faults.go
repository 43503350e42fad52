package api

import (
	"cmp"
	"fmt"
	"time"
)

// The paths by which a scenario injects faults itself. They follow PathScenarios + "/" + Grant.ID,
// and answer with a FaultState.
const (
	// PathArm takes a Fault from a scenario that runs alone, and arms it until the scenario ends.
	PathArm = "/arm"
	// PathFault takes a FaultQuery.
	PathFault = "/fault"
	// PathBack takes a FaultQuery's Since, and answers once the operator is not down from a crash.
	PathBack = "/back"
)

// Fault is a crash at a Write, a Crash at a Failpoint, or Terms for a Failpoint. It takes the
// place of an earlier one for the same failpoint.
type Fault struct {
	Failpoint string       `json:"failpoint,omitempty"`
	Terms     string       `json:"terms,omitempty"`
	Crash     bool         `json:"crash,omitempty"`
	Write     *WriteChoice `json:"write,omitempty"`
}

// WriteChoice picks one of the operator's coming writes. An empty Verb or Name matches any.
type WriteChoice struct {
	Moment Moment `json:"moment"`
	Verb   string `json:"verb,omitempty"`
	// Resource is RESOURCE[.GROUP][/SUBRESOURCE].
	Resource string `json:"resource"`
	// Name may end in "*".
	Name string `json:"name,omitempty"`
	// Nth counts from 1 among those that match; 0 is the first too.
	Nth int `json:"nth,omitempty"`
}

// FaultQuery asks about an armed fault.
type FaultQuery struct {
	ID int `json:"id"`
	// Wait delays the answer until the fault has fired or no longer can, and the operator is running.
	Wait   bool      `json:"wait,omitempty"`
	Disarm bool      `json:"disarm,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// FaultState says how often an armed fault has fired.
type FaultState struct {
	ID   int `json:"id"`
	Hits int `json:"hits,omitempty"`
	// WasDown, from PathBack, is whether the operator has been down from a crash since that time.
	WasDown bool `json:"wasDown,omitempty"`
}

// The paths by which one run, with one hold on the operator, tries a scenario under one fault
// after another. They follow PathRuns + "/" + the run's ID.
const (
	// PathTrial takes a Trial, which applies to the scenarios whose Begin has its Number.
	PathTrial = "/trial"
	// PathEndings takes the Number of a Trial whose process has ended, and answers once with an Ending for each of its
	// scenarios, oldest first.
	PathEndings = "/endings"
)

// PathCheckpoint follows PathScenarios + "/" + Grant.ID, and comes before a test's delete. Most tests clean up, which leaves no
// end state to compare, so a sweep also takes the state before the first delete that follows a write of the operator.
// It answers with whether that state is wrong, which fails the scenario.
const PathCheckpoint = "/checkpoint"

// Trial is the faults of one pass through a run's scenarios. With Trace or At, one that passes is left to
// settle with its faults still armed, and its end state is taken.
type Trial struct {
	// Number counts from 1 in a run.
	Number int       `json:"number"`
	Faults RunFaults `json:"faults"`
	// Baseline fails a scenario that ends differently, or does not settle.
	Baseline *Baseline `json:"baseline,omitempty"`
	// Checkpoint is the Baseline for PathCheckpoint, if there is one.
	Checkpoint *Baseline `json:"checkpoint,omitempty"`
	// Restless shortens the wait for the operator to settle. It is for a scenario after which the operator never does.
	Restless bool `json:"restless,omitempty"`
	// Usual holds the Errors of the clean runs, which raise no suspicion.
	Usual []string `json:"usual,omitempty"`
	// Replay is a command for the evidence, which repeats the trial.
	Replay string `json:"replay,omitempty"`
	// Group is zero for a trial whose scenarios run alone.
	Group Group `json:"group,omitzero"`
}

// Group is some trials that run side by side, with no other scenario. Their failures keep no namespace, because the client
// tries those again alone. Trials that crash the operator wait for each other at their points, and share one crash.
type Group struct {
	// First is the Number of the first of Size trials.
	First int `json:"first"`
	Size  int `json:"size"`
	// Wait is how long the first trial to reach its crash waits for the others.
	Wait time.Duration `json:"wait"`
}

// Ending is how a scenario of a Trial ended. What it adds is too large for a Record, which is
// stored on its namespace.
type Ending struct {
	Record
	// State is set in a Trial with no Baseline, and Differences in one that has one.
	State       EndState     `json:"state,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	// Sampled, with Trace, has the fields of a status that one more reconcile has changed, as --ignore values.
	Sampled []string `json:"sampled,omitempty"`
	// Checkpoint is the state at PathCheckpoint, with Trace, if the operator settled there.
	Checkpoint EndState `json:"checkpoint,omitempty"`
	// Unsettled and Unread say why the operator did not settle, and why there is no end state.
	Unsettled string `json:"unsettled,omitempty"`
	Unread    string `json:"unread,omitempty"`
	// Quiet is set if the operator has no metrics. The end state was taken after that long with no traffic.
	Quiet time.Duration `json:"quiet,omitempty"`
	// Alone is set if the scenario asked to run alone. Workers, with Trace, is how many copies of it can wait at a write at
	// once, without keeping each other from getting there.
	Alone   bool `json:"alone,omitempty"`
	Workers int  `json:"workers,omitempty"`
	// Overtaken is set if the crash of its Group came while the scenario was still on its way to its point.
	Overtaken bool `json:"overtaken,omitempty"`
	// Impossible is why the fault could not be injected at its point.
	Impossible string `json:"impossible,omitempty"`
	// Errors, with Trace, has a digest of each kind of reconcile error that the operator logged.
	Errors []string `json:"errors,omitempty"`
	// Timed has the points and times of the operator's writes, in a Trial without Trace.
	Timed []Step `json:"timed,omitempty"`
}

// RunFaults are armed for each scenario of a Trial, from its Begin to its End.
type RunFaults struct {
	Delays *Delays `json:"delays,omitempty"`
	// At injects a fault there, once. After a crash the operator is started again.
	At *Point `json:"at,omitempty"`
	// Trace asks for each Record's Steps.
	Trace bool `json:"trace,omitempty"`
}

// Delays slow the operator's traffic as a busy cluster might.
type Delays struct {
	// Seed decides the delay of the nth request, response and watch event of each kind.
	Seed uint64 `json:"seed"`
	// Fixed, where set, replaces the seed: every watch event is that late, and nothing else is delayed.
	Fixed time.Duration `json:"fixed,omitempty"`
}

// Point is a fault at one of the operator's writes. It is the same in every run of a scenario.
type Point struct {
	Fault       Injection `json:"fault,omitempty"`
	Verb        string    `json:"verb"`
	Group       string    `json:"group,omitempty"`
	Resource    string    `json:"resource"`
	Subresource string    `json:"subresource,omitempty"`
	// Name has "NAMESPACE" for the scenario's first namespace, "NAMESPACE2" for the second, and so on. Outside
	// the first, it starts with the namespace and a slash. A generated name is its prefix and "*".
	Name string `json:"name,omitempty"`
	// Nth counts from 1, among the scenario's steps with the same other fields.
	Nth int `json:"nth"`
}

// Step is a write by which the operator changed something that concerns the scenario's namespace.
type Step struct {
	// Point has no Fault.
	Point Point `json:"point"`
	// Text is its line in the timeline.
	Text string `json:"text"`
	// Seconds is how long after the scenario's start it came.
	Seconds float64 `json:"seconds,omitempty"`
	// Conditional is set if the request had a resource version, and Watched if the operator watches the resource.
	Conditional bool `json:"conditional,omitempty"`
	Watched     bool `json:"watched,omitempty"`
	// Direct is set if it came straight after the previous step, and the operator wrote nothing between the two: not to
	// the API server, nor to any file, socket or pipe but its log.
	Direct bool `json:"direct,omitempty"`
}

// Baseline is how a scenario ends when nothing disturbs it.
type Baseline struct {
	// Clean are the end states of two runs. What differs between them varies by itself.
	Clean [2]EndState `json:"clean"`
	// Ignore holds the user's exclusions, each as evidence.CheckIgnore takes it.
	Ignore []string `json:"ignore,omitempty"`
}

// Difference is an object, or one field of it, that is not as after a clean run.
type Difference struct {
	Object string `json:"object"`
	// Path is empty where the number of such objects differs; Clean and Got are then those numbers.
	Path string `json:"path,omitempty"`
	// Clean and Got are JSON, or empty where the field is absent.
	Clean string `json:"clean,omitempty"`
	Got   string `json:"got,omitempty"`
	// BeforeDelete is set if this was found before the test's first delete.
	BeforeDelete bool `json:"beforeDelete,omitempty"`
}

func (d Difference) String() string {
	switch {
	case d.BeforeDelete:
		d.BeforeDelete = false
		return "before the test's first delete, " + d.String()
	case d.Path == "" && d.Got == "0":
		return d.Object + " is missing"
	case d.Path == "" && d.Clean == "0":
		return d.Object + " is left over"
	case d.Path == "":
		return fmt.Sprintf("%s: there are %s, and %s after a clean run", d.Object, d.Got, d.Clean)
	}
	return fmt.Sprintf("%s %s: %.200s, and %.200s after a clean run", d.Object, d.Path, cmp.Or(d.Got, "absent"), cmp.Or(d.Clean, "absent"))
}

// EndState is what a scenario has left behind, by "Kind/name", without what is particular to one
// run. Objects whose generated names have one prefix share an entry.
type EndState map[string]Fields

// Fields holds, by path, the sorted values of an entry's objects as JSON. A Secret's are hashes.
type Fields map[string][]string
