package scenario

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/envtest"
)

func TestSpecsRunAfterOneWhoseCleanUpHangs(t *testing.T) {
	defer func(grace time.Duration) { cleanupGrace = grace }(cleanupGrace)
	cleanupGrace = time.Second
	dir := ginkgoModule(t, `package p
import ("testing"; "time"; . "github.com/onsi/ginkgo/v2")
func TestE2E(t *testing.T) { RunSpecs(t, "") }
func hang() { time.Sleep(time.Hour) }
var _ = Describe("It", func() {
	It("hangs", hang)
	It("hangs again", func() { DeferCleanup(hang); hang() })
	It("passes", func() {})
})
`)
	// As an envtest suite, it needs no loop. It never starts these programs.
	assets := t.TempDir()
	for _, name := range []string{"etcd", "kube-apiserver", "kubectl"} {
		must(t, os.WriteFile(filepath.Join(assets, name), []byte("#!/bin/sh\nexit 1\n"), 0o700))
	}
	env := append(os.Environ(), "KUBEBUILDER_ASSETS="+assets)
	project := projectIn(dir, config.Scenarios{Envtest: ".", Timeout: 2 * time.Second})
	project.Root = dir
	server, err := envtest.Start(envtest.Options{Root: config.Root{Path: dir}, Env: env, CacheDir: t.TempDir()})
	must(t, err)
	defer server.Close()
	chosen, err := Finder{Env: env, View: func(Event) {}}.Choose(t.Context(), project, Selection{})
	must(t, err)
	o := Options{Project: project, Scenarios: chosen, Env: env, Envtest: func() (string, error) { return server.Socket(), nil }}
	report, err := Run(t.Context(), o, func(Event) {})
	must(t, err)

	var got []string
	for _, r := range report.Results {
		got = append(got, r.Name+" "+string(r.Status)+" "+r.Reason)
		if strings.Contains(r.Output, interruptReason) {
			t.Errorf("the output of %s blames the user:\n%s", r.Name, r.Output)
		}
	}
	if want := []string{"it-hangs failed timed out after 2s", "it-hangs-again failed timed out after 2s", "it-passes passed "}; !slices.Equal(got, want) {
		t.Errorf("the results are %q; want %q", got, want)
	}
	if len(report.Problems) != 1 || !strings.Contains(report.Problems[0], "the clean-up of it-hangs-again did not end") {
		t.Errorf("the problems are %q", report.Problems)
	}
}
