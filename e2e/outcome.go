package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

// loopTimeout bounds a call that reports to the loop.
const loopTimeout = 2 * time.Minute

// start starts the scenario's timeout, and registers the clean-up that ends the scenario. That clean-up is
// registered before any of the test's own, so it runs after them.
func (s *Scenario) start(parent context.Context) {
	s.t.Helper()
	timedOut := fmt.Errorf("the scenario timed out after %s (raise it with e2e.Timeout)", s.settings.timeout)
	ctx, cancel := s.clock.withTimeout(parent, s.settings.timeout, timedOut)
	s.ctx = ctx

	// Save evidence also for failures that bypass this package, such as a direct t.Fatal or the timeout.
	var returned <-chan struct{}
	if t, ok := s.t.(*testing.T); ok {
		// Context came in Go 1.24. Before that, only a write through the scenario's clients comes before the clean-up.
		if t, ok := any(t).(interface{ Context() context.Context }); ok {
			returned = t.Context().Done()
		}
	}
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-returned:
		case <-ctx.Done():
		}
		if cause := context.Cause(ctx); (cause != nil && !errors.Is(cause, context.Canceled)) || s.t.Failed() {
			s.saveEvidence()
		}
	}()

	s.t.Cleanup(func() {
		s.t.Helper()
		if cause := context.Cause(ctx); cause != nil && !s.t.Failed() {
			s.t.Error(s.note("%v", cause))
		}
		cancel()
		<-watched
		s.finish()
	})
}

func (s *Scenario) finish() {
	s.t.Helper()
	if s.hold == nil {
		return
	}
	defer s.hold.close()
	if panicking() {
		s.note("the test panicked")
	}
	answer, err := s.report(pathEnd, outcomeOf(s.t))
	if err != nil {
		s.t.Errorf("report the scenario's end: %v", err)
	}
	for _, text := range answer.Unmet {
		s.t.Error(text)
	}
	if answer.Kept {
		s.t.Logf("kept namespace %s; look at it with `devloop inspect`", s.Namespace)
	}
	if answer.Evidence != "" {
		s.t.Logf("evidence: %s", answer.Evidence)
	}
}

// outcomeOf returns the test's outcome so far. It notices a panic only if called on the panicking goroutine.
func outcomeOf(t testing.TB) outcome {
	switch {
	case t.Failed() || panicking():
		return failed
	case t.Skipped():
		return skipped
	}
	return passed
}

// saveEvidence has the loop save the evidence, once. Every caller waits until that is done.
func (s *Scenario) saveEvidence() {
	if s.hold == nil {
		return
	}
	s.evidence.Do(func() {
		// The error can be ignored: finish saves any missing evidence, and reports a loop that does not answer.
		_, _ = s.report(pathEvidence, failed)
	})
}

func (s *Scenario) report(path string, result outcome) (record, error) {
	ctx, cancel := s.clock.withTimeout(context.Background(), loopTimeout, fmt.Errorf("the loop did not answer in %s", loopTimeout))
	defer cancel()
	s.mu.Lock()
	request := end{Outcome: result, Output: s.output.String(), Timings: slices.Clone(s.timings)}
	s.mu.Unlock()
	if result == failed && os.Getenv(envRun) == "" {
		// Package testing offers no way to read a test's own log.
		request.Output += "What the test logged itself is where `go test` printed it; under `devloop test` it is saved here too.\n"
	}
	return s.hold.call(ctx, path, request)
}

// note adds a line to the output that goes into the evidence, and returns it.
func (s *Scenario) note(format string, args ...any) string {
	line := fmt.Sprintf(format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output.WriteString(line + "\n")
	return line
}

func (s *Scenario) fatalf(format string, args ...any) {
	s.t.Helper()
	s.t.Error(s.note(format, args...))
	s.saveEvidence()
	s.t.FailNow()
}

func (s *Scenario) check(err error) {
	s.t.Helper()
	if err != nil {
		s.fatalf("%v", err)
	}
}

// must ends the test if err is set, with what as the failed action. It replaces a cancellation by its cause,
// such as the timeout.
func (s *Scenario) must(what string, err error) {
	s.t.Helper()
	if errors.Is(err, context.Canceled) && s.ctx.Err() != nil {
		err = context.Cause(s.ctx)
	}
	if err != nil {
		s.fatalf("%s: %v", what, err)
	}
}

func (s *Scenario) skip(reason string) {
	s.t.Helper()
	s.settings.onSkip(reason)
	s.t.Skip(reason)
}
