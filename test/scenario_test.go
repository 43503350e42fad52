package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const (
	librarySuite = "test/library/library_test.go"
	plainSuite   = "test/plain/plain_test.go"
)

// newScenarioProject is the example with the suites of testdata/scenarios, on the embedded cluster.
func newScenarioProject(t *testing.T) *project {
	p := newAppliance(t)
	p.withoutEngine()
	for fixture, name := range map[string]string{
		"devloop.yaml": config.FileName, "greeting.go.txt": "internal/controller/greeting.go",
		"library_test.go.txt": librarySuite, "plain_test.go.txt": plainSuite, "smoke.sh": "test/smoke.sh", "hang.sh": "test/hang.sh",
	} {
		p.install("scenarios/"+fixture, name)
	}
	p.edit(controllerFile, `// greeting .*\nconst greeting = .*`, "")
	return p
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	p := newScenarioProject(t)

	p.step("listing and bad input need no cluster", func(t *testing.T, p *project) {
		if got := strings.Fields(p.devloop("test", "--list", "--label", "outside")); fmt.Sprint(got) != "[own-namespace test/plain:TestOwnNamespace outside smoke command outside]" {
			t.Errorf("the list is %v", got)
		}
		contains(t, p.fails(2, "test", "pair-god"), `did you mean "pair-good"?`)
		contains(t, p.fails(2, "test", "--shard", "3/2"), "--shard")
		contains(t, p.fails(2, "test", "--debug", "pair-*"), "takes one scenario")
		contains(t, p.fails(2, "test", "--pod", "smoke"), "--pod needs --debug")
		if name := p.status().Cluster.Name; name != "" {
			t.Errorf("the cluster %s was made", name)
		}
	})

	var bad scenario.Result
	kept := p.step("of two concurrent scenarios the failed one stays", func(t *testing.T, p *project) {
		results := p.meeting().scenarios(1, "pair-*", "--junit", "reports/junit.xml")
		wantStatuses(t, results, "pair-bad failed", "pair-good passed")
		bad = results["pair-bad"]
		if p.status().Running {
			t.Error("the loop that was started for the run is still there")
		}
		namespaces := p.namespaces()
		if !slices.Contains(namespaces, bad.Namespace) || slices.Contains(namespaces, results["pair-good"].Namespace) ||
			results["pair-good"].Namespace == "" {
			t.Fatalf("the namespaces are %v after %+v", namespaces, results)
		}
		contains(t, filesIn(t, bad.Evidence), "logged by the test itself", "not repaired yet", "kind: Appliance")
		contains(t, p.read("reports/junit.xml"), `tests="2" failures="1"`, bad.Namespace)
	})

	up := p.after(kept).step("a kept namespace outlives the loop, and --failed runs its scenario again", func(t *testing.T, p *project) {
		p.devloop("down", "--keep-cluster")
		inspectsWithNoOperator(t, p, bad.Namespace)
		p.devloop("up", "--detach")
		p.awaitKept(bad.Namespace)
		contains(t, p.devloop("inspect", "pair-bad"), bad.Namespace, "not repaired yet")
		p.devloop("test", "pair-good")
		p.write("test/library/repaired", "")
		wantStatuses(t, p.scenarios(0, "--failed"), "pair-bad passed")
		wantStatuses(t, p.scenarios(0, "--failed"))
		must(t, os.Remove(p.path("test/library/repaired")))
	})
	if !up.ok() {
		// The remaining steps need only the loop that this step leaves running.
		t.Log(p.try("up", "--detach"))
	}

	p.step("a failure under go test is kept", func(t *testing.T, p *project) {
		r := p.exec("go", "test", "-count=1", "-vet=off", "-run=TestPairBad", "./test/library")
		_, rest, _ := strings.Cut(r.stdout, "kept namespace ")
		namespace, _, found := strings.Cut(rest, ";")
		if r.code != 1 || !found {
			t.Fatal(r)
		}
		p.awaitKept(namespace)
		contains(t, p.devloop("inspect", namespace), "where `go test` printed it")
	})

	p.step("plain tests and commands", plainScenarios)

	p.step("shards run each scenario once", shardedScenarios)

	p.step("names and logs stay text", oddlyNamedScenarios)

	p.step("a panic ends the other tests of its package", func(t *testing.T, p *project) {
		results := p.meeting().scenarios(1, "crash-*")
		wantStatuses(t, results, "crash-bystander not-run", "crash-culprit failed")
		p.awaitKept(results["crash-culprit"].Namespace)
		contains(t, filesIn(t, results["crash-culprit"].Evidence), "panic: in a goroutine")
		if results["crash-bystander"].Kept {
			t.Error("the bystander's namespace is kept")
		}
	})

	p.step("a profile is applied, and the default comes back", func(t *testing.T, p *project) {
		contains(t, p.devloop("test", "manners", "--markdown", "table.md"), "| plain | passed |", "| polite | passed |")
		contains(t, p.read("table.md"), "| tone | Result |", "| polite | passed |")
		if subtests := p.scenarios(0, "manners", "--axis", "tone=polite")["manners"].Subtests; len(subtests) != 1 ||
			subtests[0].Name != "manners/tone=polite" {
			t.Errorf("--axis ran %+v", subtests)
		}
		p.awaitStatus("the default profile", func(s api.Status) bool { return s.Profile == "" && s.Round == nil && !s.Held })
		p.mustApply(appliance("afterwards", "{}"))
		p.awaitGreeting("afterwards", "hello")
	})

	p.step("--watch follows the tests and the operator", func(_ *testing.T, p *project) {
		run := p.background("test", "--watch", "own-namespace")
		run.await("Waiting for", 1)
		undo := p.edit(plainSuite, `"configured"`, `"edited"`)
		run.await("FAILED:", 1)
		undo()
		run.await("Waiting for", 3)
		p.edit(managerFile, `  replicas: 1`, "  replicas: 1\n  minReadySeconds: 0")
		run.await("OK: 1 passed", 3)
		run.interrupt()
		run.ends(130)
	})

	p.step("a debugger stops inside a test", func(t *testing.T, p *project) {
		address := fmt.Sprint("127.0.0.1:", p.moveDebugPorts()+1)
		before := p.status().Mode
		run := p.background("test", "--debug", "stepped")
		run.await("waits for a debugger at "+address, 1)
		editor, line := debugtest.DAP(t, address), p.lineOf(librarySuite, "Break here")
		editor.Break(p.path(librarySuite), line)
		editor.Continue()
		if stop := editor.WaitStopped(); stop.Line != line || !strings.HasSuffix(stop.Function, ".TestStepped") {
			t.Fatalf("stopped at %+v; want line %d", stop, line)
		}
		namespace := editor.Local("namespace")
		editor.Terminate()
		contains(t, run.ends(1), "stopped from the debugger", "kept namespace: "+namespace)
		p.awaitKept(namespace)
		if mode := p.status().Mode; mode != before {
			t.Errorf("the loop is in %s mode; want it back in %s mode", mode, before)
		}
	})

	p.step("timeouts do not run while the operator is paused", func(t *testing.T, p *project) {
		p.devloop("mode", "debug")
		editor := debugtest.RPC(t, p.status().Debug.Address)
		editor.Break(p.path(controllerFile), p.lineOf(controllerFile, "if appliance.DeletionTimestamp.IsZero() {"))
		editor.Continue()
		go func() { _, _ = p.apply(appliance("pausing", "{}")) }()
		editor.WaitStopped()
		p.awaitStatus("the pause", func(s api.Status) bool { return s.Operator.State == api.Paused })
		run := p.background("test", "outlasts", "until-told")
		run.await("in namespace", 2)
		// This waits for real time on purpose: the pause must outlast the three-second timeout of both
		// scenarios.
		<-time.After(4 * time.Second)
		p.write("told", "")
		run.await("OK: 2 passed", 1)
		editor.Detach()
		run.ends(0)
		p.devloop("down", "--keep-cluster")
	})

	p.step("--down leaves no cluster", func(t *testing.T, p *project) {
		must(t, os.RemoveAll(p.path("child.pid")))
		run := p.background("test", "--down", "patient")
		child := p.awaitChild()
		// An impatient user presses Ctrl-C until it is over.
		testenv.Eventually(t, "the run to end", func() error {
			run.interrupt()
			if !run.over() {
				return errors.New("it has not")
			}
			return nil
		})
		contains(t, run.ends(130), "NOT RUN patient: the run was interrupted", "Deleted the cluster")
		p.wantNoCluster()
		awaitGone(t, child)

		run = p.background("test", "--down", "smoke")
		testenv.Eventually(t, "the cluster to be begun", func() error {
			_, err := os.Stat(p.path(".devloop/cluster.json"))
			return err
		})
		run.interrupt()
		run.ends(130)
		p.wantNoCluster()
	})
}

