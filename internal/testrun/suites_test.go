package testrun

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/testenv"
	"github.com/devloop-k8s/devloop/internal/timing"
)

// testSuites runs the subtests about existing suites side by side. Each is a checkout of its own.
func testSuites(t *testing.T, base *fixture) {
	for i, c := range []struct {
		name   string
		shared bool
		test   func(*testing.T, *fixture)
	}{
		{"a failure with several namespaces", false, testSeveralNamespaces},
		{"the same on a shared cluster", true, testSeveralNamespaces},
		{"what is kept", false, testWhatIsKept},
		{"specs within a process", false, testSpecs},
		{"a spec becomes alone", false, testBecomingAlone},
		{"a set-up in a trial", false, testSetupInATrial},
		{"end states with random names", false, testEndStates},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			own := &namespace.Cluster{StateDir: t.TempDir(), Kubeconfig: base.namespaces.Kubeconfig, Checkout: fmt.Sprint("suite", i)}
			c.test(t, base.in(t, own, c.shared))
		})
	}
}

func (b *fixture) openRun(run api.Run) string {
	first, _, err := b.client.Run(b.t.Context(), run)
	must(b.t, err)
	return first.ID
}

func (b *fixture) newNamespace(prefix string) string {
	made, err := b.api.CoreV1().Namespaces().Create(b.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix}}, metav1.CreateOptions{})
	must(b.t, err)
	return made.Name
}

func (b *fixture) use(g api.Grant, name string, made bool) string {
	must(b.t, b.client.Scenario(g.ID).Use(b.t.Context(), api.Use{Namespace: name, Made: made}))
	return name
}

func (b *fixture) deleteNamespace(name string) {
	must(b.t, b.api.CoreV1().Namespaces().Delete(b.t.Context(), name, metav1.DeleteOptions{}))
}

