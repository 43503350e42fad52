package debug

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/go-dap"
)

// ownSeq numbers the requests that devloop sends on an editor's connection to Delve, one at a time.
const ownSeq = 1 << 30

// dapMessage is a request, a response or an event. What it carries stays encoded, so that unknown fields pass through.
type dapMessage struct {
	Seq        int             `json:"seq"`
	Type       string          `json:"type"`
	Command    string          `json:"command,omitempty"`
	Event      string          `json:"event,omitempty"`
	RequestSeq *int            `json:"request_seq,omitempty"`
	Success    *bool           `json:"success,omitempty"`
	Message    string          `json:"message,omitempty"`
	Arguments  json.RawMessage `json:"arguments,omitempty"`
	Body       json.RawMessage `json:"body,omitempty"`
}

// dapEditor is the protocol of VS Code and Neovim.
type dapEditor struct {
	e   *editor
	seq int
	// setup holds the requests that every Delve needs and that one has accepted.
	setup       []dapMessage
	breakpoints dapBreakpoints
	// queued holds the requests that wait for a process, and sent those that wait for Delve's response.
	queued, sent []dapMessage
	// answer is Delve's response to devloop's own request.
	answer *dapMessage
	// restoring hides Delve's events, which the editor had from the first Delve.
	restoring bool
	// configured is set once the editor has sent its breakpoints, paused while it shows a stop, and mustContinue while
	// it has been told that the program runs but Delve has not.
	configured, paused, mustContinue bool
	// pauseAtAttach is how the program was paused when the editor attached. It is nil once the editor has been told.
	pauseAtAttach *pause
	// disconnect is answered last.
	disconnect *dapMessage
}

var (
	dapSetup = []string{"initialize", "attach", "setExceptionBreakpoints"}
	dapSteps = []string{"next", "stepIn", "stepOut"}
)

func (*dapEditor) reader(from *bufio.Reader) func() ([]byte, error) {
	return func() ([]byte, error) { return dap.ReadBaseMessage(from) }
}

func (*dapEditor) frame(message []byte) []byte {
	return fmt.Appendf(nil, "Content-Length: %d\r\n\r\n%s", len(message), message)
}

func (d *dapEditor) send(m dapMessage) {
	d.seq++
	m.Seq = d.seq
	d.e.toEditor(encode(m))
}

func (d *dapEditor) event(name string, body json.RawMessage) {
	d.send(dapMessage{Type: "event", Event: name, Body: body})
}

func (d *dapEditor) respond(to dapMessage, body json.RawMessage) {
	d.send(dapMessage{Type: "response", Command: to.Command, RequestSeq: &to.Seq, Success: new(true), Body: body})
}

func (d *dapEditor) refuse(to dapMessage, why string) {
	d.send(dapMessage{Type: "response", Command: to.Command, RequestSeq: &to.Seq, Success: new(false), Message: why,
		Body: encode(dap.ErrorResponseBody{Error: &dap.ErrorMessage{Format: why}})})
}

func (d *dapEditor) say(text string) {
	d.event("output", encode(dap.OutputEventBody{Category: "console", Output: "devloop: " + text + "\n"}))
}

// ask sends a request of devloop's own, and returns the body of the response, or nil.
func (d *dapEditor) ask(command string, arguments json.RawMessage) json.RawMessage {
	d.answer = nil
	d.e.toDelve(encode(dapMessage{Seq: ownSeq, Type: "request", Command: command, Arguments: arguments}))
	if !d.e.await(func() bool { return d.answer != nil }) {
		return nil
	}
	return d.answer.Body
}

func (d *dapEditor) request(message []byte) {
	var m dapMessage
	if json.Unmarshal(message, &m) != nil {
		d.e.left = true
		return
	}
	_, err := dap.DecodeProtocolMessage(message)
	switch {
	case err != nil:
		// Delve would hang up, and so would each later one that got the request.
		d.refuse(m, err.Error())
	case m.Command == "disconnect":
		var arguments dap.DisconnectArguments
		_ = json.Unmarshal(m.Arguments, &arguments)
		d.disconnect, d.e.left, d.e.terminated = &m, true, arguments.TerminateDebuggee
	case m.Command == "restart" && d.e.session.owner.Restart == nil:
		d.refuse(m, "this program runs only once")
	case m.Command == "restart":
		d.respond(m, nil)
		// The owner shows a failure in the console.
		d.e.restart(func(error) {})
	case !d.has("attach"):
		d.queued = append(d.queued, m)
	case m.Command == "setBreakpoints" || m.Command == "setFunctionBreakpoints":
		d.setBreakpoints(m)
	case m.Command == "continue" || slices.Contains(dapSteps, m.Command) && !d.e.ready():
		// The frame of a step has gone with its process.
		d.respond(m, encode(dap.ContinueResponseBody{AllThreadsContinued: true}))
		d.paused, d.mustContinue = false, true
	case m.Command == "threads" && !d.e.ready():
		// This is what Delve answers while the program runs.
		d.respond(m, encode(dap.ThreadsResponseBody{Threads: []dap.Thread{{Id: -1, Name: "Current"}}}))
	default:
		d.queued = append(d.queued, m)
	}
	d.flush()
}

// has reports whether Delve has accepted that request of dapSetup, or is about to.
func (d *dapEditor) has(command string) bool {
	return slices.ContainsFunc(slices.Concat(d.setup, d.sent), func(m dapMessage) bool { return m.Command == command })
}

