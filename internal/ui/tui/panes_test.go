package tui

import (
	"errors"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

func (s *screen) step(e scenario.Event) {
	s.steps <- e
	s.pass(3 * batchTime)
}

// end finishes the run with these results.
func (s *screen) end(results ...scenario.Result) {
	for _, result := range results {
		result.Name = result.ID
		s.step(scenario.Event{Type: scenario.EventResult, Scenario: result.ID, Result: &result})
	}
	close(s.steps)
	s.pass(3 * batchTime)
}

func TestKeysChooseWhichScenariosRun(t *testing.T) {
	for keys, want := range map[string]string{
		"t":                         "run create",
		"down enter":                "run scale-up",
		"space down space t":        "run create scale-down",
		"space esc t":               "run scale-up",
		"/ scale enter a":           "run scale-up scale-down",
		"space D":                   "debug scale-up",
		"/ nothing enter t a esc t": "run create",
		"t down t":                  "run create",
	} {
		t.Run(keys, func(t *testing.T) {
			onScreen(t, func(s *screen) {
				s.press("2 " + keys)
				s.asked(want)
			})
		})
	}
}

func TestFailureOpensItsEvidence(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.press("tab a")
		s.step(scenario.Event{Type: scenario.EventRunning, Scenario: "create", Namespace: "create-x7k2"})
		s.pass(2 * time.Second)
		s.shows("running  2.1s  create-x7k2", "queued", "0 of 3 done")
		s.press("enter")
		s.step(scenario.Event{Type: scenario.EventOutput, Scenario: "create", Text: "live" + escapeSequence})
		s.shows(`live\x1b]0;owned`)
		s.press("esc")
		s.end(scenario.Result{ID: "create", Status: scenario.Passed},
			scenario.Result{ID: "scale-up", Status: scenario.Failed, Output: "want 3, got 2", Evidence: "/evidence/1", Kept: true, Namespace: "scale-up-x7k2"})
		s.shows("want 3, got 2")
		s.press("right")
		s.shows("events in /evidence/1")
		s.press("right / needle enter")
		s.shows("[A new kind]", "the needle")
		s.press("s")
		s.shows("no shell in scale-up-x7k2")
		s.press("esc")
		s.shows("✗1", "1 passed, 1 failed", "not run")
		s.press("f")
		s.asked("run create scale-up scale-down", "run scale-up")

		// A scenario stays failed until it has run and passed.
		s.end(scenario.Result{ID: "scale-up", Status: scenario.NotRun})
		s.shows("✗1", "in an earlier run")
		s.press("f c y f")
		s.end(scenario.Result{ID: "scale-up", Status: scenario.Passed, Namespace: "scale-up-b2c4"})
		s.asked("run scale-up", "run scale-up")
		s.hides("✗")
		s.press("enter right")
		s.shows("create things in scale-up-b2c4")
	})
}

func TestCorrectedResultCountsOnce(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.press("2 a")
		for _, status := range []scenario.Status{scenario.Passed, scenario.Failed} {
			s.step(scenario.Event{Type: scenario.EventResult, Scenario: "create", Result: &scenario.Result{ID: "create", Status: status}})
		}
		s.shows("✗ create", "1 of 3 done")
	})
}

func TestRunContinuesWhileTheScreenIsSuspended(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.press("2 t")
		// No message is handled meanwhile, as during a shell. A run that blocked would be a deadlock.
		for range 2 * backlogLines {
			s.steps <- scenario.Event{Type: scenario.EventOutput, Scenario: "create", Text: "line"}
		}
		s.steps <- scenario.Event{Type: scenario.EventResult, Scenario: "create", Result: &scenario.Result{ID: "create", Status: scenario.Passed}}
		s.end()
		s.shows("✓ create", "OK: 1 passed")
	})
}

func TestCancelAndQuitAskFirst(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.press("2 D")
		s.step(scenario.Event{Type: scenario.EventDebugger, Scenario: "create", Address: "127.0.0.1:2346"})
		s.press("q n c n")
		s.shows("attach a debugger to 127.0.0.1:2346")
		s.press("c y")
		s.shows("cancelled")
		if s.quit {
			s.t.Error("the screen quit")
		}
	})
}

func TestPinnedRunOncePerSave(t *testing.T) {
	onScreen(t, func(s *screen) {
		passed := scenario.Result{ID: "create", Status: scenario.Passed}
		s.press("2 w 1")
		s.reload(2, "a.go")
		s.asked("run create")
		// A save during the run is not lost.
		s.step(scenario.Event{Type: scenario.EventStarted, Round: 2})
		s.reload(3, "a.go")
		s.end(passed)
		s.asked("run create")
		s.end(passed)
		s.shows("Scenarios: ✓ OK: 1 passed")

		// A file that tests and operator share causes both an edit and a reload.
		s.edited()
		s.reload(4, "api.go")
		s.step(scenario.Event{Type: scenario.EventStarted, Round: 4})
		s.end(passed)
		s.asked("run create")

		// A save that had to wait for the debugger arrives in a round with no files.
		s.emit(api.Event{Type: api.EventRoundEnded, Round: &api.Round{Number: 5, Files: []string{"a.go"}, Outcome: api.RoundDeferred}})
		s.asked()
		s.emit(api.Event{Type: api.EventRoundEnded, Round: &api.Round{Number: 6, Outcome: api.RoundSucceeded}})
		s.end(passed)
		s.asked("run create")

		s.press("2 w")
		s.reload(7, "a.go")
		s.asked()
	})
}

func TestResources(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.set(func(s *api.Status) {
			s.Kept = []api.Kept{{Scenario: "scale-up", Namespace: "scale-up-x7k2", Evidence: "/evidence/1"}}
		})
		s.press("3")
		s.shows("1 kept", "kept from scale-up", "default/sample", `✗ Ready (Broken\x1b`)
		s.press("down x y enter")
		s.shows("name: sample")
		s.asked("list")
		s.press("esc w")
		s.shows("Appliance/sample in namespace default", "the operator's start", `too small\x1b`)
		s.press("esc up i")
		s.shows("events in /evidence/1")
		s.press("esc enter")
		s.shows("ConfigMap", "inner")
		s.press("v")
		s.shows("it happened")
		s.press("esc x")
		s.shows("Delete namespace scale-up-x7k2")
		s.calls = nil
		s.press("enter")
		s.asked()
		s.press("x y")
		s.shows("scale-up-x7k2 is deleted")
	})
}

func TestClusterIsPolledOnlyWhileVisible(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.pass(time.Minute)
		s.asked()
		s.press("3")
		s.refuse = errors.New("connection refused")
		s.pass(pollTime)
		s.shows("cannot be read: connection refused")
		s.asked("list", "list")
		s.press("1")
		s.pass(time.Minute)
		s.asked()
	})
}
