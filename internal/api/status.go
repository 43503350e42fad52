package api

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Status is the loop's present state, from which views are drawn. Its JSON is what `status --json` prints,
// so fields are only ever added. `make docs` copies their comments into the manual.
type Status struct {
	// Running and PID describe the loop's process.
	Running bool          `json:"running"`
	PID     int           `json:"pid"`
	Project string        `json:"project"`
	Mode    config.Mode   `json:"mode"`
	Reload  config.Reload `json:"reload,omitempty"`
	// DebugInPod is set if debug mode runs in the operator's pod.
	DebugInPod bool `json:"debugInPod,omitempty"`
	// WantedMode is a mode to which a switch has failed. Every later reload tries it again.
	WantedMode config.Mode `json:"wantedMode,omitempty"`
	// NotPatched says why saves use the stock linker, if they do.
	NotPatched string `json:"notPatched,omitempty"`
	// Preparing is set from the start of a reload until the stock link, the nodes' image and the work for the next save are done.
	Preparing bool `json:"preparing,omitempty"`
	// Paused is set while saves are noticed but not acted on.
	Paused bool `json:"paused,omitempty"`
	// Held is set while scenarios keep the build from changing. Profile is the profile that they asked for.
	Held    bool   `json:"held,omitempty"`
	Profile string `json:"profile,omitempty"`
	// BuiltFor has the flags --race and --cover, while the operator is built for a test run with those.
	BuiltFor string  `json:"builtFor,omitempty"`
	Cluster  Cluster `json:"cluster"`
	// Operator and Debug, like Mode and Reload, are those of the first operator.
	Operator Operator `json:"operator"`
	Debug    Debug    `json:"debug"`
	// Operators lists all of them, the first included.
	Operators []NamedOperator `json:"operators"`
	// Kept lists the namespaces of failed scenarios.
	Kept []Kept `json:"kept"`
	// Runs lists the open test runs, oldest first.
	Runs []RunStatus `json:"runs,omitempty"`
	// Problem is what keeps the code on disk from running, or from working.
	Problem *Problem `json:"problem,omitempty"`
	// Round is the reload under way, and Last is the latest that ended.
	Round *Round `json:"round,omitempty"`
	Last  *Round `json:"lastRound,omitempty"`
}

// Cluster describes the project's cluster.
type Cluster struct {
	// Name is empty where there is no cluster. For an existing cluster, it is the context's name.
	Name     string          `json:"name"`
	Provider config.Provider `json:"provider"`
	// Engine is the container engine's CLI, and is empty for the embedded cluster.
	Engine string `json:"engine,omitempty"`
	// Arch is the GOARCH of the nodes.
	Arch string `json:"arch"`
	// Kubeconfig is the path of the private kubeconfig.
	Kubeconfig string `json:"kubeconfig"`
	// Registry is where an existing cluster's images are pushed, if anywhere.
	Registry string `json:"registry,omitempty"`
}

// Unknown is the operator's state where there is a cluster but no loop to watch it.
const Unknown OperatorState = "unknown"

// Operator is the state of the operator.
type Operator struct {
	// State is "waiting" or "paused" only in the debugger, and "unknown" where a pod may be running with no loop.
	State OperatorState `json:"state"`
	// Build is the start of its binary's digest.
	Build string `json:"build"`
	// Patched is set if that binary is a patched copy of an earlier one, and not from the stock linker.
	Patched bool `json:"patched,omitempty"`
	// Stale is set while what runs is not what is on disk.
	Stale bool `json:"stale"`
	// ReadyBy is the evidence for "running": its "log", its "probe", or only a live "process".
	ReadyBy string `json:"readyBy,omitempty"`
	Pod     string `json:"pod,omitempty"`
	PID     int    `json:"pid,omitempty"`
}

