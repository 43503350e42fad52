package debug

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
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
)

var errTerminated = errors.New("the editor terminated the program")

// outcome is how the program ended.
type outcome struct {
	code int
	err  error
}

// motion is what a process does, as far as the editors have been told.
type motion int

const (
	loading motion = iota
	// waiting is before the first instruction, with Debuggee.Wait.
	waiting
	running
	stepping
	stopped
	// handingOver is when an editor has continued an outdated process, which stays stopped until the owner has replaced it.
	handingOver
)

func (m motion) holdsSaves() bool { return m == stopped || m == stepping }

// process is one start of the program. It keeps the program running while no editor does.
//
// Delve reports a stop only to the client that resumed the program. So the program is halted for an editor that
// attaches, and resumed when the last editor has left.
type process struct {
	session *Session
	delve   *client
	// ctx ends with the process, and closes every connection to its Delve.
	ctx    context.Context
	cancel context.CancelFunc

	// The session's lock guards these fields, so that Yield and State never wait for Delve.
	pid    int
	motion motion
	shown  pause
	// outdated is set once Yield has refused.
	outdated bool

	mu sync.Mutex
	// pause is the zero value while the program runs.
	pause pause
	// ownContinue delivers the end of the continue command of runAlone. It is nil once a stop has been seen.
	ownContinue <-chan *rpc.Call
	// unseen is set if that command ended at a breakpoint, of which no editor knows yet.
	unseen bool
	ended  bool
}

// connect returns the target's process once Delve has loaded it, stopped and with no breakpoints. It returns nil if
// there is none.
func connect(ctx context.Context, s *Session) *process {
	p := &process{session: s, delve: &client{dial: s.followed().Dial}}
	p.ctx, p.cancel = context.WithCancel(ctx)
	err := p.delve.connect(p.ctx)
	if err == nil {
		var out rpc2.ProcessPidOut
		out, err = call[rpc2.ProcessPidOut](p.ctx, p.delve, "ProcessPid", rpc2.ProcessPidIn{})
		p.pid = out.Pid
	}
	// After FollowAgain the process is not a new one.
	if err != nil || !p.halt() {
		p.cancel()
		return nil
	}
	p.delve.clearBreakpoints(p.ctx)
	return p
}

// watch follows the program until it ends.
func (p *process) watch() {
	for !p.hasEnded() {
		if sleep.For(p.ctx, pollInterval) != nil {
			return
		}
	}
}

func (p *process) hasEnded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.poll()
	return p.ended
}

// move records a change of motion. It returns false if the session has let go of the process, and editors must
// therefore not be told.
func (p *process) move(to motion) bool {
	p.session.mu.Lock()
	defer p.session.mu.Unlock()
	p.motion = to
	if to == running || to == stepping {
		p.shown = pause{}
	}
	return p.ctx.Err() == nil
}

// handOver reports whether a continue must wait for Owner.Continued. It does so once for each pause.
func (p *process) handOver() bool {
	p.session.mu.Lock()
	defer p.session.mu.Unlock()
	if !p.outdated || p.motion != stopped {
		return false
	}
	p.motion = handingOver
	return true
}

func (p *process) runAlone() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resume()
}

// release clears the breakpoints. With resume it lets the program run, unless that has crashed or is waiting to start.
func (p *process) release(resume bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.halt() {
		return
	}
	p.delve.clearBreakpoints(p.ctx)
	p.session.mu.Lock()
	waits := p.motion == waiting
	p.session.mu.Unlock()
	if resume && !waits && !p.pause.crashed() {
		p.resume()
	} else if !waits {
		p.move(stopped)
	}
}

// yieldToEditor halts the program if no editor resumed it, and returns how the program is paused.
func (p *process) yieldToEditor() pause {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ownContinue != nil {
		p.halt()
		p.ownContinue, p.unseen = nil, p.pause.reason == ReasonBreakpoint
		p.move(stopped)
	}
	return p.pause
}

// takeUnseen reports, once, whether the program has reached a breakpoint while no editor had resumed it.
func (p *process) takeUnseen() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	unseen := p.unseen
	p.unseen = false
	return unseen
}

// The methods below need mu to be held.

// poll updates the process from Delve's state. It returns that state, or nil if Delve gave none.
func (p *process) poll() *api.DebuggerState {
	if p.ended {
		return nil
	}
	state, err := p.delve.state(p.ctx, pollTimeout)
	switch {
	case err != nil:
		p.ended = outcomeOf(err) != nil
		if !p.ended {
			return nil
		}
		p.pause = pause{}
	case state.Running || state.CoreDumping:
		p.pause = pause{}
	default:
		p.notePause(pauseOf(state))
	}
	p.session.mu.Lock()
	defer p.session.mu.Unlock()
	p.shown = p.pause
	if state != nil && state.Pid != 0 {
		// An editor can have Delve restart a program that has no owner to do so.
		p.pid = state.Pid
	}
	return state
}

func (p *process) notePause(now pause) {
	switch {
	case !now.crashed():
		p.pause = now
	case p.pause.reason != now.reason:
		p.pause = p.delve.explainCrash(p.ctx, now)
	}
	select {
	case <-p.ownContinue:
		p.ownContinue, p.unseen = nil, now.reason == ReasonBreakpoint
		p.move(stopped)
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
	if _, fromDelve := errors.AsType[rpc.ServerError](err); fromDelve || errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return &outcome{err: fmt.Errorf("lost the connection to Delve: %w", err)}
}

// halt returns true once the program is stopped, or false if it has ended. It keeps asking, as
// Delve forgets a halt that arrives just as the program resumes.
func (p *process) halt() bool {
	for !p.ended && p.ctx.Err() == nil {
		state := p.poll()
		if state == nil {
			_ = sleep.For(p.ctx, pollInterval)
			continue
		}
		if !state.Running {
			return true
		}
		select {
		case <-p.delve.command(api.Halt):
		case <-time.After(time.Second):
		case <-p.ctx.Done():
		}
	}
	return false
}

// resume continues the program. Its poll returns only once the program runs, because Delve reads no further request on a
// connection until then.
func (p *process) resume() {
	p.ownContinue, p.pause, p.unseen = p.delve.command(api.Continue), pause{}, false
	p.move(running)
	p.poll()
}
