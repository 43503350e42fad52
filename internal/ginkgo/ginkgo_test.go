package ginkgo

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

var scratch string

func TestMain(m *testing.M) {
	var err error
	scratch, err = os.MkdirTemp("", "ginkgo-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

var compiled = sync.OnceValues(func() (Suite, string) {
	p := testhook.Package{
		ImportPath: "example.com/fixture/specs", Dir: disk.Absolute("testdata/fixture/specs"),
		TestGoFiles: []string{"specs_test.go", "suite_test.go"},
	}
	source, err := testhook.Read(p, nil, nil)
	if err != nil {
		panic(err)
	}
	flags, err := source.Overlay(filepath.Join(scratch, "overlay"))
	if err != nil {
		panic(err)
	}
	binary := filepath.Join(scratch, "specs")
	cmd := exec.Command("go", append([]string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-o", binary}, flags...)...)
	cmd.Dir = p.Dir
	if output, err := cmd.CombinedOutput(); err != nil {
		panic(fmt.Sprint(err, "\n", string(output)))
	}
	suite, _ := Detect(source)
	return suite, binary
})

// fixture is the suite in testdata with some settings, and what the runner saw of its last run.
type fixture struct {
	*testing.T
	suite         Suite
	binary, marks string
	env, args     []string
	listed        []Spec

	// These change a run. command replaces the binary and its arguments.
	answers  map[string]agent.Answer
	unlisted bool
	command  []string

	mu         sync.Mutex
	events     []string
	results    map[string]Result
	output     map[string]string
	processes  []*testhook.Process
	timeout    time.Duration
	conclusion Conclusion
}

func newFixture(t *testing.T, words string, args ...string) *fixture {
	t.Parallel()
	f := &fixture{T: t, marks: t.TempDir(), args: args}
	f.suite, f.binary = compiled()
	f.env = append(os.Environ(), "FIXTURE="+words, "MARKS="+f.marks, "KUBECONFIG="+f.marks)
	var err error
	f.listed, err = f.suite.List(t.Context(), f.binary, args, f.env)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) note(words ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, strings.TrimSpace(fmt.Sprintln(words...)))
}

func (f *fixture) addResult(r Result) {
	f.note(r.Status)
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, twice := f.results[r.Spec.Name]; twice {
		f.Errorf("%s has two results", r.Spec.Name)
	}
	f.results[r.Spec.Name] = r
}

// run runs the specs whose names match a pattern.
func (f *fixture) run(pattern string) {
	f.Helper()
	var ids []string
	for _, spec := range f.listed {
		if matched, _ := regexp.MatchString("^("+pattern+")$", spec.Name); matched {
			ids = append(ids, spec.ID)
		}
	}
	f.events, f.processes, f.results, f.output = nil, nil, map[string]Result{}, map[string]string{}
	run := f.suite.NewRun(f.listed, withPredecessors(f.listed, ids), f.unlisted)
	server, err := testhook.Listen(2, func(p *testhook.Process) (agent.Setup, testhook.Handler) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.processes = append(f.processes, p)
		setup := f.suite.Setup()
		setup.Env, setup.Args = map[string]string{"PROCESS": fmt.Sprint("process", len(f.processes))}, f.args
		return setup, run.Handler(testhook.Handler{
			Begin:  func(id string) agent.Answer { return f.answers[run.Spec(id).Name] },
			Failed: func(failure agent.Failure) { f.note("FAILURE", failure.Test) },
			Output: func(id string, text []byte) {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.output[run.Spec(id).Name] += string(text)
			},
		}, f.addResult)
	})
	if err != nil {
		f.Fatal(err)
	}
	argv := f.command
	if argv == nil {
		argv = append([]string{f.binary}, f.suite.Args()...)
	}
	cmd := exec.CommandContext(f.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = f.suite.dir, append(slices.Clone(f.env), server.Env())
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		f.Fatal(err)
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if _, what, ok := strings.Cut(lines.Text(), "delete "); ok {
			f.ask(what)
			_, _ = in.Write([]byte("\n"))
		} else {
			f.Log(lines.Text())
		}
	}
	_ = cmd.Wait()
	server.Close()
	f.timeout, f.conclusion = run.Timeout(), run.Conclude(cmd.ProcessState.ExitCode())
	for _, result := range f.conclusion.Results {
		f.addResult(result)
	}
}

// withPredecessors returns the listed specs that have the chosen IDs, and those that they depend on: the ones before them in
// their Ordered containers.
func withPredecessors(listed []Spec, chosen []string) (widened []Spec) {
	ids := sets.New(chosen...)
	for _, group := range Groups(listed) {
		for len(group) > 0 && !ids.Has(group[len(group)-1].ID) {
			group = group[:len(group)-1]
		}
		widened = append(widened, group...)
	}
	return widened
}

func (f *fixture) ask(what string) {
	f.mu.Lock()
	process := f.processes[0]
	f.mu.Unlock()
	switch failure, _ := process.Failed(f.Context(), true); {
	case failure == nil:
		f.note(what)
	case failure.Panicking:
		f.note(what, "(panicking)")
	default:
		f.note(what, "(failed)")
	}
	if what == "and hang" {
		process.Interrupt()
	}
}

// expect compares the results, each as "status: reason: what the spec ran", and the conclusion's problem.
func (f *fixture) expect(want map[string]string, problem string) {
	f.Helper()
	got := map[string]string{}
	for name, r := range f.results {
		parts := []string{string(r.Status), r.Reason, strings.Join(strings.Fields(strings.ReplaceAll(f.output[name], "ran ", "")), " ")}
		got[name] = strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("results (-want +got):\n%s", diff)
	}
	if got := f.conclusion.Problem; !strings.HasPrefix(got, problem) || problem == "" && got != "" {
		f.Errorf("the problem is %q, want %q", got, problem)
	}
}

func (f *fixture) marked() string {
	paths, _ := filepath.Glob(filepath.Join(f.marks, "*"))
	return strings.ReplaceAll(strings.Join(paths, " "), f.marks+"/", "")
}

func (f *fixture) spec(name string) Spec {
	f.Helper()
	i := slices.IndexFunc(f.listed, func(s Spec) bool { return s.Name == name })
	if i < 0 {
		f.Fatalf("%s is not among %q", name, idsOf(f.listed))
	}
	return f.listed[i]
}

func TestList(t *testing.T) {
	f := newFixture(t, "")
	var got []string
	for _, s := range f.listed {
		line := fmt.Sprintf("%s | %s | %s:%d %v", s.Name, s.ID, strings.TrimPrefix(s.File, f.suite.dir), s.Line, s.Labels)
		for word, set := range map[string]bool{"pending": s.Pending, "serial": s.Serial, "filtered": s.Filtered, "after " + s.Ordered: s.Ordered != ""} {
			if set {
				line += " " + word
			}
		}
		got = append(got, regexp.MustCompile(`process.\d+`).ReplaceAllString(line, "process"))
	}
	want := []string{
		"widgets-handles-a-large-one | Widgets handles a large one | /specs_test.go:14 [all big widgets]",
		"widgets-handles-a-large-one-too | Widgets handles a large one (.*) too | /specs_test.go:15 [Serial all widgets] serial",
		"widgets-größe-大 | Widgets Größe 大 | /specs_test.go:16 [all widgets]",
		"widgets-is-pending | Widgets is pending | /specs_test.go:17 [all widgets] pending",
		"widgets-twins-same | Widgets twins same | /specs_test.go:18 [all widgets]",
		"widgets-twins-same-3 | Widgets twins same (2) | /specs_test.go:18 [all widgets]",
		"widgets-twins-same-2 | Widgets twins same 2 | /specs_test.go:18 [all widgets]",
		"widgets-tree-a | Widgets tree a | /specs_test.go:19 [all widgets]",
		"widgets-tree-b | Widgets tree b | /specs_test.go:19 [all widgets]",
		"widgets-in-process | Widgets in process | /specs_test.go:20 [all widgets]",
		"steps-one | Steps one | /specs_test.go:31 [all] after Steps one",
		"steps-inner-two | Steps inner two | /specs_test.go:32 [all] after Steps one",
		"steps-three | Steps three | /specs_test.go:33 [all] after Steps one",
		"spec | spec | /specs_test.go:36 [all]",
		"late-is-declared-in-the-test | Late is declared in the test | /suite_test.go:46 [all]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if ran := f.marked(); ran != "" {
		t.Errorf("listing has run %s", ran)
	}
	if groups := Groups(f.listed); len(groups) != len(want)-2 || len(groups[10]) != 3 {
		t.Errorf("the groups are %v", groups)
	}
}

func TestListLeavesOutCodeThatNeedsACluster(t *testing.T) {
	f := newFixture(t, "needs-cluster")
	if labels, ran := f.spec("spec").Labels, f.marked(); !slices.Equal(labels, []string{"all"}) || ran != "" {
		t.Errorf("the labels are %q, and listing has run %q", labels, ran)
	}
	f.run("widgets-tree-a")
	f.expect(map[string]string{"widgets-tree-a": "passed: a"}, "")
	if missed := idsOf(f.conclusion.Missed); !slices.Equal(missed, []string{"Late is declared in the test"}) {
		t.Errorf("the run has missed %q", missed)
	}
	f.unlisted = true
	f.run("widgets-tree-a")
	f.expect(map[string]string{"widgets-tree-a": "passed: a", "late-is-declared-in-the-test": "passed"}, "")
}

func TestListRunsTestMainForItsFlags(t *testing.T) {
	f := newFixture(t, "", "-size=XL")
	f.run("widgets-has-size-xl")
	f.expect(map[string]string{"widgets-has-size-xl": "passed: XL"}, "")
	f.args = nil
	f.run("widgets-has-size-xl")
	f.expect(map[string]string{"widgets-has-size-xl": "not-run: the suite had this spec when it was listed, but not when it ran"}, "")

	_, err := f.suite.List(t.Context(), f.binary, []string{"-unknown"}, f.env)
	if err == nil || !strings.Contains(err.Error(), "flag provided but not defined: -unknown") {
		t.Errorf("an unknown flag gave %v", err)
	}
}

func TestExactlyTheChosenSpecsRun(t *testing.T) {
	f := newFixture(t, "", "-ginkgo.v")
	f.answers = map[string]agent.Answer{"steps-inner-two": {Env: map[string]string{"ANSWER": "42"}}}
	f.run("widgets-handles-a-large-one|widgets-twins-same-3|widgets-tree-b|widgets-is-pending|steps-inner-two|widgets-in-process.*")
	f.expect(map[string]string{
		"widgets-handles-a-large-one": "passed: large", "widgets-twins-same-3": "passed: second", "widgets-tree-b": "passed: b",
		"widgets-is-pending": "skipped: it is pending", "steps-one": "passed: one", "steps-inner-two": "passed: two 42 AfterAll",
		f.listed[9].Name: "passed: random",
	}, "")
	if ran := f.marked(); ran != "before-suite main report-each report-suite" {
		t.Errorf("besides the specs, the run has run %q", ran)
	}
}

func TestThousandsOfSpecsCanBeChosen(t *testing.T) {
	f := newFixture(t, "many")
	f.run(`many.*[02468]`)
	if passed := strings.Count(strings.Join(f.events, " "), "passed"); passed != 1000 || len(f.results) != 1000 {
		t.Errorf("%d of %d specs have passed, want 1000", passed, len(f.results))
	}
}

func TestTheUsersFiltersApplyToo(t *testing.T) {
	const filtered = "skipped: Ginkgo's filters or programmatic focus leave it out"
	f := newFixture(t, "own-config", "-ginkgo.focus=Widgets", "-ginkgo.skip=tree b")
	if !f.spec("widgets-handles-a-large-one").Filtered || f.spec("widgets-tree-a").Filtered || f.marked() != "" {
		t.Errorf("listing has run %q, and found %+v", f.marked(), f.listed)
	}
	f.run("widgets-handles-a-large-one|widgets-tree-.|spec")
	f.expect(map[string]string{"widgets-handles-a-large-one": filtered, "widgets-tree-a": "passed: a", "widgets-tree-b": filtered, "spec": filtered}, "")
	if f.timeout != time.Nanosecond {
		t.Errorf("the suite's timeout is %v", f.timeout)
	}
}

func TestProgrammaticFocus(t *testing.T) {
	const filtered = "skipped: Ginkgo's filters or programmatic focus leave it out"
	f := newFixture(t, "focus")
	f.run("widgets-has-focus|spec")
	f.expect(map[string]string{"widgets-has-focus": "passed: focus", "spec": filtered}, "the suite has programmatic focus")
	f.run("spec")
	f.expect(map[string]string{"spec": filtered}, "the suite has programmatic focus")
}

func TestTheRunnerSkipsOrFailsASpec(t *testing.T) {
	f := newFixture(t, "")
	f.answers = map[string]agent.Answer{"steps-three": {Skip: "no pods"}, "spec": {Fail: "no namespace"}}
	f.run("steps-three|spec")
	f.expect(map[string]string{
		"steps-one": "passed: one", "steps-inner-two": "passed: two", "steps-three": "skipped: no pods: AfterAll", "spec": "failed: no namespace",
	}, "")
	if file := f.results["spec"].Report.File; file != "" {
		t.Errorf("the failure is in %s", file)
	}
	f.answers = map[string]agent.Answer{"steps-one": {Fail: "no"}}
	f.run("steps-inner-two")
	f.expect(map[string]string{"steps-one": "failed: no", "steps-inner-two": "skipped: Spec skipped because an earlier spec in an ordered container failed"}, "")
}

func TestAFailureIsKnownBeforeItsCleanUp(t *testing.T) {
	f := newFixture(t, "failures deletes")
	for name, want := range map[string]string{
		"expect":              "before; FAILURE ID; in defer (failed); in AfterEach (failed); in DeferCleanup (failed); failed",
		"panic":               "FAILURE ID; in defer (panicking); FAILURE ID; in AfterEach (failed); failed",
		"panic-in-eventually": "FAILURE ID; in defer (panicking); FAILURE ID; in AfterEach (failed); failed",
		"clean-up":            "in AfterEach; FAILURE ID; in DeferCleanup (failed); failed",
		"swallowed":           "in Eventually; in Eventually; intercepted; in AfterEach; passed",
		"skip":                "in defer; in AfterEach; in DeferCleanup; skipped",
		"flaky-1":             "in defer; in AfterEach; in defer; in AfterEach; passed",
		"flaky-2":             "in defer; in AfterEach; FAILURE ID; in defer (failed); in AfterEach (failed); failed",
	} {
		f.run("failures-" + name)
		got := strings.ReplaceAll(strings.Join(f.events, "; "), f.spec("failures-"+name).ID, "ID")
		if got != want+"; in AfterSuite" || f.conclusion.Problem != "" {
			t.Errorf("%s:\ngot  %s %s\nwant %s", name, got, f.conclusion.Problem, want)
		}
	}
}

func TestAResultHasGinkgosReport(t *testing.T) {
	f := newFixture(t, "failures")
	f.run("failures-(expect|panic|flaky-1)")
	report := f.results["failures-expect"].Report
	if !strings.Contains(report.Message, "to equal") || report.File != f.spec("spec").File || report.Line != 52 || report.Duration <= 0 {
		t.Errorf("the report is %+v", report)
	}
	for _, output := range []string{report.Output, f.output["failures-expect"]} {
		if !regexp.MustCompile(`STEP: comparing.*\n *ran expect\n`).MatchString(output) {
			t.Errorf("the step and the output are not in:\n%s", output)
		}
	}
	if r := f.results["failures-panic"]; r.Reason != "Test Panicked: oh no" || r.Report.Line != 56 {
		t.Errorf("the panic's result is %+v", r)
	}
	if r := f.results["failures-flaky-1"]; r.Status != Passed || r.Report.Attempts != 2 {
		t.Errorf("the flaky spec's result is %+v", r)
	}
}

func TestAnInterruptSaysWhereTheSpecHung(t *testing.T) {
	f := newFixture(t, "failures deletes")
	f.run("failures-(hang|exit)")
	want := "and hang; FAILURE Failures hang; in AfterEach (failed); failed; in AfterSuite; not-run"
	if got := strings.Join(f.events, "; "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if report := f.results["failures-hang"].Report; report.State != "interrupted" || !regexp.MustCompile(`specs_test.go:9[12]`).MatchString(report.Output) {
		t.Errorf("the report is %+v", report)
	}
	if remaining := idsOf(f.conclusion.Remaining); !slices.Equal(remaining, []string{"Failures exit"}) {
		t.Errorf("%q remain", remaining)
	}
}

func TestWhatEndsASuite(t *testing.T) {
	for _, c := range []struct{ words, spec, result, problem, events string }{
		{"fail-suite deletes", "spec", "not-run: BeforeSuite failed: no set-up", "BeforeSuite failed: no set-up",
			"FAILURE; in BeforeSuite (failed); in AfterSuite (failed); not-run"},
		{"skip-suite deletes", "spec", "skipped: not today", "", "in AfterSuite; skipped"},
		{"exit-3", "widgets-tree-a", "passed: a", "the process ended with exit status 3, although no spec had failed", "passed"},
		{"failures", "failures-exit", "failed: the process ended with exit status 7 during this spec",
			"the process ended with exit status 7 before Ginkgo had finished", "failed"},
	} {
		t.Run(c.words, func(t *testing.T) {
			f := newFixture(t, c.words)
			f.run(c.spec)
			f.expect(map[string]string{c.spec: c.result}, c.problem)
			if got := strings.Join(f.events, "; "); got != c.events {
				t.Errorf("got  %s\nwant %s", got, c.events)
			}
		})
	}
}

func TestGinkgosCommandRunsSpecsInParallel(t *testing.T) {
	f := newFixture(t, "failures")
	var err error
	f.command, err = f.suite.ParallelCommand(t.Context(), f.binary, 2, t.TempDir(), f.env, []string{"-ldflags=-s -w"})
	if err != nil {
		t.Fatal(err)
	}
	f.run("steps-three|spec|widgets-handles-a-large-one-too|failures-skip|failures-clean-up")
	f.output["spec"] = regexp.MustCompile(`process[12]`).ReplaceAllString(f.output["spec"], "its own")
	f.expect(map[string]string{
		"steps-one": "passed: one", "steps-inner-two": "passed: two", "steps-three": "passed: three AfterAll", "spec": "passed: its own <nil>",
		"widgets-handles-a-large-one-too": "passed: regexp", "failures-skip": "skipped: no need",
		"failures-clean-up": "failed: DeferCleanup callback returned error: file already closed",
	}, "")
	if len(f.processes) != 2 {
		t.Errorf("%d processes have connected", len(f.processes))
	}
}

func TestDetect(t *testing.T) {
	const v2, specs = `import . "github.com/onsi/ginkgo/v2"; `, `var sizes, client []int; var _ = Describe("", func() { for range sizes { It("", func() { _ = client }) } }); `
	for _, c := range []struct {
		name, code, test string
		shapes           bool
	}{
		{"one of two", v2 + `func TestA(t *T) {}; func TestB(t *T) { RunSpecs(t, "") }`, "TestB", false},
		{"an alias", `import g "github.com/onsi/ginkgo/v2/dsl/core"; func TestA(t *T) { g.RunSpecs(t, "") }`, "TestA", false},
		{"version 1", `import . "github.com/onsi/ginkgo"; func TestA(t *T) { RunSpecs(t, "") }`, "", false},
		{"two suites", v2 + `func TestA(t *T) { RunSpecs(t, "") }; func TestB(t *T) { RunSpecs(t, "") }`, "", false},
		{"only its writer", v2 + `func TestA(t *T) { GinkgoWriter.Println() }`, "", false},
		{"through another package", v2 + specs + `func TestA(t *T) { framework.Run(t) }`, "TestA", false},
		{"TestMain sets what specs use", v2 + specs + `func TestMain(m *M) { client = nil }; func TestA(t *T) { RunSpecs(t, "") }`, "TestA", false},
		{"TestMain sets what containers use", v2 + specs + `func TestMain(m *M) { load() }; func load() { read(&sizes) }; func TestA(t *T) { RunSpecs(t, "") }`, "TestA", true},
	} {
		p := testhook.Package{Dir: t.TempDir(), TestGoFiles: []string{"a_test.go"}}
		if err := os.WriteFile(filepath.Join(p.Dir, "a_test.go"), []byte("package a; "+c.code), 0o600); err != nil {
			t.Fatal(err)
		}
		source, err := testhook.Read(p, nil, nil)
		if err != nil || len(source.Files) != 1 {
			t.Fatalf("%s does not parse: %v", c.name, err)
		}
		if suite, found := Detect(source); suite.Test != c.test || found != (c.test != "") || suite.mainShapesTree != c.shapes {
			t.Errorf("%s: got %+v, %v", c.name, suite, found)
		}
	}
}

func TestTrimmedPathsAreRestored(t *testing.T) {
	s := Suite{importPath: "example.com/fixture/specs", dir: disk.Absolute("testdata/fixture/specs")}
	for file, want := range map[string]string{
		"example.com/fixture/specs/specs_test.go": filepath.Join(s.dir, "specs_test.go"),
		"example.com/other@v1.0.0/specs.go":       "example.com/other@v1.0.0/specs.go",
		"":                                        "",
	} {
		if got := s.path(file); got != want {
			t.Errorf("path(%q) = %q, want %q", file, got, want)
		}
	}
}
