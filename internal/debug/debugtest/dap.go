package debugtest

import (
	"bufio"
	"encoding/json"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-dap"
)

type dapClient struct {
	t       testing.TB
	conn    net.Conn
	replies *bufio.Reader
	seq     int

	configured  bool
	breakpoints map[string][]dap.SourceBreakpoint
	// stops holds the stops that WaitStopped has yet to return.
	stops         []dap.StoppedEventBody
	thread, frame int
}

// DAP attaches as VS Code does. The connection closes with the test.
func DAP(t testing.TB, address string) Client {
	t.Helper()
	conn := dial(t, address)
	c := &dapClient{t: t, conn: conn, replies: bufio.NewReader(conn), breakpoints: map[string][]dap.SourceBreakpoint{}}
	ask[*dap.InitializeResponse](c, "initialize", &dap.InitializeRequest{Arguments: dap.InitializeRequestArguments{
		AdapterID: "go", PathFormat: "path", LinesStartAt1: true, ColumnsStartAt1: true,
	}})
	ask[*dap.AttachResponse](c, "attach", &dap.AttachRequest{Arguments: json.RawMessage(`{"mode":"remote"}`)})
	return c
}

func ask[Response dap.ResponseMessage](c *dapClient, command string, request dap.RequestMessage) Response {
	c.t.Helper()
	c.seq++
	*request.GetRequest() = dap.Request{ProtocolMessage: dap.ProtocolMessage{Seq: c.seq, Type: "request"}, Command: command}
	check(c.t, "send "+command, dap.WriteProtocolMessage(c.conn, request))
	for {
		switch message := c.read("the answer to " + command).(type) {
		case Response:
			return message
		case *dap.ErrorResponse:
			c.t.Fatalf("%s: %s: %+v", command, message.Message, message.Body.Error)
		}
	}
}

func (c *dapClient) read(awaited string) dap.Message {
	c.t.Helper()
	check(c.t, "wait for "+awaited, c.conn.SetReadDeadline(time.Now().Add(stepTimeout)))
	message, err := dap.ReadProtocolMessage(c.replies)
	check(c.t, "wait for "+awaited, err)
	if stopped, ok := message.(*dap.StoppedEvent); ok {
		c.stops = append(c.stops, stopped.Body)
	}
	return message
}

func (c *dapClient) Break(file string, line int) {
	c.t.Helper()
	c.breakpoints[file] = append(c.breakpoints[file], dap.SourceBreakpoint{Line: line})
	response := ask[*dap.SetBreakpointsResponse](c, "setBreakpoints", &dap.SetBreakpointsRequest{
		Arguments: dap.SetBreakpointsArguments{Source: dap.Source{Path: file}, Breakpoints: c.breakpoints[file]},
	})
	for _, breakpoint := range response.Body.Breakpoints {
		if !breakpoint.Verified {
			c.t.Fatalf("break at %s:%d: %s", file, line, breakpoint.Message)
		}
	}
}

func (c *dapClient) Continue() {
	c.t.Helper()
	if c.configured {
		ask[*dap.ContinueResponse](c, "continue", &dap.ContinueRequest{Arguments: dap.ContinueArguments{ThreadId: c.thread}})
		return
	}
	c.configured = true
	ask[*dap.ConfigurationDoneResponse](c, "configurationDone", &dap.ConfigurationDoneRequest{})
}

func (c *dapClient) Next() {
	c.t.Helper()
	ask[*dap.NextResponse](c, "next", &dap.NextRequest{Arguments: dap.NextArguments{ThreadId: c.thread}})
}

func (c *dapClient) WaitStopped() Stop {
	c.t.Helper()
	for len(c.stops) == 0 {
		if _, ended := c.read("a stop").(*dap.TerminatedEvent); ended {
			c.t.Fatal("the program ended instead of stopping")
		}
	}
	stop := c.stops[0]
	c.stops, c.thread = c.stops[1:], stop.ThreadId
	frames := ask[*dap.StackTraceResponse](c, "stackTrace", &dap.StackTraceRequest{
		Arguments: dap.StackTraceArguments{ThreadId: c.thread, Levels: 1},
	}).Body.StackFrames
	if len(frames) == 0 || frames[0].Source == nil {
		c.t.Fatalf("the stop %+v has no position", stop)
	}
	c.frame = frames[0].Id
	return Stop{File: frames[0].Source.Path, Line: frames[0].Line, Function: frames[0].Name, Crashed: stop.Reason == "exception"}
}

func (c *dapClient) Local(name string) string {
	c.t.Helper()
	value := ask[*dap.EvaluateResponse](c, "evaluate", &dap.EvaluateRequest{
		Arguments: dap.EvaluateArguments{Expression: name, FrameId: c.frame, Context: "watch"},
	}).Body.Result
	if text, err := strconv.Unquote(value); err == nil {
		return text
	}
	return value
}

func (c *dapClient) Detach() {
	c.t.Helper()
	c.disconnect(false)
}

func (c *dapClient) Terminate() {
	c.t.Helper()
	c.disconnect(true)
}

func (c *dapClient) disconnect(terminate bool) {
	c.t.Helper()
	ask[*dap.DisconnectResponse](c, "disconnect", &dap.DisconnectRequest{Arguments: &dap.DisconnectArguments{TerminateDebuggee: terminate}})
	c.Drop()
}

func (c *dapClient) Drop() { _ = c.conn.Close() }
