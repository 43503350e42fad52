package testrun

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/namespace"
)

// stepTimeout limits the work for one request. That work is not cancelled with the request, so that
// a test which is killed in the middle leaves nothing half done.
const stepTimeout = time.Minute

// scenario is one test. It owns the test's record, and decides its outcome.
type scenario struct {
	server *Server
	run    *run
	// trial is nil outside a sweep or a stress. injector injects its fault, and records the writes.
	trial    *trial
	injector *injector
	request  api.Begin
	// state is the loop's state when the scenario began.
	state    State
	id, name string
	grant    api.Grant
	began    time.Time
	// crashMark is the time from which the operator's crashes count against the scenario.
	crashMark time.Time
	// connected ends when the test's stream has closed and the scenario has ended.
	connected context.Context
	turn      *turn
	usage     *usage
	faults    *faults
	// sandbox is nil for a scenario that runs in the loop's cluster.
	sandbox Sandbox
	// yielded is set once a scenario has begun within this one.
	yielded atomic.Bool
	// settles is set once the test has waited for the operator to settle, and needsAlone once it has asked to run alone.
	settles, needsAlone atomic.Bool
	// progress is guarded by registry.mu.
	progress progress

	// mu allows one request about the scenario at a time, and guards the rest.
	mu     sync.Mutex
	record api.Record
	// ending is the result of checking the end state, in a trial.
	ending api.Ending
	// checkpointed is set once the state before a delete has been taken, or could not be.
	checkpointed bool
	// crashesChecked is set once the operator's crashes have been counted, and crashed if there were any.
	crashesChecked, crashed bool
}

// beginScenario registers a scenario. It creates its namespace, unless it runs within outer. The caller must end it.
func (s *Server) beginScenario(connected context.Context, r *run, t *turn, outer *scenario, request api.Begin) (*scenario, error) {
	sandbox, err := s.sandboxFor(t.life, outer, request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.life, stepTimeout)
	defer cancel()
	_, number, variant := request.SplitRun()
	top, _, _ := strings.Cut(request.Test, "/")
	name := api.ScenarioName(top) + variant + request.Test[len(top):]
	if request.Name != "" {
		name = request.Name + variant
	}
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
		sc := &scenario{
			server: s, run: r, trial: r.trials.get(number), request: request, state: state, id: id, name: name, began: time.Now(), crashMark: mark,
			connected: connected, turn: t, grant: api.Grant{ID: id, Namespace: id, Pods: state.Pods, Images: state.Images, Stale: staleText(state)},
		}
		sc.usage = &usage{given: id, since: sc.began}
		if outer != nil {
			sc.usage, sc.grant.Namespace, sc.grant.Kubeconfig = outer.usage.within(), outer.grant.Namespace, outer.grant.Kubeconfig
		}
		sc.faults = &faults{life: s.life, loop: s.Loop, tap: s.Tap, changes: s.changes}
		sc.injector = &injector{faults: sc.faults, trial: sc.trial, tracer: newTracer(sc.usage.scope)}
		if sandbox != nil {
			sc.sandbox, sc.faults.tap, sc.grant.Namespace = sandbox, sandbox, ""
		}
		record := api.Record{
			ID: id, Run: r.id, Trial: number, Test: request.Test, Dir: request.Dir, Scenario: name, Namespace: sc.grant.Namespace,
			Build: state.Build, Began: sc.began, Variant: variant, Timeout: request.Timeout, Setup: request.Setup, Within: request.Within,
		}
		sc.record = record
		// Register the scenario before its namespace exists, so that no reap takes the namespace for unused.
		if s.cleaner.has(id) || !s.registry.reserve(sc) {
			continue
		}
		var err error
		if outer == nil && sandbox != nil {
			sc.grant.Kubeconfig, sc.grant.Env = sandbox.Bind(id)
		} else if outer == nil {
			err = sc.createNamespace(ctx, record)
		}
		if err == nil {
			s.registry.announce(sc, record)
			return sc, nil
		}
		s.registry.unreserve(sc)
		if !apierrors.IsAlreadyExists(err) {
			message := fmt.Sprintf("cannot make a namespace for %s: %v; see `devloop status`", name, err)
			return nil, &api.Problem{Stage: api.StageCluster, Message: message}
		}
	}
}

func (sc *scenario) createNamespace(ctx context.Context, record api.Record) error {
	kubeconfig, version, err := sc.server.Cluster.Create(ctx, record, sc.state.Pods)
	if err != nil {
		return err
	}
	sc.grant.Kubeconfig = kubeconfig
	sc.usage.setVersion(version)
	sc.run.version.CompareAndSwap(0, version)
	sc.server.secrets.AddScenario(sc.id)
	sc.followSecrets(ctx, sc.id)
	return nil
}

// becomeAlone exchanges the scenario's hold for one that excludes the others. The wait outlasts the request, since
// the scenario would otherwise run on with no hold.
func (sc *scenario) becomeAlone(context.Context, struct{}) (none struct{}, err error) {
	sc.needsAlone.Store(true)
	if sc.request.Within != "" {
		sc.server.yieldSetups(sc.run, sc.request)
	}
	return none, sc.turn.take(Hold{Alone: true, Profile: sc.request.Profile})
}

// yieldSetups ends the turn of the Setup scenario that a request is within, and of those of the suite's other
// processes. One of those may get no spec, and would keep its hold while it waits for this one's specs.
func (s *Server) yieldSetups(r *run, inner api.Begin) {
	setups, _ := s.registry.filter(func(sc *scenario) bool {
		return sc.id == inner.Within || sc.request.Setup && sc.run == r && sc.request.Run == inner.Run && sc.request.Dir == inner.Dir
	})
	for _, sc := range setups {
		sc.yielded.Store(true)
		sc.turn.end()
	}
}

// requireAlone refuses an action that affects other scenarios, unless this one runs alone and has not ended.
func (sc *scenario) requireAlone(action string) (api.Record, error) {
	sc.needsAlone.Store(true)
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if !sc.turn.alone.Load() || sc.record.Outcome != "" {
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
	armed, err := newArmedFault(fault, sc.usage.scope, sc.server.Loop.State().Failpoints)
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