// inspectsWithNoOperator needs a kept namespace with an Appliance, whose conversion webhook is down.
func inspectsWithNoOperator(t *testing.T, p *project, namespace string) {
	_, err := p.resource("demo.devloop.dev/v1alpha1", "Appliance", namespace).Patch(t.Context(), "sample", types.MergePatchType,
		[]byte(`{"metadata": {"labels": {"looked": "at"}}}`), metav1.PatchOptions{})
	must(t, err)
	contains(t, p.devloop("inspect", namespace), "changed Appliance/sample", "metadata.labels")

	shell := p.command(devloopPath(), "inspect", namespace, "--shell")
	shell.Env, shell.Stdin = append(slices.Clone(p.env), "SHELL=/bin/sh"),
		strings.NewReader(`echo "in $DEVLOOP_NAMESPACE"; grep namespace: "$KUBECONFIG"; exit 3`)
	said, _ := shell.Output()
	contains(t, string(said), "in "+namespace, "namespace: "+namespace)
	if shell.ProcessState.ExitCode() != 3 {
		t.Errorf("the shell's exit status became %d", shell.ProcessState.ExitCode())
	}
}

func plainScenarios(t *testing.T, p *project) {
	results := p.scenarios(1, "own-namespace", "plain-failure", "skipped", "smoke", "hang")
	wantStatuses(t, results, "hang failed", "own-namespace passed", "plain-failure failed", "skipped skipped", "smoke passed")
	contains(t, results["hang"].Reason, "timed out after 8s")
	contains(t, filesIn(t, results["plain-failure"].Evidence), "a plain failure")
	p.awaitKept(results["hang"].Namespace)
	p.awaitKept(results["plain-failure"].Namespace)
	awaitGone(t, p.awaitChild())

	binaries, err := filepath.Glob(p.path(".devloop/tests/plain-*.test"))
	must(t, err)
	before, err := os.Stat(binaries[0])
	must(t, err)
	contains(t, p.try("test", "skipped").String(), "exit 1", "every scenario was skipped")
	if after, err := os.Stat(binaries[0]); err != nil || !os.SameFile(before, after) {
		t.Errorf("the unchanged tests were linked again: %v", err)
	}

	defer p.edit(plainSuite, `t.Skip`, "t.Skipp")()
	contains(t, p.try("test", "own-namespace", "smoke").String(), "exit 1", "test/plain/plain_test.go:", "t.Skipp",
		"NOT RUN own-namespace", "PASS    smoke")
}
