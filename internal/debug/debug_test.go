package debug

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func forEachEditor(t *testing.T, test func(t *testing.T, protocol string, attach func(testing.TB, string) debugtest.Client)) {
	t.Parallel()
	for protocol, attach := range editors {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, protocol, attach)
		})
	}
}

func stopAt(t *testing.T, editor debugtest.Client, comment string) {
	t.Helper()
	editor.Break(source, line(t, comment))
	editor.Continue()
	wantStop(t, editor, comment)
}

func wantStop(t *testing.T, editor debugtest.Client, comment string) {
	t.Helper()
	if stop := editor.WaitStopped(); stop.File != source || stop.Line != line(t, comment) {
		t.Fatalf("stopped at %+v, want the line marked %q", stop, comment)
	}
}

func TestAttachStopReadAndLeave(t *testing.T) {
	forEachEditor(t, func(t *testing.T, protocol string, attach func(testing.TB, string) debugtest.Client) {
		c := start(t, Launch{Args: []string{"--flag", "--", "two words"}})
		first := c.ready()
		c.wantRunning()
		for _, leave := range []func(debugtest.Client){debugtest.Client.Detach, debugtest.Client.Drop} {
			editor := attach(t, first.Address)
			stopAt(t, editor, "work")
			if got := editor.Local("name"); got != "widget" {
				t.Errorf("name is %q", got)
			}
			want := State{
				Address: first.Address, PID: first.PID, Clients: []string{protocol}, EditorReady: true,
				Paused: true, HoldsSaves: true, Reason: ReasonBreakpoint, File: source, Line: line(t, "work"), Function: "main.work",
			}
			if diff := cmp.Diff(want, c.paused(ReasonBreakpoint)); diff != "" {
				t.Error(diff)
			}
			round := editor.Local("round")
			editor.Continue()
			wantStop(t, editor, "work")
			if editor.Local("round") == round {
				t.Error("the program did not move on")
			}
			editor.Next()
			editor.WaitStopped()
			c.paused(ReasonStep)
			leave(editor)
			c.wantRunning()
			c.alone()

			// Now with a breakpoint set, and left behind, while the program runs.
			editor = attach(t, first.Address)
			editor.Continue()
			c.wantRunning()
			editor.Break(source, line(t, "pong"))
			c.tell("ping")
			wantStop(t, editor, "pong")
			editor.Continue()
			c.eventually("the answer", func() bool { return os.Remove(filepath.Join(c.cmd.Dir, "pong")) == nil })
			leave(editor)
			c.alone()
			c.wantRunning()
		}
		c.tell("exit")
		if code := c.exitCode(); code != 7 {
			t.Errorf("got the exit code %d, want 7", code)
		}
		if out, err := c.stdout.String(), c.stderr.String(); out != "out [--flag -- two words] hello\n" || err != "err\n" {
			t.Errorf("the output is not the program's alone: %q and %q", out, err)
		}
	})
}

func TestWait(t *testing.T) {
	forEachEditor(t, func(t *testing.T, _ string, attach func(testing.TB, string) debugtest.Client) {
		c := start(t, Launch{Wait: true})
		address := c.ready().Address
		attach(t, address).Detach()
		if state := c.alone(); !state.Waiting || state.Paused {
			t.Errorf("got %+v, want it still waiting", state)
		}
		editor := attach(t, address)
		stopAt(t, editor, "start")
		if state := c.paused(ReasonBreakpoint); state.Waiting {
			t.Errorf("got %+v, want the wait to be over", state)
		}
		c.tell("succeed")
		editor.Continue()
		if code := c.exitCode(); code != 0 {
			t.Errorf("got the exit code %d, want 0", code)
		}
	})
}

func TestACrashedProgramStaysPaused(t *testing.T) {
	forEachEditor(t, func(t *testing.T, protocol string, attach func(testing.TB, string) debugtest.Client) {
		for _, crash := range []struct{ order, reason, message string }{
			{"panic", ReasonPanic, "no widget"},
			{"fatal", ReasonFatal, "sync: unlock of unlocked mutex"},
		} {
			c := start(t, Launch{})
			c.tell(crash.order)
			state := c.paused(crash.reason)
			if state.Panic != crash.message || state.File != source || state.Line != line(t, crash.order) {
				t.Errorf("got %+v, want %+v", state, crash)
			}
			look := func() debugtest.Client {
				editor := attach(t, state.Address)
				if protocol == ClientDAP {
					editor.Continue() // This only completes the attach.
				}
				if stop := editor.WaitStopped(); !stop.Crashed || !strings.HasPrefix(stop.Function, "runtime.fatal") {
					t.Errorf("the editor was shown %+v", stop)
				}
				return editor
			}
			look().Detach()
			if diff := cmp.Diff(state, c.alone()); diff != "" {
				t.Error(diff)
			}
			look().Continue()
			if code := c.exitCode(); code != 2 || !strings.Contains(c.stderr.String(), crash.message) {
				t.Errorf("got the exit code %d and %q", code, &c.stderr)
			}
		}
	})
}

