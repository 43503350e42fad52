// Package wire is the protocol between devloop and its supervisor: JSON over HTTP/1.1, with a
// bearer token on every request. It is compiled into the supervisor, so it may import only the
// standard library.
package wire

import "time"

// Prefix starts every path, and carries the version of the protocol.
const Prefix = "/v1"

// Paths below Prefix.
const (
	// PathStatus answers GET with a Status.
	PathStatus = "/status"
	// PathEvents answers GET with the retained Events and then new ones, one to a line.
	PathEvents = "/events"
	// PathBinaries is followed by a binary's sum. PUT uploads the binary, and HEAD checks for it. POST adopts the file
	// in PodStore that the query parameter "name" names. PATCH makes the binary from a Patch.
	PathBinaries = "/binaries/"
	// PathBases is followed by the sum of a binary that the pod has. PUT starts copying it for the next Patch.
	PathBases = "/bases/"
	// PathStop takes a Stop, and answers with a Status once the operator has gone.
	PathStop = "/stop"
	// PathStart takes a Spec, replaces whatever runs, and answers with a Status.
	PathStart = "/start"
	// PathRelay takes a Relay and answers with a stream of Callers. No operator runs while it is open.
	PathRelay = "/relay"
	// PathAccept upgrades to the connection of the Caller in the query parameter "id".
	PathAccept = "/accept"
	// PathDial upgrades to a TCP connection to the query parameter "address".
	PathDial = "/dial"
	// PathDelve upgrades to a connection to a pod's Delve. It fails until that listens.
	PathDelve = "/delve"
)

// Delves comes between PathBinaries and the sum of a Delve, for HEAD and PUT.
const Delves = "delve/"

// Upgrade is the protocol name of a connection that carries plain bytes.
const Upgrade = "devloop-stream"

// The supervisor's environment. The operator inherits none of it.
const (
	// EnvToken holds the token that requests must carry.
	EnvToken = "DEVLOOP_SUPERVISOR_TOKEN"
	// EnvWant holds the sum of the only binary that a pod may run. It comes from a
	// Secret, which the kubelet reads again at every start of the container.
	EnvWant = "DEVLOOP_SUPERVISOR_WANT"
	// EnvAway is "true" while the operator runs outside the cluster, or under Delve. A new pod then waits for the loop
	// before it starts an operator of its own.
	EnvAway = "DEVLOOP_SUPERVISOR_AWAY"
)

// Where things are in the pod.
const (
	PodExecutable = "/devloop/supervisor"
	// PodVolume is the emptyDir that is mounted at PodStore.
	PodVolume = "devloop-builds"
	PodStore  = "/" + PodVolume
	// PodPort is bound on the pod's loopback, which only a port-forward reaches.
	PodPort = 17391
)

// RelayGrace is how long a pod whose relay has closed waits before it runs its own operator.
// A loop that cannot reopen the relay must stop the host's operator sooner than that.
const RelayGrace = 5 * time.Second

// Spec says what to run.
type Spec struct {
	// Build is the sum of the operator's binary.
	Build string `json:"build"`
	Origin
	// Command, Env and Dir are for the host. A pod runs the binary that matches Build with the
	// container's own arguments and environment.
	Command []string `json:"command,omitempty"`
	Env     []string `json:"env,omitempty"`
	Dir     string   `json:"dir,omitempty"`
	// CoverFolder is for the host, and is the value of EnvCover in Env.
	CoverFolder string `json:"coverFolder,omitempty"`
	// Grace is the time between SIGTERM and SIGKILL; zero means the default.
	Grace time.Duration `json:"grace,omitempty"`
	// Delve is for a pod. It lasts only while a loop follows the pod's events.
	Delve Delve `json:"delve"`
}

// Delve starts a pod's operator, stopped before its first instruction. The zero value means no debugger.
type Delve struct {
	Sum            string `json:"sum,omitempty"`
	CheckGoVersion bool   `json:"checkGoVersion,omitempty"`
}

// Origin says what a binary was made from. The supervisor only repeats it in the Status, since a run may end before
// its start has been answered.
type Origin struct {
	// Source is a digest of the source files.
	Source string `json:"source,omitempty"`
	// Base is the sum of the binary that was patched. It is empty for one from Go's own linker.
	Base string `json:"base,omitempty"`
}

// Patch turns a copy of the binary whose sum is Base into another.
type Patch struct {
	Base   string  `json:"base"`
	Writes []Write `json:"writes"`
	// Size and CRC are the length and the CRC-32 (IEEE) of the whole result.
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc"`
}

// Write is a part of a Patch.
type Write struct {
	Offset int64  `json:"at"`
	Data   []byte `json:"data"`
}

// Stop asks for the operator to be ended.
type Stop struct {
	// Next is what a pod runs by itself if no start follows.
	Next Spec `json:"next"`
	// Grace replaces the grace period that the operator was started with, if it is longer.
	Grace time.Duration `json:"grace,omitempty"`
}

// State is what the supervisor is doing.
type State string

// The states.
const (
	// Waiting means that the wanted binary is not here yet.
	Waiting State = "waiting"
	// Stopped means that the loop has asked for no operator.
	Stopped State = "stopped"
	Running State = "running"
	// Exited means that the operator ended by itself and will be started again.
	Exited State = "exited"
)

// Status describes the latest run.
type Status struct {
	State State  `json:"state"`
	Build string `json:"build,omitempty"`
	Origin
	Delve Delve `json:"delve"`
	// Run counts starts, from 1.
	Run int `json:"run"`
	PID int `json:"pid,omitempty"`
	// Exit says how an Exited run ended.
	Exit string `json:"exit,omitempty"`
	// Seq is the number of the latest event.
	Seq uint64 `json:"seq"`
	// Supervisor identifies the supervisor's process. It changes when the kubelet restarts the container.
	Supervisor int64 `json:"supervisor,omitempty"`
}

// Event is a new Status, or the Coverage of a run that has ended, or else a line of the operator's output. All else of a
// run comes before the run's final status.
type Event struct {
	Seq    uint64    `json:"seq"`
	Time   time.Time `json:"time"`
	Run    int       `json:"run"`
	Line   string    `json:"line,omitempty"`
	Status *Status   `json:"status,omitempty"`
	// Coverage holds the files of Go's coverage runtime, by name.
	Coverage map[string][]byte `json:"coverage,omitempty"`
}

// Relay lists the ports on which a pod accepts connections for an operator that runs on the host.
type Relay struct {
	Ports []int `json:"ports"`
}

// Caller is a connection to a relayed port, which waits for the loop to accept it.
type Caller struct {
	ID   uint64 `json:"id"`
	Port int    `json:"port"`
}
