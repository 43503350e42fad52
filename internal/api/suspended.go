package api

import (
	"context"
	"fmt"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/peer"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// SuspendedError means that the loop's process has been stopped, as by SIGSTOP. Its socket then
// takes connections, but nothing answers.
type SuspendedError struct{ PID int }

func (e *SuspendedError) Error() string {
	return fmt.Sprintf("the loop, pid %d, is suspended; `kill -CONT %[1]d` resumes it, and `devloop down --keep-cluster` ends it", e.PID)
}

// PID returns the process that listens on the project's socket, or 0. The process need not answer.
func PID(root config.Root) int {
	conn, err := dial(context.Background(), SocketPath(root))
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	pid, _ := peer.PID(conn)
	return pid
}

// staysSuspended waits a moment before it reports true, so that a short stop fails no command.
func staysSuspended(ctx context.Context, pid int) bool {
	for range 10 {
		if !peer.Suspended(pid) || sleep.For(ctx, 100*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

// WatchSuspension calls tell each time that the project's loop is found newly suspended, until ctx
// ends. It is for a command that may already be waiting for an answer by then.
func WatchSuspension(ctx context.Context, root config.Root, tell func(*SuspendedError)) {
	const interval = 3 * time.Second
	for sleep.For(ctx, interval) == nil {
		if pid := PID(root); staysSuspended(ctx, pid) {
			tell(&SuspendedError{PID: pid})
			for peer.Suspended(pid) && ctx.Err() == nil {
				_ = sleep.For(ctx, interval)
			}
		}
	}
}
