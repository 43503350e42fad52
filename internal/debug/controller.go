package debug

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"slices"
	"sync"
	"time"

	"github.com/go-delve/delve/pkg/proc"
	"github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"

	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	pollInterval = 25 * time.Millisecond
	// pollPatience bounds the wait for one answer about the state.
	pollPatience = 250 * time.Millisecond
	// farewell is how long attached editors get to hear that the program has ended.
	farewell = time.Second
)

var errTerminated = errors.New("the editor terminated the program")

// outcome is how the program ended.
type outcome struct {
	code int
	err  error
}

// controller keeps the program running while no editor does, and the state file current.
//
// Delve reports a stop only to the client that resumed the program. So the controller gives the
// program up, halted, when an editor wants it, and takes it back when the last one has left.
type controller struct {
	delve   *client
	address string
	// door is held from the moment an editor starts to leave until it has been cleared up after,
	// so that one that attaches straight away does not inherit its breakpoints.
	door sync.Mutex

	mu      sync.Mutex
	out     stateWriter
	pid     int
	editors []string
	waiting bool
	// pause is the zero value while the program runs.
	pause pause
	// ownRun closes when the controller's own continue returns. It is nil once that is known.
	ownRun <-chan struct{}
	ended  *outcome
}

// start waits for Delve to load the program, and lets it run unless it is to wait.
func (c *controller) start(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.delve.connect(ctx); err != nil {
		return err
	}
	out, err := call[rpc2.ProcessPidOut](ctx, c.delve, "ProcessPid", rpc2.ProcessPidIn{})
	if err != nil {
		return err
	}
	c.pid = out.Pid
	if !c.waiting {
		c.resume(ctx)
	}
	return c.out.write(c.state())
}

// watch follows the program until it ends, and returns its exit code.
func (c *controller) watch(ctx context.Context) (int, error) {
	var leaveBy time.Time
	for {
		cancelled := sleep.For(ctx, pollInterval)
		c.mu.Lock()
		c.poll(ctx)
		c.publish()
		ended, attached := c.ended, len(c.editors) > 0
		c.mu.Unlock()
		switch {
		case ended == nil && cancelled != nil:
			return 0, errors.New("the debugger has stopped")
		case ended == nil:
		case !attached || cancelled != nil || !leaveBy.IsZero() && time.Now().After(leaveBy):
			return ended.code, ended.err
		case leaveBy.IsZero():
			leaveBy = time.Now().Add(farewell)
		}
	}
}

func (c *controller) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.remove()
}

// join counts an editor in.
func (c *controller) join(protocol string) {
	c.door.Lock()
	defer c.door.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.editors = append(c.editors, protocol)
	c.publish()
}

// leave counts an editor out, once hangUp has ended its connection to Delve. After the last one,
// the program runs free again, unless it has crashed or has yet to be started.
func (c *controller) leave(ctx context.Context, protocol string, hangUp func()) {
	c.door.Lock()
	defer c.door.Unlock()
	hangUp()
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.publish()
	i := slices.Index(c.editors, protocol)
	c.editors = slices.Delete(c.editors, i, i+1)
	// While the controller's own continue lasts, no editor has touched the program.
	if len(c.editors) > 0 || c.ownRun != nil || !c.halt(ctx) {
		return
	}
	c.delve.clearBreakpoints(ctx)
	if !c.waiting && !c.pause.crashed() {
		c.resume(ctx)
	}
}

// handOver stops the program if it is the controller that runs it, and tells how it is paused.
func (c *controller) handOver(ctx context.Context) pause {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ownRun != nil {
		c.halt(ctx)
		c.ownRun = nil
	}
	return c.pause
}

// continued notes that an editor is setting the program going.
func (c *controller) continued() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = false
}

// terminate notes that an editor is killing the program. One that has exited keeps its code.
func (c *controller) terminate(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.poll(ctx); c.ended == nil {
		c.ended = &outcome{err: errTerminated}
	}
}

// The methods below need mu to be held.

// poll looks at the program, and returns Delve's state, or nil where there is none to be had.
func (c *controller) poll(ctx context.Context) *api.DebuggerState {
	if c.ended != nil {
		return nil
	}
	state, err := c.delve.state(ctx, pollPatience)
	switch {
	case errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
	case err != nil:
		c.ended = outcomeOf(err)
	case state.Running || state.CoreDumping:
		c.pause = pause{}
	default:
		// An editor can restart the program.
		c.pid = state.Pid
		c.notePause(ctx, pauseOf(state))
	}
	return state
}

func (c *controller) notePause(ctx context.Context, p pause) {
	switch {
	case !p.crashed():
		c.pause = p
	case c.pause.reason != p.reason:
		c.pause = c.delve.explainCrash(ctx, p)
	}
	select {
	case <-c.ownRun:
		c.ownRun = nil
	default:
	}
}

// outcomeOf reads the end of the program from an error of Delve's, which arrives as text. It
// returns nil for an error that the program outlives.
func outcomeOf(err error) *outcome {
	var pid, status int
	if _, scanErr := fmt.Sscanf(err.Error(), "Process %d has exited with status %d", &pid, &status); scanErr == nil {
		if status < 0 {
			status = signalledCode - status
		}
		return &outcome{code: status}
	}
	if err.Error() == proc.ErrProcessDetached.Error() {
		return &outcome{err: errTerminated}
	}
	if _, fromDelve := errors.AsType[rpc.ServerError](err); fromDelve {
		return nil
	}
	return &outcome{err: fmt.Errorf("lost the connection to Delve: %w", err)}
}

// halt returns true once the program is stopped, or false if it has ended. It keeps asking, as
// Delve forgets a halt that arrives just as the program resumes.
func (c *controller) halt(ctx context.Context) bool {
	for c.ended == nil && ctx.Err() == nil {
		state := c.poll(ctx)
		if state == nil {
			_ = sleep.For(ctx, pollInterval)
			continue
		}
		if !state.Running {
			return true
		}
		select {
		case <-c.delve.command(api.Halt):
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return false
}

// resume returns once the program runs: Delve reads no further request on a connection until then.
func (c *controller) resume(ctx context.Context) {
	c.ownRun, c.pause = c.delve.command(api.Continue), pause{}
	c.poll(ctx)
}

func (c *controller) state() State {
	s := State{Address: c.address, PID: c.pid, Clients: c.editors, Waiting: c.waiting}
	if p := c.pause; p.reason != "" && !c.waiting && c.ended == nil {
		s.Paused, s.Reason, s.Panic = true, p.reason, p.message
		s.File, s.Line = p.at.File, p.at.Line
		if p.at.Function != nil {
			s.Function = p.at.Function.Name()
		}
	}
	return s
}

// publish ignores a failed write, which the next poll repeats: it is no reason to lose a session.
func (c *controller) publish() { _ = c.out.write(c.state()) }
