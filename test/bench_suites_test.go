package test

import (
	"os"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// BenchmarkSpecs measures what `devloop test` adds to Ginkgo specs on a running loop.
func BenchmarkSpecs(b *testing.B) {
	p := newSuitesProject(b)
	must(b, os.Remove(p.path("test/e2e/specs/library_test.go")))
	p.write(config.FileName, "scenarios: [{go: ./test/e2e/specs}, {go: ./test/trivial}]\n")
	p.devloop("up", "--detach")
	direct := p.with("KUBECONFIG=" + p.path(".devloop/kubeconfig"))

	// `go test` links the suite each time, which takes much longer with client-go than without.
	for _, spec := range []struct{ client, name, pkg, text string }{
		{"client-go", "a-widget-gets-its-key-in-its-own-namespace", "./test/e2e/specs", "in its own namespace"},
		{"kubectl", "kubectl-makes-a-widget", "./test/trivial", "kubectl makes a Widget"},
	} {
		one := func() { p.devloop("test", spec.name) }
		goTest := func() {
			direct.sh("go", "test", "-count=1", spec.pkg, "-ginkgo.focus", spec.text, "-ginkgo.fail-on-empty")
		}
		one()
		goTest()
		var ours, theirs samples
		for range eachRound(b) {
			awaitQuietMachine(b)
			ours.time(one)
			awaitQuietMachine(b)
			theirs.time(goTest)
		}
		compare(b, "one spec that uses "+spec.client, ours, "go test -count=1", theirs, 1.2)
	}

	var twenty, all samples
	for range eachRound(b) {
		awaitQuietMachine(b)
		twenty.time(func() { contains(b, p.devloop("test", "trivial-00?", "trivial-01?"), "OK: 20 passed") })
		awaitQuietMachine(b)
		all.time(func() { contains(b, p.devloop("test", "trivial-???"), "OK: 200 passed") })
	}
	compare(b, "200 trivial specs", all, "20", twenty, 10)
}
