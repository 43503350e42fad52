package scenario

import (
	"sync"
	"sync/atomic"
	"time"
)

// tick is how often a process's deadlines and the loop's records are checked.
const tick = 20 * time.Millisecond

// longestStep is the most that the clock advances between two readings. Deadlines are checked far more
// often, so a longer gap means that devloop itself was suspended, for example by Ctrl-Z. That time must
// not count, because the test may have been blocked on writing output that devloop was not reading.
const longestStep = time.Second

// clock measures timeouts. It stands still while the operator is paused or devloop is suspended.
// It is safe for concurrent use.
type clock struct {
	paused atomic.Bool

	mu      sync.Mutex
	counted time.Duration
	read    time.Time
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if !c.paused.Load() && !c.read.IsZero() {
		c.counted += min(now.Sub(c.read), longestStep)
	}
	c.read = now
	return c.counted
}

// pause stops or starts the clock, and reports whether that is a change.
func (c *clock) pause(on bool) bool {
	c.now() // The time so far counts under the old state.
	return c.paused.Swap(on) != on
}
