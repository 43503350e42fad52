package fault

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

const storeFormat = 1

// Store keeps one scenario's clean runs and verdicts for later sweeps. It is a cache: what cannot be read is made again.
type Store struct {
	Path     string
	Redactor scenario.Redactor
}

// stored is the content of a Store's file.
type stored struct {
	Version int `json:"version"`
	// Subject is the digest of the operator and the test for which Tests and Results hold.
	Subject string                 `json:"subject"`
	Tests   []*sweptTest           `json:"tests"`
	Results map[string]PointResult `json:"results"`
	// Findings names the points whose latest verdict was a finding, whatever the subject was.
	Findings []string `json:"findings,omitempty"`
}

// read returns what is known of a subject.
func (s Store) read(subject string) stored {
	known, _ := disk.ReadVersioned[stored](s.Path, storeFormat)
	if known.Subject != subject || known.Results == nil || slices.Contains(known.Tests, nil) {
		return stored{Version: storeFormat, Subject: subject, Results: map[string]PointResult{}, Findings: known.Findings}
	}
	return known
}

// update changes the file under a lock, since the shards of a sweep may share it.
func (s Store) update(subject string, change func(*stored)) error {
	if err := os.MkdirAll(filepath.Dir(s.Path), 0o700); err != nil {
		return err
	}
	lock := flock.New(s.Path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	known := s.read(subject)
	change(&known)
	// The names of tests, objects and fields must match those of later runs, so they cannot be redacted.
	content, err := json.Marshal(known)
	if err != nil {
		return err
	}
	if checked, err := s.Redactor(api.Redaction{Names: []string{string(content)}}); err != nil {
		return err
	} else if checked.Unread != "" || !slices.Equal(checked.Names, []string{string(content)}) {
		return errors.New("the name of a test, an object or a field may hold the value of a Secret, so nothing is saved")
	}
	return disk.WriteJSON(s.Path, known)
}

// saveTests replaces the clean runs. Their end states have been redacted by the loop.
func (s Store) saveTests(subject string, tests []*sweptTest) error {
	redacted, err := deepCopy(tests)
	if err != nil {
		return err
	}
	var texts []*string
	for _, t := range redacted {
		texts = append(texts, &t.Restless)
		for i := range t.Steps {
			texts = append(texts, &t.Steps[i].Text)
		}
	}
	if err := s.Redactor.Apply(texts...); err != nil {
		return err
	}
	return s.update(subject, func(known *stored) { known.Tests, known.Results = redacted, map[string]PointResult{} })
}

// saveResults sets verdicts by their IDs. A nil result removes one.
func (s Store) saveResults(subject string, changes map[string]*PointResult) error {
	changes, err := deepCopy(changes)
	if err != nil {
		return err
	}
	var texts []*string
	for _, result := range changes {
		if result != nil {
			texts = append(texts, result.texts()...)
		}
	}
	if err := s.Redactor.Apply(texts...); err != nil {
		return err
	}
	return s.update(subject, func(known *stored) {
		for id, result := range changes {
			delete(known.Results, id)
			if result == nil {
				continue
			}
			known.Results[id] = *result
			known.Findings = slices.DeleteFunc(known.Findings, func(other string) bool { return other == result.id() })
			if result.Verdict.IsFinding() {
				known.Findings = append(known.Findings, result.id())
			}
		}
	})
}

func deepCopy[T any](value T) (copied T, err error) {
	encoded, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(encoded, &copied)
	}
	return copied, err
}
