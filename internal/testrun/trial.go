package testrun

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

// trial is one pass of a sweep or a stress through its scenarios.
type trial struct {
	api.Trial
	// group is nil for a trial that runs alone.
	group *group
}

// trials holds the open trials of a run by their numbers. The zero value is ready to use.
type trials struct {
	mu   sync.Mutex
	open map[int]*trial
	// latest is the latest group. A run has one at a time.
	latest *group
}

func (all *trials) add(s *Server, request api.Trial) {
	all.mu.Lock()
	defer all.mu.Unlock()
	t := &trial{Trial: request}
	if request.Group.Size > 1 {
		if all.latest == nil || all.latest.Group != request.Group {
			all.latest = newGroup(s, request.Group)
		}
		t.group = all.latest
	}
	if all.open == nil {
		all.open = map[int]*trial{}
	}
	all.open[t.Number] = t
}

// get returns nil if no open trial has the number.
func (all *trials) get(number int) *trial {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.open[number]
}

func (all *trials) remove(number int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.open, number)
}

// used reports whether the run has ever had a trial.
func (all *trials) used() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.open != nil
}

// startTrial opens a trial, unless its faults could not be armed.
func (s *Server) startTrial(ctx context.Context, r *run, request api.Trial) (none struct{}, err error) {
	if point := request.Faults.At; point != nil {
		if err := point.Check(); err != nil {
			return none, fmt.Errorf("%s is not a point of a sweep: %w", point, err)
		}
	}
	if request.Number < 1 {
		err = fmt.Errorf("trials are counted from 1, not from %d", request.Number)
	} else if !s.sandboxed() {
		// Writes fails if the tap is off.
		_, err = s.Tap.Writes(ctx, time.Now())
	} else if request.Faults != (api.RunFaults{Delays: request.Faults.Delays}) {
		err = errNoSweep
	}
	if err == nil {
		r.trials.add(s, request)
	}
	return none, err
}

// trialEndings closes a trial, and returns how its scenarios ended, in the order in which they began.
func (s *Server) trialEndings(_ context.Context, r *run, number int) (endings []api.Ending, err error) {
	t := r.trials.get(number)
	if t == nil {
		return nil, errRunEnded
	}
	r.trials.remove(number)
	if t.group != nil {
		t.group.leave(number)
	}
	scenarios, _ := s.registry.filter(func(sc *scenario) bool { return sc.trial == t })
	// A package may have unit tests beside those that start an API server.
	delayed := slices.ContainsFunc(scenarios, func(sc *scenario) bool { return sc.sandbox == nil || sc.sandbox.Started() })
	for _, sc := range scenarios {
		record, ending, _ := sc.result()
		if record.Outcome == api.Passed && !delayed {
			return nil, fmt.Errorf("nothing was delayed: %w", ErrUntapped)
		}
		ending.Record = record
		if sc.underTrial() || record.Outcome == api.Failed {
			endings = append(endings, ending)
		}
	}
	slices.SortFunc(endings, func(a, b api.Ending) int { return a.Began.Compare(b.Began) })
	return endings, nil
}

// subject returns a digest of what a run's trials are tried on.
func (s *Server) subject(context.Context, *run, struct{}) (string, error) {
	state := s.Loop.State()
	return s.Cluster.Reader().Digest(state.Mode + " " + state.Release())
}

// underTrial reports whether the scenario gets a trial's faults.
func (sc *scenario) underTrial() bool {
	return sc.trial != nil && !sc.request.Setup && !sc.request.Needed
}

// closeTrial records what the trial did, once its faults are disarmed. The caller holds sc.mu.
func (sc *scenario) closeTrial() {
	if !sc.underTrial() {
		return
	}
	sc.injector.giveUp()
	sc.recordInjection()
	result, e := sc.injector.result(), &sc.ending
	e.Overtaken, e.Impossible = result.overtaken, result.impossible
	e.Alone = sc.request.Alone || sc.needsAlone.Load()
	if !sc.trial.Faults.Trace {
		for _, step := range result.steps {
			e.Timed = append(e.Timed, api.Step{Point: step.Point, Seconds: step.Seconds})
		}
		return
	}
	e.Workers = 1
	e.Errors = errorKinds(sc)
	// A test's Settle would never return while another scenario's reconcile waits at a write.
	if !sc.settles.Load() {
		ctx, cancel := context.WithTimeout(sc.server.life, stepTimeout)
		defer cancel()
		e.Workers = sc.server.Tap.Workers(ctx, sc.began)
	}
}

// recordInjection adds the trial's fault to the record, if it has been injected. The record is stored on a kept namespace and
// in the evidence, so its texts are redacted here. The caller holds sc.mu.
func (sc *scenario) recordInjection() {
	injected := sc.injector.result().injected
	if injected == nil {
		return
	}
	secrets := sc.server.secrets.Known(sc.usage.ofProcess())
	sc.record.Reached, sc.record.Injected = true, &api.Injected{
		Point: secrets.Name(injected.Point), Text: secrets.Name(injected.Text), Replay: secrets.Name(injected.Replay), Time: injected.Time,
	}
}
