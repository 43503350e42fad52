package scenario

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
)

const (
	// longestBacklog bounds the memory of the output events that wait for a slow view.
	longestBacklog = 128 << 20
	// eventSize is about what an Event takes without its text.
	eventSize = 256
)

// eventQueue passes events to a view in order, from a goroutine of its own, so that a view which is
// slow or blocked never delays a test. When the backlog is full, it drops only lines of output.
type eventQueue struct {
	waiting *workqueue.Typed[*Event]
	// size estimates the bytes in waiting. dropped counts the lines that did not fit.
	size, dropped atomic.Int64
	delivering    sync.WaitGroup
}

func newEventQueue(view func(Event)) *eventQueue {
	q := &eventQueue{waiting: workqueue.NewTyped[*Event]()}
	q.delivering.Go(func() {
		for e, closed := q.waiting.Get(); !closed; e, closed = q.waiting.Get() {
			view(*e)
			q.waiting.Done(e)
			if q.size.Add(-int64(eventSize+len(e.Text))) == 0 && q.dropped.Load() > 0 {
				text := fmt.Sprintf("%d lines of output came faster than they could be shown; the results still have them", q.dropped.Swap(0))
				view(Event{Time: time.Now(), Type: EventNotice, Text: text})
			}
		}
	})
	return q
}

// add never blocks.
func (q *eventQueue) add(e Event) {
	if e.Type == EventOutput && q.size.Load() > longestBacklog {
		q.dropped.Add(1)
		return
	}
	e.Time = time.Now()
	q.size.Add(int64(eventSize + len(e.Text)))
	q.waiting.Add(&e)
}

// close returns once the view has received every event.
func (q *eventQueue) close() {
	q.waiting.ShutDown()
	q.delivering.Wait()
}
