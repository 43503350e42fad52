package scenario

import (
	"sync"
	"time"
)

// clock measures timeouts. It stands still while the operator is paused, and is safe for
// concurrent use.
type clock struct {
	mu sync.Mutex
	// counted is the time before since, which is zero during a pause.
	counted time.Duration
	since   time.Time
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.since.IsZero() {
		return c.counted
	}
	return c.counted + time.Since(c.since)
}

// pause stops or starts the clock, and reports whether that is a change.
func (c *clock) pause(on bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if on == c.since.IsZero() {
		return false
	} else if on {
		c.counted, c.since = c.counted+time.Since(c.since), time.Time{}
	} else {
		c.since = time.Now()
	}
	return true
}
