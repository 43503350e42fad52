// Package child runs programs that do not outlive devloop, even when devloop is killed.
package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// guardScript reads whom to end, and then waits for a line that dismisses it. Its input ends
// without one only if devloop has died. Linux's death signal would not do: it reaches no
// grandchild, and macOS has none.
const guardScript = `read -r target || exit 0
read -r dismissed && exit 0
kill -TERM "$target" || exit 0
for turn in 1 2 3 4 5 6 7 8 9 10; do sleep 0.1; kill -0 "$target" || exit 0; done
kill -KILL "$target"`

// Cmd is an exec.Cmd that is ended if this process dies between Start and the return of Wait. If
// it leads a process group, all of the group is.
type Cmd struct {
	*exec.Cmd
	guard *exec.Cmd
	life  io.WriteCloser
}

// Guarded wraps a command that has not been started.
func Guarded(cmd *exec.Cmd) *Cmd { return &Cmd{Cmd: cmd} }

// Group prepares a program in a process group of its own, all of which dies with ctx, or with devloop.
func Group(ctx context.Context, dir string, env []string, program string, args ...string) *Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, env, 5*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if errors.Is(err, syscall.ESRCH) {
			return os.ErrProcessDone
		}
		return err
	}
	return Guarded(cmd)
}

// Start starts the guard, and then the command.
func (c *Cmd) Start() (err error) {
	c.guard = exec.Command("/bin/sh", "-c", guardScript, "devloop-guard")
	// Its own group keeps away what is sent to devloop's.
	c.guard.Dir, c.guard.Env, c.guard.SysProcAttr = "/", []string{"PATH=/usr/bin:/bin"}, &syscall.SysProcAttr{Setpgid: true}
	if c.life, err = c.guard.StdinPipe(); err == nil {
		err = c.guard.Start()
	}
	if err != nil {
		return fmt.Errorf("start a guard for %s: %w", c.Path, err)
	}
	if err := c.Cmd.Start(); err != nil {
		_ = c.life.Close()
		_ = c.guard.Wait()
		return err
	}
	target := c.Process.Pid
	if c.SysProcAttr != nil && c.SysProcAttr.Setpgid {
		target = -target
	}
	_, _ = fmt.Fprintln(c.life, target)
	return nil
}

// Wait waits for the command, and dismisses the guard.
func (c *Cmd) Wait() error {
	err := c.Cmd.Wait()
	if c.Process != nil {
		_, _ = fmt.Fprintln(c.life)
		_ = c.guard.Wait()
	}
	return err
}

// Run is Start and Wait.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output is that of exec.Cmd.
func (c *Cmd) Output() ([]byte, error) {
	var stdout, stderr bytes.Buffer
	if c.Stdout = &stdout; c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		exit.Stderr = stderr.Bytes()
	}
	return stdout.Bytes(), err
}

// CombinedOutput is that of exec.Cmd.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.Bytes(), err
}