func (b *fixture) putMap(namespace, name, value string) {
	b.create(namespace, fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q},"data":{"value":%q}}`, name, value))
}

func (b *fixture) putEvent(namespace, message string, at time.Time) {
	b.create(namespace, fmt.Sprintf(`{"apiVersion":"v1","kind":"Event","metadata":{"generateName":"e"},"message":%q,"lastTimestamp":%q,
		"involvedObject":{"kind":"ConfigMap","name":"c","namespace":%q}}`, message, at.Format(time.RFC3339), namespace))
}

func (b *fixture) labelsOf(name string) map[string]string {
	found, err := b.api.CoreV1().Namespaces().Get(b.t.Context(), name, metav1.GetOptions{})
	must(b.t, err)
	return found.Labels
}

func (b *fixture) awaitDeleted(name string) {
	testenv.Eventually(b.t, "the deletion of "+name, func() error {
		if !b.namespaces.Deleted(b.t.Context(), name) {
			return errors.New("it is still there")
		}
		return nil
	})
}

func (b *fixture) awaitRuns(what string, wanted func([]api.RunStatus) bool) (runs []api.RunStatus) {
	testenv.Eventually(b.t, what, func() error {
		b.locked(func() {
			if len(b.runs) > 0 {
				runs = b.runs[len(b.runs)-1]
			}
		})
		if !wanted(runs) {
			return fmt.Errorf("the runs are %+v", runs)
		}
		return nil
	})
	return runs
}

func sorted(names ...string) []string { return slices.Sorted(slices.Values(names)) }

func testSeveralNamespaces(t *testing.T, b *fixture) {
	ctx, older := t.Context(), b.newNamespace("older-")
	b.putMap(older, "colleagues", "not-the-tests")
	b.putEvent(older, "long ago", time.Now().Add(-time.Hour))
	g := b.begin(ctx, api.Begin{Run: b.openRun(api.Run{}), Test: "TestSeveral"})
	// The claim to have made an older namespace is not believed.
	b.use(g, older, true)
	gone, one, two := b.use(g, b.newNamespace("gone-"), true), b.use(g, b.newNamespace("one-"), true), b.use(g, b.newNamespace("two-"), true)
	b.use(g, one, false)
	same(t, b.labelsOf(one)[kube.LabelNamespaceOf] == b.namespaces.Checkout, b.shared)
	wantText(t, fmt.Sprint(b.client.Scenario(g.ID).Use(ctx, api.Use{Namespace: "../x"})), "not the name of a namespace")
	b.shortLivedSecret(two, "pin", "second-password")
	for _, name := range []string{older, one, two} {
		b.putMap(name, "c", "pin")
		b.putEvent(name, "just now", time.Now())
	}
	b.deleteNamespace(gone)
	failing := fmt.Sprintf(`{"msg":"Reconciler error","controller":"widget","namespace":%q,"name":"w","error":"refused second-password"}`, two)
	b.locked(func() { b.log = []string{"working in " + one, "working elsewhere", failing, failing, failing} })

	early, err := b.client.Scenario(g.ID).SaveEvidence(ctx, "it failed")
	must(t, err)
	same(t, early.KeptNamespaces, []string{one, two})
	late := b.use(g, b.newNamespace("late-"), true)
	r := b.end(g, api.End{Outcome: api.Failed})
	same(t, [][]string{{r.Namespace}, r.Namespaces, r.Foreign, r.KeptNamespaces}, [][]string{{one}, {one, two, older, gone}, {older}, {one, two}})
	want := &api.ReconcileError{Message: "refused [redacted]", Count: 3, Controller: "widget", Object: two + "/w"}
	saved, err := evidence.List(b.namespaces.StateDir)
	must(t, err)
	same(t, []*api.ReconcileError{r.ReconcileError, saved[0].ReconcileError}, []*api.ReconcileError{want, want})
	sections, err := evidence.Sections(r)
	must(t, err)
	wantText(t, fmt.Sprint(sections), "ConfigMap/c in "+one, "ConfigMap/c in "+two+": just now", "ConfigMap/c in "+older, "value: '[redacted]'", "working in "+one)
	wantNoText(t, fmt.Sprint(sections), "value: pin", "second-password", "colleagues", "long ago", "elsewhere", g.Namespace, "Could not be read")

	b.awaitKept(one, two)
	b.awaitDeleted(g.Namespace)
	b.wantStates(map[string]string{older: "", late: ""})
	same(t, b.labelsOf(older), map[string]string{corev1.LabelMetadataName: older})
	b.locked(func() { wantNoText(t, fmt.Sprint(b.notices), "cannot") })

	b.putMap(older, "colleagues-too", "")
	b.putMap(two, "later", "")
	must(t, b.api.CoreV1().ConfigMaps(one).Delete(ctx, "c", metav1.DeleteOptions{}))
	changed, err := b.namespaces.Reader().Changes(ctx, r)
	must(t, err)
	changed = slices.DeleteFunc(changed, func(line string) bool { return strings.Contains(line, gone) })
	same(t, changed, []string{"created ConfigMap/later in " + two, "deleted ConfigMap/c in " + one})
}

func testWhatIsKept(t *testing.T, b *fixture) {
	ctx := t.Context()
	finish := func(policy api.Policy, outcome api.Outcome, act func(api.Grant) (kept []string)) api.Record {
		runCtx, endRun := context.WithCancel(ctx)
		defer endRun()
		run, _, err := b.client.Run(runCtx, api.Run{Keep: policy})
		must(t, err)
		g := b.begin(ctx, api.Begin{Run: run.ID, Test: "TestKept"})
		want := act(g)
		r := b.end(g, api.End{Outcome: outcome})
		same(t, r.KeptNamespaces, want)
		same(t, r.Kept, len(want) > 0)
		return r
	}
	var unkept []string
	keepsNothing := func(g api.Grant) []string {
		unkept = append(unkept, b.use(g, b.newNamespace("unkept-"), true))
		return nil
	}
	finish(api.KeepFailed, api.Passed, keepsNothing)
	finish(api.KeepNone, api.Failed, func(g api.Grant) []string {
		keepsNothing(g)
		early, err := b.client.Scenario(g.ID).SaveEvidence(ctx, "")
		must(t, err)
		same(t, early.KeptNamespaces, nil)
		return nil
	})
	r := finish(api.KeepFailed, api.Failed, func(g api.Grant) []string { b.use(g, "kube-system", false); return nil })
	same(t, r.Namespace, "kube-system")
	finish(api.KeepFailed, api.Failed, func(g api.Grant) []string {
		name := b.use(g, b.newNamespace("deleted-"), true)
		_, err := b.client.Scenario(g.ID).SaveEvidence(ctx, "")
		must(t, err)
		b.deleteNamespace(name)
		return nil
	})
	b.locked(func() { same(t, b.notices, nil) })
	first := finish(api.KeepAll, api.Passed, func(g api.Grant) []string {
		return []string{b.use(g, g.Namespace, false), b.use(g, b.newNamespace("first-"), true)}
	})

	// keep.max is 1, and removes both of the earlier run's.
	b.awaitRuns("the runs to end", func(runs []api.RunStatus) bool { return len(runs) == 0 })
	second := finish(api.KeepFailed, api.Failed, func(g api.Grant) []string { return []string{b.use(g, b.newNamespace("second-"), true)} })
	b.awaitKept(second.Namespace)
	for _, name := range first.Namespaces {
		b.awaitDeleted(name)
	}
	b.wantStates(map[string]string{unkept[0]: "", unkept[1]: ""})
}

func testSpecs(t *testing.T, b *fixture) {
	ctx := t.Context()
	run := b.openRun(api.Run{Parallel: 1, Total: 204})
	setup := b.begin(ctx, api.Begin{Run: run, Test: "TestSuite", Setup: true})
	suites := b.use(setup, b.newNamespace("suites-"), true)
	b.putMap(suites, "fixture", "")
	spec := func(name string) api.Grant {
		return b.begin(ctx, api.Begin{Within: setup.ID, Test: "TestSuite/" + name, Name: name})
	}

	for i := range 200 {
		g := spec(fmt.Sprint("trivial-", i))
		same(t, []string{g.Namespace, g.Kubeconfig}, []string{setup.Namespace, setup.Kubeconfig})
		same(t, b.end(g, api.End{Outcome: api.Passed}).Run, run)
	}
	all, err := b.namespaces.Namespaces(ctx)
	must(t, err)
	same(t, len(all), 1)

	// A spec that only reads is kept in the shared namespace, and its evidence has what the set-up made.
	long := strings.Repeat("größe-", 80) + "a/b"
	reading := b.end(spec(long), api.End{Outcome: api.Failed})
	same(t, [][]string{{reading.Scenario}, reading.Namespaces, reading.KeptNamespaces}, [][]string{{long}, {setup.Namespace, suites}, {setup.Namespace}})
	sections, err := evidence.Sections(reading)
	must(t, err)
	wantText(t, fmt.Sprint(sections), "ConfigMap/fixture in "+suites)

	g := spec("writes-to-its-own")
	b.use(g, setup.Namespace, false)
	b.putSecret(suites, "s", "the-suites-key")
	golden, err := api.Call[api.Redacted](ctx, b.client, api.PathScenarios+"/"+g.ID+api.PathRedact, api.Redaction{Texts: []string{"the-suites-key"}})
	must(t, err)
	same(t, golden.Texts, []string{goldenMarker})
	own := b.end(g, api.End{Outcome: api.Failed})
	same(t, own.Namespaces, nil)
	if own.Evidence == reading.Evidence {
		t.Errorf("the evidence of two specs is in %s", own.Evidence)
	}
	wantNoText(t, fmt.Sprint(evidence.Sections(own)), " in "+setup.Namespace)

	g = spec("writes-to-the-suites")
	b.use(g, suites, true)
	status := b.awaitRuns("the spec's namespace", func(runs []api.RunStatus) bool {
		return len(runs) == 1 && len(runs[0].Running) == 1 && slices.Equal(runs[0].Running[0].Namespaces, []string{suites})
	})[0]
	same(t, []int{status.PID, status.Total, status.Passed, status.Failed, len(status.Ended)}, []int{os.Getpid(), 204, 200, 2, maxEnded})
	b.locked(func() {
		if len(b.runs) > 1+int(time.Since(status.Began)/statusInterval) {
			t.Errorf("the status was published %d times", len(b.runs))
		}
	})
	same(t, b.end(g, api.End{Outcome: api.Failed}).KeptNamespaces, []string{suites})
	busy, err := b.client.Busy(ctx)
	must(t, err)
	same(t, busy, sorted(setup.Namespace, suites))

	same(t, b.end(setup, api.End{Outcome: api.Passed}).Kept, false)
	b.server.Reap()
	_, err = b.client.Drain(ctx)
	must(t, err)
	b.wantStates(map[string]string{setup.Namespace: "kept", suites: "kept"})
	samples, err := timing.Read(timing.Path(b.namespaces.StateDir))
	must(t, err)
	same(t, len(samples), 200)
	_, err = b.client.Begin(ctx, api.Begin{Within: setup.ID, Test: "late"})
	wantText(t, fmt.Sprint(err), "must be a running set-up")

	// A set-up's namespace goes if no spec keeps it, but waits for the outcome of one that is still running.
	setup = b.begin(ctx, api.Begin{Run: run, Test: "TestSuite", Setup: true})
	b.end(spec("passes"), api.End{Outcome: api.Passed})
	b.end(setup, api.End{Outcome: api.Passed})
	b.awaitDeleted(setup.Namespace)
	setup = b.begin(ctx, api.Begin{Run: run, Test: "TestSuite", Setup: true})
	g = spec("outlives-it")
	b.end(setup, api.End{Outcome: api.Passed})
	same(t, b.server.cleaner.has(setup.Namespace), false)
	same(t, b.end(g, api.End{Outcome: api.Failed}).KeptNamespaces, []string{setup.Namespace})
}

func testBecomingAlone(t *testing.T, b *fixture) {
	b.locked(func() { b.turns = semaphore.NewWeighted(allTurns) })
	ctx, run := t.Context(), b.openRun(api.Run{Parallel: 3})
	// The second process of the suite never gets a spec.
	setup := b.begin(ctx, api.Begin{Run: run, Test: "TestSuite", Dir: "/suite", Setup: true})
	b.begin(ctx, api.Begin{Run: run, Test: "TestSuite", Dir: "/suite", Setup: true})
	other, paused := b.begin(ctx, api.Begin{Run: run, Test: "TestOther"}), make(chan bool, 8)
	spec, err := b.client.BeginWatching(ctx, api.Begin{Within: setup.ID, Test: "spec"}, func(on bool) { paused <- on })
	must(t, err)
	b.server.SetPaused(true)
	same(t, []bool{<-paused, <-paused}, []bool{false, true})
	attaching, detach := context.WithCancel(ctx)
	attached := make(chan bool, 8)
	found, err := b.client.Scenario(setup.Namespace).Attach(attaching, func(on bool) { attached <- on })
	must(t, err)
	detach()
	same(t, found, spec)
	same(t, []bool{<-attached, <-attached}, []bool{true, false})
	b.server.SetPaused(false)

	restart := func() error {
		_, err := api.Call[api.Record](ctx, b.client, api.PathScenarios+"/"+found.ID+api.PathRestart, struct{}{})
		return err
	}
	wantText(t, fmt.Sprint(restart()), "running alone")
	alone := make(chan error)
	go func() { alone <- b.client.Scenario(found.ID).Alone(ctx) }()
	testenv.Eventually(t, "the spec to wait", func() error {
		// The semaphore gives out nothing while anyone waits.
		if b.turns.TryAcquire(1) {
			b.turns.Release(1)
			return errors.New("nobody waits")
		}
		return nil
	})
	wantText(t, fmt.Sprint(restart()), "running alone")
	b.end(other, api.End{Outcome: api.Passed})
	must(t, errors.Join(<-alone, b.client.Scenario(found.ID).Alone(ctx), restart()))

	b.end(spec, api.End{Outcome: api.Passed})
	must(t, b.turns.Acquire(ctx, allTurns))
	found, err = b.client.Scenario(setup.ID).Attach(ctx, func(bool) {})
	must(t, err)
	same(t, found.ID, setup.ID)
}

// No operator is attached here, so a scenario that is given the trial's faults, or waits for its end state, fails.
func testSetupInATrial(t *testing.T, b *fixture) {
	ctx, run := t.Context(), b.openRun(api.Run{Keep: api.KeepNone})
	b.server.registry.openRun(run).trials.add(b.server, api.Trial{Number: 1, Faults: api.RunFaults{Trace: true}})
	for _, outcome := range []api.Outcome{api.Passed, api.Failed} {
		setup := b.begin(ctx, api.Begin{Run: api.RunName(run, 1, ""), Test: "set-up " + string(outcome), Setup: true})
		same(t, b.end(setup, api.End{Outcome: outcome}).Outcome, outcome)
	}
	endings, err := b.client.Endings(ctx, run, 1)
	must(t, err)
	if len(endings) != 1 || endings[0].Test != "set-up failed" {
		t.Errorf("the endings are %+v", endings)
	}
}

func testEndStates(t *testing.T, b *fixture) {
	ctx, older := t.Context(), b.newNamespace("older-")
	endState := func(n int, second string) api.EndState {
		b.putMap(older, fmt.Sprint("earlier-", n), "")
		g := b.begin(ctx, api.Begin{Test: "TestEnds"})
		one, two, gone := b.use(g, b.newNamespace("t-"), true), b.use(g, b.newNamespace("t-"), true), b.use(g, b.newNamespace("t-"), true)
		b.putMap(one, "c", two)
		b.putMap(two, "c", second)
		b.putMap(b.use(g, older, false), "of-"+one, "")
		b.create(gone, fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c%d","finalizers":["example.com/slow"]}}`, n))
		b.deleteNamespace(gone)
		state, err := b.namespaces.Reader().EndState(ctx, b.server.secrets, b.server.registry.scenario(g.ID).usage.compared())
		must(t, err)
		return state
	}
	baseline := api.Baseline{Clean: [2]api.EndState{endState(1, "right"), endState(2, "right")}}
	same(t, baseline.Clean[0], baseline.Clean[1])
	same(t, slices.Sorted(maps.Keys(baseline.Clean[0])), sorted(
		"ConfigMap/c", "ConfigMap/<namespace2>/c", "ConfigMap/"+older+"/of-<namespace>", "Namespace/<namespace>", "Namespace/<namespace2>",
	))
	same(t, evidence.Compare(baseline, endState(3, "wrong")), []api.Difference{
		{Object: "ConfigMap/<namespace2>/c", Path: "data.value", Clean: `"right"`, Got: `"wrong"`},
	})
}

func TestARunsStatusLeavesOutFailuresLast(t *testing.T) {
	for failures, want := range map[int][2]int{0: {0, 50}, 3: {3, 47}, 70: {50, 0}} {
		scenarios := []api.ScenarioStatus{{}}
		for i := range 100 {
			scenarios = append(scenarios, api.ScenarioStatus{Began: time.Unix(int64(i), 0), Outcome: api.Passed})
			if i < failures {
				scenarios[i+1].Outcome = api.Failed
			}
		}
		run, shown := summarise(api.RunStatus{}, scenarios), map[api.Outcome]int{}
		for _, s := range run.Ended {
			shown[s.Outcome]++
		}
		same(t, []int{shown[api.Failed], shown[api.Passed], run.Failed, len(run.Running)}, []int{want[0], want[1], failures, 1})
	}
}
