package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

var errJoinedHasEnded = errors.New("the scenario that e2e.Join found has ended, or the loop has stopped: " +
	"call Join in each spec, or in a BeforeEach")

// Join returns the scenario that `devloop test` is running for this Ginkgo spec, Go test or `command`, with the
// same helpers as [New]. It does not make t parallel. Call it in a spec or a BeforeEach, as often as you like:
// what it returns in a BeforeAll lasts only for the first spec. With [Alone], it waits for other scenarios to end.
//
// The scenario's namespace is the one that devloop gave to the process, which all its specs share. Pass
// [InNamespace] if the test has its own. `devloop test` keeps the scenario's timeout, saves its evidence, and
// fails it for a fault that never fired. [Scenario.Time] only logs, and [Profile] fails the test.
//
// Where `devloop test` runs no such scenario, as under `ginkgo` or `go test`, Join takes one from the loop as New
// does, which later calls in that test and its subtests join. The suite's own clients must then use the loop's
// cluster too; see `devloop kubeconfig`. If no loop is running, Join skips the test.
func Join(t TestingT, options ...Option) *Scenario {
	t.Helper()
	running, outer := processScenario(), enclosingScenario(t)
	if outer != nil {
		running = outer.hold.grant.ID
	}
	if running != "" {
		options = append([]Option{Timeout(0)}, options...)
	}
	s := prepare(t, options)
	switch {
	case os.Getenv(envEnvtest) != "":
		s.fatalf("an envtest suite has no loop: use e2e.Connect instead of e2e.Join")
	case running == "":
		s.check(registerTest(s))
	case s.settings.profile != "":
		s.fatalf("e2e.Profile cannot change a scenario that has begun: use it with e2e.New, in a package without Ginkgo")
	case outer != nil:
		s.saveEvidence = outer.saveEvidence
	}
	err := s.takeTurn(running)
	// A loop that was killed leaves its socket's name behind.
	if os.Getenv(envRun) == "" && (errors.Is(err, errNoLoop) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)) {
		s.skip("needs devloop, and " + err.Error())
	}
	s.check(err)
	s.setUp(outer)
	return s
}

// processScenario returns the ID of the scenario that `devloop test` has begun for this whole process, if any.
func processScenario() string {
	if os.Getenv(envRun) == "" {
		return ""
	}
	return os.Getenv(envNamespace)
}

// takeTurn joins the scenario with the ID running, or begins one if that is empty, and then starts s.
func (s *Scenario) takeTurn(running string) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	socket, err := findSocket(dir)
	if err != nil {
		return err
	}
	// Not t.Context, which ends before the test's clean-up.
	ctx, lost := context.WithCancelCause(context.Background())
	s.t.Cleanup(func() { lost(nil) })
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	// `devloop test` watches its loop itself. Under a debugger, a breakpoint in the test would make a probe time
	// out.
	if os.Getenv(envRun) == "" && !debugged() {
		go watchLoop(waiting, socket, probeTimeout, lost)
	}
	request := begin{
		Run: os.Getenv(envRun), Test: s.t.Name(), Dir: dir,
		Alone: s.settings.alone, Profile: s.settings.profile, Debugged: debugged(), Timeout: s.settings.timeout.String(),
	}
	if isGinkgo(s.t) {
		words := strings.FieldsFunc(strings.ToLower(request.Test), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		request.Name = strings.Join(words, "-")
		if request.Test == "" {
			request.Test = "suite" // BeforeSuite has no text.
		}
	}
	h, paused, err := takeHold(ctx, socket, running, request)
	if err == nil && h.joined && s.settings.alone {
		_, err = call(ctx, h, pathAlone, end{})
	}
	if err != nil {
		return err
	}
	s.hold, s.Namespace = h, h.grant.Namespace
	s.clock.setPaused(paused)
	ended := errJoinedHasEnded
	if !h.joined {
		ended = errors.New("the loop has stopped")
		// The error can be ignored: finish saves any missing evidence, and reports a loop that does not answer.
		s.saveEvidence = sync.OnceFunc(func() { _, _ = s.report(pathEvidence, failed) })
	}
	go func() {
		h.follow(s.clock.setPaused)
		lost(ended)
	}()
	s.start(ctx)
	return nil
}

