package debug

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
)

// The program to debug, and its source.
var target, source string

var editors = map[string]func(testing.TB, string) debugtest.Client{ClientDAP: debugtest.DAP, ClientRPC: debugtest.RPC}

func TestMain(m *testing.M) {
	if code, handled := RunChild(os.Args[1:], os.Stdout, os.Stderr); handled {
		os.Exit(code)
	}
	dir, err := os.MkdirTemp("", "target")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	target = filepath.Join(dir, "target")
	source, err = filepath.Abs("testdata/target/main.go")
	if err != nil {
		panic(err)
	}
	if out, err := exec.Command("go", "build", "-trimpath=false", "-gcflags=-N -l", "-o", target, source).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	check(t, err)
	return string(text)
}

// line returns the line of the target's source that ends in the comment.
func line(t *testing.T, comment string) int {
	t.Helper()
	return lineOf(t, source, comment)
}

func lineOf(t *testing.T, file, comment string) int {
	t.Helper()
	before, _, found := strings.Cut(read(t, file), "// "+comment+"\n")
	if !found {
		t.Fatalf("no line is marked %q", comment)
	}
	return 1 + strings.Count(before, "\n")
}

// child is a running Command.
type child struct {
	t              *testing.T
	cmd            *exec.Cmd
	stateFile      string
	stdout, stderr bytes.Buffer
	exited         chan struct{}
}

func start(t *testing.T, l Launch) *child {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	dir := t.TempDir()
	l.Self, l.StateFile = self, filepath.Join(dir, "state", "debug.json")
	if l.Program == "" {
		l.Program = target
	}
	if l.Address == "" {
		l.Address = "127.0.0.1:0"
	}
	argv := Command(l)
	c := &child{t: t, cmd: exec.Command(argv[0], argv[1:]...), stateFile: l.StateFile, exited: make(chan struct{})}
	c.cmd.Dir, c.cmd.Env = dir, append(os.Environ(), "GREETING=hello", "SELF="+self)
	c.cmd.Stdout, c.cmd.Stderr = &c.stdout, &c.stderr
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(t, c.cmd.Start())
	go func() {
		_ = c.cmd.Wait()
		close(c.exited)
	}()
	t.Cleanup(func() {
		_ = c.cmd.Process.Signal(syscall.SIGTERM)
		c.exitCode()
		if t.Failed() {
			t.Logf("stderr: %s", &c.stderr)
		}
	})
	return c
}

func (c *child) eventually(what string, done func() bool) {
	c.t.Helper()
	tick, timeout := time.Tick(5*time.Millisecond), time.After(time.Minute)
	for !done() {
		select {
		case <-tick:
		case <-timeout:
			state, _ := ReadState(c.stateFile)
			c.t.Fatalf("still waiting for %s; the state is %+v", what, state)
		}
	}
}

func (c *child) state(what string, wanted func(State) bool) (state State) {
	c.t.Helper()
	c.eventually(what, func() (ok bool) {
		state, ok = ReadState(c.stateFile)
		return ok && wanted(state)
	})
	return state
}

func (c *child) ready() State {
	c.t.Helper()
	return c.state("the start", func(State) bool { return true })
}

func (c *child) paused(reason string) State {
	c.t.Helper()
	return c.state("a pause for "+reason, func(s State) bool { return s.Paused && s.HoldsSaves && s.Reason == reason })
}

func (c *child) alone() State {
	c.t.Helper()
	return c.state("the editors to leave", func(s State) bool { return len(s.Clients) == 0 })
}

func (c *child) tell(order string) {
	c.t.Helper()
	check(c.t, os.WriteFile(filepath.Join(c.cmd.Dir, order), nil, 0o600))
}

// wantRunning proves that the program gets past the lines "work" and "pong".
func (c *child) wantRunning() {
	c.t.Helper()
	c.tell("ping")
	c.eventually("the program to answer", func() bool { return os.Remove(filepath.Join(c.cmd.Dir, "pong")) == nil })
}

func (c *child) exitCode() int {
	c.t.Helper()
	select {
	case <-c.exited:
	case <-time.After(time.Minute):
		_ = c.cmd.Process.Kill()
		c.t.Fatal("the command does not end")
	}
	return c.cmd.ProcessState.ExitCode()
}
