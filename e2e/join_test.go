package e2e

import (
	"path/filepath"
	"testing"
)

// ginkgoT differs from a testing.T as Ginkgo's does: its name is the spec's text, and Error does not return.
type ginkgoT struct {
	*testing.T
	text string
}

func (g ginkgoT) Name() string      { return g.text }
func (g ginkgoT) Error(args ...any) { g.Fatal(args...) }

func TestJoin(t *testing.T) {
	within := func(id string) []string { return []string{envRun + "=run", envNamespace + "=" + id} }
	runLifecycles(t, []lifecycle{
		{name: "running", passes: true, env: within("process"), body: func(t *testing.T) {
			s := Join(t, Alone())
			undoInCleanup(t, s)
			s.Failpoint("Save", "return")
			s.CrashAfter(Write{Resource: "secrets"})
		}, calls: []string{"attach process", "alone", "spec/arm", "spec/arm", "DELETE proxied", "spec/fault disarm", "spec/fault", "spec/fault disarm"}},
		{name: "failure-is-the-runners", env: within("process"), body: func(t *testing.T) {
			undoInCleanup(t, Join(t))
			t.Fatal("wrong")
		}, calls: []string{"attach process", "DELETE proxied"}},
		{name: "own-namespace", passes: true, env: within("process"), body: func(t *testing.T) {
			t.Log("in " + Join(t, InNamespace("mine")).Namespace)
		}, calls: []string{"attach process", "GET proxied", "use mine"}, output: []string{"in mine"}},
		{name: "absent-namespace", env: within("process"), body: func(t *testing.T) { Join(t, InNamespace("absent")) },
			calls: []string{"attach process", "GET proxied"}, output: []string{"in the cluster of `devloop kubeconfig`"}},
		{name: "another-kubeconfig", passes: true, env: within("process"), body: func(t *testing.T) {
			other := filepath.Join(t.TempDir(), "config")
			writeKubeconfig(t, other, "unusable://", "default")
			t.Setenv("KUBECONFIG", other)
			undoInCleanup(t, Join(t))
		}, calls: []string{"attach process", "use granted", "DELETE"}},
		{name: "outlives-its-spec", passes: true, env: within("ending"), body: func(t *testing.T) { <-Join(t).Context().Done() },
			calls: []string{"attach ending"}},
		{name: "used-after-its-spec", env: within("ending"), body: func(t *testing.T) {
			s := Join(t)
			<-s.Context().Done()
			s.Settle()
		}, calls: []string{"attach ending"}, output: []string{"call Join in each spec"}},
		{name: "profile", env: within("process"), body: func(t *testing.T) { Join(t, Profile("big")) }, output: []string{"use it with e2e.New"}},
		{name: "envtest", env: []string{envEnvtest + "=process"}, body: func(t *testing.T) { Join(t) }, output: []string{"use e2e.Connect"}},
		{name: "library-package", passes: true, env: []string{envRun + "=run"}, body: func(t *testing.T) {
			undoInCleanup(t, Join(t, Profile("big")))
			t.Setenv("PANICS_IF", "parallel")
		}, calls: []string{"begin big", "DELETE", "end passed"}},
		{name: "by-hand-nested", body: func(t *testing.T) {
			Join(ginkgoT{t, "Widgets: the 1st"})
			t.Run("next", func(t *testing.T) { Join(ginkgoT{t, "Widgets: the 2nd"}, Alone(), InNamespace("mine")).Image("NONE") })
		}, calls: []string{"begin widgets-the-1st", "attach 1", "alone", "use granted", "GET", "use mine", "evidence failed", "end failed"}},
		{name: "by-hand-timeout", env: []string{envTimeout + "=1ms"}, body: func(t *testing.T) { <-Join(ginkgoT{t, "a"}).Context().Done() },
			calls: []string{"begin a", "evidence failed", "end failed"}, output: []string{"timed out after 1ms", "kept namespace granted"}},
		{name: "no-loop", passes: true, env: []string{envSocket + "="}, body: func(t *testing.T) { Join(t); t.Error("not skipped") },
			output: []string{"needs devloop, and no loop is running"}},
		{name: "killed-loop", passes: true, env: []string{envSocket + "=gone"}, body: func(t *testing.T) { Join(t); t.Error("not skipped") },
			output: []string{"needs devloop, and the loop does not answer"}},
		{name: "lost-runner", env: append(within("process"), envSocket+"=gone"), body: func(t *testing.T) { Join(t) },
			output: []string{"the loop does not answer"}},
	})
}
