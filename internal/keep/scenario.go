package keep

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/devloop-k8s/devloop/internal/golog"
	"github.com/devloop-k8s/devloop/internal/timing"
)

// stepTimeout bounds the work for one request. That work outlives the request, so that a test
// which is killed in the middle of it leaves nothing half done.
const stepTimeout = time.Minute

type scenario struct {
	begin Begin
	run   *run
	state State

	// These are guarded by Server.mu. ended is zero while it runs, and concluding is set while an
	// End is at work. abandonedAt is Server.reaps at the moment it was abandoned, or -1.
	ended       time.Time
	concluding  bool
	abandonedAt int
	faults      faults

	// work orders the requests about it, and guards the rest. It is taken before the server's locks.
	work    sync.Mutex
	record  Record
	secrets *redactor
}

// busy reports whether a scenario may yet need its namespace. The caller holds s.mu.
func (s *Server) busy(sc *scenario) bool {
	return sc.ended.IsZero() || sc.concluding || sc.abandonedAt >= 0 && sc.run.open
}

func (s *Server) begin(r *run, begin Begin) (*scenario, Grant, error) {
	ctx, cancel := context.WithTimeout(s.life, stepTimeout)
	defer cancel()
	state, name := s.Loop.State(), ScenarioName(begin.Test)
	for {
		namespace := namespaceName(name)
		record := Record{ID: namespace, Run: r.id, Test: begin.Test, Dir: begin.Dir, Scenario: name, Namespace: namespace, Build: state.Build, Began: time.Now(), Timeout: begin.Timeout}
		sc := &scenario{begin: begin, run: r, state: state, abandonedAt: -1, record: record, secrets: newRedactor(namespace)}
		// It is known before it exists, so that no reaping takes it for abandoned.
		s.mu.Lock()
		_, removing := s.removing[namespace]
		taken := removing || s.scenarios[namespace] != nil
		if !taken {
			s.scenarios[namespace] = sc
		}
		s.mu.Unlock()
		if taken {
			continue
		}
		kubeconfig, err := s.Cluster.create(ctx, record, state.Pods)
		s.mu.Lock()
		if err == nil {
			s.active++
			s.tell(r, RunUpdate{Scenario: &record})
		} else {
			delete(s.scenarios, namespace)
		}
		s.mu.Unlock()
		if err == nil {
			return sc, Grant{ID: namespace, Namespace: namespace, Kubeconfig: kubeconfig, Pods: state.Pods, Images: state.Images}, nil
		} else if !apierrors.IsAlreadyExists(err) {
			return nil, Grant{}, &Refusal{Stage: "cluster", Message: fmt.Sprintf("cannot make a namespace for %s: %v; see `devloop status`", name, err)}
		}
	}
}

// disconnected ends a scenario whose stream has closed, unless that has been done.
func (s *Server) disconnected(sc *scenario) {
	s.end(sc, End{Outcome: Abandoned})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active--
}

// requireAlone refuses an action that others would feel, and any once the scenario has ended.
func (sc *scenario) requireAlone(action string) (Record, error) {
	sc.work.Lock()
	defer sc.work.Unlock()
	if !sc.begin.Alone || sc.record.Outcome != "" {
		return sc.record, fmt.Errorf("only a scenario that is running alone may %s, since others would be disturbed", action)
	}
	return sc.record, nil
}

func (s *Server) restart(ctx context.Context, sc *scenario) (Record, error) {
	record, err := sc.requireAlone("restart the operator")
	if err != nil {
		return record, err
	}
	return record, s.Loop.Restart(ctx)
}

func (s *Server) switchVersion(ctx context.Context, sc *scenario, to Switch) (Record, error) {
	if record, err := sc.requireAlone("switch the operator's version"); err != nil {
		return record, err
	}
	err := s.Loop.Switch(ctx, to.Version)
	// A failure's evidence should name the build that it happened on.
	sc.work.Lock()
	defer sc.work.Unlock()
	sc.record.Build = s.Loop.State().Build
	return sc.record, err
}

// evidence saves the evidence of a scenario that has failed but not ended.
func (s *Server) evidence(sc *scenario, end End) (Record, error) {
	sc.work.Lock()
	defer sc.work.Unlock()
	if sc.record.Outcome == "" && sc.record.Evidence == "" {
		sc.record.Seconds = time.Since(sc.record.Began).Seconds()
	}
	err := s.saveEvidence(sc, end.Output)
	return sc.record, err
}

