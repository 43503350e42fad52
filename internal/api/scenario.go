package api

import (
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
)

// The paths of the scenario protocol on the loop's socket: JSON over HTTP, all by POST. A refusal
// has a status of 400 or more and a body with a "message". The e2e module holds a copy of these
// types and is released apart from devloop, so fields are only ever added.
const (
	// PathRuns takes a Run, and answers with a stream of RunUpdates, the first once the operator
	// matches the disk. Reloads wait for as long as the connection is open.
	PathRuns = "/v1/runs"
	// PathScenarios takes a Begin, and answers with a stream of Updates, the first of which has
	// the Grant. The scenario's hold lasts until its End, or until the connection closes.
	PathScenarios = "/v1/scenarios"
	// PathDrain answers with a Drained once the background clean-up has ended or is stuck.
	PathDrain = "/v1/drain"
	// PathBusy answers with the names of the namespaces whose scenarios may still be running.
	PathBusy = "/v1/busy"
	// PathConclusion follows PathRuns + "/" + the run's ID, and answers with a Conclusion.
	PathConclusion = "/conclusion"
	// PathSubject follows PathRuns + "/" + the run's ID, and answers with a digest of the release that runs, and of the
	// cluster. End states can be compared for as long as that stays the same.
	PathSubject = "/subject"
	// PathRedactReport takes a Redaction of the texts in a run's report, and answers with a Redacted.
	PathRedactReport = "/v1/redact"
	// The rest follow PathScenarios + "/" + Grant.ID.

	// PathEvidence takes an End, saves the evidence now unless that has been done, and answers
	// with a Record. It is for the moment of failure, before the test's own clean-up.
	PathEvidence = "/evidence"
	// PathEnd takes an End, and answers with a Record once the namespace is kept or queued for removal.
	PathEnd = "/end"
	// PathRestart restarts the operator for a scenario that runs alone, and answers when it is ready.
	PathRestart = "/restart"
	// PathSwitch takes a Switch from a scenario that runs alone, and answers with its Record when
	// that version is ready.
	PathSwitch = "/switch"
	// PathRedact takes a Redaction of the texts in a golden file, and answers with a Redacted.
	PathRedact = "/redact"
	// PathUse takes a Use, and answers once the scenario covers that namespace.
	PathUse = "/use"
	// PathAlone answers once the scenario runs alone, which it then does until it ends. Others may run meanwhile.
	PathAlone = "/alone"
	// PathAttach answers with a stream of Updates as PathScenarios does, but begins nothing and holds nothing. For a
	// Setup scenario, whose ID is its namespace, they are those of the scenario that is running within it, if any.
	PathAttach = "/attach"
)

// The environment that `devloop test` gives a scenario's process.
const (
	// EnvSocket is the loop's socket. Without it, the e2e module looks upward from its folder
	// for .devloop/loop.json, which holds {"version": 1, "socket": PATH} while a loop runs.
	EnvSocket = "DEVLOOP_SOCKET"
	// EnvRun names the run; see RunName.
	EnvRun = "DEVLOOP_RUN"
	// EnvNamespace is set, with KUBECONFIG, for a process that is one scenario.
	EnvNamespace = "DEVLOOP_NAMESPACE"
	// EnvEnvtest is set in place of EnvNamespace for the process of an envtest suite. It is the ID of that process's scenario.
	EnvEnvtest = "DEVLOOP_ENVTEST"
	// EnvUpdate is "1" when golden files are to be rewritten.
	EnvUpdate = "DEVLOOP_UPDATE"
	// EnvDebug is "1" when the test runs under a debugger, with its timeouts off.
	EnvDebug = "DEVLOOP_DEBUG"
	// EnvTimeout is the time that one scenario may take, as a Go duration, pauses aside.
	EnvTimeout = "DEVLOOP_TIMEOUT"
	// EnvAxes selects matrix combinations: "axis=value" pairs joined by commas. Values of one
	// axis are alternatives, and every axis named must match.
	EnvAxes = "DEVLOOP_AXES"
	// EnvUpgradeFrom is the version that `devloop test --upgrade-from` names.
	EnvUpgradeFrom = "DEVLOOP_UPGRADE_FROM"
)

// Policy says which namespaces stay.
type Policy string

