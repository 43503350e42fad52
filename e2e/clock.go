package e2e

import (
	"context"
	"sync"
	"time"
)

const (
	// tick is how often a pending timeout reads its clock.
	tick = 50 * time.Millisecond
	// longestGap is the longest time between two ticks of a running process. A longer gap means that the process
	// was stopped, which is the only way in which a test can notice its own breakpoint.
	longestGap = time.Second
)

// A clock measures the time in which both the operator and the test process were running. It is accurate only
// while something reads it at every tick, as each pending withTimeout does.
type clock struct {
	wall func() time.Time

	mu      sync.Mutex
	last    time.Time
	total   time.Duration
	resumed chan struct{} // Nil unless paused.
	pauses  int
}

func newClock(wall func() time.Time) *clock {
	return &clock{wall: wall, last: wall()}
}

func (c *clock) elapsed() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	return c.total
}

func (c *clock) advance() {
	now := c.wall()
	gap := now.Sub(c.last)
	c.last = now
	if gap > longestGap {
		gap = tick
	}
	if c.resumed == nil {
		c.total += gap
	}
}

func (c *clock) setPaused(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	switch {
	case paused && c.resumed == nil:
		c.resumed = make(chan struct{})
		c.pauses++
	case !paused && c.resumed != nil:
		close(c.resumed)
		c.resumed = nil
	}
}

// pauseState returns how many pauses have begun, and a channel that closes at the end of the
// present one, or nil if the operator is running.
func (c *clock) pauseState() (int, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pauses, c.resumed
}

// awaitRunning blocks while the operator is paused.
func (c *clock) awaitRunning(ctx context.Context) error {
	for {
		_, resumed := c.pauseState()
		if resumed == nil {
			return nil
		}
		select {
		case <-resumed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// withTimeout is context.WithTimeoutCause on this clock. A limit of zero never expires. Its
// goroutine ends with the context.
func (c *clock) withTimeout(parent context.Context, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	start := c.elapsed()
	go func() {
		for sleep(ctx, tick) {
			if spent := c.elapsed() - start; limit > 0 && spent >= limit {
				cancel(cause)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
