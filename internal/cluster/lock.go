package cluster

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// lockState keeps one Ensure or Delete from taking another's creation for an interrupted one. It
// leaves a missing state folder missing.
func lockState(ctx context.Context, o Options) (unlock func(), err error) {
	if !disk.Exists(o.StateDir) {
		return func() {}, nil
	}
	return lockFile(ctx, filepath.Join(o.StateDir, "cluster.lock"), func() {
		o.progressf(ctx, "waiting for other work on the cluster to finish")
	})
}

// lockFile calls waiting first if somebody else holds the lock.
func lockFile(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	lock := flock.New(path)
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = lock.TryLockContext(ctx, pollInterval)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil
}
