package testrun

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/testenv"
	"github.com/devloop-k8s/devloop/internal/timing"
	"github.com/devloop-k8s/devloop/internal/version"
)

const (
	widgets = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"widgets.example.com"},
		"spec":{"group":"example.com","scope":"Namespaced","names":{"plural":"widgets","kind":"Widget"},
		"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`
	password = "correct-horse"
)

var brokenProfile = &api.Problem{Stage: "operator", Message: "it crashed", Output: "panic: boom"}

// fixture is a Server on a real API server. It also acts as the Server's Loop.
type fixture struct {
	t          *testing.T
	namespaces *namespace.Cluster
	api        *kube.Client
	server     *Server
	client     *api.Client
	shared     bool

	mu      sync.Mutex
	log     []string
	notices []string
	kept    []api.Record
	runs    [][]api.RunStatus
	crashes []Crash
	stale   string
	// turns, if set, makes the scenarios' holds exclude each other as the loop's do.
	turns *semaphore.Weighted
}

// allTurns is what a scenario that runs alone takes of fixture.turns.
const allTurns = 100

func (b *fixture) Hold(ctx context.Context, h Hold) (func(), error) {
	var turns *semaphore.Weighted
	b.locked(func() { turns = b.turns })
	share := int64(1)
	switch {
	case h.Profile != "":
		return nil, brokenProfile
	case turns == nil || h.Run:
		return func() {}, nil
	case h.Alone:
		share = allTurns
	}
	return func() { turns.Release(share) }, turns.Acquire(ctx, share)
}

func (b *fixture) Restart(context.Context, string) error { return nil }

func (b *fixture) Switch(context.Context, string) error { return nil }

func (b *fixture) State() (state State) {
	b.locked(func() {
		state = State{Build: "3f9a1c", Pods: true, MaxKept: 1, Namespaces: []string{"default"}, Stale: b.stale}
	})
	return state
}

func (b *fixture) locked(use func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	use()
}

func (b *fixture) Log(time.Time) (logs []OperatorLog) {
	b.locked(func() { logs = []OperatorLog{{Lines: b.log}} })
	return logs
}

func (b *fixture) Crashes(context.Context) (crashes []Crash, err error) {
	b.locked(func() { crashes = slices.Clone(b.crashes) })
	return crashes, nil
}

func (b *fixture) Notice(text string) { b.locked(func() { b.notices = append(b.notices, text) }) }

func (b *fixture) SetKept(kept []api.Record) { b.locked(func() { b.kept = kept }) }

func (b *fixture) Finish(context.Context) (api.Counters, error) { return api.Counters{}, nil }

func (b *fixture) SetRuns(runs []api.RunStatus) { b.locked(func() { b.runs = append(b.runs, runs) }) }

func newFixture(t *testing.T) *fixture {
	cache, err := testenv.ControlPlane()
	must(t, err)
	dir := t.TempDir()
	o := cluster.Options{
		Config: config.Cluster{Provider: config.ProviderEmbedded}, Checkout: dir, CheckoutID: testenv.CheckoutID(),
		StateDir: filepath.Join(dir, config.StateDirName), CacheDir: cache, Env: os.Environ(),
	}
	must(t, os.Mkdir(o.StateDir, 0o700))
	c, err := cluster.Open(t.Context(), o)
	must(t, err)
	t.Cleanup(func() {
		_, err := cluster.Delete(context.Background(), o)
		must(t, err)
	})
	must(t, c.Ensure(t.Context()))
	b := &fixture{t: t, namespaces: &namespace.Cluster{StateDir: o.StateDir, Kubeconfig: c.Info().Kubeconfig, Checkout: o.CheckoutID}}
	b.api, err = b.namespaces.Client()
	must(t, err)
	b.create("", widgets)
	b.create("default", `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"bystander"}}`)
	b.serve()
	return b
}

