package debug

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-delve/delve/service/api"
	"github.com/google/go-dap"

	"github.com/devloop-k8s/devloop/internal/peer"
)

// editor relays one editor's connection to Delve, and tells the controller of requests that affect the program.
type editor struct {
	controller *controller
	conn       net.Conn
	requests   *bufio.Reader
	delve      *net.UnixConn
	// pauseAtAttach is how the program was paused when a DAP editor attached. It is nil once the editor has been told.
	pauseAtAttach atomic.Pointer[pause]
}

// serveEditor serves one connection until it ends. One that sends nothing, such as a port check, is not an editor.
func serveEditor(ctx context.Context, conn net.Conn, c *controller, log io.Writer) {
	defer func() { _ = conn.Close() }()
	e := &editor{controller: c, conn: conn, requests: bufio.NewReader(conn)}
	first, err := e.requests.Peek(1)
	if err != nil {
		return
	}
	// Check the user here, because Delve's own check sees only this process.
	if err := peer.CheckUser(conn); err != nil {
		_, _ = fmt.Fprintln(log, "devloop: refused a connection to the debugger:", err)
		return
	}
	protocol, relayRequests, relayReplies := ClientRPC, e.rpcRequests, e.rpcReplies
	if first[0] == 'C' { // Content-Length
		protocol, relayRequests, relayReplies = ClientDAP, e.dapRequests, e.dapReplies
	}
	e.delve, err = c.delve.dial()
	if err != nil {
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
	finishLeaving := relayRequests(ctx)
	c.leave(ctx, protocol, func() {
		if finishLeaving != nil {
			finishLeaving()
		}
		// Wait for Delve to close the session. Until then, a DAP session resumes the program after every halt.
		_ = e.delve.CloseWrite()
		select {
		case <-closedByDelve:
		case <-time.After(time.Second):
		}
	})
}

// dapRequests relays requests until the editor leaves. If the editor asked to disconnect, the result completes that
// request. Otherwise it is nil.
func (e *editor) dapRequests(ctx context.Context) (finishLeaving func()) {
	for {
		message, err := dap.ReadBaseMessage(e.requests)
		if err != nil {
			return nil
		}
		var request struct {
			Command   string
			Arguments struct{ TerminateDebuggee bool }
		}
		// Pass a malformed request on: Delve replies with the error.
		_ = json.Unmarshal(message, &request)
		switch request.Command {
		case "initialize", "launch":
		case "disconnect":
			if request.Arguments.TerminateDebuggee {
				e.controller.noteTerminate(ctx)
			}
			return func() { _ = dap.WriteBaseMessage(e.delve, message) }
		case "attach":
			// Delve would resume the program after the attach, and the panic or breakpoint would be lost.
			if found := e.controller.yieldToEditor(ctx); found.reason != "" && found.reason != ReasonHalt {
				e.pauseAtAttach.Store(&found)
				message = withStopOnEntry(message)
			}
		case "restart":
			// On a restart Delve kills the program, and then refuses to rebuild it.
			e.controller.noteTerminate(ctx)
		case "configurationDone", "continue":
			e.controller.noteContinue()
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
	// Values that were just decoded always encode.
	request.Arguments, _ = json.Marshal(arguments)
	message, _ = json.Marshal(request)
	return message
}

// dapReplies relays Delve's replies. It keeps reading after the editor has gone, so that Delve never blocks.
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

// explainEntry rewrites the "stopped" event that withStopOnEntry caused, to give the real reason for the pause.
func (e *editor) explainEntry(message []byte) []byte {
	found := e.pauseAtAttach.Load()
	var event dap.StoppedEvent
	if found == nil || json.Unmarshal(message, &event) != nil || event.Event.Event != "stopped" {
		return message
	}
	e.pauseAtAttach.Store(nil)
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
func (e *editor) rpcRequests(ctx context.Context) (finishLeaving func()) {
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
		// Pass a malformed request on: Delve replies with the error.
		_ = json.Unmarshal(message, &request)
		params := request.Params[0]
		if request.Method == "RPCServer.Detach" && !params.Kill && request.ID != nil {
			// Delve would kill a program that it started, whatever the editor asks.
			return func() { _, _ = io.WriteString(e.conn, `{"id":`+string(request.ID)+`,"result":{},"error":null}`+"\n") }
		}
		if !params.NonBlocking && !slices.Contains(passiveMethods, request.Method) {
			e.controller.yieldToEditor(ctx)
		}
		switch {
		case request.Method == "RPCServer.Detach":
			e.controller.noteTerminate(ctx)
		case request.Method == "RPCServer.Command" && !slices.Contains([]string{api.Halt, api.SwitchThread, api.SwitchGoroutine}, params.Name):
			e.controller.noteContinue()
		}
		if _, err := e.delve.Write(append(message, '\n')); err != nil {
			return nil
		}
	}
}

// rpcReplies is dapReplies for JSON-RPC. It writes whole replies, so that the reply to Detach cannot land inside one.
func (e *editor) rpcReplies() {
	for replies := bufio.NewReader(e.delve); ; {
		reply, err := replies.ReadBytes('\n')
		if err != nil {
			return
		}
		_, _ = e.conn.Write(reply)
	}
}
