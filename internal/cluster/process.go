package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// process is a program that outlives devloop. It inherits a lock on each of its pid files, which
// the kernel drops when it ends. A pid is believed only while its file is locked, so one that
// another program has since been given is never signalled.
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
	// Nothing is inherited: etcd refuses ETCD_ variables that repeat a flag, and a proxy setting
	// would divert the calls to webhooks.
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

// newLockedFile uses flock directly, since the lock has to survive the closing of our descriptor.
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

// lockedPID returns 0 for a locked file that holds no pid.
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

func (p process) running() bool {
	for _, file := range p.pidFiles {
		if _, locked := lockedPID(file); locked {
			return true
		}
	}
	return false
}

// kill returns when the process has gone. It gives no warning: etcd has synced whatever it has
// acknowledged, the others keep nothing, and an API server would wait for its watchers.
func (p process) kill(ctx context.Context) error {
	for _, file := range p.pidFiles {
		// The process leads its group, which also holds what a wrapper script started.
		if pid, locked := lockedPID(file); locked && pid > 1 {
			if err := syscall.Kill(-pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) && p.running() {
				return fmt.Errorf("stop %s (pid %d): %w", p.name, pid, err)
			}
		}
	}
	// Only now, since a file that has lost its pid stays locked until another has led to the process.
	for _, file := range p.pidFiles {
		err := poll(ctx, 30*time.Second, pollInterval/5, func(context.Context) error {
			if _, locked := lockedPID(file); locked {
				return fmt.Errorf("%s is still running; end the process that has %s open", p.name, file)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p process) lastOutput() string {
	content, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return lastLines(string(content))
}
