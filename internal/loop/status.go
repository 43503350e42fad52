package loop

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/deploy"
)

// Status is all that a view needs to draw the present. Its JSON is what `status --json` prints,
// so fields are only ever added.
type Status struct {
	Running bool          `json:"running"`
	PID     int           `json:"pid"`
	Project string        `json:"project"`
	Mode    config.Mode   `json:"mode"`
	Reload  config.Reload `json:"reload,omitempty"`
	// WantedMode is set after a switch to it has failed, which every later round tries again.
	WantedMode config.Mode `json:"wantedMode,omitempty"`
	// Paused is set while saves are noticed but not acted on.
	Paused bool `json:"paused,omitempty"`
	// Held is set while scenarios keep the operator as it is, and Profile is the one they asked for.
	Held     bool         `json:"held,omitempty"`
	Profile  string       `json:"profile,omitempty"`
	Cluster  cluster.Info `json:"cluster"`
	Operator Operator     `json:"operator"`
	Debug    Debug        `json:"debug"`
	Kept     []Kept       `json:"kept"`
	// Problem is what keeps the code on disk from running, or from working.
	Problem *Problem `json:"problem,omitempty"`
	// Round is the one under way, and Last the latest that ended.
	Round *Round `json:"round,omitempty"`
	Last  *Round `json:"lastRound,omitempty"`
}

// Unknown is the operator's state where there is a cluster but no loop to watch it.
const Unknown deploy.State = "unknown"

// Operator is the state of the operator.
type Operator struct {
	State deploy.State `json:"state"`
	// Build is the start of its binary's SHA-256.
	Build string `json:"build"`
	// Stale is set while what runs is not what is on disk.
	Stale bool `json:"stale"`
	// ReadyBy is the evidence for "running": its "log", its "probe", or only a live "process".
	ReadyBy string `json:"readyBy,omitempty"`
	Pod     string `json:"pod,omitempty"`
	PID     int    `json:"pid,omitempty"`
}

// Debug is the state of the debugger. Its address is empty outside debug mode.
type Debug struct {
	Address string `json:"address"`
	debug.State
	// WebhooksBlocked is set while a pause keeps the operator's webhooks from answering.
	WebhooksBlocked bool `json:"webhooksBlocked,omitempty"`
}

// Kept is the namespace of a failed scenario.
type Kept struct {
	Scenario  string `json:"scenario"`
	Namespace string `json:"namespace"`
	Evidence  string `json:"evidence"`
}

// Round is one pass from a cause to a running operator.
type Round struct {
	Number int `json:"number"`
	// Cause is in words, and Files are the changed files behind it, relative to the project.
	Cause   string    `json:"cause"`
	Files   []string  `json:"files,omitempty"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds,omitempty"`
	Stages  []Stage   `json:"stages"`
	// Outcome is empty until the round ends.
	Outcome  Outcome   `json:"outcome,omitempty"`
	Operator *Operator `json:"operator,omitempty"`
}

// ByScenario reports whether a scenario asked for it, for a restart, a profile or a version. Such a
// round is no reason to run scenarios again.
func (r *Round) ByScenario() bool {
	return len(r.Files) == 0 && (slices.Contains([]string{whyRestart, whyDefaultProfile, whyWorkingVersion}, r.Cause) ||
		strings.HasPrefix(r.Cause, whyProfile) || strings.HasPrefix(r.Cause, whyVersion))
}

// Outcome is how a round ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed"
	// Superseded means that a newer change cancelled it.
	Superseded Outcome = "superseded"
	// Interrupted means that the loop was stopped during it.
	Interrupted Outcome = "interrupted"
	// Deferred means that its build waits for a debugging session to end.
	Deferred Outcome = "deferred"
)

// Stage is a step of a round. Stages may overlap.
type Stage struct {
	Name    string    `json:"name"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	Ended   bool      `json:"ended"`
	// Detail, Done and Total tell how far a long stage has come. Total is 0 where it is unknown.
	Detail string `json:"detail,omitempty"`
	Done   int    `json:"done,omitempty"`
	Total  int    `json:"total,omitempty"`
}

// Idle is the status of a project with no loop.
func Idle(root config.Root) Status {
	status := Status{Project: root.Path, Operator: Operator{State: deploy.Stopped}, Kept: []Kept{}}
	if info, ok := cluster.Recorded(StateDir(root)); ok {
		status.Cluster = info
		if info.TakesImages() {
			status.Operator.State = Unknown
		}
	}
	return status
}

func (d Debug) busy() bool { return len(d.Clients) > 0 || d.Paused }

// String says in one line where the debugger listens, who is attached and where it is paused.
func (d Debug) String() string {
	parts := []string{d.Address, "no one attached"}
	if len(d.Clients) > 0 {
		parts[1] = "attached: " + strings.Join(d.Clients, ", ")
	}
	switch {
	case d.Waiting:
		parts = append(parts, "the operator starts when an editor continues it")
	case d.Panic != "":
		parts = append(parts, fmt.Sprintf("paused at %s:%d by a panic: %s", d.File, d.Line, d.Panic))
	case d.Paused && d.File != "":
		parts = append(parts, fmt.Sprintf("paused at %s:%d", d.File, d.Line))
	case d.Paused:
		parts = append(parts, "paused")
	}
	if d.WebhooksBlocked {
		parts = append(parts, "webhooks are blocked meanwhile")
	}
	return strings.Join(parts, "; ")
}