// The policies. Evidence of a failure is saved under each of them.
const (
	KeepFailed Policy = "failed"
	KeepAll    Policy = "all"
	KeepNone   Policy = "none"
)

// Policies lists them all.
var Policies = []Policy{KeepFailed, KeepAll, KeepNone}

// Run begins a test run.
type Run struct {
	Keep Policy `json:"keep,omitempty"`
	// Parallel is how many of its scenarios may have a namespace at once; zero is any number.
	Parallel int `json:"parallel,omitempty"`
	// PID is the client's process, and Total its number of scenarios, if it knows. Both are for the run's RunStatus.
	PID   int `json:"pid,omitempty"`
	Total int `json:"total,omitempty"`
	// Build asks for an operator with the race detector or coverage. No other run is open beside such a run.
	Build config.Variant `json:"build,omitzero"`
}

// CertManager says what issues the cluster's certificates.
type CertManager string

// With neither of these values, a suite may install its own cert-manager.
const (
	// CertManagerReplaced means that devloop issues the certificates of the manifests itself.
	CertManagerReplaced CertManager = "replaced"
	// CertManagerInstalled means that cert-manager runs in the cluster, as a dependency for example.
	CertManagerInstalled CertManager = "installed"
)

// RunUpdate is a line of a run's stream.
type RunUpdate struct {
	// ID and CertManager are set in the first.
	ID          string      `json:"id,omitempty"`
	CertManager CertManager `json:"certManager,omitempty"`
	// Build is set in the first too, and says how the operator that runs is instrumented.
	Build config.Variant `json:"build,omitzero"`
	// Paused is whether the operator is stopped in the debugger. Every line has the present value.
	Paused bool `json:"paused,omitempty"`
	// Busy is whether any of the run's scenarios has its namespace or waits for its turn. Every
	// line has the present value.
	Busy bool `json:"busy,omitempty"`
	// Scenario is set when one of the run's scenarios gets its namespace, and when it ends.
	Scenario *Record `json:"scenario,omitempty"`
	// Notice is something to tell the user, such as that keep.max has removed a kept namespace.
	// One that an End causes comes before that scenario's Record.
	Notice string `json:"notice,omitempty"`
}

// Conclusion is what went wrong around a run's scenarios. Its texts are not redacted.
type Conclusion struct {
	// Problems fail the run. Each is a crash or a recovered panic that no scenario asked for, with its stack.
	Problems []string `json:"problems,omitempty"`
	// Notes are the run's notices, without repeats and without those that tell of the Problems.
	Notes []string `json:"notes,omitempty"`
}

// Redaction asks for the values of Secrets to be taken out of texts.
type Redaction struct {
	// Since is when the run began. It is for PathRedactReport.
	Since time.Time `json:"since,omitzero"`
	Texts []string  `json:"texts,omitempty"`
	// Names are names and keys, in which plain words and short values are left.
	Names []string `json:"names,omitempty"`
}

// Redacted holds the texts and names of a Redaction, in their order.
type Redacted struct {
	Texts []string `json:"texts,omitempty"`
	Names []string `json:"names,omitempty"`
	// Unread is why the Secrets could not be read. If it is set, values may be left in the texts.
	Unread string `json:"unread,omitempty"`
}

// Drained is what the background clean-up could not remove: a sentence for each namespace.
type Drained struct {
	Stuck []string `json:"stuck,omitempty"`
}

