package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/devloop-k8s/devloop/internal/config"
)

const recordVersion = 1

var (
	errNoRecord      = errors.New("no cluster is recorded")
	errDamagedRecord = errors.New("the cluster's record is damaged")
)

// record is cluster.json. It saves time and remembers choices, but never grants the right to
// delete a node: only the nodes themselves do.
type record struct {
	Version int `json:"version"`
	Info
	// StateDir tells a record from its copy in a copied checkout.
	StateDir string `json:"stateDir"`
	// Borrowed marks a kind cluster that was made by hand.
	Borrowed bool `json:"borrowed,omitempty"`
	// ControlPlane is the ID of a kind cluster's first container, once its creation has finished.
	ControlPlane string `json:"controlPlane,omitempty"`
	Origin       origin `json:"origin,omitzero"`
	// Stay is set for an existing cluster.
	Stay stay `json:"existing,omitzero"`
}

// Recorded returns the checkout's cluster from the state alone, whether or not it is running.
func Recorded(stateDir string) (Info, bool) {
	rec, err := readRecord(stateDir)
	return rec.Info, err == nil
}

func recordPath(stateDir string) string { return filepath.Join(stateDir, "cluster.json") }

func readRecord(stateDir string) (record, error) {
	content, err := os.ReadFile(recordPath(stateDir))
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, errNoRecord
	}
	if err != nil {
		return record{}, fmt.Errorf("read the cluster's record: %w", err)
	}
	var rec record
	err = json.Unmarshal(content, &rec)
	if rec.Version > recordVersion {
		return record{}, fmt.Errorf("%s was written by a newer devloop (format %d); upgrade devloop", recordPath(stateDir), rec.Version)
	}
	known := rec.Provider == config.ProviderEmbedded || rec.Provider == config.ProviderKind && isEngine(rec.Engine) ||
		rec.Shared() && rec.Stay.UID != "" && rec.Stay.Context != "" && filepath.IsAbs(rec.Stay.File)
	if err != nil || rec.Version != recordVersion || rec.Name == "" || !known {
		return record{}, errDamagedRecord
	}
	if !sameFile(rec.StateDir, stateDir) {
		return record{}, errNoRecord
	}
	rec.Kubeconfig = KubeconfigPath(stateDir)
	return rec, nil
}

func writeRecord(stateDir string, rec record) (err error) {
	rec.Version = recordVersion
	if rec.StateDir, err = filepath.Abs(stateDir); err != nil {
		return err
	}
	return writeJSON(recordPath(stateDir), rec)
}

func writeJSON[T any](path string, value T) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writePrivate(path, append(content, '\n'))
}

// writePrivate replaces a file atomically with one that only the user can read.
func writePrivate(path string, content []byte) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func forget(stateDir string) error {
	return errors.Join(os.RemoveAll(KubeconfigPath(stateDir)), os.RemoveAll(recordPath(stateDir)))
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// lockState keeps one Ensure or Delete from taking another's creation for an interrupted one. It
// leaves a missing state folder missing.
func lockState(ctx context.Context, o Options) (unlock func(), err error) {
	if !exists(o.StateDir) {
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
