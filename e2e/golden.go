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

// Golden calls [Scenario.Settle], and then waits until the scenario's objects match the YAML file at path. After
// [Connect], and with `tap: false`, it does not settle. Under `devloop test --update`, or with DEVLOOP_UPDATE=1,
// it writes the file instead, once the objects have not changed for a second; so first wait for the state that
// you expect.
//
// Each of ignore leaves out an object or a field. It is a path as a mismatch prints it, in which *
// stands for any text with no space in it: "Job/*", "ConfigMap/web data.port", "* status.message".
//
// The file holds every object in the namespace, at the cluster's preferred API version. It also holds each
// cluster-scoped object that has the namespace's name in its own name, in a label's or annotation's value or
// in an RBAC subject, and the objects that those own. So that one file passes in every run, on kind and on
// the embedded cluster, these are left out:
//
//   - Events, endpoints, the default ServiceAccount, kube-root-ca.crt and provisioned volumes.
//   - Pods, ReplicaSets, revisions and Jobs that a built-in controller owns.
//   - The status of built-in kinds, a Pod's node, a claim's volume and class, and a Lease's holder.
//   - Resource versions, generations and managed fields.
//
// And these are replaced:
//
//	<namespace>  the namespace's name
//	<uid>        UIDs
//	<time>       RFC 3339 times
//	<ip>         IP addresses other than loopback and 0.0.0.0
//	<port>       node ports
//	<pem>        PEM blocks
//	<random>     the random part of a generateName
//	<redacted>   a Secret's values and copies of them, except those of other scenarios' Secrets
//
// Defaults that the API server fills in are kept, so a new Kubernetes version can call for --update.
func (s *Scenario) Golden(path string, ignore ...string) {
	s.t.Helper()
	ignored, err := parseIgnores(ignore)
	s.check(err)
	s.settleUnlessOptedOut()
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

	read := s.objectReader()
	s.Eventually("the objects to match "+path, func(ctx context.Context) error {
		objects, err := read(ctx)
		if err != nil {
			return err
		}
		lines, err := compare(want, objects, s.Namespace, ignored, s.redactor(ctx))
		if err != nil {
			return err
		}
		if len(lines) > 0 {
			return fmt.Errorf("these differences; if they are right, %s\n%s", updateHint, abridge(lines))
		}
		return nil
	})
}

// compare lists the differences between a golden file and the objects. The loop learns of more Secrets over
// time, so a text that the file has in full still matches if the loop would now redact it.
func compare(want, objects []*unstructured.Unstructured, namespace string, ignored ignores, secrets redactor) ([]string, error) {
	if len(diff(want, ignored.apply(normalise(objects, namespace)))) == 0 {
		return nil, nil
	}
	got, err := secrets.golden(objects, namespace)
	if err != nil {
		return nil, err
	}
	want, err = secrets.objects(want)
	if err != nil {
		return nil, err
	}
	return diff(want, ignored.apply(got)), nil
}

func (s *Scenario) updateGolden(path string, ignored ignores) {
	s.t.Helper()
	var (
		state   []*unstructured.Unstructured
		changes []string
		since   time.Duration
		begun   bool
	)
	read := s.objectReader()
	s.Eventually("the objects to stop changing", func(ctx context.Context) error {
		// A slow read must not count as a quiet period, so the period runs from the end of one read to the start
		// of a later one.
		began := s.clock.elapsed()
		objects, err := read(ctx)
		if err != nil {
			return err
		}
		got, err := s.redactor(ctx).golden(objects, s.Namespace)
		if err != nil {
			return err
		}
		got = ignored.apply(got)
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

// objectReader returns a function that reads the scenario's objects.
func (s *Scenario) objectReader() func(context.Context) ([]*unstructured.Unstructured, error) {
	s.t.Helper()
	resources, err := s.cluster.listable()
	s.must("discover the cluster's kinds", err)
	return func(ctx context.Context) ([]*unstructured.Unstructured, error) {
		return s.cluster.snapshot(ctx, resources, s.Namespace)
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
