package debug

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-delve/delve/service/api"
	"github.com/google/go-dap"
)

// editor relays one editor's connection to Delve, and tells the controller what it asks for.
type editor struct {
	controller *controller
	conn       net.Conn
	requests   *bufio.Reader
	delve      *net.UnixConn
	// found is the pause in which a DAP editor found the program, until it has been told.
	found atomic.Pointer[pause]
}

// serveEditor returns when the connection has ended. One that says nothing, as a check of the
// port does, never counts as an editor.
func serveEditor(ctx context.Context, conn net.Conn, c *controller) {
	defer func() { _ = conn.Close() }()
	e := &editor{controller: c, conn: conn, requests: bufio.NewReader(conn)}
	if !sameUser(conn) {
		return
	}
	first, err := e.requests.Peek(1)
	if err != nil {
		return
	}
	protocol, relayRequests, relayReplies := ClientRPC, e.rpcRequests, e.rpcReplies
	if first[0] == 'C' { // Content-Length
		protocol, relayRequests, relayReplies = ClientDAP, e.dapRequests, e.dapReplies
	}
	if e.delve, err = c.delve.dial(); err != nil {
		return
	}
	defer func() { _ = e.delve.Close() }()

	c.join(protocol)
	closedByDelve := make(chan struct{})
	go func() {
		defer close(closedByDelve)
		relayReplies()
		// Ends relayRequests.
		_ = conn.SetReadDeadline(time.Now())
	}()
	lastWord := relayRequests(ctx)
	c.leave(ctx, protocol, func() {
		if lastWord != nil {
			lastWord()
		}
		// Until Delve has seen the end, a DAP session answers a halt by resuming.
		_ = e.delve.CloseWrite()
		select {
		case <-closedByDelve:
		case <-time.After(time.Second):
		}
	})
}

// dapRequests relays until the editor leaves. It returns what is left to do for a request to leave.
func (e *editor) dapRequests(ctx context.Context) (lastWord func()) {
	for {
		message, err := dap.ReadBaseMessage(e.requests)
		if err != nil {
			return nil
		}
		var request struct {
			Command   string
			Arguments struct{ TerminateDebuggee bool }
		}
		// Delve answers for what is malformed.
		_ = json.Unmarshal(message, &request)
		switch request.Command {
		case "initialize", "launch":
		case "disconnect":
			if request.Arguments.TerminateDebuggee {
				e.controller.terminate(ctx)
			}
			return func() { _ = dap.WriteBaseMessage(e.delve, message) }
		case "attach":
			// Delve would continue at the end of the attach, and the panic would be lost.
			if found := e.controller.handOver(ctx); found.reason != "" && found.reason != ReasonHalt {
				e.found.Store(&found)
				message = withStopOnEntry(message)
			}
		case "restart":
			// Delve kills the program, and then refuses to rebuild it.
			e.controller.terminate(ctx)
		case "configurationDone", "continue":
			e.controller.continued()
		}
		if dap.WriteBaseMessage(e.delve, message) != nil {
			return nil
		}
	}
}

func withStopOnEntry(message []byte) []byte {
	var request dap.AttachRequest
	var arguments map[string]json.RawMessage
	if json.Unmarshal(message, &request) != nil || json.Unmarshal(request.Arguments, &arguments) != nil || arguments == nil {
		return message
	}
	arguments["stopOnEntry"] = json.RawMessage("true")
	// What has just been decoded encodes.
	request.Arguments, _ = json.Marshal(arguments)
	message, _ = json.Marshal(request)
	return message
}

// dapReplies reads to the end even when the editor has gone, so that Delve never blocks on it.
func (e *editor) dapReplies() {
	for replies := bufio.NewReader(e.delve); ; {
		message, err := dap.ReadBaseMessage(replies)
		if err != nil {
			return
		}
		// Without this capability, an editor's restart button attaches again and kills nothing.
		message = bytes.Replace(message, []byte(`"supportsRestartRequest":true`), []byte(`"supportsRestartRequest":false`), 1)
		_ = dap.WriteBaseMessage(e.conn, e.explainEntry(message))
	}
}

// explainEntry turns the stop that withStopOnEntry asked for into the pause that it stands for.
func (e *editor) explainEntry(message []byte) []byte {
	found := e.found.Load()
	var event dap.StoppedEvent
	if found == nil || json.Unmarshal(message, &event) != nil || event.Event.Event != "stopped" {
		return message
	}
	e.found.Store(nil)
	event.Body.Reason, event.Body.ThreadId = found.reason, int(max(found.goroutine, 1))
	if found.crashed() {
		event.Body.Reason, event.Body.Description, event.Body.Text = "exception", found.reason, found.message
	}
	message, _ = json.Marshal(event)
	return message
}

// passiveMethods are answered by Delve while the program runs.
var passiveMethods = []string{"RPCServer.SetApiVersion", "RPCServer.GetVersion", "RPCServer.IsMulticlient"}

// rpcRequests is dapRequests for JSON-RPC.
func (e *editor) rpcRequests(ctx context.Context) (lastWord func()) {
	for requests := json.NewDecoder(e.requests); ; {
		var message json.RawMessage
		if requests.Decode(&message) != nil {
			return nil
		}
		var request struct {
			ID     json.RawMessage
			Method string
			Params [1]struct {
				Name              string
				Kill, NonBlocking bool
			}
		}
		// Delve answers for what is malformed.
		_ = json.Unmarshal(message, &request)
		params := request.Params[0]
		if request.Method == "RPCServer.Detach" && !params.Kill && request.ID != nil {
			// Delve would kill a program that it started, whatever the editor asks.
			return func() { _, _ = io.WriteString(e.conn, `{"id":`+string(request.ID)+`,"result":{},"error":null}`+"\n") }
		}
		if !params.NonBlocking && !slices.Contains(passiveMethods, request.Method) {
			e.controller.handOver(ctx)
		}
		switch {
		case request.Method == "RPCServer.Detach":
			e.controller.terminate(ctx)
		case request.Method == "RPCServer.Command" && !slices.Contains([]string{api.Halt, api.SwitchThread, api.SwitchGoroutine}, params.Name):
			e.controller.continued()
		}
		if _, err := e.delve.Write(append(message, '\n')); err != nil {
			return nil
		}
	}
}

// rpcReplies is dapReplies for JSON-RPC. Each write is a whole reply, so that one of the front's
// own cannot land inside it.
func (e *editor) rpcReplies() {
	for replies := bufio.NewReader(e.delve); ; {
		reply, err := replies.ReadBytes('\n')
		if err != nil {
			return
		}
		_, _ = e.conn.Write(reply)
	}
}