func TestTerminate(t *testing.T) {
	forEachEditor(t, func(t *testing.T, _ string, attach func(testing.TB, string) debugtest.Client) {
		c := start(t, Launch{})
		state := c.ready()
		editor := attach(t, state.Address)
		stopAt(t, editor, "work")
		editor.Terminate()
		if code := c.exitCode(); code != 1 || !isZombie(state.PID) || !strings.Contains(c.stderr.String(), errTerminated.Error()) {
			t.Errorf("got the exit code %d and %q; the program has ended: %t", code, &c.stderr, isZombie(state.PID))
		}
	})
}

func TestProgramStaysPausedUntilTheLastEditorLeaves(t *testing.T) {
	t.Parallel()
	c := start(t, Launch{})
	address := c.ready().Address
	silent, err := net.Dial("tcp", address)
	check(t, err)
	defer func() { _ = silent.Close() }()
	first := debugtest.RPC(t, address)
	stopAt(t, first, "work")
	c.paused(ReasonBreakpoint)
	second := debugtest.DAP(t, address)
	c.state("two editors", func(s State) bool { return slices.Equal(s.Clients, []string{ClientRPC, ClientDAP}) })
	second.Continue()
	wantStop(t, second, "work")
	first.Drop()
	if state := c.state("one editor", func(s State) bool { return len(s.Clients) == 1 }); !state.HoldsSaves {
		t.Errorf("got %+v, want it still stopped", state)
	}
	// HoldsSaves changes when an editor is told of a stop. Paused follows, once the session has asked Delve where that is.
	c.paused(ReasonBreakpoint)
	second.Drop()
	c.wantRunning()
}

func TestNothingOutlivesTheCommand(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, phase := range []string{"waiting", "running", "paused"} {
			t.Run(signal.String()+" while "+phase, func(t *testing.T) {
				c := start(t, Launch{Wait: phase == "waiting"})
				state := c.ready()
				if phase == "paused" {
					stopAt(t, debugtest.DAP(t, state.Address), "work")
				}
				session, err := unix.Getsid(state.PID)
				check(t, err)
				check(t, syscall.Kill(-c.cmd.Process.Pid, signal))
				if code := c.exitCode(); signal == syscall.SIGTERM && (code != 143 || !isZombie(state.PID)) {
					t.Errorf("got the exit code %d; the program has ended: %t", code, isZombie(state.PID))
				}
				check(t, CheckPort(state.Address))
				c.eventually("every process and the state file to go", func() bool {
					_, stated := ReadState(c.stateFile)
					return !stated && !slices.ContainsFunc(allProcesses(), func(pid int) bool { return inSession(pid, session) && !isZombie(pid) })
				})
			})
		}
	}
}

func TestProgramKilledByASignal(t *testing.T) {
	t.Parallel()
	c := start(t, Launch{})
	pid := c.ready().PID
	c.wantRunning()
	check(t, syscall.Kill(pid, syscall.SIGTERM))
	if code := c.exitCode(); code != 143 {
		t.Errorf("got the exit code %d, want 143", code)
	}
}

func TestOwnDlv(t *testing.T) {
	t.Parallel()
	dlv := filepath.Join(t.TempDir(), "dlv")
	check(t, os.WriteFile(dlv, []byte("#!/bin/sh\necho \"$@\" >used\necho chatter\nexec \"$SELF\" "+delveArg+" \"$@\"\n"), 0o700))
	c := start(t, Launch{Dlv: dlv, SkipGoVersionCheck: true})
	stopAt(t, debugtest.RPC(t, c.ready().Address), "work")
	c.paused(ReasonBreakpoint)
	if args := read(t, filepath.Join(c.cmd.Dir, "used")); !strings.Contains(args, "--check-go-version=false") {
		t.Errorf("dlv got %s", args)
	}
	check(t, c.cmd.Process.Signal(syscall.SIGTERM))
	c.exitCode()
	if strings.Contains(c.stdout.String(), "chatter") {
		t.Errorf("dlv's own output is in %q", &c.stdout)
	}
}

func TestFailuresToStart(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { _ = taken.Close() }()
	missing := filepath.Join(t.TempDir(), "missing")
	for want, launch := range map[string]Launch{
		"is taken":           {Address: taken.Addr().String()},
		"127.0.0.1:port":     {Address: "nonsense"},
		"no such file":       {Program: missing},
		"operator.debug.dlv": {Dlv: missing},
	} {
		c := start(t, launch)
		if code := c.exitCode(); code != 1 || !strings.Contains(c.stderr.String(), want) {
			t.Errorf("got the exit code %d and %q, want 1 and %q", code, &c.stderr, want)
		}
	}
	if err := CheckPort(taken.Addr().String()); err == nil || !strings.Contains(err.Error(), "operator.debug.port") {
		t.Errorf("got %v for a taken port", err)
	}
	if _, err := parseAddress("0.0.0.0:2345"); err == nil {
		t.Error("an address beyond loopback is accepted")
	}
}