func (d *dapEditor) flush() {
	if d.mustContinue && d.e.ready() && d.e.resume(running) {
		d.mustContinue = false
		d.ask("continue", encode(dap.ContinueArguments{ThreadId: 1}))
	}
	for len(d.queued) > 0 && d.e.ready() {
		m := d.queued[0]
		d.queued = d.queued[1:]
		switch {
		case m.Command == "attach":
			// Delve would resume the program after the attach, and the panic or breakpoint would be lost.
			if found := d.e.process.yieldToEditor(); found.reason != "" && found.reason != ReasonHalt {
				d.pauseAtAttach, m.Arguments = &found, withStopOnEntry(m.Arguments)
			}
		case m.Command == "configurationDone":
			d.e.hasResumed.Store(true)
			d.e.process.move(running)
		case d.paused && slices.Contains(dapSteps, m.Command):
			d.paused = false
			d.e.resume(stepping)
		case d.has("attach") && (m.Command == "setBreakpoints" || m.Command == "setFunctionBreakpoints"):
			d.setBreakpoints(m)
			continue
		}
		d.sent = append(d.sent, m)
		d.e.toDelve(encode(m))
	}
}

func withStopOnEntry(encoded json.RawMessage) json.RawMessage {
	var arguments map[string]json.RawMessage
	if json.Unmarshal(encoded, &arguments) != nil || arguments == nil {
		return encoded
	}
	arguments["stopOnEntry"] = encode(true)
	return encode(arguments)
}

func (d *dapEditor) reply(message []byte) {
	var m dapMessage
	switch err := json.Unmarshal(message, &m); {
	case err != nil:
	case m.RequestSeq != nil && *m.RequestSeq == ownSeq:
		d.answer = &m
	case m.RequestSeq != nil:
		d.passResponse(m)
	case d.restoring:
	case m.Event == "stopped":
		d.passStop(m)
	case m.Event == "breakpoint":
		var body dap.BreakpointEventBody
		_ = json.Unmarshal(m.Body, &body)
		body.Breakpoint.Id = d.breakpoints.editorID(body.Breakpoint.Id)
		d.event(m.Event, encode(body))
	case m.Event != "exited" && m.Event != "terminated" || d.e.session.owner.terminate != nil:
		d.send(m)
	}
}

func (d *dapEditor) passResponse(m dapMessage) {
	if i := slices.IndexFunc(d.sent, func(request dapMessage) bool { return request.Seq == *m.RequestSeq }); i >= 0 {
		request, accepted := d.sent[i], m.Success != nil && *m.Success
		d.sent = slices.Delete(d.sent, i, i+1)
		d.configured = d.configured || accepted && request.Command == "configurationDone"
		if accepted && slices.Contains(dapSetup, request.Command) {
			d.setup = append(slices.DeleteFunc(d.setup, func(older dapMessage) bool { return older.Command == request.Command }), request)
		}
	}
	if m.Command == "initialize" && d.e.session.owner.Restart == nil {
		// Without this capability, an editor's restart button attaches again and kills nothing.
		m.Body = bytes.Replace(m.Body, []byte(`"supportsRestartRequest":true`), []byte(`"supportsRestartRequest":false`), 1)
	}
	d.send(m)
}

func (d *dapEditor) passStop(m dapMessage) {
	var stop dap.StoppedEventBody
	_ = json.Unmarshal(m.Body, &stop)
	// Delve reports some deaths of the program as errors at which it has stopped.
	if stop.Reason == "exception" && d.e.hidesEnd() || !d.e.process.move(stopped) {
		return
	}
	for i, id := range stop.HitBreakpointIds {
		stop.HitBreakpointIds[i] = d.breakpoints.editorID(id)
	}
	if found := d.pauseAtAttach; found != nil {
		// withStopOnEntry has caused this event, so it lacks the real reason for the pause.
		stop.Reason, stop.ThreadId = found.reason, int(max(found.goroutine, 1))
		if found.crashed() {
			stop.Reason, stop.Description, stop.Text = "exception", found.reason, found.message
		}
	}
	d.paused, d.pauseAtAttach = true, nil
	d.event(m.Event, encode(stop))
}

func (d *dapEditor) restore() wish {
	d.restoring = true
	defer func() { d.restoring = false }()
	unanswered := slices.Concat(d.sent, d.queued)
	d.sent, d.queued, d.pauseAtAttach = nil, nil, nil
	for _, m := range unanswered {
		if slices.Contains(dapSteps, m.Command) {
			d.respond(m, nil)
		} else {
			d.queued = append(d.queued, m)
		}
	}
	for _, m := range d.setup {
		if m.Command == "attach" && d.configured {
			m.Arguments = withStopOnEntry(m.Arguments)
		}
		d.ask(m.Command, m.Arguments)
	}
	d.restoreBreakpoints()
	switch {
	case d.configured:
		d.ask("configurationDone", nil)
		if d.paused {
			d.event("continued", encode(dap.ContinuedEventBody{ThreadId: 1, AllThreadsContinued: true}))
		}
		d.paused, d.mustContinue = false, true
		return toRun
	case d.has("attach"):
		return toStay
	}
	return indifferent
}

// lastRequest is needed because, until it has hung up, Delve resumes the program after every halt that this editor did not ask for.
func (*dapEditor) lastRequest() []byte {
	return encode(dapMessage{Seq: ownSeq, Type: "request", Command: "disconnect"})
}

func (*dapEditor) isLastReply([]byte) bool { return false }

func (d *dapEditor) farewell() {
	if d.disconnect != nil {
		d.respond(*d.disconnect, nil)
	}
	d.event("terminated", nil)
}
