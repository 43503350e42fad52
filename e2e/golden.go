package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

const (
	// quietPeriod is how long the state must stay the same before it is written to a golden file.
	quietPeriod = time.Second
	updateHint  = "run `devloop test --update`, or go test with " + envUpdate + "=1"
	// longestDiff is the most lines of difference that a failure shows.
	longestDiff = 50
)

// Golden settles, and then waits until the objects in the namespace, and the cluster-scoped ones that
// belong to it, match the YAML file at path. Whatever differs between runs and clusters is normalised, and the
// values of Secrets are never written. Under `devloop test --update` it writes the file instead,
// once the objects have stopped changing.
//
// Each of ignore leaves out an object or a field. It is a path as a mismatch prints it, in which *
// stands for any text with no space in it: "Job/*", "ConfigMap/web data.port", "* status.message".
func (s *Scenario) Golden(path string, ignore ...string) {
	s.t.Helper()
	ignored, err := parseIgnores(ignore)
	s.check(err)
	// Where the operator cannot be watched, waiting for a match has to do.
	_ = s.settle()
	if os.Getenv(envUpdate) == "1" {
		s.updateGolden(path, ignored)
		return
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		s.fatalf("the golden file %s does not exist: to make it, %s", path, updateHint)
	}
	s.check(err)
	want, err := decodeDocuments(data)
	s.must("read "+path, err)
	want = ignored.apply(want)

	look := s.looker(ignored)
	s.Eventually("the objects to match "+path, func(ctx context.Context) error {
		got, err := look(ctx)
		if err != nil {
			return err
		}
		if lines := diff(want, got); len(lines) > 0 {
			return fmt.Errorf("these differences; if they are right, %s\n%s", updateHint, abridge(lines))
		}
		return nil
	})
}

func (s *Scenario) updateGolden(path string, ignored ignores) {
	s.t.Helper()
	var (
		state   []*unstructured.Unstructured
		changes []string
		since   time.Duration
		begun   bool
	)
	look := s.looker(ignored)
	s.Eventually("the objects to stop changing", func(ctx context.Context) error {
		// A slow look must not pass for a quiet period, so that is measured from the end of one
		// look to the start of another.
		began := s.clock.elapsed()
		got, err := look(ctx)
		if err != nil {
			return err
		}
		if lines := diff(state, got); len(lines) > 0 || !begun {
			state, changes, since, begun = got, lines, s.clock.elapsed(), true
		}
		if began-since < quietPeriod {
			return fmt.Errorf("these changes; pass Golden the paths that never rest\n%s", abridge(changes))
		}
		return nil
	})
	data, err := encodeDocuments(state)
	s.check(err)
	s.check(os.MkdirAll(filepath.Dir(path), 0o755))
	s.check(os.WriteFile(path, data, 0o644))
	s.t.Log(s.note("wrote %s", path))
}

// looker returns a function that reads the scenario's objects as a golden file would hold them.
func (s *Scenario) looker(ignored ignores) func(context.Context) ([]*unstructured.Unstructured, error) {
	s.t.Helper()
	resources, err := s.cluster.listable()
	s.must("discover the cluster's kinds", err)
	return func(ctx context.Context) ([]*unstructured.Unstructured, error) {
		objects, err := s.cluster.snapshot(ctx, resources, s.Namespace)
		if err != nil {
			return nil, err
		}
		return ignored.apply(normalise(objects, s.Namespace)), nil
	}
}

func encodeDocuments(objects []*unstructured.Unstructured) ([]byte, error) {
	data := []byte("# Written by `devloop test --update`.\n")
	for _, u := range objects {
		document, err := yaml.Marshal(u.Object)
		if err != nil {
			return nil, fmt.Errorf("encode %s: %w", objectID(u), err)
		}
		data = append(append(data, "---\n"...), document...)
	}
	return data, nil
}

func abridge(lines []string) string {
	if more := len(lines) - longestDiff; more > 0 {
		lines = append(lines[:longestDiff:longestDiff], fmt.Sprintf("and %d more", more))
	}
	return "  " + strings.Join(lines, "\n  ")
}
