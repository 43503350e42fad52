package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/fault"
)

const suitesVersion = "suites.test/v1"

// TestExistingSuites runs suites that were written without devloop in mind.
func TestExistingSuites(t *testing.T) {
	t.Parallel()
	p := newSuitesProject(t)
	p.withoutEngine()
	// Each run of the Ginkgo suite creates this PriorityClass, fails if it exists, and leaves it behind.
	p.env = append(p.env, "FIXTURE=left-behind")

	p.step("each kind is detected and listed, but for envtest", detectedSuites)
	p.write(config.FileName, p.read("devloop.yaml"))
	p.sh("git", "init", "--quiet")
	p.commit()
	p.step("envtest needs no cluster", envtestSuite)

	p = p.after(p.step("up", func(_ *testing.T, p *project) { p.devloop("up", "--detach", "--cluster", "embedded") }))

	p.step("shards share the specs, and keep an Ordered container whole", shardedSpecs)

	p.step("a spec by name runs after those that it follows, and again on the same cluster", func(t *testing.T, p *project) {
		run := p.runSuites(0, "--count", "2", "upgrade-migrates")
		wantInOrder(t, "the journal", run.journal, "before all", "installs", "migrates", "before all", "installs", "migrates")
		if run.Passed != 4 || len(run.Results) != 4 {
			t.Errorf("the results are %+v", run.Results)
		}
		p.uid("scheduling.k8s.io/v1", "PriorityClass", "", "left-behind")
	})

	p.step("with --parallel, specs run side by side unless they are Serial", func(t *testing.T, p *project) {
		run := p.runSuites(0, "--parallel", "2", "crowd-*")
		wantStatuses(t, run.byName, "crowd-comes-from-the-left passed", "crowd-comes-from-the-right passed", "crowd-stays-away passed")
		wantInOrder(t, "the journal", run.journal, "at the square", "at the square", "gone", "gone", "alone")
	})

	p.step("plain tests take turns, and get their variables", func(t *testing.T, p *project) {
		run := p.runSuites(0, "turn-one", "turn-two", "parallel-one", "parallel-two")
		wantStatuses(t, run.byName, "parallel-one passed", "parallel-two passed", "turn-one passed", "turn-two passed")
		wantInOrder(t, "the journal", run.journal, "borrows", "returns", "borrows", "returns", "at the corner", "at the corner")
		wantInOrder(t, "the journal", p.meeting().runSuites(0, "--parallel", "2", "turn-one", "turn-two").journal, "at the counter", "at the counter")
	})

	keptFailures(p)

	p.step("a spec can use the library, and a script settle between its setup and its teardown", func(t *testing.T, p *project) {
		run := p.runSuites(0, "library-crashes-and-settles", "script")
		wantStatuses(t, run.byName, "library-crashes-and-settles passed", "script passed")
		wantInOrder(t, "the journal", run.journal, "setup", "the Widget is Ready", "teardown")
	})

	p.step("nothing passes after a failed BeforeSuite or setup", func(t *testing.T, p *project) {
		run := p.with("BROKEN=1").runSuites(1, "widgets-come-in-small", "script")
		wantStatuses(t, run.byName, "script not-run", "widgets-come-in-small not-run")
		wantInOrder(t, "the journal", run.journal, "teardown")
		contains(t, fmt.Sprint(run.Problems), "the database is down", "the compiler is missing")
		p.awaitKept("database")
	})

	p.step("a suite cannot end the world that it thinks it has made", ownWorld)

	p.step("one spec is swept and stressed", func(t *testing.T, p *project) {
		const spec = "a-widget-gets-its-key-in-the-given-namespace"
		sweep, _ := reportOf[fault.SweepReport](p, 1, "--crash-sweep", spec)
		found := findings(sweep)
		for _, point := range found {
			contains(t, string(point.Verdict)+" "+point.Replay, "failed devloop test", spec)
		}
		wantInOrder(t, "the findings", coveredPoints(found), "after:create:configmaps:one-lock:1", "before:create:configmaps:one-key:1")
		if len(coveredPoints(sweep.Points)) != 6 {
			t.Errorf("the report is %+v", sweep)
		}
		// The spec must pass in the run with no delays that follows, so no event may still be held back then.
		stress, _ := reportOf[fault.StressReport](p.with("PATIENCE=8s"), 1, "--stress", "--delay", "1h", spec)
		if stress.Verdict != fault.StressFlaky {
			t.Errorf("the report is %+v", stress)
		}
	})

	// Two copies of the suite's set-up collide, so the points end up taking turns.
	p.step("a spec that cleans up is compared before it does", func(t *testing.T, p *project) {
		sweep, _ := reportOf[fault.SweepReport](p.with("KEY_UNCHECKED=1"), 1,
			"--sweep", "error", "--points", "lost:create", "--parallel", "2", "a-widget-gets-its-key-in-its-own-namespace")
		found := findings(sweep)
		wantInOrder(t, "the findings", coveredPoints(found), "lost:create:configmaps:one-lock:1")
		contains(t, fmt.Sprint(sweep.Survived, found[0].Differences), "1 [before the test's first delete, ConfigMap/one-key is missing]")
		contains(t, strings.Join(p.namespaces(), " "), found[0].Failure.KeptNamespaces[0])
	})

	p.step("a missing tool is an error that says how to install it", func(t *testing.T, p *project) {
		run := p.withOnly("go", "git").runSuites(1, "chainsaw-passes", "kuttl-passes")
		wantStatuses(t, run.byName, "chainsaw-passes not-run", "kuttl-passes not-run")
		contains(t, run.shown, "go install github.com/kyverno/chainsaw@", "go install github.com/kudobuilder/kuttl/cmd/kubectl-kuttl@")
	})

	for _, tool := range []struct{ name, program string }{{"chainsaw", "chainsaw"}, {"kuttl", "kubectl-kuttl"}} {
		p.step(tool.name+" gives the verdicts, and its failure stays", func(t *testing.T, p *project) {
			if _, err := exec.LookPath(tool.program); err != nil {
				t.Skip(err)
			}
			run := p.runSuites(1, "test/e2e/"+tool.name)
			wantStatuses(t, run.byName, tool.name+"-fails failed", tool.name+"-passes passed")
			failure, pass := run.byName[tool.name+"-fails"], run.byName[tool.name+"-passes"]
			contains(t, failure.Reason+failure.Output, "Dry")
			p.awaitKept(p.wantKeptWidget(failure))
			if pass.Namespace == "" || slices.Contains(p.namespaces(), pass.Namespace) {
				t.Errorf("the namespace %q of the test that passed is still there", pass.Namespace)
			}
			p.wantChanges("")
		})
	}
}