// Debug is the state of the debugger.
type Debug struct {
	// Address is empty outside debug mode.
	Address string `json:"address"`
	// PID is that of the operator's process.
	PID int `json:"pid,omitempty"`
	// Clients holds the protocol of each attached editor.
	Clients []string `json:"clients,omitempty"`
	// EditorReady is set once one of them has continued the operator.
	EditorReady bool `json:"editorReady,omitempty"`
	// Waiting is set from a start with --wait until an editor continues the operator. Paused is then false.
	Waiting bool `json:"waiting,omitempty"`
	Paused  bool `json:"paused,omitempty"`
	// HoldsSaves is set during a pause or a step.
	HoldsSaves bool `json:"holdsSaves,omitempty"`
	// Reason, File, Line, Function and Panic are set only while the operator is paused.
	Reason   string `json:"reason,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Function string `json:"function,omitempty"`
	// FileSum is the SHA-256 of File as built.
	FileSum string `json:"fileSum,omitempty"`
	// Panic is the message of a panic or a fatal error.
	Panic string `json:"panic,omitempty"`
	// WebhooksBlocked is set while a pause keeps the operator's webhooks from answering.
	WebhooksBlocked bool `json:"webhooksBlocked,omitempty"`
}

// Kept is the namespace of a failed scenario.
type Kept struct {
	Scenario  string `json:"scenario"`
	Namespace string `json:"namespace"`
	Evidence  string `json:"evidence"`
}

// RunStatus is the progress of one `devloop test`.
type RunStatus struct {
	ID    string    `json:"id"`
	Began time.Time `json:"began"`
	// PID is the process that started the run, and Total its number of scenarios. Each is 0 if unknown.
	PID   int `json:"pid,omitempty"`
	Total int `json:"total,omitempty"`
	// Passed, Failed and Skipped count the scenarios that have ended.
	Passed  int              `json:"passed"`
	Failed  int              `json:"failed"`
	Skipped int              `json:"skipped"`
	Running []ScenarioStatus `json:"running,omitempty"`
	// Ended has up to 50 of them, oldest first. Failures are the last to be left out.
	Ended []ScenarioStatus `json:"ended,omitempty"`
}

// ScenarioStatus is one scenario of a run.
type ScenarioStatus struct {
	Scenario   string    `json:"scenario"`
	Began      time.Time `json:"began"`
	Namespaces []string  `json:"namespaces,omitempty"`
	Outcome    Outcome   `json:"outcome,omitempty"`
	Seconds    float64   `json:"seconds,omitempty"`
}

// Round is one pass from a cause, such as a save, to a running operator. Users know it as a reload.
type Round struct {
	Number int `json:"number"`
	// Cause is in words, and Files are the changed files behind it, relative to the project.
	Cause   string    `json:"cause"`
	Files   []string  `json:"files,omitempty"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds,omitempty"`
	Stages  []Stage   `json:"stages"`
	// Outcome is empty until the round ends. "superseded" means that a newer save cancelled it, and "deferred" that
	// its build waits for a paused operator to be continued.
	Outcome  RoundOutcome `json:"outcome,omitempty"`
	Operator *Operator    `json:"operator,omitempty"`
	// Operators is set if there are several.
	Operators []NamedOperator `json:"operators,omitempty"`
}

// ByScenario reports whether a scenario asked for the round, for a restart, a profile, a version or another
// kind of build. Such a round is not a reason to run scenarios again.
func (r *Round) ByScenario() bool {
	return len(r.Files) == 0 && (slices.Contains([]string{CauseRestart, CauseDefaultProfile, CauseWorkingVersion, CauseStock, CausePlain}, r.Cause) ||
		strings.HasPrefix(r.Cause, CauseProfile) || strings.HasPrefix(r.Cause, CauseVersion) || strings.HasPrefix(r.Cause, CauseVariant))
}

// RoundOutcome is how a round ended.
type RoundOutcome string

// The outcomes of a round.
const (
	RoundSucceeded RoundOutcome = "succeeded"
	RoundFailed    RoundOutcome = "failed"
	// RoundSuperseded means that a newer change cancelled it.
	RoundSuperseded RoundOutcome = "superseded"
	// RoundInterrupted means that the loop was stopped during it.
	RoundInterrupted RoundOutcome = "interrupted"
	// RoundDeferred means that its build waits for a paused operator to be continued.
	RoundDeferred RoundOutcome = "deferred"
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

// Busy reports whether the operator is paused, or in a step.
func (d Debug) Busy() bool { return d.HoldsSaves || d.Paused }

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

// The values of Round.Cause that code tells apart. Those that end in a space are followed by a name.
// Scenarios cause all but the first.
const (
	CauseReload         = "reload"
	CauseRestart        = "restart"
	CauseProfile        = "profile "
	CauseDefaultProfile = "the default profile"
	CauseVersion        = "version "
	CauseWorkingVersion = "the working version"
	CauseStock          = "the stock linker's build"
	CauseVariant        = "a run with "
	CausePlain          = "the plain build"
)

// Shared reports whether the cluster may hold other people's objects.
func (c Cluster) Shared() bool { return c.Provider == config.ProviderExisting }

// RunsPods reports whether the cluster has nodes.
func (c Cluster) RunsPods() bool { return c.Provider != config.ProviderEmbedded }

// TakesImages reports whether devloop can run its own images there, and so the operator in a pod.
func (c Cluster) TakesImages() bool { return c.Provider == config.ProviderKind || c.Registry != "" }

// OperatorState is the operator's condition, in one word.
type OperatorState string

// The states of the operator.
const (
	Stopped  OperatorState = "stopped"
	Starting OperatorState = "starting"
	// Running means that the reported build is the one that runs, and is ready for work.
	Running OperatorState = "running"
	// Unready means that the operator runs, but has not become ready in time.
	Unready OperatorState = "unready"
	Crashed OperatorState = "crashed"
	// Waiting means that the operator starts when an editor continues it, and Paused that the debugger has stopped it.
	Waiting OperatorState = "waiting"
	Paused  OperatorState = "paused"
)
