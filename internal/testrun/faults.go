package testrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// faults holds the faults of one scenario. It decides when they fire, and restarts the operator after each crash.
type faults struct {
	life    context.Context
	loop    Loop
	tap     tapped
	changes *signal

	mu sync.Mutex
	// closed is set when the scenario ends. No fault fires after that.
	closed  bool
	disarms []func()
	// armed holds the faults that the test armed itself. A fault's ID is its index.
	armed []*armedFault
	// crashes counts all crashes, and down those after which the operator has not restarted yet.
	crashes, down int
	// restarted is when the last restart finished. crashErr is set if a crash or a restart failed.
	restarted time.Time
	crashErr  error
}

// add arms a fault for the test. It replaces any earlier fault on the same failpoint.
func (f *faults) add(ctx context.Context, a *armedFault) (api.FaultState, error) {
	var hooks tap.Faults
	if a.Write != nil {
		hooks.AtWrite = func(moment api.Moment, w tap.Write) tap.Reaction {
			f.mu.Lock()
			defer f.mu.Unlock()
			return crashIf(a.atWrite(moment, w) && f.fire(a))
		}
	} else {
		hooks.Failpoints = []string{a.Failpoint}
		hooks.AtFailpoint = func(string) (*wire.Action, tap.Reaction) {
			action, crash := f.atFailpoint(a)
			return action, crashIf(crash)
		}
	}
	if err := f.install(ctx, hooks); err != nil {
		return api.FaultState{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, earlier := range f.armed {
		if a.Write == nil && earlier.Failpoint == a.Failpoint {
			earlier.off = true
		}
	}
	f.armed = append(f.armed, a)
	return api.FaultState{ID: len(f.armed) - 1}, nil
}

func crashIf(crash bool) tap.Reaction {
	if crash {
		return tap.Crash
	}
	return tap.Proceed
}

// install gives hooks to the tap until the scenario ends.
func (f *faults) install(ctx context.Context, hooks tap.Faults) error {
	hooks.Crashed = func(operator string, err error) { go restart([]*faults{f}, operator, err) }
	disarm, err := f.tap.Arm(ctx, hooks)
	if err != nil {
		return err
	}
	f.mu.Lock()
	closed := f.closed
	f.disarms = append(f.disarms, disarm)
	f.mu.Unlock()
	if closed {
		disarm()
		return errors.New("cannot arm a fault, because the scenario has ended")
	}
	return nil
}

// atFailpoint decides what the operator does when it reaches a's failpoint.
func (f *faults) atFailpoint(a *armedFault) (action *wire.Action, crash bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.off || f.closed {
		return nil, false
	}
	a.reached++
	if a.terms == nil {
		return nil, f.fire(a)
	}
	action = a.terms.Next()
	if action != nil || a.terms.Idle() {
		a.hits++
		f.changes.broadcast()
	}
	return action, false
}

// fire reports whether a crashes the operator now. Each fault does so only once. The caller holds f.mu.
func (f *faults) fire(a *armedFault) bool {
	if a.off || !f.beginCrash() {
		return false
	}
	a.off, a.hits = true, 1
	return true
}

// beginCrash counts the operator as down, unless the scenario has ended. It comes before the kill,
// so that the test pauses its writes in time. The caller holds f.mu.
func (f *faults) beginCrash() bool {
	if f.closed {
		return false
	}
	f.crashes++
	f.down++
	f.changes.broadcast()
	return true
}

// restart restarts the operator after a crash, for all the faults that have begun that crash. It runs in its own goroutine,
// which close waits for.
func restart(crashed []*faults, operator string, killErr error) {
	counts := make([]int, len(crashed))
	for i, f := range crashed {
		f.mu.Lock()
		counts[i] = f.crashes
		f.mu.Unlock()
	}
	var restartErr error
	if killErr == nil {
		restartErr = crashed[0].loop.Restart(crashed[0].life, operator)
	}
	for i, f := range crashed {
		f.mu.Lock()
		if killErr != nil {
			f.crashErr = fmt.Errorf("the operator could not be crashed: %w", killErr)
		} else if restartErr != nil && f.crashes == counts[i] {
			// A restart that the next crash interrupted does not count as a failure.
			f.crashErr = fmt.Errorf("the operator did not come back from its crash: %w", restartErr)
		}
		f.down--
		f.restarted = time.Now()
		f.changes.broadcast()
		f.mu.Unlock()
	}
}

func (f *faults) operatorDown() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.down > 0
}

// awaitRestart returns once the operator is running, and says whether it has been down since a time.
func (f *faults) awaitRestart(ctx context.Context, since time.Time) (state api.FaultState, err error) {
	stopped := f.changes.await(ctx, &f.mu, func() bool {
		state.WasDown, err = f.restarted.After(since), f.crashErr
		return f.down == 0
	})
	return state, cmp.Or(stopped, err)
}

// query returns a fault's hits. On request it first disarms the fault, or waits for it to fire.
func (f *faults) query(ctx context.Context, query api.FaultQuery) (state api.FaultState, err error) {
	stopped := f.changes.await(ctx, &f.mu, func() bool {
		if query.ID < 0 || query.ID >= len(f.armed) {
			err = fmt.Errorf("the scenario has no fault with the ID %d", query.ID)
			return true
		}
		a := f.armed[query.ID]
		a.off = a.off || query.Disarm
		state = api.FaultState{ID: query.ID, Hits: a.hits}
		if !query.Wait {
			return true
		}
		err = f.crashErr
		return f.down == 0 && (a.hits > 0 || a.off || f.closed || err != nil)
	})
	return state, cmp.Or(stopped, err)
}

// close disarms the faults, and waits for the operator to be running. The first call describes each fault that did not work.
func (f *faults) close() (unmet []string, first bool) {
	f.mu.Lock()
	closed, installed := f.closed, len(f.disarms) > 0
	f.mu.Unlock()
	if closed {
		return nil, false
	}
	if installed {
		// The test may have seen the effect of a write that the tap has not reported yet. Writes waits for it.
		ctx, cancel := context.WithTimeout(f.life, stepTimeout)
		_, _ = f.tap.Writes(ctx, time.Now())
		cancel()
	}
	f.mu.Lock()
	f.closed = true
	disarms := f.disarms
	f.mu.Unlock()
	for _, disarm := range disarms {
		disarm()
	}
	_ = f.changes.await(f.life, &f.mu, func() bool { return f.down == 0 })

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.crashErr != nil {
		unmet = append(unmet, f.crashErr.Error())
	}
	for _, a := range f.armed {
		if a.missed() {
			unmet = append(unmet, a.explainMiss())
		}
	}
	return unmet, true
}
