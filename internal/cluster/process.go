package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

// process is a program that outlives devloop. It inherits a lock on each of its pid files, which the kernel releases when
// it exits. A pid is trusted only while its file is locked, so a reused pid is never signalled.
type process struct {
	name, log string
	pidFiles  []string
}

func (p process) start(path string, args []string) error {
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Dir(p.log), log, log
	// Pass no environment: etcd refuses ETCD_ variables that repeat a flag, and a proxy setting would divert the calls to
	// webhooks.
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	for _, name := range p.pidFiles {
		file, err := newLockedFile(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", p.name, err)
	}
	// This only reaps the process if it ends before devloop does.
	go func() { _ = cmd.Wait() }()
	for _, file := range cmd.ExtraFiles {
		if _, err := file.WriteString(strconv.Itoa(cmd.Process.Pid)); err != nil {
			return errors.Join(err, cmd.Process.Kill())
		}
	}
	return nil
}

// newLockedFile creates and locks a file. It calls flock(2) itself, because the child must keep the lock after this
// process closes the file.
func newLockedFile(path string) (*os.File, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}

// lockedPID reports whether a pid file is locked and, if so, its pid, which is 0 if the file has none.
func lockedPID(path string) (pid int, locked bool) {
	file, err := os.Open(path)
	if err != nil {
		return 0, false
	}
	defer func() { _ = file.Close() }()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
		return 0, false
	}
	content, _ := io.ReadAll(file)
	pid, _ = strconv.Atoi(string(content))
	return pid, true
}

// lockedFile returns a pid file that is locked, or "" if the process is not running.
func (p process) lockedFile() string {
	for _, file := range p.pidFiles {
		if _, locked := lockedPID(file); locked {
			return file
		}
	}
	return ""
}

func (p process) running() bool { return p.lockedFile() != "" }

// kill sends SIGKILL and waits for the process to exit. SIGKILL is safe: etcd has synced what it has acknowledged, and the
// others store nothing. After SIGTERM, the API server would wait for its watchers.
func (p process) kill(ctx context.Context) error {
	for _, file := range p.pidFiles {
		// Kill the process group, which includes the children of a wrapper script.
		if pid, locked := lockedPID(file); locked && pid > 1 {
			if err := syscall.Kill(-pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) && p.running() {
				return fmt.Errorf("stop %s (pid %d): %w", p.name, pid, err)
			}
		}
	}
	// Wait only after trying every file: a file with no pid is unlocked when the pid in another file is killed.
	return poll(ctx, 30*time.Second, pollInterval/5, func(context.Context) error {
		if file := p.lockedFile(); file != "" {
			return fmt.Errorf("%s is still running; end the process that has %s open", p.name, file)
		}
		return nil
	})
}

func (p process) lastOutput() string {
	content, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return lastLines(string(content))
}

// output runs a program and returns its standard output, even if it fails. The error includes the program's message.
func output(ctx context.Context, env []string, stdin io.Reader, path string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, stdin, &stdout, &stderr
	cmd.WaitDelay = time.Second
	if err := child.Guarded(cmd).Run(); err != nil {
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		text := stderr.String()
		if strings.TrimSpace(text) == "" {
			text = stdout.String()
		}
		return stdout.String(), &commandError{command: filepath.Base(path) + " " + strings.Join(args, " "), output: lastLines(text), err: err}
	}
	return stdout.String(), nil
}

type commandError struct {
	command, output string
	err             error
}

func (e *commandError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", e.command, e.err, e.output))
}

func (e *commandError) Unwrap() error { return e.err }

// lastLines returns the end of a program's output, where the cause of a failure usually is.
func lastLines(text string) string {
	const most = 25
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}
