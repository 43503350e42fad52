package wire

import "time"

// The paths of the tap and of fault injection, below Prefix.
const (
	// PathTap takes a TapSpec by PUT and answers with a TapState. GET answers with one too.
	PathTap = "/tap"
	// PathTraffic answers GET with a stream of Traffic. A new listener replaces the previous one. With no listener, nothing
	// is armed and nothing is intercepted.
	PathTraffic = "/traffic"
	// PathArm takes an Arming, which replaces the one before.
	PathArm = "/arm"
	// PathAnswer takes the Answer that releases an intercepted Traffic.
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

// TapSpec sets up the tap, the proxy between the operator and the API server. Without a Front it holds no API credentials:
// each request is forwarded with its own.
type TapSpec struct {
	// Upstream is the API server's URL. CA verifies the server; if CA is empty, the system's roots do.
	Upstream string `json:"upstream,omitempty"`
	CA       []byte `json:"ca"`
	// ServerName, Insecure and Proxy are a kubeconfig's tls-server-name, insecure-skip-tls-verify and proxy-url.
	ServerName string `json:"serverName,omitempty"`
	Insecure   bool   `json:"insecure,omitempty"`
	Proxy      string `json:"proxy,omitempty"`
	// Cert and Key are the tap's own, for 127.0.0.1.
	Cert []byte `json:"cert"`
	Key  []byte `json:"key"`
	// Front is set if the tap stands in for an API server that a test has started.
	Front *Front `json:"front,omitempty"`
}

// Front makes the tap take an API server's place for all of its clients, including those with a client certificate. Such a
// tap reports every write, even if it must wait for its listener, and delays neither envtest's start-up nor the first
// filling of a cache.
type Front struct {
	// Address is where to listen.
	Address string `json:"address"`
	// ClientCA verifies the clients' certificates. The API server must trust SignerCert in its place.
	ClientCA   []byte `json:"clientCA,omitempty"`
	SignerCert []byte `json:"signerCert"`
	SignerKey  []byte `json:"signerKey"`
}

// TapState is what the tap knows about the operator's current process.
type TapState struct {
	// Address is empty where the tap is off.
	Address string `json:"address,omitempty"`
	// Now is the supervisor's clock, from which all other times in this protocol come.
	Now time.Time `json:"now"`
	// Born is when the supervisor started, and so identifies its process.
	Born time.Time `json:"born"`
	// Used is set once the process has sent a request through the tap.
	Used bool `json:"used"`
	// Sent is the Seq of the latest Traffic.
	Sent    uint64  `json:"sent"`
	Watches []Watch `json:"watches,omitempty"`
	// Deliveries is the Seq of the latest Delivery.
	Deliveries uint64 `json:"deliveries"`
	// Busy counts the requests in flight in the namespaces that were asked for, including cluster-wide lists. Activity counts
	// the requests and watch events in them so far.
	Busy     int    `json:"busy"`
	Activity uint64 `json:"activity"`
	// Active is when Activity last grew, or zero.
	Active time.Time `json:"active"`
	// Shared counts the watch events about cluster-scoped objects.
	Shared uint64 `json:"shared"`
}

// Target is the resource or object of a request. Resource is empty for other paths, such as /healthz.
type Target struct {
	Group       string `json:"group,omitempty"`
	Version     string `json:"version,omitempty"`
	Resource    string `json:"resource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
	Subresource string `json:"subresource,omitempty"`
}

// IsReview reports whether a create on t stores nothing, as with a SubjectAccessReview or a TokenRequest.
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
	// Syncing is set during the watch's initial events, which are not ordered by resource version.
	Syncing bool `json:"syncing,omitempty"`
}

// Traffic is a write, a forbidden request, or a failpoint that the operator has reached.
type Traffic struct {
	Seq uint64 `json:"seq"`
	// Ask is not zero if the write or failpoint is intercepted. The operator then waits for an Answer with this ID.
	Ask       uint64    `json:"ask,omitempty"`
	Failpoint string    `json:"failpoint,omitempty"`
	Exchange  *Exchange `json:"exchange,omitempty"`
	// Reconciles are the reports that came since the item before. An item may hold nothing else.
	Reconciles []Reconcile `json:"reconciles,omitempty"`
}

// Exchange is a request and, once it has been sent, its response. Bodies are unchanged: JSON or protobuf.
type Exchange struct {
	Target
	Began  time.Time `json:"began"`
	Method string    `json:"method"`
	// URI, ContentType and Request are set only for a write that is intercepted before it is sent.
	URI         string `json:"uri,omitempty"`
	ContentType string `json:"contentType,omitempty"`
	Request     []byte `json:"request,omitempty"`
	// Code is the HTTP status, or 0 if the request has not been sent.
	Code     int    `json:"code,omitempty"`
	Response []byte `json:"response,omitempty"`
	// Before is the object as the operator last saw it, if the tap still has that.
	Before []byte `json:"before,omitempty"`
	// Unchanged is set if the write changed nothing: the response's resource version is not a new one.
	Unchanged bool `json:"unchanged,omitempty"`
	DryRun    bool `json:"dryRun,omitempty"`
	// Circumstances is set only for a write that is intercepted.
	Circumstances Circumstances `json:"circumstances"`
}

// Circumstances say which faults a write can meet.
type Circumstances struct {
	// Conditional is set if the request has a resource version, and Watched if the operator watches the resource.
	Conditional bool `json:"conditional,omitempty"`
	Watched     bool `json:"watched,omitempty"`
	// IOBefore is read before the write is sent, and IOAfter before its response is returned. They need Arming.Measure.
	IOBefore *OtherIO `json:"ioBefore,omitempty"`
	IOAfter  *OtherIO `json:"ioAfter,omitempty"`
}

// OtherIO counts the bytes that the operator has exchanged with files, sockets and pipes, other than with the API server
// and its own log. Only the difference between two readings of one process means anything.
type OtherIO struct {
	Read    int64 `json:"read"`
	Written int64 `json:"written"`
}

// Arming says what the supervisor intercepts and delays.
type Arming struct {
	// Writes intercepts each write twice: before it is sent, and before its response is returned.
	Writes bool `json:"writes,omitempty"`
	// Measure adds readings of OtherIO to each intercepted write, which takes some milliseconds.
	Measure bool `json:"measure,omitempty"`
	// Held lists the groups and resources whose watch events wait, in their order, until a later Arming leaves them out.
	Held []Target `json:"held,omitempty"`
	// Failpoints names the failpoints to intercept.
	Failpoints []string `json:"failpoints,omitempty"`
	Delays     *Delays  `json:"delays,omitempty"`
}

// Delays slow the operator's traffic as a busy cluster might. Order within a watch is kept.
type Delays struct {
	// Seed decides the delay of the nth request, response and watch event of each kind.
	Seed uint64 `json:"seed"`
	// Fixed, if set, replaces Seed: it delays every watch event by that much, and delays nothing else.
	Fixed time.Duration `json:"fixed,omitempty"`
}

// Answer releases an intercepted write or failpoint.
type Answer struct {
	Ask uint64 `json:"ask"`
	// Action is for a failpoint; nil does nothing.
	Action *Action `json:"action,omitempty"`
	// Failure is for a write, and takes the place of the API server's response. A write that has not been sent never is.
	Failure *Failure `json:"failure,omitempty"`
}

// Failure is an error as the API server would give it: an HTTP status, and a Status object in JSON.
type Failure struct {
	Code   int    `json:"code"`
	Status []byte `json:"status"`
}

// Action is what a failpoint does: one of gofail's return, sleep, panic and print.
type Action struct {
	Kind string `json:"kind"`
	// At most one value is set.
	Int    *int    `json:"int,omitempty"`
	String *string `json:"string,omitempty"`
	Bool   *bool   `json:"bool,omitempty"`
}
