// Package session connects a command to its project's loop, and starts the loop if it is not running.
//
// The loop is always a separate process. It runs while any command has a session with it or, once it
// has been detached, until `devloop down`.
package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// QuietWait is how long a command waits for another process before it tells the user.
	QuietWait = 2 * time.Second
	// exitTimeout limits the wait for the process of a loop that has already stopped answering.
	exitTimeout  = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// Options say which loop to join, and how to start it if it is not running.
type Options struct {
	Root config.Root
	// Watches is true for `devloop up`, and false for `devloop test`.
	Watches bool
	// OnWait is called with what Join is waiting for, once that has taken QuietWait.
	OnWait func(awaited string)
	// Check is called before a loop is started, and its error ends Join.
	Check func() error
	// Self is devloop's executable. Env and Input are the environment and standard input of a new loop.
	Self  string
	Env   []string
	Input []byte
}

// Session is one command's use of a project's loop. It is not safe for concurrent use.
type Session struct {
	Client *api.Client
	// Status is the loop's status when the session began.
	Status api.Status

	root config.Root
	user *api.User
	// process is nil unless this command started the loop.
	process      *process
	historyShown bool
}

// Join opens a session. It waits for `devloop down` or a stopping loop to finish, and starts a loop if
// there is none. The caller must call Leave or Close.
func Join(ctx context.Context, o Options) (*Session, error) {
	s := &Session{root: o.Root, Client: api.NewClient(o.Root)}
	began, announced := time.Now(), ""
	for {
		awaited, err := s.tryJoin(ctx, o)
		if s.user != nil {
			return s, nil
		}
		if awaited != "" && awaited != announced && time.Since(began) > QuietWait {
			announced = awaited
			o.OnWait(awaited)
		}
		if err == nil {
			err = sleep.For(ctx, pollInterval)
		}
		if err != nil {
			s.releaseProcess()
			return nil, err
		}
	}
}

// tryJoin makes one attempt to join, and sets s.user on success. If another process is in the way,
// awaited describes it.
func (s *Session) tryJoin(ctx context.Context, o Options) (awaited string, err error) {
	joiner := api.Joiner{Watches: o.Watches}
	if s.Started() {
		if s.process.hasEnded() {
			// With a nil error, the process found another loop running, or `devloop down` stopped it.
			err, s.process = s.process.err, nil
			return "", err
		}
		joiner.Child = s.process.pid
	}
	if api.Downing(o.Root) {
		return "`devloop down` to finish", nil
	}
	s.user, err = s.Client.Join(ctx, joiner)
	switch {
	case err == nil:
		s.Status = s.user.Status
		if s.Status.PID != joiner.Child {
			s.releaseProcess()
			s.process = nil
		}
		return "", nil
	case !errors.Is(err, api.ErrNotRunning) && !errors.Is(err, api.ErrEnding):
		return "", err
	case s.Started():
		return "", nil
	case errors.Is(err, api.ErrEnding):
		return "the previous loop to stop", nil
	case api.Claimed(o.Root):
		return "another loop of this project, which is starting or stopping", nil
	}
	if err := o.Check(); err != nil {
		return "", err
	}
	s.process, err = startProcess(o)
	return "", err
}

// Started reports whether this command started the loop.
func (s *Session) Started() bool { return s.process != nil }

// NeedsHistory reports whether to show the loop's past events. It returns true once, and only if this
// command started the loop: the user has not seen what that loop did before the command subscribed.
func (s *Session) NeedsHistory() bool {
	first := s.Started() && !s.historyShown
	s.historyShown = true
	return first
}

// Follow returns all of the loop's events, from its start. If the loop was already running, Follow also
// sends it the request, whose result arrives as events.
func (s *Session) Follow(ctx context.Context, request api.Request) (iter.Seq[api.Event], error) {
	events, err := s.Client.Events(ctx, api.Span{History: true, Follow: true})
	if err == nil && !s.Started() {
		go func() { _, _ = s.Client.Sync(ctx, request) }()
	}
	return events, err
}

// Detach makes the loop keep running after its last session has ended.
func (s *Session) Detach(ctx context.Context) error { return s.user.Detach(ctx) }

// Close ends the session without waiting for the loop.
func (s *Session) Close() {
	s.user.Close()
	s.releaseProcess()
}

