package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const recordVersion = 1

var (
	errNoRecord      = errors.New("no cluster is recorded")
	errDamagedRecord = fmt.Errorf("%w: the record is damaged", errNoRecord)
)

// record is the content of cluster.json. It remembers the choice of cluster and saves lookups. It never justifies deleting
// a kind cluster: only the owner mark on the nodes does (see ownerMount).
type record struct {
	Version int `json:"version"`
	Info
	// StateDir is where the record was written, so that a copy in a copied checkout is ignored.
	StateDir string `json:"stateDir"`
	// ByHand marks a kind cluster that devloop did not make. Stored records call it "borrowed".
	ByHand bool `json:"borrowed,omitempty"`
	// ControlPlane is the ID of a kind cluster's first container, once its creation has finished.
	ControlPlane string `json:"controlPlane,omitempty"`
	Origin       origin `json:"origin,omitzero"`
	// Existing is set for an existing cluster.
	Existing existingRecord `json:"existing,omitzero"`
}

func (r record) valid() bool {
	validKind := r.Provider == config.ProviderKind && isEngine(r.Engine)
	validExisting := r.Shared() && r.Existing.UID != "" && r.Existing.Context != "" && filepath.IsAbs(r.Existing.File)
	return r.Name != "" && (r.Provider == config.ProviderEmbedded || validKind || validExisting)
}

// Recorded returns the cluster in the checkout's record, without checking that it is running.
func Recorded(stateDir string) (Info, bool) {
	rec, err := readRecord(stateDir)
	return rec.Info, err == nil
}

func recordPath(stateDir string) string { return filepath.Join(stateDir, "cluster.json") }

func readRecord(stateDir string) (record, error) {
	rec, err := disk.ReadVersioned[record](recordPath(stateDir), recordVersion)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return record{}, errNoRecord
	case errors.Is(err, disk.ErrDamaged), err == nil && !rec.valid():
		return record{}, errDamagedRecord
	case errors.Is(err, disk.ErrNewer):
		return record{}, err
	case err != nil:
		return record{}, fmt.Errorf("read the cluster's record: %w", err)
	case !disk.Same(rec.StateDir, stateDir):
		return record{}, errNoRecord
	}
	rec.Kubeconfig = KubeconfigPath(stateDir)
	return rec, nil
}

func writeRecord(stateDir string, rec record) error {
	rec.Version, rec.StateDir = recordVersion, disk.Absolute(stateDir)
	return disk.WriteJSON(recordPath(stateDir), rec)
}

func removeRecord(stateDir string) error {
	return errors.Join(os.RemoveAll(KubeconfigPath(stateDir)), os.RemoveAll(recordPath(stateDir)))
}

// StatusWithoutLoop returns the status of a project in which no loop is running.
func StatusWithoutLoop(root config.Root) api.Status {
	status := api.Status{Project: root.Path, Operator: api.Operator{State: api.Stopped}, Kept: []api.Kept{}}
	if info, ok := Recorded(root.StateDir()); ok {
		status.Cluster = info
		if info.TakesImages() {
			status.Operator.State = api.Unknown
		}
	}
	status.Operators = []api.NamedOperator{{Name: config.FirstOperator, Operator: status.Operator}}
	return status
}

// lockState serializes Ensure and Delete, which would otherwise mistake a creation in progress for an interrupted one. It
// creates the state folder if need be.
func lockState(ctx context.Context, o Options) (unlock func(), err error) {
	return lockFile(ctx, o, filepath.Join(o.StateDir, "cluster.lock"), "other work on the cluster to finish")
}

// lockFile creates and locks path. If another process has the lock, it reports that it waits for awaited, and blocks.
func lockFile(ctx context.Context, o Options, path, awaited string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(path)
	locked, err := lock.TryLock()
	if err == nil && !locked {
		o.progressf(ctx, "waiting for %s", awaited)
		_, err = lock.TryLockContext(ctx, pollInterval)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil
}