func detectedSuites(t *testing.T, p *project) {
	var got []string
	for _, s := range p.listed() {
		got = append(got, strings.Join(slices.Concat([]string{string(s.Kind), s.Name}, slices.Sorted(slices.Values(s.Labels))), " "))
	}
	wantInAnyOrder(t, "the list", got,
		"ginkgo a-widget-gets-its-key-in-its-own-namespace", "ginkgo a-widget-gets-its-key-in-the-given-namespace",
		"ginkgo widgets-handles-a-large-one large quick", "ginkgo widgets-can-fly quick",
		"ginkgo widgets-are-painted quick", "ginkgo widgets-come-in-small quick", "ginkgo widgets-come-in-medium quick",
		"ginkgo upgrade-installs quick", "ginkgo upgrade-migrates quick", "ginkgo upgrade-removes quick",
		"ginkgo crowd-stays-away Serial", "ginkgo crowd-comes-from-the-left", "ginkgo crowd-comes-from-the-right",
		"ginkgo clean-up-with-client-go-in-aftereach wet", "ginkgo clean-up-with-kubectl-in-defercleanup wet",
		"ginkgo clean-up-with-defer wet", "ginkgo clean-up-in-their-namespace wet", "ginkgo library-crashes-and-settles",
		"go turn-one", "go turn-two", "go parallel-one", "go parallel-two", "go plain-defer wet", "go plain-cleanup wet",
		"go own-world", "chainsaw chainsaw-passes", "chainsaw chainsaw-fails", "kuttl kuttl-passes", "kuttl kuttl-fails")
	if _, err := os.Stat(p.path("../journal")); err == nil {
		t.Errorf("listing has run some of the tests' code:\n%s", p.read("../journal"))
	}
	p.wantNoCluster()
}

