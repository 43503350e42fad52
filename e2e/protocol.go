package e2e

// This file mirrors the messages of devloop's internal/api that a scenario needs. The two modules are released
// separately and neither imports the other, so fields are only ever added.

import "time"

const (
	pathScenarios = "/v1/scenarios"
	pathBusy      = "/v1/busy"
	pathEvidence  = "/evidence"
	pathEnd       = "/end"
	pathRestart   = "/restart"
	pathSwitch    = "/switch"
	pathRedact    = "/redact"
	pathSettle    = "/settle"
	pathMetrics   = "/metrics"
	pathArm       = "/arm"
	pathFault     = "/fault"
	pathBack      = "/back"
	pathAttach    = "/attach"
	pathAlone     = "/alone"
	pathUse       = "/use"
)

const (
	envSocket      = "DEVLOOP_SOCKET"
	envRun         = "DEVLOOP_RUN"
	envNamespace   = "DEVLOOP_NAMESPACE"
	envEnvtest     = "DEVLOOP_ENVTEST"
	envUpdate      = "DEVLOOP_UPDATE"
	envDebug       = "DEVLOOP_DEBUG"
	envTimeout     = "DEVLOOP_TIMEOUT"
	envAxes        = "DEVLOOP_AXES"
	envUpgradeFrom = "DEVLOOP_UPGRADE_FROM"
)

type begin struct {
	Run      string `json:"run,omitempty"`
	Test     string `json:"test"`
	Dir      string `json:"dir,omitempty"`
	Alone    bool   `json:"alone,omitempty"`
	Profile  string `json:"profile,omitempty"`
	Debugged bool   `json:"debugged,omitempty"`
	Timeout  string `json:"timeout,omitempty"`
	Name     string `json:"name,omitempty"`
}

type use struct {
	Namespace string `json:"namespace"`
}

type update struct {
	Grant  *grant `json:"grant,omitempty"`
	Paused bool   `json:"paused,omitempty"`
}

type grant struct {
	ID         string `json:"id"`
	Namespace  string `json:"namespace"`
	Kubeconfig string `json:"kubeconfig"`
	Pods       bool   `json:"pods"`

	Images map[string]string `json:"images"`
	Stale  string            `json:"stale"`
}

type outcome string

const (
	passed  outcome = "passed"
	failed  outcome = "failed"
	skipped outcome = "skipped"
)

type end struct {
	Outcome outcome  `json:"outcome"`
	Output  string   `json:"output,omitempty"`
	Timings []timing `json:"timings,omitempty"`
}

type timing struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

type record struct {
	Kept     bool     `json:"kept,omitempty"`
	Evidence string   `json:"evidence,omitempty"`
	Unmet    []string `json:"unmet,omitempty"`
}

type faultRequest struct {
	Failpoint string       `json:"failpoint,omitempty"`
	Terms     string       `json:"terms,omitempty"`
	Crash     bool         `json:"crash,omitempty"`
	Write     *writeChoice `json:"write,omitempty"`

	ID     int       `json:"id"`
	Wait   bool      `json:"wait,omitempty"`
	Disarm bool      `json:"disarm,omitempty"`
	Since  time.Time `json:"since"`
}

type writeChoice struct {
	Moment string `json:"moment"`
	Write
}

type faultState struct {
	ID      int  `json:"id"`
	Hits    int  `json:"hits"`
	WasDown bool `json:"wasDown"`
}

// redaction is both the request and the answer of pathRedact.
type redaction struct {
	Texts  []string `json:"texts,omitempty"`
	Names  []string `json:"names,omitempty"`
	Unread string   `json:"unread,omitempty"`
}

type switchRequest struct {
	Version string `json:"version,omitempty"`
}

// message is what a scenario sends.
type message interface {
	begin | end | faultRequest | redaction | settleRequest | switchRequest | use
}
