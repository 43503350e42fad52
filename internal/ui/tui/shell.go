package tui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"

	tea "charm.land/bubbletea/v2"
)

// shell suspends the screen and runs the user's shell, with kubectl set to a namespace.
func (m *model) shell(namespace string) tea.Cmd {
	return func() tea.Msg {
		cmd, err := m.Backend.Shell(namespace)
		if err != nil {
			return err
		}
		return tea.BatchMsg{tea.Exec(&shellCommand{m.ctx, cmd, namespace}, func(err error) tea.Msg { return err })}
	}
}

// shellCommand is a tea.ExecCommand that prints the namespace first, and hangs up the shell when ctx ends.
type shellCommand struct {
	ctx       context.Context
	cmd       *exec.Cmd
	namespace string
}

func (s *shellCommand) SetStdin(in io.Reader)   { s.cmd.Stdin = in }
func (s *shellCommand) SetStdout(out io.Writer) { s.cmd.Stdout, s.cmd.Stderr = out, out }
func (s *shellCommand) SetStderr(io.Writer)     {}

func (s *shellCommand) Run() error {
	_, _ = fmt.Fprintf(s.cmd.Stdout, "kubectl here uses the namespace %s. `exit` goes back to devloop.\n", clean(s.namespace))
	if err := s.cmd.Start(); err != nil {
		return fmt.Errorf("cannot start the shell: %w; set SHELL", err)
	}
	defer context.AfterFunc(s.ctx, func() { _ = s.cmd.Process.Signal(syscall.SIGHUP) })()
	err := s.cmd.Wait()
	// A shell exits with the status of its last command, which is no failure of the shell.
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return nil
	}
	return err
}
