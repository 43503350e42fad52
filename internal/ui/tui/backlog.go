package tui

import (
	"sync"

	"github.com/devloop-k8s/devloop/internal/scenario"
)

// backlogLines bounds the live output that waits. A scenario's result brings its output again.
const backlogLines = 10000

// backlog holds a run's events for the screen, which takes none while a shell has the terminal. A
// run that waited for it would hold up every reload, and time out.
type backlog struct {
	mu     sync.Mutex
	events []scenario.Event
}

// add never blocks. It reports whether the backlog was empty, and so whether a take has to be arranged.
func (b *backlog) add(e scenario.Event) (first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e.Type != scenario.EventOutput || len(b.events) < backlogLines {
		b.events = append(b.events, e)
	}
	return len(b.events) == 1
}

func (b *backlog) take() (events []scenario.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	events, b.events = b.events, nil
	return events
}