// Begin asks for a namespace and a hold.
type Begin struct {
	// Run is empty for a test that `devloop test` did not start. Otherwise it is from RunName.
	Run string `json:"run,omitempty"`
	// Test is the Go test's full name, subtests included, or a command scenario's name.
	Test string `json:"test"`
	// Dir is the test's working folder, which for a Go test is its package's.
	Dir     string `json:"dir,omitempty"`
	Alone   bool   `json:"alone,omitempty"`
	Profile string `json:"profile,omitempty"`
	// Debugged keeps the namespace, as for a failure, if the connection closes with no End. Any
	// other scenario that ends that way is abandoned: the next run removes its namespace.
	Debugged bool `json:"debugged,omitempty"`
	// Timeout is the limit that the scenario keeps itself to, as a Go duration; "0s" is none.
	Timeout string `json:"timeout,omitempty"`
	// Name, if set, is the Record's Scenario, in place of the one derived from Test. The Variant is added to it.
	Name string `json:"name,omitempty"`
	// Setup marks the scenario of a process that runs others within it, such as Ginkgo's specs. It gives up its hold
	// when the first of those begins. It has no faults and no timings, and is among a Trial's endings only if it fails.
	// End it last, as Failed only if the process failed outside those scenarios.
	Setup bool `json:"setup,omitempty"`
	// Needed marks a scenario that runs only because a later one needs it. It has no faults, and is among a Trial's endings
	// only if it fails.
	Needed bool `json:"needed,omitempty"`
	// Within is the ID of a running Setup scenario. This one then shares its namespace and kubeconfig, and by
	// default its Run, Dir and Profile.
	Within string `json:"within,omitempty"`
	// Env is what the entry of `scenarios` sets for an envtest suite, as NAME=VALUE. It may choose the control plane's programs.
	Env []string `json:"env,omitempty"`
}

// Use reports that a scenario writes to a namespace. Once a scenario has reported any, its evidence, Settle, faults
// and end state cover exactly those, in the order of the reports. So the one in its Grant must be reported too.
type Use struct {
	Namespace string `json:"namespace"`
	// Made is set if the test, or its suite earlier in the run, created the namespace. No other is ever kept.
	Made bool `json:"made,omitempty"`
}

// RunName returns the value of EnvRun and of a Begin's Run. trial is a Trial's Number or 0, and variant is a Record's.
func RunName(id string, trial int, variant string) string {
	if trial > 0 {
		id += "." + strconv.Itoa(trial)
	}
	return id + variant
}

// SplitRun returns the arguments of RunName.
func (b Begin) SplitRun() (id string, trial int, variant string) {
	name, _, _ := strings.Cut(b.Run, "#")
	id, number, _ := strings.Cut(name, ".")
	trial, _ = strconv.Atoi(number)
	return id, trial, b.Run[len(name):]
}

// Update is a line of a scenario's stream.
type Update struct {
	Grant *Grant `json:"grant,omitempty"`
	// Paused is whether the operator is stopped in the debugger, or down from a crash that was
	// armed for this scenario. Every line has the present value.
	Paused bool `json:"paused,omitempty"`
}

// Grant is what a scenario gets.
type Grant struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	// Kubeconfig is a file for this cluster alone, with Namespace as its default.
	Kubeconfig string `json:"kubeconfig"`
	// Pods is false on a cluster that runs none.
	Pods bool `json:"pods"`
	// Images holds the image of each entry of `images`, by its variable.
	Images map[string]string `json:"images,omitempty"`
	// Stale is set if the operator is older than the code on disk. It says why, and the scenario will fail.
	Stale string `json:"stale,omitempty"`
	// Env is set for an envtest suite, which has no Namespace. Its process must get these variables, as NAME=VALUE, after all others.
	Env []string `json:"env,omitempty"`
}

// Outcome is how a scenario ended.
type Outcome string

// The outcomes.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
	// Abandoned is a Record's outcome where the connection closed with no End. `devloop test`, which
	// knows whether that was a panic, a timeout or an interrupt, may still send the End.
	Abandoned Outcome = "abandoned"
)

// End reports a scenario's result. A second End for a failed scenario replaces its saved output.
type End struct {
	Outcome Outcome `json:"outcome"`
	// Output is as much of the test's output as the sender has.
	Output  string   `json:"output,omitempty"`
	Timings []Timing `json:"timings,omitempty"`
}

