package test

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// newSuitesProject is testdata/suites: a small operator with a suite of each kind. Its configuration is not
// in effect, since it lies in devloop.yaml.
func newSuitesProject(t testing.TB) *project {
	t.Helper()
	kubectl := testenv.Kubectl(t)
	p := newProject(t)
	p.env = append(p.env, "PATH="+os.Getenv("PATH")+string(filepath.ListSeparator)+filepath.Dir(kubectl), "JOURNAL="+p.path("../journal"))
	must(t, fs.WalkDir(os.DirFS("testdata/suites"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			p.install("suites/"+name, strings.TrimSuffix(name, ".txt"))
		}
		return err
	}))
	p.write(".gitignore", "/bin/\n")
	p.edit("config/default/operator.yaml", "8080", strconv.Itoa(freePort(t)))
	p.requireAsIn("examples/appliance", "internal/ginkgo/testdata/fixture")
	return p
}

// requireAsIn writes a go.mod with the dependencies of some of the repository's modules, which other tests compile too.
func (p *project) requireAsIn(modules ...string) {
	p.t.Helper()
	merged, err := modfile.Parse("go.mod", []byte("module example.com/suites\n\ngo 1.26.0\n"), nil)
	must(p.t, err)
	var sums []byte
	for _, module := range modules {
		source := &project{t: p.t, dir: filepath.Join(repository, module)}
		parsed, err := modfile.Parse("go.mod", []byte(source.read("go.mod")), nil)
		must(p.t, err)
		for _, required := range parsed.Require {
			must(p.t, merged.AddRequire(required.Mod.Path, required.Mod.Version))
		}
		for _, replaced := range parsed.Replace {
			must(p.t, merged.AddReplace(replaced.Old.Path, "", source.path(replaced.New.Path), ""))
		}
		sums = append(sums, source.read("go.sum")...)
	}
	p.write("go.mod", string(modfile.Format(merged.Syntax)))
	p.write("go.sum", string(sums))
}

// with returns a copy of the project whose commands have further variables.
func (p *project) with(variables ...string) *project {
	return &project{t: p.t, dir: p.dir, env: slices.Concat(p.env, variables)}
}

// withOnly returns a copy of the project that has only these programs on its PATH.
func (p *project) withOnly(programs ...string) *project {
	p.t.Helper()
	dir := p.t.TempDir()
	for _, program := range programs {
		path, err := exec.LookPath(program)
		must(p.t, err)
		must(p.t, os.Symlink(path, filepath.Join(dir, program)))
	}
	return p.with("PATH=" + dir)
}

// suiteRun is what one `devloop test` has reported, shown, and made the suites write to their journal.
type suiteRun struct {
	scenario.Report
	byName  map[string]scenario.Result
	shown   string
	journal []string
}

// runSuites runs `devloop test`, which must end with code.
func (p *project) runSuites(code int, args ...string) (run suiteRun) {
	p.t.Helper()
	p.write("../journal", "")
	run.Report, run.shown = reportOf[scenario.Report](p, code, args...)
	run.byName = map[string]scenario.Result{}
	for _, result := range run.Results {
		run.byName[result.Name] = result
	}
	run.journal = strings.FieldsFunc(p.read("../journal"), func(r rune) bool { return r == '\n' })
	return run
}

func (p *project) listed(args ...string) (all []scenario.Scenario) {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.devloop(append([]string{"test", "--list", "--json"}, args...)...)), &all))
	return all
}

func wantInOrder(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %q; want %q", what, got, want)
	}
}

func wantInAnyOrder(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	wantInOrder(t, what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))...)
}

// uid returns the UID of an object, which must not be terminating.
func (p *project) uid(apiVersion, kind, namespace, name string) types.UID {
	p.t.Helper()
	object, err := p.resource(apiVersion, kind, namespace).Get(p.t.Context(), name, metav1.GetOptions{})
	must(p.t, err)
	if object.GetDeletionTimestamp() != nil {
		p.t.Fatalf("the %s %s is being deleted", kind, name)
	}
	return object.GetUID()
}

func (p *project) keptNamespaces() (names []string) {
	p.t.Helper()
	for _, kept := range p.status().Kept {
		names = append(names, kept.Namespace)
	}
	return names
}

// wantKeptWidget checks that a failure has kept one namespace, with the Widget "one" and what that owns, and that the
// evidence has them too. It returns the namespace.
func (p *project) wantKeptWidget(failure scenario.Result) string {
	p.t.Helper()
	kept := failure.AllKept()
	if len(kept) != 1 {
		p.t.Fatalf("%s has kept the namespaces %q; want one", failure.Name, kept)
	}
	p.uid("v1", "Namespace", "", kept[0])
	p.uid(suitesVersion, "Widget", kept[0], "one")
	p.uid("v1", "ConfigMap", kept[0], "one-key")
	contains(p.t, filesIn(p.t, failure.Evidence), "kind: Widget", "name: one-key", "create configmaps")
	return kept[0]
}