func (b *fixture) serve() {
	// The socket's path must be short.
	dir, err := os.MkdirTemp("", "keep")
	must(b.t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	must(b.t, err)
	server := NewServer(Options{
		Loop: b, Cluster: b.namespaces, Tap: tap.NewSet(b.Notice), Shared: b.shared, FinalizerTimeout: time.Second,
		Revision: func(context.Context) git.Revision { return git.Revision{Commit: "abc"} },
	})
	mux := http.NewServeMux()
	server.Register(mux)
	go func() { _ = http.Serve(listener, api.WithVersion(mux, version.String())) }()
	b.t.Cleanup(func() {
		server.Close()
		must(b.t, errors.Join(listener.Close(), os.RemoveAll(dir)))
	})
	b.server, b.client = server, api.NewSocketClient(listener.Addr().String())
}

func (b *fixture) create(namespace, text string) {
	o := object(b.t, text)
	testenv.Eventually(b.t, "the creation of "+o.GetKind()+"/"+o.GetName(), func() error {
		resource, err := b.api.Resource(o.GroupVersionKind(), namespace)
		if err == nil {
			_, err = resource.Create(b.t.Context(), o, metav1.CreateOptions{})
		}
		return err
	})
}

func (b *fixture) begin(ctx context.Context, begin api.Begin) api.Grant {
	grant, err := b.client.Begin(ctx, begin)
	must(b.t, err)
	return grant
}

func (b *fixture) end(g api.Grant, end api.End) api.Record {
	record, err := b.client.End(b.t.Context(), g.ID, end)
	must(b.t, err)
	return record
}

// wantStates takes, for each namespace, its state label, or "terminating" or "gone".
func (b *fixture) wantStates(want map[string]string) {
	b.t.Helper()
	got := map[string]string{}
	for name := range want {
		namespace, err := b.api.CoreV1().Namespaces().Get(b.t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			got[name] = "gone"
			continue
		}
		must(b.t, err)
		got[name] = namespace.Labels["devloop.dev/state"]
		if namespace.DeletionTimestamp != nil {
			got[name] = "terminating"
		}
	}
	same(b.t, got, want)
}

func (b *fixture) awaitKept(want ...string) {
	testenv.Eventually(b.t, fmt.Sprint("the kept namespaces to be ", want), func() (err error) {
		b.locked(func() {
			if !slices.EqualFunc(b.kept, want, func(r api.Record, name string) bool { return r.Namespace == name }) {
				err = fmt.Errorf("they are %v", b.kept)
			}
		})
		return err
	})
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// TestNamespaces is one long test, because starting a cluster and removing a namespace each take seconds.
func TestNamespaces(t *testing.T) {
	t.Parallel()
	b, ctx := newFixture(t), t.Context()
	runCtx, endRun := context.WithCancel(ctx)
	defer endRun()
	run, updates, err := b.client.Run(runCtx, api.Run{})
	must(t, err)
	_, err = b.client.Begin(ctx, api.Begin{Run: run.ID, Test: "TestX", Profile: "broken"})
	refusal, _ := errors.AsType[*api.Problem](err)
	same(t, refusal, brokenProfile)

	start := func(test string) api.Grant { return b.begin(ctx, api.Begin{Run: run.ID, Test: test}) }
	failed, passed, stuck := start("TestScaleUp"), start("TestPasses"), start("TestStuck")
	stuckLate, running := start("TestStuckLate"), start("TestRuns")
	kubeconfig, err := clientcmd.LoadFromFile(passed.Kubeconfig)
	must(t, err)
	same(t, kubeconfig.Contexts[kubeconfig.CurrentContext].Namespace, passed.Namespace)
	_, err = b.api.CoreV1().ServiceAccounts(running.Namespace).Get(ctx, "default", metav1.GetOptions{})
	must(t, err)
	if _, err := api.Call[api.Record](ctx, b.client, api.PathScenarios+"/"+running.ID+api.PathRestart, struct{}{}); err == nil {
		t.Error("a scenario that is not alone restarted the operator")
	}
	b.create(passed.Namespace, `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w"}}`)
	b.create(stuck.Namespace, `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w","finalizers":["example.com/never"]}}`)
	b.create(stuckLate.Namespace, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c","finalizers":["example.com/late"]}}`)
	b.end(passed, api.End{Outcome: api.Passed, Timings: []api.Timing{{Name: "start-up", Seconds: 2}}})
	b.server.SetPaused(true)
	b.server.SetPaused(false)
	b.end(stuck, api.End{Outcome: api.Passed})
	b.end(stuckLate, api.End{Outcome: api.Skipped})
	samples, err := timing.Read(timing.Path(b.namespaces.StateDir))
	must(t, err)
	if len(samples) != 2 || samples[0].Title() != "passes" || samples[1].Title() != "passes: start-up" || samples[1].Commit != "abc" {
		t.Errorf("want the timings of the scenario that passed with no pause, got %+v", samples)
	}
	testEvidence(t, b, failed)

	// A test that is killed is abandoned, unless it was being debugged. Then it fails and is kept, even
	// beyond keep.max, because its run is still open.
	killedCtx, kill := context.WithCancel(ctx)
	defer kill()
	killed := b.begin(killedCtx, api.Begin{Run: run.ID, Test: "TestKilled"})
	debugged := b.begin(killedCtx, api.Begin{Run: run.ID, Test: "TestDebugged", Debugged: true})
	kill()
	outcomes, sawPause := map[string]api.Outcome{}, false
	for update := range updates {
		sawPause = sawPause || update.Paused
		if update.Scenario != nil {
			outcomes[update.Scenario.Scenario] = update.Scenario.Outcome
		}
		if outcomes["killed"] != "" && outcomes["debugged"] != "" {
			break
		}
	}
	same(t, outcomes, map[string]api.Outcome{
		"scale-up": api.Failed, "passes": api.Passed, "stuck": api.Passed, "stuck-late": api.Skipped,
		"runs": "", "killed": api.Abandoned, "debugged": api.Failed,
	})
	same(t, sawPause, true)
	b.awaitKept(debugged.Namespace, failed.Namespace)
	endRun()
	testenv.Eventually(t, "the run to end", func() error {
		if busy, err := b.client.Busy(ctx); err != nil || !slices.Equal(busy, []string{running.Namespace}) {
			return errors.Join(err, fmt.Errorf("busy: %v", busy))
		}
		return nil
	})

	next, updates, err := b.client.Run(ctx, api.Run{Keep: api.KeepAll})
	must(t, err)
	latest := b.begin(ctx, api.Begin{Run: next.ID, Test: "TestLatest"})
	b.end(latest, api.End{Outcome: api.Passed})
	var notices string
	for update := range updates {
		notices += update.Notice
		if update.Scenario != nil && update.Scenario.Kept {
			break
		}
	}
	wantText(t, notices, "removing the oldest kept namespace, "+failed.Namespace, debugged.Namespace, "keep.max is 1")
	reasons, err := b.client.Drain(ctx)
	must(t, err)
	wantText(t, strings.Join(reasons, "\n"), "Widget/w waits for the finalizer example.com/never", "ConfigMap/c waits for the finalizer example.com/late")
	b.wantStates(map[string]string{
		passed.Namespace: "gone", killed.Namespace: "gone", failed.Namespace: "gone", debugged.Namespace: "gone",
		stuck.Namespace: "running", stuckLate.Namespace: "terminating", running.Namespace: "running", latest.Namespace: "kept",
	})
	failures, err := evidence.List(b.namespaces.StateDir)
	must(t, err)
	same(t, len(failures), 2)

	// The next loop finds what is kept, and removes what this one leaves.
	b.server.Close()
	b.SetKept(nil)
	b.serve()
	b.awaitKept(latest.Namespace)
	b.server.Reap()
	must(t, b.api.CoreV1().Namespaces().Delete(ctx, latest.Namespace, metav1.DeleteOptions{}))
	b.awaitKept()
	left, err := b.namespaces.Remove(ctx, true, api.Record{Namespace: stuck.Namespace}, api.Record{Namespace: stuckLate.Namespace})
	must(t, err)
	same(t, left, map[string]string{})
	_, err = b.client.Drain(ctx)
	must(t, err)
	b.wantStates(map[string]string{stuck.Namespace: "gone", stuckLate.Namespace: "gone", running.Namespace: "gone"})
	bystanders, err := b.api.Resource(object(t, `{"apiVersion":"example.com/v1","kind":"Widget"}`).GroupVersionKind(), "default")
	must(t, err)
	_, err = bystanders.Get(ctx, "bystander", metav1.GetOptions{})
	must(t, err)
	testParallel(t, b)
}

func testParallel(t *testing.T, b *fixture) {
	ctx := t.Context()
	run, _, err := b.client.Run(ctx, api.Run{Parallel: 1})
	must(t, err)
	first, next := b.begin(ctx, api.Begin{Run: run.ID, Test: "TestFirst"}), make(chan api.Grant)
	go func() {
		grant, _ := b.client.Begin(ctx, api.Begin{Run: run.ID, Test: "TestSecond"})
		next <- grant
	}()
	// The loop is asked for a profile while the run is full, and other runs do not have to wait.
	_, err = b.client.Begin(ctx, api.Begin{Run: run.ID, Test: "TestX", Profile: "broken"})
	wantText(t, fmt.Sprint(err), brokenProfile.Message)
	b.end(b.begin(ctx, api.Begin{Test: "TestByHand"}), api.End{Outcome: api.Passed})

	full := time.Now()
	b.end(first, api.End{Outcome: api.Passed})
	if second := b.end(<-next, api.End{Outcome: api.Passed}); second.Began.Before(full) {
		t.Error("the second scenario began beside the first")
	}
}

func testEvidence(t *testing.T, b *fixture, g api.Grant) {
	ctx, ns := t.Context(), g.Namespace
	for _, text := range []string{
		`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"s"},"stringData":{"password":"` + password + `"}}`,
		`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c"},"data":{"url":"db://me:` + password + `@db","size":"1","yaml":"a\n---\nb\n"}}`,
		`{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w"},"status":{"conditions":[{"type":"Ready","status":"False","message":"no disk"}]}}`,
		`{"apiVersion":"v1","kind":"Event","metadata":{"name":"e"},"involvedObject":{"kind":"Widget","name":"w","namespace":"` + ns + `"},"type":"Warning","reason":"Refused","message":"` + password + `"}`,
		`{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":"mine","labels":{"for":"` + ns + `"}}}`,
	} {
		b.create(ns, text)
	}
	b.locked(func() { b.log = []string{"login in " + ns + " with " + password, "something elsewhere"} })
	_, err := api.Call[api.Record](ctx, b.client, api.PathScenarios+"/"+g.ID+api.PathEvidence, api.End{Outcome: api.Failed, Output: "so far"})
	must(t, err)
	must(t, b.api.CoreV1().Secrets(ns).Delete(ctx, "s", metav1.DeleteOptions{}))
	b.end(g, api.End{Outcome: api.Failed})
	record := b.end(g, api.End{Outcome: api.Failed, Output: "all of it, " + password})
	same(t, record.Kept, true)

	sections, err := evidence.Sections(record)
	must(t, err)
	all := fmt.Sprint(sections)
	wantText(t, all, "all of it, [redacted]", "login in "+ns+" with [redacted]", "Warning Refused Widget/w: [redacted]", "Secret/s", "db://me:[redacted]@db",
		"Widget/w: Ready=False (no disk)", "ClusterRole/mine", "devloop.dev/build: 3f9a1c", "devloop.dev/scenario: scale-up", "devloop.dev/time")
	for _, unwanted := range []string{password, "Y29ycmVjdC1ob3JzZQ", "elsewhere", "bystander", "cluster-admin", "Could not be read"} {
		if strings.Contains(all, unwanted) {
			t.Errorf("the evidence has %q:\n%s", unwanted, all)
		}
	}

	_, err = b.api.CoreV1().ConfigMaps(ns).Patch(ctx, "c", types.MergePatchType, []byte(`{"data":{"size":"2","url":null}}`), metav1.PatchOptions{})
	must(t, err)
	b.create(ns, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"later"}}`)
	changed, err := b.namespaces.Reader().Changes(ctx, record)
	must(t, err)
	same(t, changed, []string{"changed ConfigMap/c: data.size, data.url", "created ConfigMap/later", "deleted Secret/s"})
}

func TestARunIsBusyWhileAScenarioWaits(t *testing.T) {
	r := &run{id: "run", open: true}
	g := newRegistry(newSignal(t.Context()), nil)
	g.runs[r.id] = r
	_, leave, err := g.join(r.id)
	must(t, err)
	leave()
	same(t, r.unsent, []api.RunUpdate{{Busy: true}, {}})
}

func TestWhenAScenarioIsForgotten(t *testing.T) {
	now, old := time.Now(), time.Now().Add(-2*retention)
	const reap = 5
	for name, c := range map[string]struct {
		progress                 progress
		runOpen, needed, expired bool
	}{
		"running":                   {progress: progress{abandonedAt: notAbandoned}, needed: true},
		"ending again":              {progress: progress{ended: old, ending: true, abandonedAt: notAbandoned}, needed: true},
		"just ended":                {progress: progress{ended: now, abandonedAt: notAbandoned}},
		"ended long ago":            {progress: progress{ended: old, abandonedAt: notAbandoned}, expired: true},
		"ended in an open run":      {progress: progress{ended: old, abandonedAt: notAbandoned}, runOpen: true},
		"abandoned in an open run":  {progress: progress{ended: old, abandonedAt: reap - 1}, runOpen: true, needed: true},
		"abandoned before the reap": {progress: progress{ended: now, abandonedAt: reap - 1}, expired: true},
		"abandoned after the reap":  {progress: progress{ended: old, abandonedAt: reap}},
	} {
		needed, expired := c.progress.needsNamespace(c.runOpen), c.progress.expired(c.runOpen, reap)
		if needed != c.needed || expired != c.expired {
			t.Errorf("%s: needsNamespace = %v, expired = %v; want %v, %v", name, needed, expired, c.needed, c.expired)
		}
	}
}
