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

// shell lends the terminal to the user's shell.
func (m *model) shell(namespace string) tea.Cmd {
	return background(func() update {
		cmd, err := m.Backend.Shell(namespace)
		return func() tea.Cmd {
			if err != nil {
				return m.complain(err)
			}
			return tea.Exec(&shellCommand{m.ctx, cmd, namespace}, func(err error) tea.Msg {
				return update(func() tea.Cmd { return m.complain(err) })
			})
		}
	})
}

// shellCommand is a tea.ExecCommand that says where it is, and ends with the screen.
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
	// A shell's status is only that of its last command.
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return nil
	}
	return err
}
