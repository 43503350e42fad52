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

// guardScript kills a process, or a group, when devloop dies. It reads the ID from its first line of input, and
// exits when it reads a second. Its input ends without a second line only if devloop has died. Linux's Pdeathsig is
// not enough: it does not reach grandchildren, and macOS has nothing like it.
const guardScript = `read -r target || exit 0
read -r dismissed && exit 0
kill -TERM "$target" || exit 0
for turn in 1 2 3 4 5 6 7 8 9 10; do sleep 0.1; kill -0 "$target" || exit 0; done
kill -KILL "$target"`

// Cmd is an exec.Cmd that is killed if devloop dies between Start and the return of Wait. If the command leads a
// process group, the whole group is killed.
type Cmd struct {
	*exec.Cmd
	guard      *exec.Cmd
	guardInput io.WriteCloser
	// keepsGroup keeps the guard running after Wait, for as long as the process group has members.
	keepsGroup bool
}

// Guarded wraps a command that has not been started.
func Guarded(cmd *exec.Cmd) *Cmd { return &Cmd{Cmd: cmd} }

// Group prepares a program in a new process group. If ctx ends while the program runs, the whole group is killed.
// Processes that the program leaves behind in the group keep running until devloop exits.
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
	return &Cmd{Cmd: cmd, keepsGroup: true}
}

// Start starts the guard, a shell that runs guardScript, and then the command.
func (c *Cmd) Start() (err error) {
	c.guard = exec.Command("/bin/sh", "-c", guardScript, "devloop-guard")
	// The guard has its own process group, so that signals to devloop's group, such as Ctrl-C, do not reach it.
	c.guard.Dir, c.guard.Env, c.guard.SysProcAttr = "/", []string{"PATH=/usr/bin:/bin"}, &syscall.SysProcAttr{Setpgid: true}
	c.guardInput, err = c.guard.StdinPipe()
	if err == nil {
		err = c.guard.Start()
	}
	if err != nil {
		return fmt.Errorf("start a guard for %s: %w", c.Path, err)
	}
	if err := c.Cmd.Start(); err != nil {
		_ = c.guardInput.Close()
		_ = c.guard.Wait()
		return err
	}
	target := c.Process.Pid
	if c.SysProcAttr != nil && c.SysProcAttr.Setpgid {
		target = -target
	}
	_, _ = fmt.Fprintln(c.guardInput, target)
	return nil
}

// Wait waits for the command.
func (c *Cmd) Wait() error {
	err := c.Cmd.Wait()
	switch {
	case c.Process == nil:
	case c.keepsGroup && c.groupHasMembers():
		go func() {
			// Stop the guard when the group is empty, because the system may then reuse the ID.
			for c.groupHasMembers() {
				time.Sleep(time.Second)
			}
			c.stopGuard()
		}()
	default:
		c.stopGuard()
	}
	return err
}

func (c *Cmd) groupHasMembers() bool { return syscall.Kill(-c.Process.Pid, 0) == nil }

func (c *Cmd) stopGuard() {
	_, _ = fmt.Fprintln(c.guardInput)
	_ = c.guard.Wait()
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output is like exec.Cmd.Output. Unless Stderr is set, the error ends with what the program wrote there.
func (c *Cmd) Output() ([]byte, error) {
	var stdout, stderr bytes.Buffer
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if message := bytes.TrimSpace(stderr.Bytes()); err != nil && len(message) > 0 {
		err = fmt.Errorf("%w: %s", err, message)
	}
	return stdout.Bytes(), err
}

// CombinedOutput is like exec.Cmd.CombinedOutput.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.Bytes(), err
}
