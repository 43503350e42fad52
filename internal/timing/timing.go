// Package timing records how long scenarios and the loop's stages take, and compares revisions.
package timing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/devloop-k8s/devloop/internal/git"
)

const (
	version = 1
	// A history beyond maxBytes is cut to half of that.
	maxBytes = 8 << 20
	// window is how many samples of one series and source count, and survive a cut.
	window = 20
)

// Kind says what was timed.
type Kind string

// The kinds.
const (
	// Scenario is the whole of a passed scenario, and Named a part that it has named.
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

// Path is where a project's history is.
func Path(stateDir string) string { return filepath.Join(stateDir, "timings.jsonl") }

// appending orders the writers. Only the loop writes a history, and a project has one loop.
var appending sync.Mutex

// Append adds samples to a history, and keeps it within its bound.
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
		// A torn line must not take the next one with it.
		if _, err := file.ReadAt(last, info.Size()-1); err == nil && last[0] != '\n' {
			content = append([]byte{'\n'}, content...)
		}
		_, err = file.Write(content)
	}
	if err = errors.Join(err, file.Close()); err != nil || info.Size() < maxBytes {
		return err
	}
	all, err := Read(path)
	if err != nil {
		return err
	}
	return Save(path, trim(all, maxBytes/2))
}

// trim keeps the newest samples that fit, and few enough of each that repeats do not wash out older revisions.
func trim(samples []Sample, size int) (kept []Sample) {
	type key struct {
		Series
		commit string
		dirty  bool
	}
	count := map[key]int{}
	for _, s := range slices.Backward(samples) {
		k := key{s.Series, s.Commit, s.Dirty}
		if count[k]++; count[k] > window {
			continue
		}
		if size -= len(encode([]Sample{s})); size < 0 {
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

// Read returns a file's samples, oldest first, and passes over damaged lines. A missing file has none.
func Read(path string) ([]Sample, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var samples []Sample
	for text := range bytes.Lines(content) {
		var l line
		err := json.Unmarshal(text, &l)
		if l.Version > version {
			return nil, fmt.Errorf("%s was written by a newer devloop (format %d); upgrade devloop", path, l.Version)
		}
		if err == nil && l.Version == version && l.Kind != "" && l.Seconds >= 0 {
			samples = append(samples, l.Sample)
		}
	}
	return samples, nil
}
