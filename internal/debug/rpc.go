package debug

import (
	"bufio"
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"
)

// rpcRequest is a request of JSON-RPC. Its argument stays encoded, so that unknown fields pass through.
type rpcRequest struct {
	ID     json.RawMessage    `json:"id"`
	Method string             `json:"method"`
	Params [1]json.RawMessage `json:"params"`
	// breakpoint is the one that the request creates.
	breakpoint *rpcBreakpoint
}

type rpcReply struct {
	ID     json.RawMessage `json:"id"`
	Result json.RawMessage `json:"result"`
	Error  *string         `json:"error"`
}

// rpcFlags are the arguments, of any method, that say what a request does to the program.
type rpcFlags struct {
	Name              string
	Kill, NonBlocking bool
}

func (r rpcRequest) method() string { return strings.TrimPrefix(r.Method, "RPCServer.") }

func (r rpcRequest) flags() (f rpcFlags) {
	// Delve replies to a malformed argument with the error.
	_ = json.Unmarshal(r.Params[0], &f)
	return f
}

// motion returns what a request makes the program do. It is stopped for one that does not resume it.
func (r rpcRequest) motion() motion {
	switch name := r.flags().Name; {
	case r.method() != "Command" || name == api.Halt || name == api.SwitchThread || name == api.SwitchGoroutine:
		return stopped
	case name == api.Continue:
		return running
	}
	return stepping
}

// withCommand returns a request of the method Command with the given command. It asks for no events, since nobody reads
// them and Delve would block on a full queue.
func (r rpcRequest) withCommand(name string) rpcRequest {
	var command api.DebuggerCommand
	_ = json.Unmarshal(r.Params[0], &command)
	command.Name, command.WithEvents = name, false
	r.Params[0] = encode(command)
	return r
}

// passiveMethods are answered by Delve while the program runs.
var passiveMethods = []string{"SetApiVersion", "GetVersion", "IsMulticlient"}

// ownID is the ID of lastRequest.
const ownID = `"devloop"`

// rpcEditor is the protocol of GoLand and dlv connect.
type rpcEditor struct {
	e *editor
	// queued holds the requests that wait for a process, and sent those that wait for Delve's reply.
	queued, sent []rpcRequest
	// restarts are answered once there is a new process, and detach last of all.
	restarts []rpcRequest
	detach   *rpcRequest
}

func (*rpcEditor) reader(from *bufio.Reader) func() ([]byte, error) {
	decoder := json.NewDecoder(from)
	return func() ([]byte, error) {
		var message json.RawMessage
		err := decoder.Decode(&message)
		return message, err
	}
}

func (*rpcEditor) frame(message []byte) []byte { return append(message, '\n') }

// say does nothing, since the protocol has no console.
func (*rpcEditor) say(string) {}

func (r *rpcEditor) respond(to rpcRequest, result json.RawMessage) {
	r.e.toEditor(encode(rpcReply{ID: to.ID, Result: result}))
}

func (r *rpcEditor) request(message []byte) {
	var q rpcRequest
	if json.Unmarshal(message, &q) != nil {
		r.e.left = true
		return
	}
	if q.ID == nil {
		q.ID = json.RawMessage("null")
	}
	switch {
	case q.method() == "Detach":
		// Delve would kill a program that it started, whatever the editor asks.
		r.detach, r.e.left, r.e.terminated = &q, true, q.flags().Kill
	case q.method() == "Restart" && r.e.session.owner.Restart != nil:
		r.restarts = append(r.restarts, q)
		r.e.restart(func(err error) {
			for _, q := range r.restarts {
				r.e.toEditor(encode(rpcReply{ID: q.ID, Error: new(err.Error())}))
			}
			r.restarts = nil
		})
	case q.method() == "State" && q.flags().NonBlocking && !r.e.ready():
		r.respond(q, encode(rpc2.StateOut{State: &api.DebuggerState{Running: true}}))
	case q.method() == "GetEvents":
		// A client asks for events until it gets this one. Delve's own would end with each process, or never come.
		r.respond(q, encode(rpc2.GetEventsOut{Events: []api.Event{{Kind: api.EventStopped}}}))
	default:
		r.queued = append(r.queued, q)
		r.flush()
	}
}

func (r *rpcEditor) flush() {
	for len(r.queued) > 0 && r.e.ready() {
		q, p := r.queued[0], r.e.process
		if !q.flags().NonBlocking && !slices.Contains(passiveMethods, q.method()) {
			p.yieldToEditor()
		}
		if q.method() == "Command" {
			q = q.withCommand(q.flags().Name)
		}
		if q.motion() == running && p.takeUnseen() {
			// The editor had no continue under way when this process started. A halt tells it where the program has stopped.
			q = q.withCommand(api.Halt)
		} else if q.motion() != stopped && !r.e.resume(q.motion()) {
			return
		}
		r.queued = r.queued[1:]
		if found := r.findInNewerFile(&q); found != nil {
			r.respond(q, found)
			continue
		}
		forDelve := r.placeBreakpoint(&q)
		r.sent = append(r.sent, q)
		r.e.toDelve(encode(forDelve))
	}
}

func (r *rpcEditor) reply(message []byte) {
	var a rpcReply
	_ = json.Unmarshal(message, &a)
	i := slices.IndexFunc(r.sent, func(q rpcRequest) bool { return string(q.ID) == string(a.ID) })
	if i < 0 {
		r.e.toEditor(message)
		return
	}
	q := r.sent[i]
	var out struct{ State struct{ Exited bool } }
	if q.method() == "Command" {
		_ = json.Unmarshal(a.Result, &out)
	}
	// A request that the end of the process has cut short stays in sent, and goes to the next process.
	if (a.Error != nil || out.State.Exited) && r.e.hidesEnd() {
		return
	}
	if q.motion() != stopped && !r.e.process.move(stopped) {
		return
	} else if q.method() == "Command" && q.flags().Name == api.Halt {
		r.e.process.takeUnseen()
	}
	r.sent = slices.Delete(r.sent, i, i+1)
	if a.Error == nil && strings.Contains(q.method(), "Breakpoint") {
		a.Result = r.e.session.shared.record(q, a.Result)
		message = encode(a)
	}
	r.e.toEditor(message)
}

func (r *rpcEditor) restore() wish {
	wanted := indifferent
	r.sent, r.queued = nil, slices.Concat(r.sent, r.queued)
	for i, q := range r.queued {
		if q.motion() != stopped {
			// The frame of a step has gone with its process.
			r.queued[i], wanted = q.withCommand(api.Continue), toRun
		}
	}
	// As with Delve's own restart, the program then waits for a continue.
	for _, q := range r.restarts {
		r.respond(q, encode(rpc2.RestartOut{}))
		wanted = max(wanted, toStay)
	}
	r.restarts = nil
	return wanted
}

// lastRequest is answered only once a continue that the editor sent just before it left has taken effect.
func (*rpcEditor) lastRequest() []byte {
	return []byte(`{"id":` + ownID + `,"method":"RPCServer.IsMulticlient","params":[{}]}`)
}

func (*rpcEditor) isLastReply(message []byte) bool {
	var a rpcReply
	return json.Unmarshal(message, &a) == nil && string(a.ID) == ownID
}

func (r *rpcEditor) farewell() {
	if r.detach != nil {
		r.respond(*r.detach, encode(rpc2.DetachOut{}))
	}
}
