package wire

import "time"

// The paths of the tap and of fault injection, below Prefix.
const (
	// PathTap takes a TapSpec by PUT and answers with a TapState. GET answers with one too.
	PathTap = "/tap"
	// PathTraffic answers GET with a stream of Traffic. A new listener takes the last one's place.
	// With no listener, nothing is armed and all traffic passes.
	PathTraffic = "/traffic"
	// PathArm takes an Arming, which replaces the one before.
	PathArm = "/arm"
	// PathAnswer takes the Answer to a Traffic's question.
	PathAnswer = "/answer"
	// PathKill ends the operator with SIGKILL, and answers with a Status once it has gone.
	PathKill = "/kill"
)

const (
	// EnvTap holds a pod's TapSpec, without its Upstream. Empty means no tap.
	EnvTap = "DEVLOOP_SUPERVISOR_TAP"
	// EnvFailpoints is given to the operator. It is a URL on loopback to which a failpoint's name
	// is appended: a GET answers with an Action as JSON, or with 204 where there is nothing to do.
	EnvFailpoints = "DEVLOOP_FAILPOINTS"
)

// TapSpec sets up the proxy between the operator and the API server. It holds no credentials:
// each request goes on with its own.
type TapSpec struct {
	// Upstream is the API server's URL, and CA verifies it; with none, the system's roots do.
	Upstream string `json:"upstream,omitempty"`
	CA       []byte `json:"ca"`
	// ServerName, Insecure and Proxy are a kubeconfig's tls-server-name, insecure-skip-tls-verify and proxy-url.
	ServerName string `json:"serverName,omitempty"`
	Insecure   bool   `json:"insecure,omitempty"`
	Proxy      string `json:"proxy,omitempty"`
	// Cert and Key are the tap's own, for 127.0.0.1.
	Cert []byte `json:"cert"`
	Key  []byte `json:"key"`
}

// TapState is what the tap knows of the operator's present process.
type TapState struct {
	// Address is empty where the tap is off.
	Address string `json:"address,omitempty"`
	// Now is by the clock of all other times in this protocol.
	Now time.Time `json:"now"`
	// Sent is the Seq of the latest Traffic.
	Sent    uint64  `json:"sent"`
	Watches []Watch `json:"watches,omitempty"`
	// Busy counts the requests under way in the query's "namespace", and Activity the requests
	// and watch events there so far.
	Busy     int    `json:"busy"`
	Activity uint64 `json:"activity"`
	// Shared counts the watch events about cluster-scoped objects.
	Shared uint64 `json:"shared"`
}

// Target is what a request is about. Resource is empty if that is not a resource.
type Target struct {
	Group       string `json:"group,omitempty"`
	Version     string `json:"version,omitempty"`
	Resource    string `json:"resource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
	Subresource string `json:"subresource,omitempty"`
}

// IsReview reports whether a write to it is a question in the form of a create.
func (t Target) IsReview() bool {
	return t.Group == "authentication.k8s.io" || t.Group == "authorization.k8s.io" || t.Subresource == "token"
}

// Watch is one of the operator's watches.
type Watch struct {
	Target
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty"`
	// Delivered is the resource version up to which the operator has been sent its events.
	Delivered uint64 `json:"delivered"`
}

// Traffic is a write, a refusal, or a failpoint being reached.
type Traffic struct {
	Seq uint64 `json:"seq"`
	// Ask is set, and the operator held, where an Answer with that ID is awaited.
	Ask       uint64    `json:"ask,omitempty"`
	Failpoint string    `json:"failpoint,omitempty"`
	Exchange  *Exchange `json:"exchange,omitempty"`
}

// Exchange is a request and, unless it has yet to be sent, its response. Objects are as they
// crossed the wire, in JSON or protobuf.
type Exchange struct {
	Target
	Began  time.Time `json:"began"`
	Method string    `json:"method"`
	// URI, ContentType and Request are set before it is sent.
	URI         string `json:"uri,omitempty"`
	ContentType string `json:"contentType,omitempty"`
	Request     []byte `json:"request,omitempty"`
	// Code is 0 before it is sent.
	Code     int    `json:"code,omitempty"`
	Response []byte `json:"response,omitempty"`
	// Before is the object as the operator last saw it, if the tap still has that.
	Before []byte `json:"before,omitempty"`
	// Unchanged is set where the response has a version that the operator had seen already.
	Unchanged bool `json:"unchanged,omitempty"`
	DryRun    bool `json:"dryRun,omitempty"`
}

// Arming says which faults the loop wants a say in.
type Arming struct {
	// Writes holds each write for an Answer, before it is sent and again before it returns.
	Writes bool `json:"writes,omitempty"`
	// Failpoints are held for an Answer when they are reached.
	Failpoints []string `json:"failpoints,omitempty"`
	Delays     *Delays  `json:"delays,omitempty"`
}

// Delays slow the operator's traffic as a busy cluster might. Order within a watch is kept.
type Delays struct {
	// Seed decides the delay of the nth request, response and watch event of each kind.
	Seed uint64 `json:"seed"`
	// Fixed, where set, takes the seed's place: every watch event is that late, and nothing else.
	Fixed time.Duration `json:"fixed,omitempty"`
}

// Answer lets a held operator go on.
type Answer struct {
	Ask uint64 `json:"ask"`
	// Action is for a failpoint; nil does nothing.
	Action *Action `json:"action,omitempty"`
}

// Action is what a failpoint does: one of gofail's return, sleep, panic and print.
type Action struct {
	Kind string `json:"kind"`
	// At most one value is set.
	Int    *int    `json:"int,omitempty"`
	String *string `json:"string,omitempty"`
	Bool   *bool   `json:"bool,omitempty"`
}
