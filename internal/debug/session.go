package debug

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/sleep"
)

// Owner is what a Session needs from whoever starts the program. Its functions are called from any goroutine.
type Owner struct {
	// Restart replaces the program's process, with the newest build, and returns when that is done.
	Restart func(context.Context) error
	// Continued reports that a pause, for which Yield has refused, is over. The program stays stopped until Continued
	// returns, so that the owner can replace it before it reaches another breakpoint.
	Continued func(context.Context)
	// Notice shows a line to the user. It must not block.
	Notice func(string)
	// terminate is set in place of Restart and Continued if the program has only one process, whose end the editors then see.
	terminate func()
}

// Debuggee is a program that is started again and again, each time stopped under a new headless Delve.
type Debuggee struct {
	// Dial opens one more connection to the present Delve. It fails while there is none.
	Dial func(context.Context) (net.Conn, error)
	// Wait leaves the program before its first instruction, until an editor continues it.
	Wait    bool
	Sources Sources
}

// Session holds the editors' connections and breakpoints, and carries them from one process of a program to the next.
// Follow, FollowAgain, Yield and Close are called one at a time. The other methods are safe for concurrent use.
type Session struct {
	owner    Owner
	listener net.Listener
	life     context.Context
	end      context.CancelFunc
	tasks    sync.WaitGroup
	// stopFollowing returns once the session has let go of its process. It is nil while the session follows nothing.
	stopFollowing func()
	// leaveMu is held while an editor leaves and its breakpoints are cleared, so that an editor that attaches straight away
	// does not inherit them.
	leaveMu sync.Mutex
	// shared are the breakpoints of JSON-RPC editors, which in Delve belong to all of them.
	shared rpcBreakpoints

	mu      sync.Mutex
	target  Debuggee
	editors []*editor
	// current is nil between two processes, and until the editors' breakpoints are set.
	current *process
}

// Listen opens a session at an address of the form 127.0.0.1:port. With port 0, State tells the port.
func Listen(address string, owner Owner) (*Session, error) {
	listener, err := listen(address)
	if err != nil {
		return nil, err
	}
	s := &Session{owner: owner, listener: listener}
	s.life, s.end = context.WithCancel(context.Background())
	s.tasks.Go(s.accept)
	return s, nil
}

func (s *Session) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(pollInterval)
			continue
		}
		s.tasks.Go(func() { serveEditor(s, conn) })
	}
}

// Address returns where editors attach.
func (s *Session) Address() string { return s.listener.Addr().String() }

// Follow takes charge of each Delve that the target leads to, one after the other: it sets the editors' breakpoints, and
// then continues the program. Call Yield before the program is replaced by another build, and Follow after that.
func (s *Session) Follow(t Debuggee) {
	s.mu.Lock()
	s.target = t
	s.mu.Unlock()
	if s.stopFollowing != nil {
		return
	}
	ctx, cancel := context.WithCancel(s.life)
	var following sync.WaitGroup
	s.stopFollowing = func() {
		cancel()
		following.Wait()
	}
	following.Go(func() { s.follow(ctx) })
}

// FollowAgain undoes a Yield after which the program was not replaced.
func (s *Session) FollowAgain() {
	if t := s.followed(); t.Dial != nil {
		s.Follow(t)
	}
}

func (s *Session) followed() Debuggee {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.target
}

// Yield lets go of the process, so that it can be replaced. Editors hear nothing more from it, not even of a breakpoint
// that it has just reached. Without force, Yield refuses while the program is paused or in a step.
func (s *Session) Yield(force bool) bool {
	s.mu.Lock()
	p := s.current
	refused := p != nil && !force && p.motion.holdsSaves()
	if refused {
		p.outdated = true
	} else if p != nil {
		p.cancel()
	}
	s.mu.Unlock()
	if !refused && s.stopFollowing != nil {
		s.stopFollowing()
		s.stopFollowing = nil
	}
	return !refused
}

