package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/peer"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// ErrRunning means that the project has a loop already.
var ErrRunning = errors.New("a loop is already running for this project")

// RunDir holds sockets and locks. It is short, since macOS allows a socket's path 104 bytes; it
// does not depend on the environment, since an editor's differs from a terminal's; and it is
// outside the project, since `git clean` must not make room for a second loop.
func RunDir() string { return fmt.Sprintf("/tmp/devloop-%d", os.Getuid()) }

// SocketPath is where a project's loop listens.
func SocketPath(root config.Root) string { return filepath.Join(RunDir(), root.ID+".sock") }

func makeRunDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.CheckPrivate(dir)
}

// Lock keeps any other loop of the project from starting until unlock is called, or returns
// ErrRunning. The system drops the lock when its process ends, however it ends.
func Lock(root config.Root) (unlock func(), err error) {
	if err := makeRunDir(RunDir()); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(RunDir(), root.ID+".lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, ErrRunning
	}
	// A loop whose lock file has been deleted still has its socket.
	if pid := PID(root); pid != 0 && pid != os.Getpid() {
		_ = lock.Close()
		return nil, ErrRunning
	}
	ctx, stop := context.WithCancel(context.Background())
	go keepLocks(ctx, RunDir())
	return func() {
		stop()
		_ = lock.Close()
	}, nil
}

// keepLocks touches the lock files in dir every hour, the ports' too, because macOS deletes the files in /tmp that
// are three days old.
func keepLocks(ctx context.Context, dir string) {
	for sleep.For(ctx, time.Hour) == nil {
		locks, _ := filepath.Glob(filepath.Join(dir, "*.lock"))
		for _, lock := range locks {
			_ = os.Chtimes(lock, time.Now(), time.Now())
		}
	}
}

const (
	lockInterval = 50 * time.Millisecond
	// stopTimeout is how long a loop has to stop for `down` before it is killed. Nothing is lost by
	// a kill, and its children end with it.
	stopTimeout = 30 * time.Second
)

func downLock(root config.Root) *flock.Flock {
	return flock.New(filepath.Join(RunDir(), root.ID+".down"))
}

// BeginDown waits for any other `down` of the project, and makes Downing true until end is called.
// It resumes a loop that is suspended, which could neither answer nor stop.
func BeginDown(ctx context.Context, root config.Root) (end func(), err error) {
	if err := makeRunDir(RunDir()); err != nil {
		return nil, err
	}
	lock := downLock(root)
	if _, err := lock.TryLockContext(ctx, lockInterval); err != nil {
		return nil, err
	}
	resume(PID(root))
	return func() { _ = lock.Close() }, nil
}

// Downing reports whether a `down` of the project is running.
func Downing(root config.Root) bool {
	lock := downLock(root)
	defer func() { _ = lock.Close() }()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Claimed reports whether a loop could not start now, because another loop or `down` has the project.
func Claimed(root config.Root) bool {
	unlock, err := Lock(root)
	if err == nil {
		unlock()
	}
	return errors.Is(err, ErrRunning)
}

func resume(pid int) {
	if pid > 1 && peer.Suspended(pid) {
		// The loop leads its process group, all of which may have been suspended.
		_ = syscall.Kill(-pid, syscall.SIGCONT)
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
}

// Exclude ends the project's loop, if it has one, and keeps another from starting until release
// is called. The loop does not hand over to the pod.
func Exclude(ctx context.Context, root config.Root) (release func(), err error) {
	asked, askedAt := 0, time.Now()
	for {
		unlock, err := Lock(root)
		if !errors.Is(err, ErrRunning) {
			return unlock, err
		}
		// The loop may not be listening yet, or any more.
		switch pid := PID(root); {
		case pid != asked:
			asked, askedAt = pid, time.Now()
		case pid > 1 && time.Since(askedAt) > stopTimeout:
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		resume(asked)
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		_ = NewClient(root).tell(asking, PathDown)
		cancel()
		if err := sleep.For(ctx, lockInterval); err != nil {
			return nil, err
		}
	}
}
