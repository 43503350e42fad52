package keep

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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/testenv"
	"github.com/devloop-k8s/devloop/internal/timing"
)

const (
	widgets = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"widgets.example.com"},
		"spec":{"group":"example.com","scope":"Namespaced","names":{"plural":"widgets","kind":"Widget"},
		"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`
	password = "correct-horse"
)

var brokenProfile = &Refusal{Stage: "operator", Message: "it crashed", Output: "panic: boom"}

// bed is a real cluster and a server, with itself in the place of the loop.
type bed struct {
	t          *testing.T
	namespaces *Cluster
	api        *api
	server     *Server
	client     *Client

	mu      sync.Mutex
	log     []string
	notices []string
	kept    []Record
}

func (b *bed) Hold(_ context.Context, h Hold) (func(), error) {
	if h.Profile != "" {
		return nil, brokenProfile
	}
	return func() {}, nil
}

func (b *bed) Restart(context.Context) error { return nil }

func (b *bed) Switch(context.Context, string) error { return nil }

func (b *bed) State() State { return State{Build: "3f9a1c", Pods: true, Max: 1} }

func (b *bed) locked(use func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	use()
}

func (b *bed) Log(time.Time) (lines []string) {
	b.locked(func() { lines = b.log })
	return lines
}

func (b *bed) Notice(text string) { b.locked(func() { b.notices = append(b.notices, text) }) }

func (b *bed) SetKept(kept []Record) { b.locked(func() { b.kept = kept }) }

func newBed(t *testing.T) *bed {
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
		_, _, err := cluster.Delete(context.Background(), o)
		must(t, err)
	})
	must(t, c.Ensure(t.Context()))
	b := &bed{t: t, namespaces: &Cluster{StateDir: o.StateDir, Kubeconfig: c.Info().Kubeconfig, Checkout: o.CheckoutID}}
	b.api, err = b.namespaces.connect()
	must(t, err)
	b.create("", widgets)
	b.create("default", `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"bystander"}}`)
	b.serve()
	return b
}