// verdict is the outcome of a scenario that had the outcome was, if any, and is now said to have another.
func verdict(was, said Outcome, debugged, hasEvidence bool) Outcome {
	switch {
	case was == Failed, said == Failed:
		return Failed
	case was == Passed, was == Skipped:
		return was
	case said == Abandoned && (debugged || hasEvidence):
		return Failed
	}
	return said
}

func (s *Server) end(sc *scenario, end End) Record {
	sc.work.Lock()
	defer sc.work.Unlock()
	end = s.closeFaults(sc, s.judgeEndState(sc, end))
	r, was := &sc.record, sc.record.Outcome
	outcome := verdict(was, end.Outcome, sc.begin.Debugged, r.Evidence != "")
	if outcome == was && (end.Outcome != Failed || end.Output == "") {
		return *r
	}
	s.mu.Lock()
	sc.concluding = true
	disturbed := s.paused || s.resumed.After(r.Began) || sc.run.faults != nil
	s.mu.Unlock()
	if r.Outcome = outcome; was == "" {
		r.Seconds = time.Since(r.Began).Seconds()
	}
	if len(end.Timings) > 0 {
		r.Timings = end.Timings
	}
	if outcome == Failed {
		if err := s.saveEvidence(sc, end.Output); err != nil {
			s.notice(err.Error())
		}
	}
	if (was == "" || was == Abandoned) && outcome != Abandoned {
		s.keepOrRemove(sc)
	}
	if outcome == Passed && !disturbed && !sc.begin.Debugged {
		s.recordTimings(sc)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if sc.ended, sc.concluding, sc.abandonedAt = time.Now(), false, -1; outcome == Abandoned {
		sc.abandonedAt = s.reaps
	}
	s.tell(sc.run, RunUpdate{Scenario: new(*r)})
	s.broadcast()
	return *r
}

// keepOrRemove keeps an ended scenario's namespace, or queues it for removal.
func (s *Server) keepOrRemove(sc *scenario) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), stepTimeout)
	defer cancel()
	r := &sc.record
	if r.Kept = sc.run.policy == KeepAll || sc.run.policy == KeepFailed && r.Outcome == Failed; !r.Kept {
		s.mu.Lock()
		s.enqueue(r.Namespace)
		s.mu.Unlock()
	} else if err := s.Cluster.mark(ctx, *r, stateKept); err != nil {
		r.Kept = false
		s.notice(fmt.Sprintf("cannot keep the namespace of %s: %v", r.Scenario, err))
	}
	if r.Evidence != "" {
		if err := updateSummary(*r, sc.secrets); err != nil {
			s.notice(fmt.Sprintf("cannot complete the evidence of %s: %v", r.Scenario, err))
		}
	}
	if r.Kept || r.Evidence != "" {
		s.applyCap(ctx, sc.run)
		_, _ = s.refreshKept(ctx)
	}
}

// saveEvidence saves everything the first time, and afterwards only a newer output.
func (s *Server) saveEvidence(sc *scenario, output string) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), stepTimeout)
	defer cancel()
	r := &sc.record
	if r.Evidence == "" {
		snapshot := s.Cluster.snapshot(ctx, r.Namespace, sc.secrets, true)
		snapshot.writes = s.timeline(ctx, r.Namespace, r.Began)
		summary := Summary{Record: *r, Provider: sc.state.Provider, Mode: sc.state.Mode, Profile: sc.begin.Profile, Revision: sc.run.revision()}
		r.Evidence, err = writeEvidence(s.Cluster.StateDir, summary, snapshot, golog.About(r.Namespace, s.Loop.Log(r.Began)), output)
	} else if output != "" {
		// The Secrets that it knew of before are still redacted if this fails.
		_ = s.Cluster.learnSecrets(ctx, r.Namespace, sc.secrets)
		err = replaceOutput(*r, sc.secrets, output)
	}
	if err != nil {
		return fmt.Errorf("cannot save the evidence of %s: %w", r.Scenario, err)
	}
	return nil
}

func (s *Server) recordTimings(sc *scenario) {
	sample := func(kind timing.Kind, name string, seconds float64) timing.Sample {
		return timing.Sample{
			Series: timing.Series{Kind: kind, Scenario: sc.record.Scenario, Name: name, Provider: sc.state.Provider, Mode: sc.state.Mode},
			Time:   time.Now(), Seconds: seconds, Revision: sc.run.revision(),
		}
	}
	samples := []timing.Sample{sample(timing.Scenario, "", sc.record.Seconds)}
	for _, t := range sc.record.Timings {
		samples = append(samples, sample(timing.Named, t.Name, t.Seconds))
	}
	if err := timing.Append(timing.Path(s.Cluster.StateDir), samples...); err != nil {
		s.notice("cannot record timings: " + err.Error())
	}
}