// setUp connects a scenario that has its turn to the cluster. outer is the one in this process that it has joined, or nil.
func (s *Scenario) setUp(outer *Scenario) {
	s.t.Helper()
	granted := s.hold.grant
	if granted.Stale != "" {
		s.t.Log(granted.Stale)
	}
	if s.settings.needsPods && !granted.Pods {
		s.skip("needs pods, and this cluster runs none; use `devloop up --cluster kind`")
	}
	// Under `devloop test`, KUBECONFIG leads to a proxy that tells the loop which namespaces the test writes to.
	kubeconfig := os.Getenv("KUBECONFIG")
	proxied := processScenario() != "" && defaultNamespaceIn(kubeconfig) == granted.Namespace
	if !proxied {
		kubeconfig = granted.Kubeconfig
	}
	var err error
	s.cluster, err = sharedCluster(kubeconfig)
	s.check(err)
	// Once the loop has been told of any namespace, it covers only those that it has been told of.
	cover := func(namespace string) {
		s.t.Helper()
		_, err := call(s.ctx, s.hold, pathUse, use{Namespace: namespace})
		s.must("use the namespace "+namespace, err)
	}
	if outer != nil {
		cover(outer.Namespace)
	}
	if own := s.settings.namespace; own != "" {
		_, err := s.cluster.core.Namespaces().Get(s.ctx, own, metav1.GetOptions{})
		s.must("e2e.InNamespace needs the test to have made its namespace in the cluster of `devloop kubeconfig`", err)
		s.Namespace = own
	}
	if s.settings.namespace != "" || s.hold.joined && !proxied {
		cover(s.Namespace)
	}
	s.check(s.makeClients())
	if s.settings.version != Working {
		s.SwitchTo(s.settings.version)
	}
}

// defaultNamespaceIn returns the namespace of a kubeconfig's current context. Only devloop's own files have a scenario's.
func defaultNamespaceIn(kubeconfig string) string {
	if file, err := clientcmd.LoadFromFile(kubeconfig); err == nil && file.Contexts[file.CurrentContext] != nil {
		return file.Contexts[file.CurrentContext].Namespace
	}
	return ""
}

func isGinkgo(t TestingT) bool {
	return strings.Contains(strings.ToLower(fmt.Sprintf("%T", t)), "ginkgo")
}

// runningTests holds the scenarios that this process has begun and not ended, by their tests' names.
var runningTests = struct {
	sync.Mutex
	byName map[string]*Scenario
}{byName: map[string]*Scenario{}}

// registerTest refuses a test if it, a parent or a subtest of it already has a scenario. A parent keeps its hold
// until its subtests end, so a subtest queued behind a scenario that runs alone would wait for ever.
func registerTest(s *Scenario) error {
	name := s.t.Name()
	runningTests.Lock()
	defer runningTests.Unlock()
	if runningTests.byName[name] != nil {
		return errors.New("e2e.New was called twice in this test: call it once, or use a subtest for each scenario")
	}
	for other := range runningTests.byName {
		if strings.HasPrefix(name, other+"/") || strings.HasPrefix(other, name+"/") {
			return fmt.Errorf("both %s and its subtest %s call e2e.New: call it only in the subtests", min(name, other), max(name, other))
		}
	}
	runningTests.byName[name] = s
	s.t.Cleanup(func() {
		runningTests.Lock()
		defer runningTests.Unlock()
		delete(runningTests.byName, name)
	})
	return nil
}

// enclosingScenario returns the scenario that this process has begun for t or a parent of it, or nil. A process
// runs one Ginkgo spec at a time, so a scenario that an earlier spec has left open is that of their container.
func enclosingScenario(t TestingT) *Scenario {
	runningTests.Lock()
	defer runningTests.Unlock()
	for name, s := range runningTests.byName {
		if (strings.HasPrefix(t.Name()+"/", name+"/") || isGinkgo(t) && isGinkgo(s.t)) && s.hold != nil {
			return s
		}
	}
	return nil
}
