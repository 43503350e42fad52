package testrun

import (
	"context"
	"errors"
	"sync"
)

var errStopping = errors.New("the loop is stopping; start it again with `devloop up`")

// signal is a condition variable whose waits can be cancelled. All parts of a Server share one,
// because some conditions depend on more than one part.
type signal struct {
	life context.Context
	mu   sync.Mutex
	// next is closed and replaced by broadcast.
	next chan struct{}
}

func newSignal(life context.Context) *signal { return &signal{life: life, next: make(chan struct{})} }

// broadcast makes every await check its condition again.
func (s *signal) broadcast() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.next)
	s.next = make(chan struct{})
}

// await blocks until ready, which runs under lock, returns true. It returns errStopping if ctx or the server ends first.
func (s *signal) await(ctx context.Context, lock sync.Locker, ready func() bool) error {
	for ctx.Err() == nil && s.life.Err() == nil {
		// Take the channel before checking, so that a change during the check is not missed.
		s.mu.Lock()
		changed := s.next
		s.mu.Unlock()
		lock.Lock()
		done := ready()
		lock.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.life.Done():
		}
	}
	return errStopping
}