// Timing is a duration that a scenario has named.
type Timing struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// Record is what the loop knows of a scenario.
type Record struct {
	ID  string `json:"id"`
	Run string `json:"run,omitempty"`
	// Trial, Setup and Within are from its Begin.
	Trial  int    `json:"trial,omitempty"`
	Setup  bool   `json:"setup,omitempty"`
	Within string `json:"within,omitempty"`
	// Test and Dir are from its Begin. Scenario is its name for people: "scale-up" for TestScaleUp.
	Test      string    `json:"test"`
	Dir       string    `json:"dir,omitempty"`
	Scenario  string    `json:"scenario"`
	Namespace string    `json:"namespace"`
	Build     string    `json:"build"`
	Began     time.Time `json:"began"`
	// Variant is "#2", "#3" and so on for a test that a further entry of `scenarios` runs with other settings.
	Variant string `json:"variant,omitempty"`
	// Timeout is from its Begin.
	Timeout string `json:"timeout,omitempty"`
	// The rest are set at its end. Seconds leaves out the wait for its hold.
	Outcome  Outcome  `json:"outcome,omitempty"`
	Seconds  float64  `json:"seconds,omitempty"`
	Timings  []Timing `json:"timings,omitempty"`
	Kept     bool     `json:"kept,omitempty"`
	Evidence string   `json:"evidence,omitempty"`
	// Reached is whether the Trial's fault was injected, and Injected then describes it. Steps are set if the Trial asked for a Trace.
	Reached  bool      `json:"reached,omitempty"`
	Injected *Injected `json:"injected,omitempty"`
	Steps    []Step    `json:"steps,omitempty"`
	// Unmet lists what fails the scenario whatever its End said: a fault that never fired, an operator that
	// crashed unasked or did not come back from a crash, or a build older than the code on disk.
	Unmet []string `json:"unmet,omitempty"`
	// Namespaces is set if the scenario used any but the one that it was given. It lists all that it used, with
	// Namespace, the likeliest to show a failure, first. Foreign are those that were there before, which are never kept.
	Namespaces []string `json:"namespaces,omitempty"`
	Foreign    []string `json:"foreign,omitempty"`
	// KeptNamespaces are those that are kept. In the answer to PathEvidence, they are those that will be if the
	// scenario ends as Failed, and the test has not deleted them by then.
	KeptNamespaces []string `json:"keptNamespaces,omitempty"`
	// ReconcileError is set for a failure during which the operator kept failing in one way.
	ReconcileError *ReconcileError `json:"reconcileError,omitempty"`
}

// Switch asks for another version of the operator, until the scenario ends.
type Switch struct {
	// Version is a git ref or an entry of `versions`; empty is the working version.
	Version string `json:"version,omitempty"`
}

const (
	// PathSettle follows PathScenarios + "/" + Grant.ID. It takes a SettleRequest, and answers with a
	// stream of Settlings for as long as the client cares to wait. The ID is resolved as for PathAttach, and one that
	// no scenario has is taken for a namespace.
	PathSettle = "/settle"
	// PathSettleOperator is PathSettle with no scenario, for the request's Namespace or else for the whole operator.
	PathSettleOperator = "/v1/settle"
	// PathMetrics follows PathScenarios + "/" + Grant.ID, and answers with Metrics.
	PathMetrics = "/metrics"
	// PathTimeline takes a Timeline with only its namespace, and answers with it filled in.
	PathTimeline = "/v1/timeline"
)

// SettleRequest says how to wait. Quiet, if set, is how long a silence counts as settled where the
// operator has no metrics.
type SettleRequest struct {
	Quiet time.Duration `json:"quiet,omitempty"`
	Once  bool          `json:"once,omitempty"`
	// Namespace is for PathSettleOperator.
	Namespace string `json:"namespace,omitempty"`
	// MetricsSocket is for an envtest suite. It is a socket beside EnvSocket at which the test's process answers any GET
	// with controller-runtime's metrics, for as long as it lives. Without one, a second with no traffic counts as settled.
	// Package e2e does not set it, since it reads those metrics inside the process.
	MetricsSocket string `json:"metricsSocket,omitempty"`
}

// Settling is a line of PathSettle's stream. Exactly one of its first three fields is set.
type Settling struct {
	// Waiting is what stands in the way now.
	Waiting string `json:"waiting,omitempty"`
	// Settled and Impossible, which is a reason, end the stream.
	Settled    bool   `json:"settled,omitempty"`
	Impossible string `json:"impossible,omitempty"`
	// Untapped says that the reason is a tap that is off, and Disabled that the user turned it off.
	Untapped bool `json:"untapped,omitempty"`
	Disabled bool `json:"disabled,omitempty"`
}

// Metrics are the operator's, in Prometheus's text format.
type Metrics struct {
	Text string `json:"text"`
}

// Timeline is the operator's writes that concern a namespace, one to a line.
type Timeline struct {
	Namespace string `json:"namespace"`
	Text      string `json:"text,omitempty"`
}
