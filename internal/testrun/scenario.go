package testrun

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
)

// stepTimeout limits the work for one request. That work is not cancelled with the request, so that
// a test which is killed in the middle leaves nothing half done.
const stepTimeout = time.Minute

// scenario is one test in its own namespace. It owns the test's record, and decides its outcome.
type scenario struct {
	server *Server
	run    *run
	// trial is the run's trial when the scenario began, or nil.
	trial   *api.Trial
	request api.Begin
	// state is the loop's state when the scenario began.
	state     State
	namespace string
	began     time.Time
	// crashMark is the time from which the operator's crashes count against the scenario.
	crashMark time.Time
	faults    *faults
	// progress is guarded by registry.mu.
	progress progress

	// mu allows one request about the scenario at a time, and guards the rest.
	mu     sync.Mutex
	record api.Record
	// ending is the result of checking the end state, in a trial.
	ending api.Ending
	// crashesChecked is set once the operator's crashes have been counted, and crashed if there were any.
	crashesChecked, crashed bool
}

// beginScenario registers a scenario and creates its namespace. The caller must call disconnect on it.
func (s *Server) beginScenario(r *run, request api.Begin) (*scenario, api.Grant, error) {
	ctx, cancel := context.WithTimeout(s.life, stepTimeout)
	defer cancel()
	_, variant := request.RunAndVariant()
	top, _, _ := strings.Cut(request.Test, "/")
	name := api.ScenarioName(top) + variant + request.Test[len(top):]
	state := s.Loop.State()
	if request.Run != "" {
		// The run's hold was granted when the operator matched the code on disk. Later saves do not count.
		state.Stale = ""
	}
	s.secrets.Follow(state.Namespaces...)
	mark := crashMark(ctx, s.Loop)
	// Try random names until one is free.
	for {
		id := namespace.NewName(name)
		record := api.Record{
			ID: id, Run: r.id, Test: request.Test, Dir: request.Dir, Scenario: name, Namespace: id,
			Build: state.Build, Began: time.Now(), Variant: variant, Timeout: request.Timeout,
		}
		sc := &scenario{
			server: s, run: r, trial: r.trial.Load(), request: request, state: state, namespace: id, began: record.Began, crashMark: mark,
			faults: &faults{life: s.life, loop: s.Loop, tap: s.Tap, changes: s.changes, tracer: newTracer(id)},
			record: record,
		}
		// Register the scenario before its namespace exists, so that no reap takes the namespace for unused.
		if s.cleaner.has(id) || !s.registry.reserve(sc) {
			continue
		}
		kubeconfig, err := s.Cluster.Create(ctx, record, state.Pods)
		if err == nil {
			s.registry.announce(sc, record)
			s.secrets.BeginScenario(ctx, id)
			return sc, api.Grant{ID: id, Namespace: id, Kubeconfig: kubeconfig, Pods: state.Pods, Images: state.Images, Stale: staleText(state)}, nil
		}
		s.registry.unreserve(sc)
		if !apierrors.IsAlreadyExists(err) {
			message := fmt.Sprintf("cannot make a namespace for %s: %v; see `devloop status`", name, err)
			return nil, api.Grant{}, &api.Problem{Stage: api.StageCluster, Message: message}
		}
	}
}

// disconnect is called when the test's stream has closed. A scenario with no outcome yet is abandoned.
func (sc *scenario) disconnect() {
	sc.end(api.End{Outcome: api.Abandoned})
	sc.server.secrets.EndScenario(sc.server.life, sc.namespace)
}

// evidenceScope selects the Secrets to hide in the scenario's evidence.
func (sc *scenario) evidenceScope() evidence.Scope {
	return evidence.Scope{Namespace: sc.namespace, Since: sc.began}
}

// comparedScope selects the Secrets to hide in its golden files and its end state.
func (sc *scenario) comparedScope() evidence.Scope {
	return evidence.Scope{Namespace: sc.namespace, Since: sc.began, Compared: true}
}

// requireAlone refuses an action that affects other scenarios, unless this one runs alone and has not ended.
func (sc *scenario) requireAlone(action string) (api.Record, error) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if !sc.request.Alone || sc.record.Outcome != "" {
		return sc.record, fmt.Errorf("only a scenario that is running alone may %s, since others would be disturbed", action)
	}
	return sc.record, nil
}

func (sc *scenario) restartOperator(ctx context.Context, _ struct{}) (api.Record, error) {
	record, err := sc.requireAlone("restart the operator")
	if err != nil {
		return record, err
	}
	return record, sc.server.Loop.Restart(ctx, "")
}

func (sc *scenario) switchVersion(ctx context.Context, to api.Switch) (api.Record, error) {
	if record, err := sc.requireAlone("switch the operator's version"); err != nil {
		return record, err
	}
	err := sc.server.Loop.Switch(ctx, to.Version)
	// The evidence of a later failure should name the build that was running then.
	sc.mu.Lock()
	defer sc.mu.Unlock()
	sc.record.Build = sc.server.Loop.State().Build
	return sc.record, err
}

func (sc *scenario) armFault(ctx context.Context, fault api.Fault) (api.FaultState, error) {
	if _, err := sc.requireAlone("arm a fault"); err != nil {
		return api.FaultState{}, err
	}
	armed, err := newArmedFault(fault, sc.namespace, sc.server.Loop.State().Failpoints)
	if err != nil {
		return api.FaultState{}, err
	}
	// A failpoint fires for any namespace, so the finalizers of earlier scenarios would use up its hits.
	if fault.Write == nil {
		if err := sc.server.cleaner.awaitFinalizers(ctx); err != nil {
			return api.FaultState{}, err
		}
	}
	return sc.faults.add(ctx, armed)
}
