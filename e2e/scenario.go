// Package e2e is for end-to-end tests of a Kubernetes operator that devloop runs.
//
// A scenario is a plain Go test. [New] gives it a namespace of its own, which is removed if the
// test passes and kept, with evidence, if it fails:
//
//	func TestReady(t *testing.T) {
//		s := e2e.New(t, e2e.Scheme(v1.AddToScheme))
//		db := &v1.Database{ObjectMeta: metav1.ObjectMeta{Name: "db"}}
//		s.Apply(db)
//		s.WaitCondition(db, "Ready", metav1.ConditionTrue)
//		s.Golden("testdata/ready.yaml")
//	}
//
// Run it with `devloop test`, or with `go test` while `devloop up` runs. [Connect] offers the same
// helpers on any other cluster, such as envtest's.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Scenario is a test's view of the cluster. Methods that return no error end the test on failure,
// as t.Fatal does, so call them from the test's own goroutine.
type Scenario struct {
	// Namespace is the scenario's own.
	Namespace string
	// Client reads from the API server, with no cache. Objects, keys and lists that name no
	// namespace get the scenario's.
	Client client.Client
	// Config is for making other clients. Like Client, they wait while the operator is paused.
	Config *rest.Config

	t        testing.TB
	ctx      context.Context
	settings settings
	clock    *clock
	cluster  *cluster
	hold     *hold // Nil after Connect.

	evidence sync.Once
	mu       sync.Mutex
	output   strings.Builder
	timings  []timing
}

// New makes t parallel, waits for its turn, and returns its scenario. It fails the test if no loop
// is running, and never uses the user's kubeconfig.
//
// A test that calls New can have no subtest that calls New or t.Parallel.
func New(t *testing.T, options ...Option) *Scenario {
	t.Helper()
	s := prepare(t, options)
	if os.Getenv(envRun) != "" && os.Getenv(envNamespace) != "" {
		s.fatalf("e2e.New would wait for the command that runs it, which is a scenario itself: list this package under `scenarios` with `go`, not `command`")
	}
	s.check(claimLeaf(t))
	parallel(t)

	dir, err := os.Getwd()
	s.check(err)
	socket, err := findSocket(dir)
	s.check(err)
	// Not t.Context, which ends before the test's clean-up.
	ctx, lost := context.WithCancelCause(context.Background())
	t.Cleanup(func() { lost(nil) })
	h, paused, err := takeHold(ctx, socket, begin{
		Run: os.Getenv(envRun), Test: t.Name(), Dir: dir,
		Alone: s.settings.alone, Profile: s.settings.profile, Debugged: debugged(), Timeout: s.settings.timeout.String(),
	})
	s.check(err)
	s.hold, s.Namespace = h, h.grant.Namespace
	s.clock.setPaused(paused)
	go func() {
		h.follow(s.clock.setPaused)
		lost(errors.New("the loop has stopped"))
	}()
	s.start(ctx)

	if s.settings.needsPods && !h.grant.Pods {
		s.skip("needs pods, and this cluster runs none; use `devloop up --cluster kind`")
	}
	s.cluster, err = sharedCluster(h.grant.Kubeconfig)
	s.check(err)
	s.check(s.makeClients())
	if s.settings.version != Working {
		s.SwitchTo(s.settings.version)
	}
	return s
}

// Connect returns a scenario in an existing namespace of any cluster, and needs no loop. It does
// not make t parallel, removes nothing and saves no evidence.
func Connect(t testing.TB, config *rest.Config, namespace string, options ...Option) *Scenario {
	t.Helper()
	s := prepare(t, options)
	switch {
	case config == nil || namespace == "":
		s.fatalf("e2e.Connect needs a rest.Config and the name of a namespace")
	case s.settings.alone || s.settings.profile != "":
		s.fatalf("e2e.Alone and e2e.Profile need a loop: use e2e.New instead of e2e.Connect")
	}
	s.Namespace = namespace
	s.start(context.Background())
	var err error
	s.cluster, err = newCluster(config)
	s.check(err)
	s.check(s.makeClients())
	if s.settings.needsPods {
		var nodes corev1.NodeList
		s.check(s.Client.List(s.ctx, &nodes, client.Limit(1)))
		if len(nodes.Items) == 0 {
			s.skip("needs pods, and this cluster has no nodes")
		}
	}
	return s
}

func prepare(t testing.TB, options []Option) *Scenario {
	t.Helper()
	s := &Scenario{t: t, clock: newClock(time.Now)}
	var err error
	s.settings, err = resolve(options)
	s.check(err)
	// Skipped now, if it has to be, rather than after waiting for its turn.
	s.name(s.settings.version)
	for _, name := range s.settings.needsEnv {
		if os.Getenv(name) == "" {
			s.skip("needs the environment variable " + name)
		}
	}
	return s
}

// Context ends when the scenario times out or the loop stops. Unlike t.Context, it lasts through
// the test's t.Cleanup functions.
func (s *Scenario) Context() context.Context { return s.ctx }

// Time runs step and records how long it took, pauses aside, for `devloop timings`.
func (s *Scenario) Time(name string, step func()) time.Duration {
	s.t.Helper()
	start := s.clock.elapsed()
	step()
	took := s.clock.elapsed() - start
	s.mu.Lock()
	s.timings = append(s.timings, timing{Name: name, Seconds: took.Seconds()})
	s.mu.Unlock()
	s.t.Log(s.note("timing %s: %.3fs", name, took.Seconds()))
	return took
}

// RestartOperator replaces the operator's process and returns when the new one is ready. The
// scenario must run [Alone].
func (s *Scenario) RestartOperator() {
	s.t.Helper()
	if !s.settings.alone {
		s.fatalf("RestartOperator would disturb other scenarios: pass e2e.Alone() to e2e.New")
	}
	ctx, cancel := s.waitContext()
	defer cancel()
	if _, err := s.hold.call(ctx, pathRestart, end{}); err != nil {
		s.fatalf("restart the operator: %v", err)
	}
}

// leaves holds the names of the running tests that have called New.
var leaves = struct {
	sync.Mutex
	names map[string]bool
}{names: map[string]bool{}}

// claimLeaf refuses a second scenario in one line of descent. The parent keeps its hold until its
// subtests end, so a subtest queued behind a scenario that runs alone would wait for ever.
func claimLeaf(t testing.TB) error {
	name := t.Name()
	leaves.Lock()
	defer leaves.Unlock()
	if leaves.names[name] {
		return errors.New("e2e.New was called twice in this test: call it once, or use a subtest for each scenario")
	}
	for other := range leaves.names {
		if strings.HasPrefix(name, other+"/") || strings.HasPrefix(other, name+"/") {
			return fmt.Errorf("both %s and its subtest %s call e2e.New: call it only in the subtests", min(name, other), max(name, other))
		}
	}
	leaves.names[name] = true
	t.Cleanup(func() {
		leaves.Lock()
		defer leaves.Unlock()
		delete(leaves.names, name)
	})
	return nil
}

// parallel is t.Parallel for a test that may have called it already, which package testing reveals
// only by a panic.
func parallel(t *testing.T) {
	defer func() {
		if r := recover(); r != nil && !strings.Contains(fmt.Sprint(r), "called multiple times") {
			panic(r)
		}
	}()
	t.Parallel()
}
