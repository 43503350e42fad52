package e2e

import (
	"context"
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

// TestingT is what a scenario needs of a test. A *testing.T has it, and so do Ginkgo's GinkgoT() and GinkgoTB().
type TestingT interface {
	Cleanup(func())
	Error(args ...any)
	Failed() bool
	Fatal(args ...any)
	Helper()
	Log(args ...any)
	Name() string
	Skip(args ...any)
	Skipped() bool
}

// A Scenario is a test's view of the cluster. Methods that return no error end the test on failure,
// as t.Fatal does, so call them from the test's own goroutine.
type Scenario struct {
	// Namespace is the name of the scenario's own namespace.
	Namespace string
	// Client reads from the API server, with no cache. Objects, keys and lists that name no namespace get the
	// scenario's. Use it for whatever the helpers lack, and for writes that should be refused.
	Client client.Client
	// Config is for making other clients. Their writes, like Client's, wait while the operator is paused.
	Config *rest.Config

	t        TestingT
	ctx      context.Context
	settings settings
	clock    *clock
	cluster  *cluster
	hold     *hold // Nil after Connect.
	// saveEvidence has the loop save the evidence, once. Every caller waits until that is done. It does nothing
	// after Connect, or if `devloop test` began the scenario.
	saveEvidence func()

	mu      sync.Mutex
	output  strings.Builder
	timings []timing
	faults  []*Fault
}

// New makes t parallel, waits for its turn, and returns its scenario. It fails the test if no loop
// is running, and never uses the user's kubeconfig.
//
// After a save, New waits for the running scenarios to end and for the reload. The test fails if the
// build fails, if the operator crashes or panics meanwhile, or if it is older than the code on disk, as while a
// new build waits for a debugger to detach. Go's test cache does not keep the test's result.
//
// Call New once, in a test or in its subtests but not in both. The subtests of a test that calls New must not be
// parallel. In a Ginkgo spec, call [Join] instead.
func New(t *testing.T, options ...Option) *Scenario {
	t.Helper()
	s := prepare(t, options)
	if processScenario() != "" {
		s.fatalf("e2e.New would wait for the process that runs it, which is a scenario itself: " +
			"call e2e.Join instead, or list this package under `scenarios` with `go`, not `command`")
	}
	s.check(registerTest(s))
	parallel(t)
	s.check(s.takeTurn(""))
	s.setUp(nil)
	return s
}

// Connect returns a scenario in an existing namespace of any cluster, such as envtest's, and needs no loop. It
// does not make t parallel, removes nothing and saves no evidence. Go's test cache does not keep the test's
// result.
//
// The caller creates and removes the namespace. For golden files its name must occur nowhere else, so do not use
// "default". [Scenario.Golden] only waits for a match, and redacts only the Secrets that the namespace has at
// that moment: values of 8 or more bytes, plain, in base64 or in a URL.
//
// [Scenario.Settle] waits for the controller-runtime managers that run in the test's own process, as under envtest.
// No other helper calls it, except [Scenario.WithoutRestarts].
//
//	Expect(k8sClient.Create(ctx, db)).To(Succeed())
//	e2e.Connect(GinkgoT(), cfg, db.Namespace).Settle()
//
// These need a loop, and fail the test: [Alone], [Profile], [StartOn], [Scenario.SwitchTo],
// [Scenario.RestartOperator], [Scenario.Image], [Scenario.Metric] and every [Fault].
func Connect(t TestingT, config *rest.Config, namespace string, options ...Option) *Scenario {
	t.Helper()
	s := prepare(t, options)
	switch {
	case config == nil || namespace == "":
		s.fatalf("e2e.Connect needs a rest.Config and the name of a namespace")
	case s.settings.alone || s.settings.profile != "":
		s.fatalf("e2e.Alone and e2e.Profile need a loop: use e2e.New instead of e2e.Connect")
	case s.settings.namespace != "":
		s.fatalf("e2e.Connect takes its namespace as an argument: leave out e2e.InNamespace")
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

func prepare(t TestingT, options []Option) *Scenario {
	t.Helper()
	preventCaching()
	s := &Scenario{t: t, clock: newClock(time.Now), saveEvidence: func() {}}
	var err error
	s.settings, err = resolve(options)
	s.check(err)
	// If the version is Previous and none is named, skip now rather than after waiting for a turn.
	s.versionName(s.settings.version)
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

// Time runs step, logs how long it took, and records that for `devloop timings`. Paused time does not count.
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

// RestartOperator replaces the operator's process and returns when the new one is ready. The old
// process gets its pod's grace period. Several operators are all restarted. The scenario must run [Alone].
func (s *Scenario) RestartOperator() {
	s.t.Helper()
	if !s.settings.alone {
		s.fatalf("RestartOperator would disturb other scenarios: pass e2e.Alone() to e2e.New or e2e.Join")
	}
	ctx, cancel := s.waitContext()
	defer cancel()
	if _, err := call(ctx, s.hold, pathRestart, end{}); err != nil {
		s.fatalf("restart the operator: %v", err)
	}
}

// parallel calls t.Parallel, unless the test has done so already. Package testing reveals that only by a panic.
func parallel(t *testing.T) {
	defer func() {
		if r := recover(); r != nil && !strings.Contains(fmt.Sprint(r), "called multiple times") {
			panic(r)
		}
	}()
	t.Parallel()
}
