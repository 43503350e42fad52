package keep

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/tap"
)

// faults is what has been armed for one scenario. It is guarded by Server.mu.
type faults struct {
	// closed is set at the scenario's end, after which nothing more acts.
	closed  bool
	disarms []func()
	// traps are those that the scenario has armed itself, by their ID.
	traps []*trap
	// tracer and reached are for the faults of its run.
	tracer  *tracer
	reached bool
	// crashes counts those decided on, and down those that the operator has yet to come back
	// from. back is when it last did, and broken the reason if it could not.
	crashes, down int
	back          time.Time
	broken        error
}

// checkFaults refuses a trial whose faults could not be armed.
func (s *Server) checkFaults(ctx context.Context, f *RunFaults) error {
	if f == nil {
		return nil
	}
	if f.CrashAt != nil {
		if err := f.CrashAt.check(); err != nil {
			return fmt.Errorf("%s is no crash point: %w", f.CrashAt, err)
		}
	}
	if s.Tap == nil {
		return tap.ErrOff
	}
	_, err := s.Tap.Writes(ctx, time.Now())
	return err
}

// armRun arms the faults of a scenario's run, if it has any.
func (s *Server) armRun(ctx context.Context, sc *scenario, namespace string) error {
	wanted, f := sc.run.faults, &sc.faults
	if wanted == nil {
		return nil
	}
	armed := tap.Faults{Delays: wanted.Delays}
	if wanted.CrashAt != nil || wanted.Trace {
		s.mu.Lock()
		f.tracer = newTracer(namespace)
		s.mu.Unlock()
		armed.AtWrite = func(moment tap.Moment, w tap.Write) bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			p, isStep := f.tracer.see(moment, w)
			if !isStep || f.reached || wanted.CrashAt == nil || p != *wanted.CrashAt {
				return false
			}
			f.reached = s.goDown(f)
			return f.reached
		}
	}
	return s.arm(ctx, sc, armed)
}

// arm puts faults in force until the scenario's end, and sees to the restart after a crash.
func (s *Server) arm(ctx context.Context, sc *scenario, armed tap.Faults) error {
	if s.Tap == nil {
		return tap.ErrOff
	}
	f := &sc.faults
	armed.Crashed = func(err error) { go s.comeBack(f, err) }
	disarm, err := s.Tap.Arm(ctx, armed)
	if err != nil {
		return err
	}
	s.mu.Lock()
	closed := f.closed
	f.disarms = append(f.disarms, disarm)
	s.mu.Unlock()
	if closed {
		disarm()
		return errEnded
	}
	return nil
}

// goDown decides on a crash, unless the scenario has ended. It comes before the kill, so that the
// scenario's writes are held in time. The caller holds s.mu.
func (s *Server) goDown(f *faults) bool {
	if f.closed {
		return false
	}
	f.crashes++
	f.down++
	s.broadcast()
	return true
}

// comeBack restarts a crashed operator. The scenario's end waits for it.
func (s *Server) comeBack(f *faults, killErr error) {
	s.mu.Lock()
	crashes := f.crashes
	s.mu.Unlock()
	var err error
	if killErr != nil {
		err = fmt.Errorf("the operator could not be crashed: %w", killErr)
	} else if err = s.Loop.Restart(s.life); err != nil {
		err = fmt.Errorf("the operator did not come back from its crash: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A start that the next crash has cut short is no failure.
	if err != nil && (killErr != nil || f.crashes == crashes) {
		f.broken = err
	}
	f.down, f.back = f.down-1, time.Now()
	s.broadcast()
}

// awaitBack returns once the operator is running, and tells whether it has been down since a time.
func (s *Server) awaitBack(ctx context.Context, sc *scenario, since time.Time) (answer FaultState, err error) {
	f := &sc.faults
	if !s.await(ctx, func() bool {
		answer.WasDown, err = f.back.After(since), f.broken
		return f.down == 0
	}) {
		return answer, errStopping
	}
	return answer, err
}

// closeFaults disarms an ending scenario, waits for the operator, and fails the scenario if a
// fault did not do its work. The caller holds sc.work.
func (s *Server) closeFaults(sc *scenario, end End) End {
	f := &sc.faults
	s.mu.Lock()
	closed, armed := f.closed, len(f.disarms) > 0
	s.mu.Unlock()
	if closed {
		return end
	}
	if armed {
		// The test may have seen the effect of a write that the tap has yet to tell of.
		ctx, cancel := context.WithTimeout(s.life, stepTimeout)
		_, _ = s.Tap.Writes(ctx, time.Now())
		cancel()
	}
	s.mu.Lock()
	f.closed = true
	disarms := f.disarms
	s.mu.Unlock()
	for _, disarm := range disarms {
		disarm()
	}
	s.await(s.life, func() bool { return f.down == 0 })

	s.mu.Lock()
	defer s.mu.Unlock()
	r := &sc.record
	if r.Reached = f.reached; f.tracer != nil && sc.run.faults.Trace {
		r.Steps = slices.Clone(f.tracer.steps)
	}
	if end.Outcome != Passed && end.Outcome != Failed {
		return end
	}
	if f.broken != nil {
		r.Unmet = append(r.Unmet, f.broken.Error())
	}
	for _, t := range f.traps {
		if t.hits == 0 && (t.terms == nil || !t.terms.Random() || t.reached == 0) {
			r.Unmet = append(r.Unmet, t.missed())
		}
	}
	if len(r.Unmet) > 0 {
		end.Outcome, end.Output = Failed, end.Output+strings.Join(r.Unmet, "\n")+"\n"
	}
	return end
}
