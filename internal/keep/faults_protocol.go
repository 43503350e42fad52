package keep

import (
	"time"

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
