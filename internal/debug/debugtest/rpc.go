package debugtest

import (
	"net"
	"testing"
	"time"

	"github.com/go-delve/delve/pkg/proc"
	"github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"
)

type rpcClient struct {
	t     testing.TB
	conn  net.Conn
	delve *rpc2.RPCClient
	// run delivers the stop that ends the current run. It is nil while the program is paused.
	run <-chan *api.DebuggerState
}

// RPC attaches with Delve's JSON-RPC client, as GoLand does. The connection closes with the test.
func RPC(t testing.TB, address string) Client {
	t.Helper()
	conn := dial(t, address)
	c := &rpcClient{t: t, conn: conn, delve: rpc2.NewClientFromConn(conn)}
	state, err := c.delve.GetStateNonBlocking()
	check(t, "get the state", err)
	if state.Running {
		_, err = c.delve.Halt()
		check(t, "halt", err)
	}
	return c
}

// within runs one step, and fails it by closing the connection after stepTimeout. A read deadline would also end a
// connection that is merely idle.
func (c *rpcClient) within(what string, step func() error) {
	c.t.Helper()
	defer time.AfterFunc(stepTimeout, c.Drop).Stop()
	check(c.t, what, step())
}

func (c *rpcClient) Break(file string, line int) {
	c.t.Helper()
	resume := false
	c.within("set a breakpoint", func() error {
		if c.run != nil {
			state, err := c.halt()
			if err != nil {
				return err
			}
			// A real stop is kept for WaitStopped.
			resume = state.CurrentThread.Breakpoint == nil
			if !resume {
				c.start(func() *api.DebuggerState { return state })
			}
		}
		_, err := c.delve.CreateBreakpoint(&api.Breakpoint{File: file, Line: line})
		return err
	})
	if resume {
		c.Continue()
	}
}

// halt ends the current run. It asks again and again, as a halt can overtake the continue.
func (c *rpcClient) halt() (*api.DebuggerState, error) {
	for {
		select {
		case state := <-c.run:
			return state, state.Err
		case <-time.After(100 * time.Millisecond):
			go func() { _, _ = c.delve.Halt() }()
		}
	}
}

func (c *rpcClient) start(run func() *api.DebuggerState) {
	stopped := make(chan *api.DebuggerState, 1)
	c.run = stopped
	go func() { stopped <- run() }()
}

func (c *rpcClient) Continue() {
	c.start(func() *api.DebuggerState { return <-c.delve.Continue() })
}

func (c *rpcClient) Next() {
	c.start(func() *api.DebuggerState {
		state, err := c.delve.Next()
		if err != nil {
			return &api.DebuggerState{Err: err}
		}
		return state
	})
}

func (c *rpcClient) WaitStopped() Stop {
	c.t.Helper()
	var state *api.DebuggerState
	c.within("wait for a stop", func() (err error) {
		if c.run == nil {
			state, err = c.delve.GetState()
			return err
		}
		state, c.run = <-c.run, nil
		return state.Err
	})
	thread := state.CurrentThread
	crashed := thread.Breakpoint != nil && (thread.Breakpoint.Name == proc.UnrecoveredPanic || thread.Breakpoint.Name == proc.FatalThrow)
	return Stop{File: thread.File, Line: thread.Line, Function: thread.Function.Name(), Crashed: crashed}
}

func (c *rpcClient) Local(name string) string {
	c.t.Helper()
	var variable *api.Variable
	c.within("evaluate "+name, func() (err error) {
		variable, err = c.delve.EvalVariable(api.EvalScope{GoroutineID: -1}, name, api.LoadConfig{
			FollowPointers: true, MaxVariableRecurse: 1, MaxStringLen: 512, MaxArrayValues: 64, MaxStructFields: -1,
		})
		return err
	})
	if variable.Value != "" || variable.RealType == "string" {
		return variable.Value
	}
	return variable.SinglelineString()
}

func (c *rpcClient) Detach() {
	c.t.Helper()
	c.within("detach", func() error { return c.delve.Detach(false) })
}

func (c *rpcClient) Terminate() {
	c.t.Helper()
	c.within("terminate", func() error {
		if c.run != nil {
			if _, err := c.halt(); err != nil {
				return err
			}
		}
		return c.delve.Detach(true)
	})
}

func (c *rpcClient) Drop() { _ = c.conn.Close() }
