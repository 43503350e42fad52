package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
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
			if s.t.Failed() {
				s.saveEvidence()
			}
		case <-ctx.Done():
			if !errors.Is(context.Cause(ctx), context.Canceled) {
				s.saveEvidence()
			}
		}
	}()

	s.t.Cleanup(func() {
		s.t.Helper()
		var problems []string
		if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, errJoinedHasEnded) && !s.t.Failed() {
			problems = append(problems, s.note("%v", cause))
		}
		cancel()
		<-watched
		// Error comes last and only once, because Ginkgo's does not return.
		if problems := s.finish(problems); len(problems) > 0 {
			s.t.Error(strings.Join(problems, "\n"))
		}
	})
}

// finish gives up the hold. It takes the reasons that the test has yet to fail for, and adds the loop's.
func (s *Scenario) finish(problems []string) []string {
	s.t.Helper()
	if s.hold == nil {
		return problems
	}
	defer s.hold.close()
	if panicking() {
		s.note("the test panicked")
	}
	result := outcomeOf(s.t)
	if len(problems) > 0 || result == failed {
		result = failed
		s.saveEvidence()
	}
	if s.hold.joined {
		for _, f := range s.faults {
			f.withdraw()
		}
		return problems
	}
	answer, err := s.report(pathEnd, result)
	if err != nil {
		problems = append(problems, fmt.Sprintf("report the scenario's end: %v", err))
	}
	if answer.Kept {
		s.t.Log("kept namespace " + s.Namespace + "; look at it with `devloop inspect`")
	}
	if answer.Evidence != "" {
		s.t.Log("evidence: " + answer.Evidence)
	}
	return append(problems, answer.Unmet...)
}

// outcomeOf returns the test's outcome so far. It notices a panic only if called on the panicking goroutine.
func outcomeOf(t TestingT) outcome {
	switch {
	case t.Failed() || panicking():
		return failed
	case t.Skipped():
		return skipped
	}
	return passed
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
	return call(ctx, s.hold, path, request)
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
	line := s.note(format, args...)
	s.saveEvidence()
	s.t.Fatal(line)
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
