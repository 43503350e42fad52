package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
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
	// ByHand marks a kind cluster that devloop did not make. Stored records call it "borrowed".
	ByHand bool `json:"borrowed,omitempty"`
	// ControlPlane is the ID of a kind cluster's first container, once its creation has finished.
	ControlPlane string `json:"controlPlane,omitempty"`
	Origin       origin `json:"origin,omitzero"`
	// Existing is set for an existing cluster.
	Existing use `json:"existing,omitzero"`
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
		rec.Shared() && rec.Existing.UID != "" && rec.Existing.Context != "" && filepath.IsAbs(rec.Existing.File)
	if err != nil || rec.Version != recordVersion || rec.Name == "" || !known {
		return record{}, errDamagedRecord
	}
	if !disk.Same(rec.StateDir, stateDir) {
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
	return disk.WritePrivate(path, append(content, '\n'))
}

func forget(stateDir string) error {
	return errors.Join(os.RemoveAll(KubeconfigPath(stateDir)), os.RemoveAll(recordPath(stateDir)))
}
