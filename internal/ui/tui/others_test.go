package tui

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

func TestRunOfAnotherTerminal(t *testing.T) {
	onScreen(t, func(s *screen) {
		show := func(runs ...api.RunStatus) { s.set(func(status *api.Status) { status.Runs = runs }) }
		now := time.Now()
		create := api.ScenarioStatus{Scenario: "create", Began: now, Namespaces: []string{"create-x7k2"}}
		run := api.RunStatus{PID: os.Getpid() + 1, Began: now, Total: 3, Running: []api.ScenarioStatus{create}}
		show(run)
		s.press("2")
		s.pass(2 * time.Second)
		s.shows("in another terminal: 0 of 3 done", "now: create", "running  2.2s  in another terminal create-x7k2")
		s.press("enter")
		s.shows("in the terminal that started it")
		s.asked()

		create.Outcome, create.Seconds = api.Passed, 2
		run.Passed, run.Failed, run.Running = 1, 1, []api.ScenarioStatus{{Scenario: "scale-down", Began: now}}
		run.Ended = []api.ScenarioStatus{create, {Scenario: "scale-up/size=1", Began: now, Outcome: api.Failed}}
		show(run)
		s.shows("✓ create", "✗ scale-up", "2 of 3 done, 1 failed", "now: scale-down")

		show()
		s.pass(2 * recordDelay)
		s.shows("✓ create", "✗ scale-up", "· scale-down", "✗1")
		s.hides("now:")

		s.press("f")
		s.asked("run scale-up")
		show(api.RunStatus{PID: os.Getpid(), Total: 1, Running: []api.ScenarioStatus{{Scenario: "scale-up", Began: time.Now()}}})
		s.shows("0 of 1 done")
		s.hides("in another terminal:", "now:")
	})
}

func TestManyLongNames(t *testing.T) {
	onScreen(t, func(s *screen) {
		var all []scenario.Scenario
		for i := range 300 {
			name := fmt.Sprintf("widgets-%sin-the-middle-%shandles-case-%d", strings.Repeat("when-a-", 8), strings.Repeat("and-so-", 8), i)
			all = append(all, scenario.Scenario{ID: name, Name: name})
		}
		s.press("2")
		s.m.scenarios.merge(all, []string{all[1].ID})
		s.shows("handles-case-0 ", "handles-case-1 failed", "handles-case-12 ", "middle")
		s.press("G")
		s.shows("handles-case-298 ")
	})
}

func TestFailureLeadsWithTheReconcileErrorAndKeepsItsColours(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.press("2 t")
		s.end(scenario.Result{
			ID: "create", Status: scenario.Failed, Kept: true, Namespace: "shop", KeptNamespaces: []string{"shop", "depot"},
			ReconcileError: &api.ReconcileError{Message: "no disk", Count: 7},
			Output:         "\x1b[38;5;9mnot\x1b[1m ready " + strings.Repeat("at all ", 20) + "\x1b[2J",
		})
		s.shows("FAIL    create (0.00s)\n     the operator kept failing: no disk (7 times)\n", "| not ready at all", `\x1b[2J`, "namespace: shop", "namespace: depot")
		s.hides("[38;5;9m")
		if frame := s.m.View().Content; strings.Count(frame, "38;5;9") < 2 {
			s.t.Errorf("the colour is not on each row of the wrapped line: %q", frame)
		}
		s.press("/ not space ready enter")
		s.hides("no match")
		s.press("esc")
		s.shows("the operator kept failing: no disk")
	})
}
