package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/api"
)

func TestWhichNamespacesOfAFailureArePresent(t *testing.T) {
	failure := api.Record{ID: "a", Run: "1", Scenario: "first", Namespaces: []string{"kept", "busy", "going", "remade", "shared", "default"}, Foreign: []string{"default"}}
	live := func(name string, kept bool) api.Record {
		return api.Record{ID: "a", Run: "1", Scenario: "first", Namespace: name, Kept: kept}
	}
	present, notes := namespacesNow{busy: []string{"busy"}, live: []api.Record{
		live("kept", true), live("busy", false), live("going", false), {ID: "c", Run: "2", Namespace: "remade", Kept: true},
		{ID: "b", Run: "1", Scenario: "second", Began: time.Now(), Namespace: "shared", Kept: true},
	}}.of(failure)
	want := map[string]string{
		"going": "is not kept, and is being deleted", "remade": "has been removed", "shared": "has since been used by second", "default": "was there before the test",
	}
	if diff := cmp.Diff(want, notes); diff != "" || strings.Join(present, " ") != "kept busy shared default" {
		t.Errorf("%q are present; the notes differ by:\n%s", present, diff)
	}
}

func TestInspectTakesAnyNamespaceOfAFailure(t *testing.T) {
	p := newProject(t)
	p.write(".devloop/evidence/a/summary.json", `{"version": 1, "scenario": "older", "namespace": "shop", "namespaces": ["shop", "depot"]}`)
	p.write(".devloop/evidence/b/summary.json", `{"version": 1, "scenario": "newer", "namespace": "other", "seconds": 1}`)
	if out := p.run(0, "inspect", "depot"); !strings.HasPrefix(out, "older ") || strings.Count(out, "has gone with its cluster") != 2 {
		t.Error(out)
	}
	p.run(exitFailed, "inspect", "depot", "--shell")
	p.run(exitUsage, "inspect", "absent")
}
