package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestAPatchedProcessThatDies(t *testing.T) {
	patched, stock := wire.Status{Build: "patched", Origin: wire.Origin{Source: "code", Base: "base"}}, wire.Status{Build: "stock", Origin: wire.Origin{Source: "code"}}
	// run returns the events of a run, which ends if exit is set.
	run := func(n int, status wire.Status, line, exit string) []wire.Event {
		status.Run, status.State = n, wire.Running
		events := []wire.Event{{Run: n, Status: new(status)}, {Run: n, Line: line}}
		if exit != "" {
			status.State, status.Exit = wire.Exited, exit
			events = append(events, wire.Event{Run: n, Status: &status})
		}
		return events
	}
	panics, lives := run(1, patched, "panic: boom", "exit status 2"), run(3, stock, "Starting workers", "")
	for name, c := range map[string]struct {
		events []wire.Event
		// want has the result of await, the number of crashes, and the distrusted bases.
		want string
	}{
		"the stock binary lives":        {slices.Concat(panics, lives), "the patched build failed, 0, [base]"},
		"the patch's second run lives":  {slices.Concat(panics, run(2, patched, "Starting workers", ""), lives), "the patched build failed, 0, [base]"},
		"the stock binary dies too":     {slices.Concat(panics, run(2, stock, "panic: boom", "exit status 2"), lives), "the patched build failed, 1, []"},
		"a later save's binary lives":   {slices.Concat(panics, run(2, wire.Status{Build: "other", Origin: wire.Origin{Source: "edited"}}, "", "")), "the patched build failed, 0, []"},
		"a signal":                      {run(1, patched, "", "signal: segmentation fault"), "the patched build failed, 0, []"},
		"the end of a long trace":       {run(1, patched, "goroutine 9 [select]:", "exit status 2"), "the patched build failed, 0, []"},
		"it cannot be started":          {run(1, patched, "", "exec format error"), "the patched build failed, 0, []"},
		"a deliberate exit is no fault": {slices.Concat(run(1, patched, "Usage:", "exit status 2"), run(2, patched, "Usage:", "exit status 2")), "the operator crashed (exit status 2), 2, []"},
		"nor is a clean one":            {slices.Concat(run(1, patched, "", cleanExit), run(2, patched, "Starting workers", "")), "<nil>, 0, []"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var distrusted []string
				m := newMonitor(t.Context(), nil, &healthLog{}, checks{build: "patched"}, wire.Status{})
				m.crashes, m.distrust = &CrashLog{}, func(base string) { distrusted = append(distrusted, base) }
				// No run becomes ready merely by staying alive.
				m.checks.probe = func(context.Context) error { return errors.New("refused") }
				m.tasks.Go(func() { m.follow(slowly(m.life, c.events), nil) })
				err := m.await(t.Context())
				<-time.After(20 * time.Second)
				m.end()
				m.tasks.Wait()
				crashes, _ := m.crashes.List(t.Context())
				if got := fmt.Sprintf("%v, %d, %v", err, len(crashes), distrusted); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}