func envtestSuite(t *testing.T, p *project) {
	run := p.runSuites(1, "reconciler-makes-a-key", "reconciler-makes-a-door")
	wantStatuses(t, run.byName, "reconciler-makes-a-door failed", "reconciler-makes-a-key passed")
	contains(t, run.shown, `"bad-door" not found`)
	evidence := &project{t: t, dir: run.byName["reconciler-makes-a-door"].Evidence}
	contains(t, evidence.read("objects.yaml"), "kind: Widget", "name: bad-key")
	contains(t, evidence.read("writes.log"), "create widgets", "bad-key")
	contains(t, p.devloop("inspect", "reconciler-makes-a-door"), `"bad-door" not found`, "bad-key")

	stress, _ := reportOf[fault.StressReport](p, 1, "--stress", "--delay", "1h", "internal/controller:reconciler-trusts-the-cache")
	if stress.Verdict != fault.StressFlaky {
		t.Fatalf("the report is %+v", stress)
	}
	contains(t, stress.Failure.Output, "the cache is behind")
	contains(t, filesIn(t, stress.Failure.Evidence), "name: fresh")
	p.wantNoCluster()
}

func shardedSpecs(t *testing.T, p *project) {
	var statuses, journal []string
	var shown string
	for _, shard := range []string{"1/2", "2/2"} {
		run := p.runSuites(0, "--label", "quick,!large", "--shard", shard)
		if len(run.Results) == 0 {
			t.Errorf("the shard %s is empty", shard)
		}
		for _, result := range run.Results {
			statuses = append(statuses, result.Name+" "+string(result.Status))
		}
		journal, shown = append(journal, run.journal...), shown+run.shown
	}
	wantInAnyOrder(t, "the results", statuses, "widgets-can-fly skipped", "widgets-are-painted skipped", "widgets-come-in-small passed",
		"widgets-come-in-medium passed", "upgrade-installs passed", "upgrade-migrates passed", "upgrade-removes passed")
	wantInAnyOrder(t, "the journal", journal, "size 1", "size 2", "before all", "installs", "migrates", "removes")
	contains(t, shown, "no paint today", "pending")
}

