package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testhook"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("the error is %v; want one with %q", err, part)
	}
}

func fixture(t *testing.T) string {
	t.Helper()
	dir, err := filepath.Abs("testdata/project")
	must(t, err)
	return dir
}

func projectIn(dir string, entries ...config.Scenarios) *config.Project {
	return &config.Project{Dir: dir, Operator: config.Operator{Main: dir}, Scenarios: entries}
}

// module writes files, given as names and contents in turn, into a new module.
func module(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for file := range slices.Chunk(append(files, "go.mod", "module p\n\ngo 1.24\n"), 2) {
		must(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
	}
	return dir
}

func find(t *testing.T, project *config.Project, env ...string) ([]Scenario, error) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	return Finder{Env: append(os.Environ(), env...), Self: self}.Find(t.Context(), project)
}

func wantFound(t *testing.T, project *config.Project, env []string, want ...string) []Scenario {
	t.Helper()
	all, err := find(t, project, env...)
	must(t, err)
	var got []string
	for _, s := range all {
		got = append(got, fmt.Sprint(s.Name, " ", s.ID, " ", s.Kind, " ", s.Labels))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	return all
}

func TestFind(t *testing.T) {
	project := projectIn(fixture(t),
		config.Scenarios{Go: "./twin", Tags: []string{"extra"}, Labels: []string{"slow"}},
		config.Scenarios{Name: "smoke", Command: []string{"false"}},
		config.Scenarios{Go: "./suite/..."}, config.Scenarios{Go: "./wrapped"}, config.Scenarios{Go: "./helper"})
	wantFound(t, project, nil,
		"tagged twin:TestTagged go [slow]", "twin:pass twin:TestPass go [backup slow]", "smoke smoke command []",
		"suite:pass suite:TestPass go []", "waits suite:TestWaits go []", "table suite:TestTable go []", "panic suite:TestPanic go []",
		"stray suite:TestStray go []", "exit suite:TestExit go []", "last suite:TestLast go []", "wrapped wrapped:TestWrapped library []")
	wantFound(t, projectIn(fixture(t), config.Scenarios{Go: "./twin"}), nil, "pass twin:TestPass go [backup slow]")
}

func TestFindHasWhatGoTestRuns(t *testing.T) {
	dir := module(t,
		"a_test.go", `package p
import tt "testing"
func TestMain(*tt.T) {}
func Test(*tt.T) {}
func FuzzSeeds(f *tt.F) { f.Add(1); f.Fuzz(func(t *tt.T, _ int) { t.Fail() }) }
func BenchmarkNotRun(*tt.B) {}
func Example_notRun() {}
func Example_wrong() {
	// Output: something
}`,
		"b_test.go", "package p_test\nimport . \"testing\"\nfunc TestExternal(*T) {}",
		"c_test.go", "//go:build saved\n\npackage p\nimport \"testing\"\nfunc TestSavedTag(*testing.T) {}",
		"d_test.go", "//go:build amd64.v2 || arm64.v8.1\n\npackage p\nimport \"testing\"\nfunc TestBuildEnv(*testing.T) {}",
		"goenv", "GOFLAGS=-tags=saved\n")
	project := projectIn(dir, config.Scenarios{Go: ".", Tags: []string{"e2e"}})
	project.Build.Env = map[string]string{"GOAMD64": "v2", "GOARM64": "v8.1"}
	all := wantFound(t, project, []string{"GOFLAGS=", "GOENV=" + filepath.Join(dir, "goenv")},
		"main .:TestMain go []", "test .:Test go []", "saved-tag .:TestSavedTag go []", "build-env .:TestBuildEnv go []",
		"external .:TestExternal go []", "FuzzSeeds .:FuzzSeeds go []", "Example_wrong .:Example_wrong go []")

	binary := compileIn(t, dir, ".")
	for name, want := range map[string]Status{"main": Passed, "external": Passed, "FuzzSeeds": Failed, "Example_wrong": Failed} {
		chosen, err := Select(all, Selection{Names: []string{name}})
		must(t, err)
		if r := runBinary(t, binary, chosen)[0]; r.Status != want || r.Reason != "" {
			t.Errorf("%s: %+v; want it %s", name, r, want)
		}
	}
}

func TestAMainWithNoTestsIsAScenario(t *testing.T) {
	dir := module(t, "a_test.go", `package p
import ("os"; "testing")
func TestMain(*testing.M) { os.Exit(len(os.Getenv("FAIL"))) }`)
	all, binary := wantFound(t, projectIn(dir, config.Scenarios{Go: "."}), nil, "main .:TestMain go []"), compileIn(t, dir, ".")
	if good, bad := runBinary(t, binary, all, "FAIL=")[0], runBinary(t, binary, all, "FAIL=1")[0]; good.Status != Passed || bad.Status != Failed {
		t.Errorf("the results are %+v and %+v", good, bad)
	}
}

func TestEachWayOfRunningAPackageIsAScenario(t *testing.T) {
	s3, gcs := map[string]string{"BACKEND": "s3"}, map[string]string{"BACKEND": "gcs"}
	all := wantFound(t, projectIn(fixture(t),
		config.Scenarios{Go: "./twin", Env: s3},
		config.Scenarios{Go: "./twin", Env: gcs},
		config.Scenarios{Go: "./twin/...", Env: s3, Labels: []string{"again"}},
		config.Scenarios{Go: "./twin", Env: s3, Args: []string{"-test.short"}},
		config.Scenarios{Go: "./twin", Env: s3, Tags: []string{"extra"}}), nil,
		// The first keeps the ID under which its failures were stored while it was the only one.
		"pass#1 twin:TestPass go [again backup slow]", "pass#2 twin:TestPass#2 go [backup slow]", "pass#3 twin:TestPass#3 go [backup slow]",
		"tagged twin:TestTagged go []", "pass#4 twin:TestPass#4 go [backup slow]")
	for pattern, want := range map[string]int{"pass": 4, "pass#1": 1, "twin:TestPass#2/sub": 1} {
		if chosen, err := Select(all, Selection{Names: []string{pattern}}); len(chosen) != want {
			t.Errorf("%s selects %d scenarios, %v; want %d", pattern, len(chosen), err, want)
		}
	}
	_, err := find(t, projectIn(fixture(t), config.Scenarios{Go: "./twin"}, config.Scenarios{Name: "twin:TestPass"}))
	wantError(t, err, "rename it")
}

func TestAWiderEntryRunsATestAgainOnlyWithSettingsOfItsOwn(t *testing.T) {
	plain := &config.Scenarios{}
	s3, gcs := &config.Scenarios{Env: map[string]string{"BACKEND": "s3"}}, &config.Scenarios{Env: map[string]string{"BACKEND": "gcs"}}
	special := &config.Scenarios{Env: s3.Env, Args: []string{"-test.short"}, Tags: []string{"e2e"}}
	test := func(source *config.Scenarios, name string) Scenario {
		return Scenario{ID: name + ":Test", Name: name, Package: name, Kind: Plain, source: source}
	}
	for _, c := range []struct {
		name  string
		found []Scenario
		want  []string
	}{
		{"the rest with no settings", []Scenario{test(special, "a"), test(plain, "a"), test(plain, "b")}, []string{"a", "b"}},
		{"the rest with some of the settings", []Scenario{test(special, "a"), test(s3, "a"), test(s3, "b")}, []string{"a", "b"}},
		{"all with another setting", []Scenario{test(s3, "a"), test(gcs, "a"), test(gcs, "b")}, []string{"a#1", "a#2", "b"}},
		{"the same package with no settings", []Scenario{test(s3, "a"), test(plain, "a")}, []string{"a#1", "a#2"}},
		{"a narrower entry", []Scenario{test(s3, "a"), test(s3, "b"), test(plain, "a")}, []string{"a#1", "b", "a#2"}},
	} {
		all, err := distinguish(c.found)
		must(t, err)
		var names []string
		for _, s := range all {
			names = append(names, s.Name)
		}
		if !slices.Equal(names, c.want) || all[0].source != c.found[0].source {
			t.Errorf("%s: the scenarios are %q; want %q, starting with the first entry's", c.name, names, c.want)
		}
	}
}

func TestFindHidesNoTests(t *testing.T) {
	const tagged = "//go:build e2e\n\npackage p\n"
	for _, c := range []struct {
		pattern string
		files   []string
		want    string
	}{
		{".", []string{"p_test.go", "package p\nfunc TestA(t *testing.T) {\n"}, "p_test.go:2"},
		{".", []string{"p_test.go", "package p\nfunc TestA() {}\n"}, "wrong signature"},
		{".", []string{"p_test.go", tagged}, "check `go` and `tags`"},
		{"./...", []string{"p_test.go", tagged}, "check `go` and `tags`"},
		{".", []string{"p_test.go", tagged, "doc.go", "package p\n"}, "check `go` and `tags`"},
		{".", []string{"p_test.go", tagged, "main_test.go", "package p\nimport \"testing\"\nfunc TestMain(*testing.M) {}\n"}, "check `go` and `tags`"},
	} {
		_, err := find(t, projectIn(module(t, c.files...), config.Scenarios{Go: c.pattern}))
		wantError(t, err, c.want)
	}
}

func TestLabelsAreReadPastSyntaxOfANewerGo(t *testing.T) {
	dir := module(t, "p_test.go", "package p\n"+strings.Repeat("func (T) M[P any]() {}\n", 20)+"//devloop:labels slow\nfunc TestA(*testing.T) {}\n")
	found := map[string]declaration{}
	if err := readDeclarations(filepath.Join(dir, "p_test.go"), found); !slices.Equal(found["TestA"].labels, []string{"slow"}) {
		t.Errorf("it found %+v, %v", found, err)
	}
}

func TestOnlyNewAndMatrixMakeALibraryPackage(t *testing.T) {
	for _, c := range []struct {
		name, body string
		want       bool
	}{
		{"", "e2e.New(t).Settle()", true},
		{"lib", "lib.NewMatrix()", true},
		{".", "New(t)", true},
		{"", "e2e.Join(t); env.New() // not e2e.New", false},
		{"lib", "lib.Connect(t); e2e.New()", false},
	} {
		dir := module(t, "p_test.go", fmt.Sprintf("package p\nimport %s %q\nfunc f() { %s\n}", c.name, libraryPath, c.body))
		if got := mentionsNew(testhook.Package{Dir: dir, TestGoFiles: []string{"p_test.go"}}); got != c.want {
			t.Errorf("%+v gives %t", c, got)
		}
	}
}

func TestAnEnvtestSuiteIsListedOnlyForItsOwnWords(t *testing.T) {
	tests := listedSuite(t)[:1]
	tests[0].Dir = module(t, "p_test.go", `Describe("Widgets", func() { It("don't grow", nil) })`)
	var notes []string
	f := &search{Finder: Finder{View: func(e Event) { notes = append(notes, e.Text) }}, project: projectIn(tests[0].Dir)}
	got := f.worthListing(tests, []string{"widgets-don-t-grow-2", "widgets-gorw", "c", "./:generated"})
	if fmt.Sprint(got) != "[widgets-don-t-grow-2 c ./:generated]" || len(notes) != 1 {
		t.Errorf("it looks for %q, and says %q", got, notes)
	}
}