func (b *bed) serve() {
	// The socket's path must be short.
	dir, err := os.MkdirTemp("", "keep")
	must(b.t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	must(b.t, err)
	server := NewServer(Options{Loop: b, Cluster: b.namespaces, Patience: time.Second, Revision: func(context.Context) git.Revision { return git.Revision{Commit: "abc"} }})
	mux := http.NewServeMux()
	server.Register(mux)
	go func() { _ = http.Serve(listener, mux) }()
	b.t.Cleanup(func() {
		server.Close()
		must(b.t, errors.Join(listener.Close(), os.RemoveAll(dir)))
	})
	b.server, b.client = server, NewClient(listener.Addr().String())
}

func (b *bed) create(namespace, text string) {
	o := object(b.t, text)
	testenv.Eventually(b.t, "the creation of "+title(o), func() error {
		resource, err := b.api.Resource(o.GroupVersionKind(), namespace)
		if err == nil {
			_, err = resource.Create(b.t.Context(), o, metav1.CreateOptions{})
		}
		return err
	})
}

func (b *bed) begin(ctx context.Context, begin Begin) Grant {
	grant, err := b.client.Begin(ctx, begin)
	must(b.t, err)
	return grant
}

func (b *bed) end(g Grant, end End) Record {
	record, err := b.client.End(b.t.Context(), g.ID, end)
	must(b.t, err)
	return record
}

// wantStates takes, for each namespace, its state label, or "terminating" or "gone".
func (b *bed) wantStates(want map[string]string) {
	b.t.Helper()
	got := map[string]string{}
	for name := range want {
		namespace, err := b.api.CoreV1().Namespaces().Get(b.t.Context(), name, metav1.GetOptions{})
		if got[name] = "gone"; apierrors.IsNotFound(err) {
			continue
		}
		must(b.t, err)
		if got[name] = namespace.Labels[labelState]; namespace.DeletionTimestamp != nil {
			got[name] = "terminating"
		}
	}
	same(b.t, got, want)
}

func (b *bed) awaitKept(want ...string) {
	testenv.Eventually(b.t, fmt.Sprint("the kept namespaces to be ", want), func() (err error) {
		b.locked(func() {
			if !slices.EqualFunc(b.kept, want, func(r Record, name string) bool { return r.Namespace == name }) {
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

// TestNamespaces is one story, since a cluster and each wait for a namespace to go take seconds.
func TestNamespaces(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	runCtx, endRun := context.WithCancel(ctx)
	defer endRun()
	run, updates, err := b.client.Run(runCtx, Run{})
	must(t, err)
	_, err = b.client.Begin(ctx, Begin{Run: run.ID, Test: "TestX", Profile: "broken"})
	refusal, _ := errors.AsType[*Refusal](err)
	same(t, refusal, brokenProfile)

	start := func(test string) Grant { return b.begin(ctx, Begin{Run: run.ID, Test: test}) }
	failed, passed, stuck, stuckLate, running := start("TestScaleUp"), start("TestPasses"), start("TestStuck"), start("TestStuckLate"), start("TestRuns")
	kubeconfig, err := clientcmd.LoadFromFile(passed.Kubeconfig)
	must(t, err)
	same(t, kubeconfig.Contexts[kubeconfig.CurrentContext].Namespace, passed.Namespace)
	_, err = b.api.CoreV1().ServiceAccounts(running.Namespace).Get(ctx, "default", metav1.GetOptions{})
	must(t, err)
	if _, err := call[Record](ctx, b.client, PathScenarios+"/"+running.ID+PathRestart, nil); err == nil {
		t.Error("a scenario that is not alone restarted the operator")
	}
	b.create(passed.Namespace, `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w"}}`)
	b.create(stuck.Namespace, `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w","finalizers":["example.com/never"]}}`)
	b.create(stuckLate.Namespace, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c","finalizers":["example.com/late"]}}`)
	b.end(passed, End{Outcome: Passed, Timings: []Timing{{"start-up", 2}}})
	b.server.SetPaused(true)
	b.server.SetPaused(false)
	b.end(stuck, End{Outcome: Passed})
	b.end(stuckLate, End{Outcome: Skipped})
	samples, err := timing.Read(timing.Path(b.namespaces.StateDir))
	must(t, err)
	if len(samples) != 2 || samples[0].Title() != "passes" || samples[1].Title() != "passes: start-up" || samples[1].Commit != "abc" {
		t.Errorf("want the timings of the scenario that passed with no pause, got %+v", samples)
	}
	testEvidence(t, b, failed)

	// A test that is killed is abandoned, unless it was being debugged. That one takes the cap's one
	// place, but not from a run that is open.
	killedCtx, kill := context.WithCancel(ctx)
	defer kill()
	killed := b.begin(killedCtx, Begin{Run: run.ID, Test: "TestKilled"})
	debugged := b.begin(killedCtx, Begin{Run: run.ID, Test: "TestDebugged", Debugged: true})
	kill()
	outcomes, sawPause := map[string]Outcome{}, false
	for update := range updates {
		if sawPause = sawPause || update.Paused; update.Scenario != nil {
			outcomes[update.Scenario.Scenario] = update.Scenario.Outcome
		}
		if outcomes["killed"] != "" && outcomes["debugged"] != "" {
			break
		}
	}
	same(t, outcomes, map[string]Outcome{"scale-up": Failed, "passes": Passed, "stuck": Passed, "stuck-late": Skipped, "runs": "", "killed": Abandoned, "debugged": Failed})
	same(t, sawPause, true)
	b.awaitKept(debugged.Namespace, failed.Namespace)
	endRun()
	testenv.Eventually(t, "the run to end", func() error {
		if busy, err := b.client.Busy(ctx); err != nil || !slices.Equal(busy, []string{running.Namespace}) {
			return errors.Join(err, fmt.Errorf("busy: %v", busy))
		}
		return nil
	})

	next, updates, err := b.client.Run(ctx, Run{Keep: KeepAll})
	must(t, err)
	latest := b.begin(ctx, Begin{Run: next.ID, Test: "TestLatest"})
	b.end(latest, End{Outcome: Passed})
	var notices string
	for update := range updates {
		if notices += update.Notice; update.Scenario != nil && update.Scenario.Kept {
			break
		}
	}
	wantText(t, notices, "removing the oldest kept namespace, "+failed.Namespace, debugged.Namespace, "keep.max is 1")
	reasons, err := b.client.Drain(ctx)
	must(t, err)
	wantText(t, strings.Join(reasons, "\n"), "Widget/w waits for the finalizer example.com/never", "ConfigMap/c waits for the finalizer example.com/late")
	b.wantStates(map[string]string{
		passed.Namespace: "gone", killed.Namespace: "gone", failed.Namespace: "gone", debugged.Namespace: "gone",
		stuck.Namespace: stateRunning, stuckLate.Namespace: "terminating", running.Namespace: stateRunning, latest.Namespace: stateKept,
	})
	failures, err := List(b.namespaces.StateDir)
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
	left, err := b.namespaces.Remove(ctx, true, Record{Namespace: stuck.Namespace}, Record{Namespace: stuckLate.Namespace})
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

func testParallel(t *testing.T, b *bed) {
	ctx := t.Context()
	run, _, err := b.client.Run(ctx, Run{Parallel: 1})
	must(t, err)
	first, next := b.begin(ctx, Begin{Run: run.ID, Test: "TestFirst"}), make(chan Grant)
	go func() {
		grant, _ := b.client.Begin(ctx, Begin{Run: run.ID, Test: "TestSecond"})
		next <- grant
	}()
	// The loop is asked for a profile while the run is full, and other runs are not held up.
	_, err = b.client.Begin(ctx, Begin{Run: run.ID, Test: "TestX", Profile: "broken"})
	wantText(t, fmt.Sprint(err), brokenProfile.Message)
	b.end(b.begin(ctx, Begin{Test: "TestByHand"}), End{Outcome: Passed})

	full := time.Now()
	b.end(first, End{Outcome: Passed})
	if second := b.end(<-next, End{Outcome: Passed}); second.Began.Before(full) {
		t.Error("the second scenario began beside the first")
	}
}

func testEvidence(t *testing.T, b *bed, g Grant) {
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
	_, err := call[Record](ctx, b.client, PathScenarios+"/"+g.ID+PathEvidence, End{Outcome: Failed, Output: "so far"})
	must(t, err)
	must(t, b.api.CoreV1().Secrets(ns).Delete(ctx, "s", metav1.DeleteOptions{}))
	b.end(g, End{Outcome: Failed})
	record := b.end(g, End{Outcome: Failed, Output: "all of it, " + password})
	same(t, record.Kept, true)

	sections, err := Sections(record)
	must(t, err)
	all := fmt.Sprint(sections)
	wantText(t, all, "all of it, [redacted]", "login in "+ns+" with [redacted]", "Warning Refused Widget/w: [redacted]", "Secret/s", "db://me:[redacted]@db",
		"Widget/w: Ready=False (no disk)", "ClusterRole/mine", labelBuild+": 3f9a1c", labelScenario+": scale-up", labelTime)
	for _, unwanted := range []string{password, "Y29ycmVjdC1ob3JzZQ", "elsewhere", "bystander", "cluster-admin", "Could not be read"} {
		if strings.Contains(all, unwanted) {
			t.Errorf("the evidence has %q:\n%s", unwanted, all)
		}
	}

	_, err = b.api.CoreV1().ConfigMaps(ns).Patch(ctx, "c", types.MergePatchType, []byte(`{"data":{"size":"2","url":null}}`), metav1.PatchOptions{})
	must(t, err)
	b.create(ns, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"later"}}`)
	changed, err := b.namespaces.Changes(ctx, record)
	must(t, err)
	same(t, changed, []string{"changed ConfigMap/c: data.size, data.url", "created ConfigMap/later", "deleted Secret/s"})
}

func TestARunHearsOfScenariosThatWait(t *testing.T) {
	r := &run{id: "run", open: true}
	s := &Server{changed: make(chan struct{}), runs: map[string]*run{r.id: r}}
	_, leave, err := s.join(r.id)
	must(t, err)
	leave()
	same(t, r.updates, []RunUpdate{{Busy: true}, {}})
}
