package envtest

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/testenv"
	"github.com/devloop-k8s/devloop/internal/timing"
)

// example is the module in which the suite is compiled and run.
var example = disk.Absolute("../../examples/appliance")

var scratch string

func TestMain(m *testing.M) {
	if code, handled := RunChild(os.Args[1:], os.Environ(), os.Stdout, os.Stderr); handled {
		os.Exit(code)
	}
	var err error
	scratch, err = os.MkdirTemp("", "devloop-suite-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

var compileSuite = sync.OnceValues(func() (string, error) {
	binary := filepath.Join(scratch, "suite.test")
	cmd := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", binary, disk.Absolute("testdata/suite_test.go"))
	cmd.Dir = example
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return binary, nil
})

// must returns a function that fails the test if there is an error, and otherwise returns the value.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func wantText(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// runner is a client with an open run.
type runner struct {
	*api.Client
	root config.Root
	run  string
}

func newRunner(t *testing.T) runner {
	t.Parallel()
	root := config.Root{Path: t.TempDir()}
	server := must(Start(Options{Root: root, Env: os.Environ(), Self: must(os.Executable())(t), CacheDir: must(testenv.ControlPlane())(t)}))(t)
	t.Cleanup(server.Close)
	client := api.NewSocketClient(server.Socket())
	first, _, err := client.Run(t.Context(), api.Run{})
	if err != nil {
		t.Fatal(err)
	}
	return runner{Client: client, root: root, run: first.ID}
}

// delayWatches opens trial 1, and returns the Run for its scenarios.
func (r runner) delayWatches(t *testing.T) string {
	if err := r.Try(t.Context(), r.run, api.Trial{Number: 1, Faults: api.RunFaults{Delays: &api.Delays{Fixed: time.Hour}}}); err != nil {
		t.Fatal(err)
	}
	return api.RunName(r.run, 1, "")
}

// suite is a process of testdata/suite_test.go.
type suite struct {
	*child.Cmd
	// temp is its TMPDIR, which is in the arguments of its control plane.
	temp   string
	input  io.Writer
	output *bufio.Scanner
}

func startSuite(t *testing.T, grant api.Grant, tests string) *suite {
	s := &suite{Cmd: child.Group(t.Context(), example, nil, must(compileSuite())(t), "-test.v", "-test.run="+tests), temp: t.TempDir()}
	s.Env = slices.Concat(os.Environ(), []string{
		"TMPDIR=" + s.temp, "USE_EXISTING_CLUSTER=true", "KUBECONFIG=" + filepath.Join(s.temp, "absent"),
		"KUBEBUILDER_CONTROLPLANE_START_TIMEOUT=5m", "KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT=5m",
	}, grant.Env)
	s.input, s.output = must(s.StdinPipe())(t), bufio.NewScanner(must(s.StdoutPipe())(t))
	s.Stderr = s.Stdout
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	return s
}

// await reads to the suite's next pause, which must be the wanted one, and returns what it printed. "" stands for its exit.
func (s *suite) await(t *testing.T, want string) (output string) {
	t.Helper()
	got, paused := "", false
	for !paused && s.output.Scan() {
		got, paused = strings.CutPrefix(s.output.Text(), "PAUSED ")
		output += s.output.Text() + "\n"
	}
	if paused != (want != "") || !strings.HasPrefix(got, want) {
		t.Fatalf("want the suite to pause at %q, but it printed:\n%s", want, output)
	}
	return output
}

func (s *suite) resume() { _, _ = fmt.Fprintln(s.input) }

// leftovers fails while a program of the suite's control plane runs, or its folder exists.
func (s *suite) leftovers() error {
	list, err := exec.Command("ps", "axww", "-o", "args").Output()
	if folders, _ := filepath.Glob(filepath.Join(s.temp, "k8s_test_framework_*")); len(folders) > 0 || strings.Contains(string(list), s.temp) {
		return fmt.Errorf("the folders %q, or a process, are left", folders)
	}
	return err
}

// sections returns a failure's evidence by title.
func sections(t *testing.T, r api.Record) map[string]string {
	texts := map[string]string{}
	for _, section := range must(evidence.Sections(r))(t) {
		texts[section.Title] = section.Text
	}
	return texts
}

func TestASuiteRunsThroughTheTap(t *testing.T) {
	r, ctx := newRunner(t), t.Context()
	setup := must(r.Begin(ctx, api.Begin{Run: r.run, Test: "suite", Setup: true}))(t)
	s := startSuite(t, setup, "Users|Settle|FailsAndCleansUp|TrustsTheCache")
	run := r.run
	next := func(test string, outcome api.Outcome) api.Record {
		t.Helper()
		s.await(t, "before "+test)
		grant := must(r.Begin(ctx, api.Begin{Run: run, Test: test, Within: setup.ID}))(t)
		s.resume()
		defer s.resume()
		return must(r.End(ctx, grant.ID, api.End{Outcome: outcome, Output: s.await(t, string(outcome))}))(t)
	}
	next("TestUsers", api.Passed)
	next("TestSettle", api.Passed)
	if last := must(r.Settle(ctx, setup.ID, api.SettleRequest{}, func(string) {}))(t); !last.Settled {
		t.Errorf("a further Settle ended with %+v", last)
	}

	const password = "correct-horse-7"
	failure := next("TestFailsAndCleansUp", api.Failed)
	if failure.Namespace != "" || failure.Kept {
		t.Errorf("the failure has a namespace: %+v", failure)
	}
	saved := sections(t, failure)
	wantText(t, "the output", saved[evidence.TitleOutput], "cannot log in with [redacted]")
	wantText(t, "the objects", saved[evidence.TitleObjects], "ConfigMap/settings\nSecret/login (deleted)\nConfigMap/for-slow\nServiceAccount/slow")
	wantText(t, "the YAML", saved[evidence.TitleYAML], "size: large", "url: db://[redacted]")
	wantText(t, "the events", saved[evidence.TitleEvents], "Grown ConfigMap/settings: it has grown")
	wantText(t, "the writes", saved[evidence.TitleWrites], "create secrets default/login", "patch configmaps default/settings", "delete secrets")
	if all := fmt.Sprint(saved); strings.Contains(all, password) || strings.Contains(saved[evidence.TitleWrites], "slow") {
		t.Errorf("the evidence has the password, or an earlier test's write:\n%s", all)
	}

	next("TestTrustsTheCache", api.Passed)
	run = r.delayWatches(t)
	stressed := next("TestTrustsTheCache", api.Failed)
	if endings := must(r.Endings(ctx, r.run, 1))(t); len(endings) != 1 || endings[0].Evidence != stressed.Evidence {
		t.Errorf("the trial ended with %+v", endings)
	}
	if objects := sections(t, stressed)[evidence.TitleObjects]; !strings.HasPrefix(objects, "ConfigMap/fresh-") || strings.Contains(objects, "login") {
		t.Errorf("want the test's own object first, and none that an earlier one deleted:\n%s", objects)
	}

	output := s.await(t, "")
	if err := s.Wait(); s.ProcessState.ExitCode() != 1 {
		t.Fatalf("the suite ended with %v:\n%s", err, output)
	}
	if err := s.leftovers(); err != nil {
		t.Errorf("after Stop: %v", err)
	}
	saved = sections(t, must(r.End(ctx, setup.ID, api.End{Outcome: api.Failed}))(t))
	wantText(t, "the YAML after Stop", saved[evidence.TitleYAML], "size: large")
	report := must(api.Call[api.Redacted](ctx, r.Client, api.PathRedactReport, api.Redaction{Texts: []string{password}}))(t)
	if report.Texts[0] != "[redacted]" || report.Unread != "" {
		t.Errorf("a report's password became %+v", report)
	}
	times := string(must(os.ReadFile(timing.Path(r.root.StateDir())))(t))
	wantText(t, "the timings", times, `"scenario":"users","provider":"envtest"`)
}

func TestAKilledSuiteLeavesEvidenceAndNoProcess(t *testing.T) {
	r, ctx := newRunner(t), t.Context()
	grant := must(r.Begin(ctx, api.Begin{Run: r.delayWatches(t), Test: "TestTwoEnvironments"}))(t)
	s := startSuite(t, grant, "TwoEnvironments")
	s.await(t, "with no event")
	if s.leftovers() == nil {
		t.Fatal("the control plane cannot be seen")
	}
	_ = s.Process.Kill()
	_ = s.Wait()
	testenv.Eventually(t, "the end of the control plane", s.leftovers)
	saved := sections(t, must(r.End(ctx, grant.ID, api.End{Outcome: api.Failed}))(t))
	wantText(t, "the objects", saved[evidence.TitleObjects], "ConfigMap/in-first\nConfigMap/in-second")
	wantText(t, "the writes", saved[evidence.TitleWrites], "API server 1: create configmaps default/in-first", "API server 2: create configmaps")
	if gaps := saved["Could not be read"]; gaps != "" {
		t.Errorf("an API server was not read before it ended: %s", gaps)
	}
}

func TestWhatCannotBeDoneIsRefused(t *testing.T) {
	r, ctx := newRunner(t), t.Context()
	wantText(t, "a sweep's error", fmt.Sprint(r.Try(ctx, r.run, api.Trial{Number: 1, Faults: api.RunFaults{Trace: true}})), "cannot be swept")
	grant := must(r.Begin(ctx, api.Begin{Run: r.delayWatches(t), Test: "TestWithNoEnvironment", Alone: true}))(t)
	_, err := api.Call[api.FaultState](ctx, r.Client, api.PathScenarios+"/"+grant.ID+api.PathArm, api.Fault{Failpoint: "Any"})
	wantText(t, "a fault's error", fmt.Sprint(err), "runs its own API server and manager")
	wantText(t, "Settle's answer", must(r.Settle(ctx, grant.ID, api.SettleRequest{}, func(string) {}))(t).Impossible, "started no API server")
	must(r.End(ctx, grant.ID, api.End{Outcome: api.Passed}))(t)
	_, err = r.Endings(ctx, r.run, 1)
	wantText(t, "a stress's error", fmt.Sprint(err), "nothing was delayed")
	must(r.Drain(ctx))(t)
	if c := must(r.Conclude(ctx, r.run))(t); len(c.Problems) > 0 {
		t.Errorf("the run's conclusion is %+v", c)
	}
}

func TestTheUsersProgramsComeFirst(t *testing.T) {
	root, platform := filepath.Join(t.TempDir(), "[project]"), "-"+runtime.GOOS+"-"+runtime.GOARCH
	install := func(folder string) string {
		for _, name := range []string{etcd, kubeAPIServer, kubectl} {
			path := filepath.Join(root, folder, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o700)); err != nil {
				t.Fatal(err)
			}
		}
		return filepath.Join(root, folder)
	}
	install("bin/k8s/1.20.0-plan9-mips")
	installed, chosen := install("bin/k8s/1.31.0"+platform), install("chosen")
	o := Options{Root: config.Root{Path: root}, Env: append(os.Environ(), assetsVariable+"="), CacheDir: must(testenv.ControlPlane())(t)}
	for _, c := range []struct{ variable, folder, etcd string }{
		{folder: installed},
		{variable: assetsVariable + "=" + chosen, folder: chosen},
		{variable: assetsVariable + "=../../chosen", folder: chosen},
		{variable: "TEST_ASSET_ETCD=/opt/etcd", folder: installed, etcd: "/opt/etcd"},
	} {
		got := must(findPrograms(t.Context(), o, api.Begin{Dir: filepath.Join(root, "internal", "controller"), Env: []string{c.variable}}))(t).paths
		if got[etcd] != cmp.Or(c.etcd, c.folder+"/etcd") || got[kubeAPIServer] != c.folder+"/kube-apiserver" || got[kubectl] != c.folder+"/kubectl" {
			t.Errorf("with %q the programs are %v", c.variable, got)
		}
	}
	_, err := findPrograms(t.Context(), o, api.Begin{Env: []string{assetsVariable + "=absent"}})
	wantText(t, "the error", fmt.Sprint(err), "KUBEBUILDER_ASSETS is "+root+"/absent, which does not exist")
}
