package debug

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/sleep"
)

// signalledCode plus a signal's number is the exit code of a process that the signal killed, as in shells.
const signalledCode = 128

// exitGrace is how long attached editors get to hear that the program has ended.
const exitGrace = time.Second

// runFront runs the program until it ends, and returns its exit code.
func runFront(l Launch, stdout, stderr io.Writer) (int, error) {
	signalled, stopSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stopSignals()

	dir, err := newPrivateDir()
	if err != nil {
		return 0, err
	}
	defer dir.remove()
	for pipe, w := range map[string]io.Writer{dir.stdout(): stdout, dir.stderr(): stderr} {
		drain, err := relayOutput(pipe, w)
		if err != nil {
			return 0, fmt.Errorf("connect the program's output: %w", err)
		}
		defer drain()
	}
	running, terminate := context.WithCancelCause(signalled)
	defer terminate(nil)
	var session *Session
	if l.Socket == "" {
		session, err = Listen(l.Address, Owner{terminate: func() { terminate(errTerminated) }, Notice: func(text string) {
			_, _ = fmt.Fprintln(stderr, "devloop:", text)
		}})
	} else {
		_ = os.Remove(l.Socket)
		err = os.Symlink(dir.socket(), l.Socket)
	}
	if err != nil {
		return 0, err
	}
	ctx, stopDelve, err := startDelve(running, l, dir)
	if err != nil {
		return 0, err
	}
	defer stopDelve()
	if session != nil {
		defer serveOnce(session, l, dir)()
	}
	code, err := awaitExit(ctx, dir)
	for by := time.Now().Add(exitGrace); err == nil && session != nil && len(session.attached()) > 0 && time.Now().Before(by); {
		time.Sleep(pollInterval)
	}
	switch {
	case signalled.Err() != nil:
		return signalledCode + int(syscall.SIGTERM), nil
	case err != nil && running.Err() != nil:
		return 0, errTerminated
	case err != nil && !errors.Is(err, errTerminated):
		return 0, explainFailure(ctx, err, l, dir)
	}
	return code, err
}

// awaitExit returns the program's exit code. It has to ask, since Delve outlives the program.
func awaitExit(ctx context.Context, dir privateDir) (int, error) {
	delve := &client{dial: DialSocket(dir.socket())}
	for delve.connect(ctx) != nil {
		if err := sleep.For(ctx, 5*time.Millisecond); err != nil {
			return 0, err
		}
	}
	for {
		if _, err := delve.state(ctx, time.Minute); err != nil && outcomeOf(err) != nil {
			return outcomeOf(err).code, outcomeOf(err).err
		}
		_ = sleep.For(ctx, pollInterval)
	}
}

// serveOnce has the front's own session follow the program, and keeps the state file current until stop is called.
func serveOnce(s *Session, l Launch, dir privateDir) (stop func()) {
	s.Follow(Debuggee{Dial: DialSocket(dir.socket()), Wait: l.Wait})
	out := stateWriter{file: l.StateFile}
	ctx, cancel := context.WithCancel(context.Background())
	var writing sync.WaitGroup
	writing.Go(func() {
		for sleep.For(ctx, 10*time.Millisecond) == nil {
			if state, ok := s.State(); ok {
				// A failed write must not end the session, and is repeated.
				_ = out.write(state)
				if (state.Waiting || state.Paused) && l.StateFile != "" {
					if _, err := os.Stat(l.StateFile + aloneSuffix); err == nil {
						s.runUnattended()
					}
				}
			}
		}
	})
	return func() {
		cancel()
		writing.Wait()
		out.remove()
		s.Close()
	}
}

// startDelve starts the guard, which starts Delve. The context ends when the guard exits. stop kills the guard, Delve and
// the program.
func startDelve(ctx context.Context, l Launch, dir privateDir) (_ context.Context, stop func(), _ error) {
	log, err := os.Create(dir.log())
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = log.Close() }()
	guard := exec.Command(l.Self, append([]string{guardArg, string(dir), l.StateFile}, delveCommand(l, dir)...)...)
	guard.Stdout, guard.Stderr = log, log
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// The pipe stays open until Wait returns or this process dies.
	if _, err := guard.StdinPipe(); err != nil {
		return nil, nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, nil, fmt.Errorf("start Delve: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_ = guard.Wait()
		cancel()
	}()
	return ctx, func() { killSession(guard.Process.Pid) }, nil
}

// explainFailure returns the end of Delve's log if Delve has exited, since err is then only a broken connection.
func explainFailure(delveEnded context.Context, err error, l Launch, dir privateDir) error {
	select {
	case <-delveEnded.Done():
	case <-time.After(time.Second):
	}
	log, _ := os.ReadFile(dir.log())
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	text := strings.Join(lines[max(0, len(lines)-10):], "\n")
	switch {
	case text == "" || delveEnded.Err() == nil:
		text = err.Error()
	case strings.Contains(text, "Go version"):
		text += "\nSet operator.debug.skipGoVersionCheck to try anyway, or operator.debug.dlv to a dlv that knows this Go."
	case l.Dlv != "":
		text += "\nCheck operator.debug.dlv, or remove it to use the built-in Delve."
	}
	return fmt.Errorf("debug %s: %s", l.Program, text)
}

// relayOutput copies what is written to a new named pipe to w. Once the program has ended, drain
// waits for the rest.
func relayOutput(pipe string, w io.Writer) (drain func(), err error) {
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		return nil, err
	}
	// While this writer is open, opening the pipe never blocks, and the reader sees no EOF when the program restarts.
	holder, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	reader, err := os.Open(pipe)
	if err != nil {
		return nil, errors.Join(err, holder.Close())
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(w, reader)
		_ = reader.Close()
	}()
	return func() {
		_ = holder.Close()
		select {
		case <-copied:
		case <-time.After(time.Second): // A daemon that the program started still has the pipe.
		}
	}, nil
}

// privateDir holds the files through which the front reaches Delve. Only its owner can enter it.
type privateDir string

func newPrivateDir() (privateDir, error) {
	// TMPDIR is the program's, and may be too long for the path of a socket.
	dir, err := os.MkdirTemp("/tmp", "devloop-dlv-")
	if err != nil {
		dir, err = os.MkdirTemp("", "devloop-dlv-")
	}
	return privateDir(dir), err
}

func (d privateDir) socket() string { return filepath.Join(string(d), "socket") }
func (d privateDir) stdout() string { return filepath.Join(string(d), "stdout") }
func (d privateDir) stderr() string { return filepath.Join(string(d), "stderr") }
func (d privateDir) log() string    { return filepath.Join(string(d), "log") }

func (d privateDir) remove() {
	for _, path := range []string{d.socket(), d.stdout(), d.stderr(), d.log(), string(d)} {
		_ = os.Remove(path)
	}
}
