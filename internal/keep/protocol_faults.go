package keep

import (
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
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

// WriteChoice picks one of the operator's steps from now on. An empty Verb or Name is any.
type WriteChoice struct {
	Moment tap.Moment `json:"moment"`
	Verb   string     `json:"verb,omitempty"`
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
	// Wait holds the answer until it has been hit or no longer can be, and the operator is running.
	Wait   bool      `json:"wait,omitempty"`
	Disarm bool      `json:"disarm,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// FaultState is how an armed fault stands.
type FaultState struct {
	ID   int `json:"id"`
	Hits int `json:"hits,omitempty"`
	// WasDown, from PathBack, is whether the operator has been down from a crash since that time.
	WasDown bool `json:"wasDown,omitempty"`
}

// The paths by which one run, with one hold on the operator, tries a scenario under one fault
// after another. They follow PathRuns + "/" + the run's ID, and are for when none of its scenarios runs.
const (
	// PathTrial takes a Trial, which applies to the scenarios that begin afterwards.
	PathTrial = "/trial"
	// PathEndings answers with an Ending for each scenario since the last Trial, oldest first.
	PathEndings = "/endings"
)

// Trial is the faults of a run's next scenarios. With Trace or CrashAt, one that passes is left to
// settle with its faults still armed, and its end state is taken.
type Trial struct {
	Faults RunFaults `json:"faults"`
	// Baseline fails a scenario that ends differently, or does not settle.
	Baseline *Baseline `json:"baseline,omitempty"`
	// Restless is for a scenario after which the operator never settles: that is hardly waited for.
	Restless bool `json:"restless,omitempty"`
}

// Ending is how a scenario of a Trial ended. What it adds is too large for a Record, which is
// stored on its namespace.
type Ending struct {
	Record
	// State is set in a Trial with no Baseline, and Differences in one that has one.
	State       EndState     `json:"state,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	// Unsettled and Unread say why the operator did not settle, and why there is no end state.
	Unsettled string `json:"unsettled,omitempty"`
	Unread    string `json:"unread,omitempty"`
}

// RunFaults are armed for each scenario of a Trial, from its Begin to its End. Each then runs alone.
type RunFaults struct {
	Delays *wire.Delays `json:"delays,omitempty"`
	// CrashAt kills the operator there, once, and starts it again.
	CrashAt *Point `json:"crashAt,omitempty"`
	// Trace asks for each Record's Steps.
	Trace bool `json:"trace,omitempty"`
}

// Point is one side of a write of the operator's, named in a way that holds from run to run.
type Point struct {
	Moment      tap.Moment `json:"moment,omitempty"`
	Verb        string     `json:"verb"`
	Group       string     `json:"group,omitempty"`
	Resource    string     `json:"resource"`
	Subresource string     `json:"subresource,omitempty"`
	// Name has "NAMESPACE" for the scenario's namespace. A generated name is its prefix and "*".
	Name string `json:"name,omitempty"`
	// Nth counts from 1, among the scenario's steps with the same other fields.
	Nth int `json:"nth"`
}

// Step is a write that is a step of the operator's work, and concerns the scenario's namespace.
type Step struct {
	// Point has no Moment.
	Point Point `json:"point"`
	// Text is its line in the timeline.
	Text string `json:"text"`
}