// State returns false between two processes.
func (s *Session) State() (State, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.current
	if p == nil || p.motion == loading || p.ctx.Err() != nil {
		return State{}, false
	}
	state := State{Address: s.Address(), PID: p.pid, Waiting: p.motion == waiting, HoldsSaves: p.motion.holdsSaves()}
	for _, e := range s.editors {
		state.Clients = append(state.Clients, e.name)
		state.EditorReady = state.EditorReady || e.hasResumed.Load()
	}
	if at := p.shown; at.reason != "" && p.motion != waiting && p.motion != handingOver {
		state.Paused, state.Reason, state.Panic = true, at.reason, at.message
		state.File, state.Line, state.FileSum = at.at.File, at.at.Line, s.target.Sources[at.at.File]
		if at.at.Function != nil {
			state.Function = at.at.Function.Name()
		}
	}
	return state, true
}

// Say shows a text in the console of each editor whose protocol has one.
func (s *Session) Say(text string) {
	for _, e := range s.attached() {
		select {
		case e.console <- text:
		default: // An editor that does not read must not hold up the caller.
		}
	}
}

func (s *Session) attached() []*editor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.editors)
}

// Close ends the editors' sessions, and waits for all goroutines. It leaves the program as it is.
func (s *Session) Close() {
	s.end()
	_ = s.listener.Close()
	// The tasks end first, since the owner may still be calling Yield or Follow for an editor.
	s.tasks.Wait()
	s.Yield(true)
}

func (s *Session) follow(ctx context.Context) {
	for delay := time.Duration(0); sleep.For(ctx, delay) == nil; delay = min(delay+5*time.Millisecond, 100*time.Millisecond) {
		p := connect(ctx, s)
		if p == nil {
			continue
		}
		s.start(p)
		p.watch()
		if s.owner.terminate != nil {
			// The editors stay connected to Delve, from which they hear of the end.
			<-ctx.Done()
		}
		p.cancel()
		s.mu.Lock()
		s.current = nil
		s.mu.Unlock()
		delay = 0
	}
}

// start sets all breakpoints in a new process, and only then lets it run.
func (s *Session) start(p *process) {
	s.leaveMu.Lock()
	defer s.leaveMu.Unlock()
	target, editors := s.followed(), s.attached()
	s.shared.restore(p, target.Sources, s.owner.Notice)
	wish := indifferent
	for _, e := range editors {
		e.do(func() { wish = max(wish, e.link(p)) })
	}
	s.mu.Lock()
	s.current = p
	s.mu.Unlock()
	switch {
	case wish == toRun:
		p.move(running)
	case target.Wait && !slices.ContainsFunc(editors, func(e *editor) bool { return e.hasResumed.Load() }):
		p.move(waiting)
	case wish == toStay:
		p.move(stopped)
	default:
		p.runAlone()
	}
	for _, e := range editors {
		e.do(e.proceed)
	}
}

// runUnattended continues a stopped program, unless an editor is attached.
func (s *Session) runUnattended() {
	s.leaveMu.Lock()
	defer s.leaveMu.Unlock()
	s.mu.Lock()
	p := s.current
	unattended := p != nil && len(s.editors) == 0 && (p.motion == waiting || p.motion == stopped)
	s.mu.Unlock()
	if unattended {
		p.runAlone()
	}
}

// join records that an editor has attached. It returns the process to link to, or nil if start will do that.
func (s *Session) join(e *editor) *process {
	s.leaveMu.Lock()
	defer s.leaveMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editors = append(s.editors, e)
	return s.current
}

// leave ends an editor's connection to Delve. After the last editor it clears the breakpoints and, with resume, lets the
// program run.
func (s *Session) leave(e *editor, resume bool) {
	s.leaveMu.Lock()
	defer s.leaveMu.Unlock()
	e.hangUp()
	s.mu.Lock()
	p, last := s.current, len(s.editors) == 1
	s.mu.Unlock()
	if last {
		s.shared.clear()
	}
	if last && p != nil {
		p.release(resume)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editors = slices.DeleteFunc(s.editors, func(other *editor) bool { return other == e })
}
