package testrun

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// holder is as Loop's Hold.
type holder func(context.Context, Hold) (release func(), err error)

// turn is a scenario's hold on the operator, with its slot in the run. It is safe for concurrent use.
type turn struct {
	hold  holder
	slots *semaphore.Weighted
	// life ends with the turn, and with it any wait.
	life   context.Context
	cancel context.CancelFunc
	// alone is set while the hold excludes every other scenario.
	alone atomic.Bool

	// mu is held while waiting. It guards release, which is nil while nothing is held.
	mu      sync.Mutex
	release func()
}

// newTurn returns a turn that holds nothing yet. The caller must call end.
func newTurn(ctx context.Context, hold holder, r *run) *turn {
	t := &turn{hold: hold, slots: r.slots}
	t.life, t.cancel = context.WithCancel(ctx)
	return t
}

// take waits for a hold and a slot. It first gives up those that it has, or two scenarios that both want to
// be alone would wait for each other.
func (t *turn) take(h Hold) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return errors.New("the scenario has ended, or has given its turn to those within it")
	} else if t.alone.Load() {
		return nil
	}
	t.giveUp()
	release, err := t.hold(t.life, h)
	if err != nil {
		return err
	}
	// Take the slot after the hold, or a scenario that waits for its profile would keep out one that could run.
	if err := t.slots.Acquire(t.life, 1); err != nil {
		release()
		return err
	}
	t.release = release
	t.alone.Store(h.Alone)
	return nil
}

// giveUp releases what is held. The caller holds t.mu.
func (t *turn) giveUp() {
	if t.release != nil {
		t.alone.Store(false)
		t.slots.Release(1)
		t.release()
		t.release = nil
	}
}

// end gives up the turn for good. It may be called more than once.
func (t *turn) end() {
	t.cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.giveUp()
}
