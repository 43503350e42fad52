package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/ginkgo"
)

func namesOf(scenarios []Scenario) string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.Name+map[bool]string{true: "?"}[s.needed]+map[bool]string{true: "!"}[s.inWhole && s.IsSpec()])
	}
	return strings.Join(names, " ")
}

// listedSuite returns a Go test, and a suite whose specs b, c and d are in an Ordered container.
func listedSuite(t *testing.T) []Scenario {
	source := &config.Scenarios{Go: "./e2e"}
	p := &goPackage{project: &config.Project{Root: t.TempDir()}, source: source}
	g := newGinkgoSuite(p, ginkgo.Suite{Test: "TestE2E"}, Scenario{ID: "e2e:TestE2E", Name: "e2e", Test: "TestE2E", Package: "e2e", Dir: "/e2e", source: source})
	g.listed = []ginkgo.Spec{
		{ID: "A or/and #1", Name: "a"}, {ID: "B", Name: "b", Ordered: "B", Labels: []string{"slow"}}, {ID: "C", Name: "c", Ordered: "B"},
		{ID: "D", Name: "d", Ordered: "B", Labels: []string{"last"}}, {ID: "E", Name: "e", Pending: true},
	}
	all, err := withSpecs([]Scenario{g.whole, {ID: "unit:TestUnit", Name: "unit", Test: "TestUnit", Package: "unit", source: source}})
	must(t, err)
	return all
}

// In the wanted names, ? marks a spec that a later one needs, and ! one that is chosen with its whole suite.
func TestSelectSpecs(t *testing.T) {
	all := listedSuite(t)
	for _, c := range []struct {
		Selection
		want string
	}{
		{Selection{}, "a! b! c! d! e! unit"},
		{Selection{Names: []string{"TestE2E"}}, "a! b! c! d! e!"},
		{Selection{Names: []string{"e2e"}}, "a! b! c! d! e!"},
		{Selection{Names: []string{"./e2e"}}, "a! b! c! d! e!"},
		{Selection{Names: []string{"e2e:TestE2E/A or/and #1"}}, "a"},
		{Selection{Names: []string{"A or*", "e2e:c"}}, "a b? c"},
		{Selection{Labels: []string{"last"}}, "b? c? d"},
		{Selection{Labels: []string{"last", "!slow"}}, "c? d"},
		{Selection{Shard: Shard{1, 2}}, "a! e!"},
		{Selection{Shard: Shard{2, 2}}, "b! c! d! unit"},
		{Selection{IDs: []string{"e2e:TestE2E/C", "gone"}}, "b? c"},
		{Selection{IDs: []string{"e2e:TestE2E"}}, "a! b! c! d! e!"},
		{Selection{IDs: []string{}}, ""},
	} {
		if chosen, err := Select(all, c.Selection); err != nil || namesOf(chosen) != c.want {
			t.Errorf("%+v gives %q, %v; want %q", c.Selection, namesOf(chosen), err, c.want)
		}
	}
}

func TestTheStoredFailureOfASuiteBecomesThoseOfItsSpecs(t *testing.T) {
	all, project := listedSuite(t), &config.Project{Root: t.TempDir()}
	must(t, os.Mkdir(stateDir(project), 0o700))
	must(t, os.WriteFile(failuresPath(project), []byte(`{"version": 1, "tests": {"e2e:TestE2E": ["TestE2E"]}}`), 0o600))
	wantFailures := func(want string) {
		t.Helper()
		if failed, err := Failures(project, all); err != nil || namesOf(failed) != want {
			t.Errorf("the failures are %q, %v; want %q", namesOf(failed), err, want)
		}
	}
	wantFailures("a b c d e")
	results := []Result{resultOf(all[0], 1, Passed, ""), resultOf(all[1], 1, Failed, ""), resultOf(all[2], 1, Skipped, "")}
	must(t, rememberFailures(failuresPath(project), all[:3], results, func(Result) bool { return false }))
	wantFailures("b d")
}

