package wire

import "time"

// Reconcile is an operator's report that a reconcile has begun or ended. The operator sends these, one to a line, after
// a POST to the URL in EnvFailpoints.
type Reconcile struct {
	// Seq counts the reports of one process from 1, so a gap shows that some were lost.
	Seq        uint64 `json:"seq"`
	Controller string `json:"controller"`
	// Group and Kind are empty for a controller that was not built for one kind.
	Group     string    `json:"group,omitempty"`
	Kind      string    `json:"kind,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	Began     time.Time `json:"began"`
	// The other fields are zero until the reconcile has ended. After is the delay of a RequeueAfter.
	Ended  time.Time     `json:"ended"`
	Result Result        `json:"result,omitempty"`
	Error  string        `json:"error,omitempty"`
	After  time.Duration `json:"after,omitempty"`
}

// Result is how a reconcile ended.
type Result string

// The results.
const (
	Succeeded    Result = "success"
	Failed       Result = "error"
	Requeue      Result = "requeue"
	RequeueAfter Result = "requeueAfter"
)
