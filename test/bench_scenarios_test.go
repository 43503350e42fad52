package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// BenchmarkScenarios measures what `devloop test` adds to trivial scenarios on a running loop.
func BenchmarkScenarios(b *testing.B) {
	p := newAppliance(b)
	var suite strings.Builder
	suite.WriteString("package trivial\n\nimport (\n\"testing\"\n\n\"github.com/devloop-k8s/devloop/e2e\"\n)\n")
	for i := range 200 {
		fmt.Fprintf(&suite, "\nfunc TestN%03d(t *testing.T) { e2e.New(t) }\n", i)
	}
	p.write("test/trivial/trivial_test.go", suite.String())
	p.write(config.FileName, "scenarios: [{go: ./test/trivial}]\n")
	p.devloop("up", "--detach")
	one := func() { p.devloop("test", "TestN000") }
	goTest := func() { p.sh("go", "test", "-count=1", "-run", "TestN000", "./test/trivial") }
	one()
	goTest()

	var ours, theirs, twenty, all samples
	for range 5 {
		ours.time(one)
		theirs.time(goTest)
	}
	compare(b, "one trivial scenario", ours, "go test -count=1", theirs, 1.3)
	for range 3 {
		twenty.time(func() { p.devloop("test", "TestN00?", "TestN01?") })
		all.time(func() { p.devloop("test") })
		p.devloop("clean")
	}
	compare(b, "200 trivial scenarios", all, "20", twenty, 10)
}