func TestATrialOfOneSpec(t *testing.T) {
	all := listedSuite(t)
	if subject, ok := (Options{Scenarios: all[:5]}).Subject([]string{"e2e"}); !ok || subject.Name != "e2e" {
		t.Errorf("a whole suite is tested as %q, %t", subject.Name, ok)
	} else if _, ok := (Options{Scenarios: all}).Subject(nil); ok {
		t.Error("two packages are tested at once")
	}
	scenarios := Trial{Test: "C", Limit: tick}.narrow(all[:5])
	if namesOf(scenarios) != "b? c" || scenarios[0].timeout() != DefaultTimeout || scenarios[1].timeout() != tick {
		t.Fatalf("the trial runs %+v", scenarios)
	}
	for statuses, want := range map[[2]Status]string{{Passed, Passed}: "c ", {Passed, Skipped}: "c ", {Failed, Skipped}: "b b failed"} {
		results := []Result{resultOf(scenarios[0], 1, statuses[0], ""), resultOf(scenarios[1], 1, statuses[1], "")}
		if r := decisive(scenarios, results); r.Name+" "+r.Reason != want {
			t.Errorf("of %v, it reports %+v", statuses, r)
		}
	}
}

// ginkgoModule returns a new module that requires Ginkgo, and has a suite in p_test.go.
func ginkgoModule(t *testing.T, suite string) string {
	t.Helper()
	dir := module(t, "p_test.go", suite)
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile("../ginkgo/testdata/fixture/" + name)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

func TestChooseListsOnlyWhatItNeeds(t *testing.T) {
	// The suite makes a spec of each word of SPECS, and notes each of its dry runs.
	const suite = `package p
import ("os"; "strings"; "testing"; . "github.com/onsi/ginkgo/v2")
func TestE2E(t *testing.T) { os.WriteFile("listed", nil, 0o600); RunSpecs(t, "") }
func TestUnit(*testing.T) {}
var _ = Describe("Widgets", func() { for _, word := range strings.Fields(os.Getenv("SPECS")) { It(word, func() {}) } })
`
	dir := ginkgoModule(t, suite)
	project := projectIn(dir, config.Scenarios{Go: "."})
	project.Root = dir
	choose := func(specs string, names ...string) (string, error) {
		compiled := false
		finder := Finder{Env: append(os.Environ(), "SPECS="+specs), View: func(e Event) { compiled = compiled || e.Type == EventCompiling }}
		chosen, err := finder.Choose(t.Context(), project, Selection{Names: names})
		if err == nil {
			err = ListError(chosen)
		}
		return fmt.Sprint(namesOf(chosen), map[bool]string{true: ", compiled"}[compiled], map[bool]string{true: ", listed"}[os.Remove(dir+"/listed") == nil]), err
	}
	wantFound(t, project, nil, "e2e .:TestE2E ginkgo []", "unit .:TestUnit go []")
	for _, c := range []struct{ specs, name, want string }{
		{"one", "unit", "unit"},
		{"one", "widgets-one", "widgets-one, compiled, listed"},
		{"one", "widgets-one", "widgets-one, compiled"},
		{"one two", "e2e", "widgets-one! widgets-two!, compiled, listed"},
	} {
		if got, err := choose(c.specs, c.name); err != nil || got != c.want {
			t.Errorf("%s gives %q, %v; want %q", c.name, got, err, c.want)
		}
	}
	all := wantFound(t, project, nil, "widgets-one .:TestE2E/Widgets one ginkgo []", "widgets-two .:TestE2E/Widgets two ginkgo []", "unit .:TestUnit go []")
	if turns := []string{all[0].suite.plan(&run{}, all[:2]).turn, all[2].suite.plan(&run{}, all[2:]).turn}; !slices.Equal(turns, []string{"ginkgo", "ginkgo"}) {
		t.Errorf("the package's suites have the turns %q", turns)
	}

	must(t, os.WriteFile(filepath.Join(dir, "p_test.go"), []byte(suite+"var _ int = ``"), 0o600))
	got, err := choose("one")
	wantError(t, err, "p_test.go:6")
	if got != "widgets-one! widgets-two! unit, compiled" {
		t.Errorf("a package that does not compile has %q", got)
	}
	_, err = choose("one", "widgets-three")
	wantError(t, err, "not all specs are known")
}
