// Package leftover records what test suites create in a cluster, and removes what they leave behind, so that a suite
// that expects a new cluster can run again.
package leftover

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/remove"
)

const (
	// dirName is the folder in .devloop that has a file for each Record.
	dirName       = "created"
	extension     = ".jsonl"
	formatVersion = 1
)

// entry is one line of a Record's file. It replaces any earlier line with the same UID.
type entry struct {
	Version  int    `json:"version"`
	Suite    string `json:"suite"`
	Scenario string `json:"scenario,omitempty"`
	// Resource includes the group, as in "deployments.apps".
	Resource  string    `json:"resource"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Kept      bool      `json:"kept,omitempty"`
	// open is set if the entry's Record is still in use.
	open bool
}

// Record lists what one run of one suite creates. Its file is locked until Close, or until this process ends, and
// nothing in a locked file is removed. It is safe for concurrent use.
type Record struct {
	// Outcome is that of removing what the suite's earlier runs left.
	Outcome
	suite string
	file  *os.File
	lock  *flock.Flock
}

func create(dir, suite string) (*Record, error) {
	file, err := os.OpenFile(filepath.Join(dir, rand.Text()+extension), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	r := &Record{suite: suite, file: file, lock: flock.New(file.Name())}
	if err := r.lock.Lock(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// Add records that a scenario has created an object. The scenario is empty outside a test.
func (r *Record) Add(o remove.Object, scenario string) error { return r.write(o, scenario, false) }

// Keep records that an object shows the failure of a scenario, and so must stay until that scenario runs again.
func (r *Record) Keep(o remove.Object, scenario string) error { return r.write(o, scenario, true) }

func (r *Record) write(o remove.Object, scenario string, kept bool) error {
	e := entry{Version: formatVersion, Suite: r.suite, Scenario: scenario, Kept: kept,
		Resource: o.GroupResource().String(), Namespace: o.Namespace, Name: o.Name, UID: o.UID}
	return json.NewEncoder(r.file).Encode(e)
}

// Close ends the run, so that the next one may remove what it has left.
func (r *Record) Close() error { return errors.Join(r.file.Close(), r.lock.Unlock()) }

// readFiles returns the entries of every Record in dir, by the path of its file. It deletes the files that are closed and empty.
func readFiles(dir string) (map[string][]entry, error) {
	names, err := fs.Glob(os.DirFS(dir), "*"+extension)
	if err != nil {
		return nil, err
	}
	files := map[string][]entry{}
	for _, name := range names {
		path := filepath.Join(dir, name)
		lock := flock.New(path)
		closed, lockErr := lock.TryLock()
		content, err := os.ReadFile(path)
		if err := errors.Join(lockErr, err, lock.Unlock()); err != nil {
			return nil, fmt.Errorf("read what earlier tests created: %w", err)
		}
		for line := range bytes.Lines(content) {
			// A damaged line is skipped, since a killed process or a full disk may have cut it short.
			if e, err := disk.DecodeVersioned[entry](path, line, formatVersion); errors.Is(err, disk.ErrNewer) {
				return nil, err
			} else if err == nil {
				e.open = !closed
				files[path] = append(files[path], e)
			}
		}
		if closed && len(files[path]) == 0 {
			_ = os.Remove(path)
		}
	}
	return files, nil
}
