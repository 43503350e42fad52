package test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// terminal is devloop on a pseudo-terminal, with an emulator at the other end.
type terminal struct {
	t   testing.TB
	cmd *exec.Cmd
	pty *os.File
	// drained is closed when the last of the output has been read.
	drained chan struct{}

	mu       sync.Mutex
	emulator *vt.Emulator
}

func (p *project) onTerminal(width, height int, args ...string) *terminal {
	p.t.Helper()
	s := &terminal{t: p.t, cmd: p.command(devloopPath(), args...), emulator: vt.NewEmulator(width, height), drained: make(chan struct{})}
	s.cmd.Env = append(s.cmd.Environ(), "TERM=xterm-256color", "NO_COLOR=", "SHELL=/bin/sh")
	var err error
	s.pty, err = pty.StartWithSize(s.cmd, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)})
	must(p.t, err)
	p.t.Cleanup(func() { _, _, _ = s.cmd.Process.Kill(), s.cmd.Wait(), s.pty.Close() })
	// The emulator answers the program's queries.
	go func() { _, _ = io.Copy(s.pty, s.emulator) }()
	go func() {
		defer close(s.drained)
		_, _ = io.Copy(s, s.pty)
	}()
	return s
}

func (s *terminal) Write(output []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.emulator.Write(output)
}

func (s *terminal) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.emulator.String()
}

// press sends keys, and waits until the screen shows every part.
func (s *terminal) press(keys string, parts ...string) {
	s.t.Helper()
	_, err := s.pty.WriteString(keys)
	must(s.t, err)
	s.await(parts...)
}

func (s *terminal) await(parts ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprintf("%q", parts), func() error {
		text := s.text()
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return errors.New("the screen is\n" + text)
			}
		}
		return nil
	})
}

// ends waits for devloop to exit with this code, and to leave these words on the main screen.
func (s *terminal) ends(code int, parts ...string) {
	s.t.Helper()
	s.await(parts...)
	_ = s.cmd.Wait()
	<-s.drained
	if got := s.cmd.ProcessState.ExitCode(); got != code || s.emulator.IsAltScreen() || s.emulator.CursorHidden() {
		s.t.Fatalf("exit %d, want %d with the terminal restored; it shows\n%s", got, code, s.text())
	}
}

const failingScenario = `package e2e_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

func TestOnScreen(t *testing.T) {
	s := e2e.New(t, scheme)
	s.Apply(&corev1.Secret{ObjectMeta: named("a-secret"), StringData: map[string]string{"password": "hunter2-hunter2"}})
	t.Fatalf("\x1b[2Jthe greeting is %s", ready(s, v1alpha1.ApplianceSpec{}).Status.Message)
}
`

// TestScreen drives the TUI of `devloop up` through a terminal emulator.
func TestScreen(t *testing.T) {
	t.Parallel()
	p := newAppliance(t)
	p.withoutEngine()
	p.write("test/e2e/screen_test.go", failingScenario)
	s := p.onTerminal(100, 30, "up", "--cluster", "embedded")
	s.await("✓ up to date", "host mode", "✓ #1 start")

	p.roundOf(func() { p.edit(controllerFile, `const greeting = .*`, "const greeting = missing") })
	s.await("STALE", fmt.Sprintf("%s:%d:18: undefined: missing", controllerFile, p.lineOf(controllerFile, "= missing")))
	round := p.roundOf(func() { p.greet("on-screen") })
	s.await("✓ up to date", fmt.Sprintf("✓ #%d appliance_controller.go", round.Number), "■ build")

	s.press("2", "[2 Scenarios]", "on-screen")
	s.press("/on-screen\rt", "[Result]", `\x1b[2Jthe greeting is on-screen`)
	s.press("l", "[Test output]")
	s.press("l", "[Operator log]", "INF appliance on-screen-")
	s.press("q", "✗ on-screen", "1 kept")

	namespace := p.status().Kept[0].Namespace
	s.press("3", namespace+"/demo", "✓ Ready")
	s.press("s", "`exit` goes back")
	s.press("echo \"in $DEVLOOP_NAMESPACE\"\r", "in "+namespace)
	s.press("exit\r", "[3 Resources]")
	s.press("\r", "kept namespace", "a-secret")
	s.press("/a-secret\r\r", "password: '[redacted]'")
	s.press("qx", "Delete namespace "+namespace)
	s.press("y")
	p.awaitStatus("no kept namespace", func(s api.Status) bool { return len(s.Kept) == 0 })

	s.press("d", "debug mode", "✓ up to date", "debugger 127.0.0.1:")

	second := p.onTerminal(200, 60, "up")
	second.await("✓ #1 ", "✗ #2 ", "Starting workers", "q leave")
	second.press("q")
	second.ends(0, "The loop keeps running")
	if status := p.status(); !status.Running || status.Mode != config.ModeDebug {
		t.Fatalf("after the second screen left, the status is %+v", status)
	}

	s.press("q")
	s.ends(0, "is kept", "`devloop down`")
	if status := p.status(); status.Running || status.Cluster.Name == "" {
		t.Fatalf("after the quit, the status is %+v", status)
	}

	// Neither the screen nor its loop outlives the other.
	s = p.onTerminal(100, 30, "up")
	s.await("host mode")
	must(t, s.cmd.Process.Kill())
	testenv.Eventually(t, "the loop to follow its screen", func() error {
		if _, err := p.loop().Status(t.Context()); !errors.Is(err, api.ErrNotRunning) {
			return errors.New("it still answers")
		}
		return nil
	})
	s = p.onTerminal(100, 30, "up")
	s.await("✓ up to date")
	must(t, syscall.Kill(p.status().PID, syscall.SIGKILL))
	s.ends(1, "the loop ended unexpectedly")
}
