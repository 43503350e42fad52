package leftover

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// The tests that need a cluster are in package testproxy, whose API server they share.

func TestReadFiles(t *testing.T) {
	const line = `{"version":1,"suite":"e2e","scenario":"one","resource":"deployments.apps","namespace":"shop","name":"web","uid":"7","kept":true}`
	dir := t.TempDir()
	path := filepath.Join(dir, "run.jsonl")
	read := func(content string) ([]entry, error) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		files, err := readFiles(dir)
		return files[path], err
	}
	want := []entry{{Version: 1, Suite: "e2e", Scenario: "one", Resource: "deployments.apps", Namespace: "shop", Name: "web", UID: "7", Kept: true}}
	if got, err := read(line + "\n" + line[:40]); err != nil || !slices.Equal(got, want) {
		t.Errorf("a file that was cut short gave %v, %v", got, err)
	}
	if _, err := read(`{"version":2}`); !errors.Is(err, disk.ErrNewer) || !disk.Exists(path) {
		t.Errorf("a newer file gave %v, or was deleted", err)
	}
	if _, err := read(""); err != nil || disk.Exists(path) {
		t.Errorf("an empty file gave %v, or stayed", err)
	}
}
