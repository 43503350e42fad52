// Package timing records how long scenarios and the loop's stages take, and compares revisions.
package timing

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
)

const (
	version = 1
	// A history that grows beyond maxBytes is trimmed to half that size.
	maxBytes = 8 << 20
	// window is how many of the latest samples of one series and revision are used, and kept by trim.
	window = 20
)

// Kind says what was timed.
type Kind string

// The kinds.
const (
	// Scenario is the duration of a passed scenario. Named is a part of it that the test has timed under a name.
	Scenario Kind = "scenario"
	Named    Kind = "named"
	// Stage is a stage of the loop.
	Stage Kind = "stage"
)

// Series is what samples must share to be comparable.
type Series struct {
	Kind     Kind   `json:"kind"`
	Scenario string `json:"scenario,omitempty"`
	Name     string `json:"name,omitempty"`
	Provider string `json:"provider"`
	Mode     string `json:"mode"`
}

// Title names the series, without its provider and mode.
func (s Series) Title() string {
	switch s.Kind {
	case Scenario:
		return s.Scenario
	case Stage:
		return "loop: " + s.Name
	}
	return s.Scenario + ": " + s.Name
}

// Sample is one measurement.
type Sample struct {
	Time time.Time `json:"time"`
	Series
	Seconds float64 `json:"seconds"`
	git.Revision
}

// line is a line of a file. Each carries the format's version, so none depends on another.
type line struct {
	Version int `json:"version"`
	Sample
}

// Path returns the file that holds a project's history of samples.
func Path(stateDir string) string { return filepath.Join(stateDir, "timings.jsonl") }

// appending serializes Append. No file lock is needed: only the loop writes a history, and a project has one loop.
var appending sync.Mutex

// Append adds samples to a history, and trims it if it has grown beyond maxBytes.
func Append(path string, samples ...Sample) error {
	appending.Lock()
	defer appending.Unlock()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	content, last := encode(samples), make([]byte, 1)
	info, err := file.Stat()
	if err == nil {
		// If an earlier write was cut off, end its line, so that the first new sample stays readable.
		if _, err := file.ReadAt(last, info.Size()-1); err == nil && last[0] != '\n' {
			content = append([]byte{'\n'}, content...)
		}
		_, err = file.Write(content)
	}
	err = errors.Join(err, file.Close())
	if err != nil || info.Size() < maxBytes {
		return err
	}
	all, err := Read(path)
	if err != nil {
		return err
	}
	return Save(path, trim(all, maxBytes/2))
}

// trim keeps the newest samples that fit in size bytes. It keeps at most window of each series and
// revision, so that many repeats do not push out older revisions.
func trim(samples []Sample, size int) (kept []Sample) {
	type key struct {
		Series
		commit string
		dirty  bool
	}
	count := map[key]int{}
	for _, s := range slices.Backward(samples) {
		k := key{s.Series, s.Commit, s.Dirty}
		count[k]++
		if count[k] > window {
			continue
		}
		size -= len(encode([]Sample{s}))
		if size < 0 {
			break
		}
		kept = append(kept, s)
	}
	slices.Reverse(kept)
	return kept
}

// encode leaves out a sample that JSON cannot hold, such as an infinite one.
func encode(samples []Sample) []byte {
	var content bytes.Buffer
	out := json.NewEncoder(&content)
	for _, s := range samples {
		_ = out.Encode(line{version, s})
	}
	return content.Bytes()
}

// Save writes a file that holds just these samples.
func Save(path string, samples []Sample) error {
	return renameio.WriteFile(path, encode(samples), 0o644)
}

// Read returns a file's samples, oldest first, and skips damaged lines. A missing file has none.
func Read(path string) ([]Sample, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var samples []Sample
	for text := range bytes.Lines(content) {
		l, err := disk.DecodeVersioned[line](path, text, version)
		if errors.Is(err, disk.ErrNewer) {
			return nil, err
		}
		if err == nil && l.Kind != "" && l.Seconds >= 0 {
			samples = append(samples, l.Sample)
		}
	}
	return samples, nil
}