// releaseProcess tells a loop that this command started not to wait for the command any longer.
func (s *Session) releaseProcess() {
	if s.Started() {
		_ = s.process.stdin.Close()
	}
}

// Leave ends the session, even if ctx has ended. If no other command uses the loop, Leave calls
// beforeStop, which may be nil, passes the loop's last events to view, and returns once the loop has
// stopped. stopped is also true if the loop had already ended by itself.
func (s *Session) Leave(ctx context.Context, beforeStop func(), view func(api.Event)) (stopped bool, err error) {
	defer s.Close()
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	if beforeStop != nil {
		// If this request fails, the next one fails too, and that error is handled.
		if last, _ := s.user.LeaveUnlessLast(ctx); last {
			beforeStop()
		}
	}
	events, err := s.Client.Events(ctx, api.Span{Follow: true})
	if err == nil {
		stopped, err = s.user.Leave(ctx)
	}
	if stopped {
		for e := range events {
			view(e)
		}
	} else if _, suspended := errors.AsType[*api.SuspendedError](err); err == nil || suspended {
		return false, err
	}
	return true, s.AwaitExit(ctx)
}

// AwaitExit waits for a loop that has stopped answering to give up its socket. If this command
// started the loop and the loop failed, AwaitExit returns the reason.
func (s *Session) AwaitExit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	for api.PID(s.root) == s.Status.PID || s.Started() && !s.process.hasEnded() {
		if sleep.For(ctx, pollInterval) != nil {
			return fmt.Errorf("the loop, pid %d, has stopped answering but has not ended; `devloop down --keep-cluster` ends it", s.Status.PID)
		}
	}
	if s.Started() {
		return s.process.err
	}
	return nil
}

// LoopFailure returns the exit error of a loop that this command started, if that exit may be why a
// request failed with requestErr. Otherwise it returns nil.
func (s *Session) LoopFailure(requestErr error) error {
	_, explained := errors.AsType[*api.Problem](requestErr)
	if !s.Started() || requestErr == nil || explained || errors.Is(requestErr, context.Canceled) {
		return nil
	}
	// The loop refuses its clients a moment before its process ends.
	select {
	case <-s.process.ended:
		return s.process.err
	case <-time.After(3 * time.Second):
		return nil
	}
}

// exitInterrupted is the exit code of a loop that a signal has stopped.
const exitInterrupted = 130

// process is a loop that this command has started. It runs in its own process session, so Ctrl-C and
// Ctrl-Z do not reach it, and it cannot write over the screen.
type process struct {
	pid int
	// stdin carries the loop's options. Closing it tells the loop that this command has gone.
	stdin io.Closer
	// err is why the loop failed. It may be read once ended is closed.
	ended chan struct{}
	err   error
}

// LogPath returns the file that gets the standard output and error of the project's loop.
func LogPath(root config.Root) string { return filepath.Join(root.StateDir(), "loop.log") }

func startProcess(o Options) (*process, error) {
	logFile, err := os.OpenFile(LogPath(o.Root), os.O_CREATE|os.O_RDWR|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	// The loop ignores -C. The flag shows in `ps` which project the process belongs to.
	cmd := exec.Command(o.Self, "up", "--background", "-C", o.Root.Path)
	cmd.Env, cmd.Stdout, cmd.Stderr = o.Env, logFile, logFile
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the loop: %w", err), logFile.Close())
	}
	// If this write fails, the loop exits, and its log says why.
	_, _ = stdin.Write(o.Input)
	p := &process{pid: cmd.Process.Pid, stdin: stdin, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		defer func() { _ = logFile.Close() }()
		waitErr := cmd.Wait()
		// Read through the open file, because the state folder may have been deleted.
		output, _ := io.ReadAll(io.NewSectionReader(logFile, 0, 1<<20))
		p.err = exitError(waitErr, string(output))
	}()
	return p, nil
}

// exitError explains why a loop's process failed. It returns nil if the loop was asked to stop.
func exitError(waitErr error, output string) error {
	if exit, ok := errors.AsType[*exec.ExitError](waitErr); waitErr == nil || ok && exit.ExitCode() == exitInterrupted {
		return nil
	}
	if reason, ok := strings.CutPrefix(output, "devloop: "); ok {
		return errors.New(strings.TrimSpace(reason))
	}
	return fmt.Errorf("the loop ended unexpectedly (%w); `devloop up` starts it again\n%s", waitErr, output)
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}
