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
	// pollTimeout bounds the wait for one answer about the state.
	pollTimeout = 250 * time.Millisecond
	// exitGrace is how long attached editors get to hear that the program has ended.
	exitGrace = time.Second
)

var errTerminated = errors.New("the editor terminated the program")

// outcome is how the program ended.
type outcome struct {
	code int
	err  error
}

// controller keeps the program running while no editor is attached, and keeps the state file current.
//
// Delve reports a stop only to the client that resumed the program. So the controller halts the program for an editor that
// attaches, and resumes it when the last editor has left.
type controller struct {
	delve   *client
	address string
	// leaveMu is held while an editor leaves and its breakpoints are cleared, so that an editor that attaches straight away
	// does not inherit them.
	leaveMu sync.Mutex

	mu      sync.Mutex
	out     stateWriter
	pid     int
	editors []string
	waiting bool
	// pause is the zero value while the program runs.
	pause pause
	// ownContinue delivers the end of the controller's own continue command. It is nil once a stop has been seen.
	ownContinue <-chan *rpc.Call
	ended       *outcome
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
			leaveBy = time.Now().Add(exitGrace)
		}
	}
}

func (c *controller) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.remove()
}

// join records that an editor has attached.
func (c *controller) join(protocol string) {
	c.leaveMu.Lock()
	defer c.leaveMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.editors = append(c.editors, protocol)
	c.publish()
}

// leave calls hangUp, which ends an editor's connection to Delve, and records that the editor has left. After the last
// editor it clears the breakpoints and resumes the program, unless that has crashed or is waiting to start.
func (c *controller) leave(ctx context.Context, protocol string, hangUp func()) {
	c.leaveMu.Lock()
	defer c.leaveMu.Unlock()
	hangUp()
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.publish()
	i := slices.Index(c.editors, protocol)
	c.editors = slices.Delete(c.editors, i, i+1)
	// While the controller's own continue lasts, no editor has touched the program.
	if len(c.editors) > 0 || c.ownContinue != nil || !c.halt(ctx) {
		return
	}
	c.delve.clearBreakpoints(ctx)
	if !c.waiting && !c.pause.crashed() {
		c.resume(ctx)
	}
}

// yieldToEditor halts the program if the controller resumed it, and returns how the program is paused.
func (c *controller) yieldToEditor(ctx context.Context) pause {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ownContinue != nil {
		c.halt(ctx)
		c.ownContinue = nil
	}
	return c.pause
}

// noteContinue records that an editor is resuming the program.
func (c *controller) noteContinue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = false
}

// noteTerminate records that an editor is killing the program. A program that has already exited keeps its code.
func (c *controller) noteTerminate(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.poll(ctx)
	if c.ended == nil {
		c.ended = &outcome{err: errTerminated}
	}
}

// The methods below need mu to be held.

// poll updates the controller from Delve's state. It returns that state, or nil if Delve gave none.
func (c *controller) poll(ctx context.Context) *api.DebuggerState {
	if c.ended != nil {
		return nil
	}
	state, err := c.delve.state(ctx, pollTimeout)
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
	case <-c.ownContinue:
		c.ownContinue = nil
	default:
	}
}

// outcomeOf works out from the text of a Delve error how the program ended. It returns nil if it has not ended.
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

// resume continues the program. Its poll returns only once the program runs, because Delve reads no further request on a
// connection until then.
func (c *controller) resume(ctx context.Context) {
	c.ownContinue, c.pause = c.delve.command(api.Continue), pause{}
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

// publish writes the state file. A failed write must not end the session, and the next poll repeats it.
func (c *controller) publish() { _ = c.out.write(c.state()) }