// keptFailures has the steps about tests that fail, and then delete all that they have made.
func keptFailures(p *project) {
	const inTheirs, withDefer, inAfterEach = "clean-up-in-their-namespace", "clean-up-with-defer", "clean-up-with-client-go-in-aftereach"
	const passing = "a-widget-gets-its-key-in-its-own-namespace"
	own := []string{inAfterEach, withDefer, "clean-up-with-kubectl-in-defercleanup", "plain-cleanup", "plain-defer"}
	var kept []string

	failed := p.step("a failure stays, though the test cleans up", func(t *testing.T, p *project) {
		p.mustApply("{apiVersion: v1, kind: Namespace, metadata: {name: theirs}}")
		p.mustApply("{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs, namespace: theirs}}")
		run := p.runSuites(1, "clean-up-*", "plain-*", passing, "--junit", "../junit.xml")
		if run.Failed != 6 || run.Passed != 1 || len(run.Problems) > 0 {
			t.Fatalf("the report is %+v", run.Report)
		}
		wantInAnyOrder(t, "the journal", run.journal, "cleaned up in AfterEach", "cleaned up in DeferCleanup", "cleaned up in a spec's defer",
			"cleaned up in a test's defer", "cleaned up in t.Cleanup")
		junit := p.read("../junit.xml")
		for _, name := range own {
			namespace := p.wantKeptWidget(run.byName[name])
			kept = append(kept, namespace)
			contains(t, junit, name, namespace)
		}
		wantInAnyOrder(t, "the kept namespaces", p.keptNamespaces(), kept...)
		p.uid(suitesVersion, "Widget", "theirs", "one")
		contains(t, filesIn(t, run.byName[inTheirs].Evidence), "kind: Widget")
		if passed := run.byName[passing].Namespace; !strings.HasPrefix(passed, "key-") || slices.Contains(p.namespaces(), passed) {
			t.Errorf("the spec that passed should have deleted its own namespace, not %q", passed)
		}

		// The evidence is older than the clean-up's edit, so inspect shows that edit as a change.
		if objects, _ := os.ReadFile(filepath.Join(run.byName[inAfterEach].Evidence, "objects.yaml")); strings.Contains(string(objects), "by-the-clean-up") {
			t.Errorf("the evidence was saved after the clean-up:\n%s", objects)
		}
		inspected := p.devloop("inspect", inAfterEach)
		contains(t, inspected, kept[0], "changed Widget/one")
		for _, text := range []string{run.shown, inspected, junit} {
			contains(t, text, "the paint is wet")
		}
		contains(t, junit, `tests="7" failures="6"`)
	})

	p.after(failed).step("--failed reruns a spec, which first removes the kept namespace whose name it wants", func(t *testing.T, p *project) {
		run := p.with("REPAIRED=1").runSuites(0, "--failed", withDefer, passing)
		wantStatuses(t, run.byName, withDefer+" passed")
		if !slices.ContainsFunc(strings.Split(run.shown, "\n"), func(line string) bool {
			return strings.Contains(line, "removed") && strings.Contains(line, "deferred")
		}) {
			t.Error("the run does not say that it has removed the namespace")
		}
		wantInAnyOrder(t, "the kept namespaces", append(p.keptNamespaces(), "deferred"), kept...)
		var waiting []string
		for _, s := range p.listed("--failed", "test/e2e/...") {
			waiting = append(waiting, s.Name)
		}
		wantInAnyOrder(t, "the failures", append(waiting, withDefer), append(own, inTheirs)...)
	})

	p.after(failed).step("clean removes what is kept, but no namespace that was there before", func(t *testing.T, p *project) {
		p.devloop("clean")
		wantInOrder(t, "the kept namespaces", p.keptNamespaces())
		if left := p.namespaces(); slices.ContainsFunc(kept, func(name string) bool { return slices.Contains(left, name) }) {
			t.Errorf("the namespaces are %q", left)
		}
		p.uid("v1", "Namespace", "", "theirs")
		p.uid("v1", "ConfigMap", "theirs", "theirs")
		if p.exists(suitesVersion, "Widget", "theirs", "one") {
			t.Error("the failed spec's Widget is still there")
		}
	})
}

func ownWorld(t *testing.T, p *project) {
	p.mustApply("{apiVersion: " + suitesVersion + ", kind: Widget, metadata: {name: earlier}}")
	world := func() []types.UID {
		return []types.UID{
			p.uid("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "widgets.suites.test"), p.uid("v1", "Namespace", "", "widgets-system"),
			p.uid("v1", "ServiceAccount", "widgets-system", "manager"), p.uid("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "widgets-manager"),
			p.uid(suitesVersion, "Widget", "default", "earlier"),
		}
	}
	objects, operator := world(), p.status().Operator
	run := p.runSuites(0, "own-world")
	wantInOrder(t, "the journal", run.journal, "stamped", "the world has ended")
	contains(t, run.shown, "skipped `kind create cluster", "skipped `make docker-build", "skipped `kind load", "skipped `make deploy",
		"skipped `make undeploy", "skipped `kind delete cluster", "widgets.suites.test", "config/default/crd.yaml")
	p.mustApply("{apiVersion: " + suitesVersion + ", kind: Widget, metadata: {name: later}}")
	p.awaitField(p.resource(suitesVersion, "Widget", "default"), "later", "status.phase", "Ready")
	if now := world(); !slices.Equal(now, objects) {
		t.Errorf("the objects' UIDs went from %q to %q", objects, now)
	}
	if now := p.status().Operator; now != operator {
		t.Errorf("the operator went from %+v to %+v", operator, now)
	}
	p.wantChanges("")
}
