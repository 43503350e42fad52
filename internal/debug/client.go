package debug

import (
	"context"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"strings"
	"time"

	"github.com/go-delve/delve/pkg/proc"
	"github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"
)

// client is devloop's own connection to Delve. It replaces Delve's rpc2 client, whose calls cannot be cancelled although
// nearly all of them block while the program runs.
type client struct {
	dial func(context.Context) (net.Conn, error)
	conn *rpc.Client
}

// open returns a new connection, which is closed when ctx ends.
func (c *client) open(ctx context.Context) (net.Conn, error) {
	conn, err := c.dial(ctx)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

func (c *client) connect(ctx context.Context) error {
	conn, err := c.open(ctx)
	if err == nil {
		c.conn = jsonrpc.NewClient(conn)
	}
	return err
}

// DialSocket returns the Debuggee.Dial of a Command with that Launch.Socket.
func DialSocket(path string) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) }
}

func call[Out, In any](ctx context.Context, c *client, method string, in In) (Out, error) {
	var out, none Out
	select {
	case done := <-c.conn.Go("RPCServer."+method, in, &out, nil).Done:
		return out, done.Error
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// state returns Delve's state. It needs a timeout: if an editor resumes the program at that very moment, even the
// non-blocking call blocks until the next stop.
func (c *client) state(ctx context.Context, timeout time.Duration) (*api.DebuggerState, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	out, err := call[rpc2.StateOut](ctx, c, "State", rpc2.StateIn{NonBlocking: true})
	return out.State, err
}

// command sends a command, and returns a channel that delivers one value when the program has stopped again.
func (c *client) command(name string) <-chan *rpc.Call {
	return c.conn.Go("RPCServer.Command", api.DebuggerCommand{Name: name}, new(rpc2.CommandOut), nil).Done
}

// clearBreakpoints removes what editors have set in the stopped program. Delve's own breakpoints,
// which catch panics, have negative IDs.
func (c *client) clearBreakpoints(ctx context.Context) {
	list, _ := call[rpc2.ListBreakpointsOut](ctx, c, "ListBreakpoints", rpc2.ListBreakpointsIn{})
	for _, breakpoint := range list.Breakpoints {
		if breakpoint.ID > 0 {
			_, _ = call[rpc2.ClearBreakpointOut](ctx, c, "ClearBreakpoint", rpc2.ClearBreakpointIn{Id: breakpoint.ID})
		}
	}
	_, _ = call[rpc2.CancelNextOut](ctx, c, "CancelNext", rpc2.CancelNextIn{})
}

// pause is why and where the program has stopped.
type pause struct {
	reason    string
	goroutine int64
	at        api.Location
	message   string
}

func (p pause) crashed() bool { return p.reason == ReasonPanic || p.reason == ReasonFatal }

func pauseOf(state *api.DebuggerState) pause {
	for _, thread := range state.Threads {
		if thread.Breakpoint == nil {
			continue
		}
		switch thread.Breakpoint.Name {
		case proc.UnrecoveredPanic:
			return threadPause(thread, ReasonPanic)
		case proc.FatalThrow:
			return threadPause(thread, ReasonFatal)
		}
	}
	switch thread := state.CurrentThread; {
	case thread == nil:
		return pause{reason: ReasonHalt}
	case state.StopReason == proc.StopNextFinished.String() || state.StopReason == proc.StopCallReturned.String():
		return threadPause(thread, ReasonStep)
	case thread.Breakpoint != nil:
		return threadPause(thread, ReasonBreakpoint)
	default:
		return threadPause(thread, ReasonHalt)
	}
}

func threadPause(thread *api.Thread, reason string) pause {
	at := api.Location{File: thread.File, Line: thread.Line, Function: thread.Function}
	return pause{reason: reason, goroutine: thread.GoroutineID, at: at}
}

// explainCrash adds the message of a panic or fatal error to p, and moves its position from the runtime to the code that
// caused it. It opens its own connection, since these calls block it if an editor resumes the program.
func (c *client) explainCrash(ctx context.Context, p pause) pause {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	own := &client{dial: c.dial}
	if own.connect(ctx) != nil {
		return p
	}

	scope, expression := api.EvalScope{GoroutineID: p.goroutine}, "runtime.curg._panic.arg"
	if p.goroutine == 0 {
		scope.GoroutineID = -1
	}
	if p.reason == ReasonFatal {
		expression = "s" // The parameter of runtime.throw and runtime.fatal.
	}
	load := api.LoadConfig{FollowPointers: true, MaxVariableRecurse: 2, MaxStringLen: 1024, MaxArrayValues: 16, MaxStructFields: -1}
	if out, err := call[rpc2.EvalOut](ctx, own, "Eval", rpc2.EvalIn{Scope: scope, Expr: expression, Cfg: &load}); err == nil {
		value := out.Variable
		if p.reason == ReasonPanic && len(value.Children) == 1 {
			value = &value.Children[0]
		}
		p.message = value.Value
		if p.message == "" && value.Unreadable == "" {
			p.message = value.SinglelineString()
		}
	}

	// A panic that was recovered and raised again began below the deepest gopanic.
	stack, _ := call[rpc2.StacktraceOut](ctx, own, "Stacktrace", rpc2.StacktraceIn{Id: scope.GoroutineID, Depth: 50})
	found := false
	for _, frame := range stack.Locations {
		name := frame.Function.Name()
		inRuntime := strings.HasPrefix(name, "runtime.") || strings.HasPrefix(name, "internal/") || strings.HasPrefix(name, "sync.")
		switch {
		case name == "runtime.gopanic":
			found = false
		case !found && frame.Function != nil && !inRuntime:
			p.at, found = frame.Location, true
		}
	}
	return p
}
