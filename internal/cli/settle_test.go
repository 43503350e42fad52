package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func TestSettleRefuses(t *testing.T) {
	p := newProject(t)
	t.Chdir(p.dir)
	for args, want := range map[string]string{
		"":                   "1 devloop: no loop is running",
		"-n Not_One":         "2 devloop: \"Not_One\" is not the name of a namespace",
		"--timeout -1s":      "2 devloop: --timeout and --quiet-period must not be negative",
		"--quiet-period 90s": "2 devloop: --quiet-period 1m30s cannot pass",
	} {
		var out strings.Builder
		code := Main(strings.Fields("settle "+args), p.env, Streams{Out: &out, Err: &out})
		if got := fmt.Sprint(code, " ", &out); !strings.HasPrefix(got, want) {
			t.Errorf("settle %s: got %q", args, got)
		}
	}
}

func TestCleanFindsANamespaceByEachFailureThatKeptIt(t *testing.T) {
	p := newProject(t)
	const summary = `{"version": 1, "run": %q, "scenario": %q, "namespace": "shared", "keptNamespaces": ["shared"]}`
	p.write(".devloop/evidence/a/summary.json", fmt.Sprintf(summary, "r2", "earlier-spec"))
	p.write(".devloop/evidence/b/summary.json", fmt.Sprintf(summary, "r1", "another-run"))
	for word, want := range map[string]string{"earlier-spec": "shared", "latest-spec": "shared second", "second": "second", "another-run": ""} {
		kept := []api.Record{{Run: "r2", Scenario: "latest-spec", Namespace: "shared"}, {Run: "r2", Scenario: "latest-spec", Namespace: "second"}}
		named, _, err := leftBehindBy(kept, nil, []string{word}, config.Root{Path: p.dir})
		var names []string
		for _, r := range named {
			names = append(names, r.Namespace)
		}
		if got := strings.Join(names, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v", word, got, err)
		}
	}
}
