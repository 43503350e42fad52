package evidence

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/redact"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func hiding(values ...string) *Redactor { return &Redactor{Redactor: redact.New(values)} }

func TestSummaryIsRedacted(t *testing.T) {
	const password = "correct-horse"
	secrets := hiding(password)
	r := api.Record{Namespace: "ns", Unmet: []string{"panic: cannot log in with " + password}}
	r.Steps = []api.Step{{Text: "update pods: env " + password}}
	var err error
	r.Evidence, err = Save(t.TempDir(), Failure{Summary: Summary{Record: r}, Snapshot: &Snapshot{}}, secrets)
	must(t, err)
	for range 2 {
		content, err := os.ReadFile(filepath.Join(r.Evidence, fileSummary))
		must(t, err)
		if !strings.Contains(string(content), "cannot log in with [redacted]") || strings.Contains(string(content), password) {
			t.Errorf("the summary is:\n%s", content)
		}
		must(t, UpdateSummary(r, secrets))
	}
}

func TestEvidenceIsBounded(t *testing.T) {
	stateDir := t.TempDir()
	for i := range maxFailures + 3 {
		r := api.Record{Namespace: fmt.Sprint("n", i), Run: fmt.Sprint("r", i), Began: time.Unix(int64(i), 0)}
		dir := filepath.Join(evidenceRoot(stateDir), r.Namespace)
		content, err := json.Marshal(Summary{Version: summaryVersion, Record: r})
		must(t, err)
		must(t, os.MkdirAll(dir, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, fileSummary), content, 0o600))
	}
	Prune(stateDir, []api.Record{{Namespace: "n0"}}, func(run string) bool { return run == "r1" })
	records, err := List(stateDir)
	must(t, err)
	var oldest []string
	for _, r := range records[maxFailures-1:] {
		oldest = append(oldest, r.Namespace)
	}
	same(t, oldest, []string{"n3", "n1", "n0"})
}
