package main

import (
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// journalBytes bounds the journal, which counts against the container's memory limit.
const journalBytes = 2 << 20

// journal keeps the latest events for any number of readers. A slow reader loses old lines and
// never holds the operator up.
type journal struct {
	mu     sync.Mutex
	events []wire.Event
	bytes  int
	seq    uint64
	// status is the latest status event, which no reader may miss.
	status wire.Event
	grew   chan struct{}
}

func newJournal() *journal { return &journal{grew: make(chan struct{})} }

func weight(e wire.Event) int { return len(e.Line) + 80 }

func (j *journal) add(e wire.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seq++
	e.Seq, e.Time = j.seq, time.Now()
	if e.Status != nil {
		j.status = e
	}
	j.events = append(j.events, e)
	for j.bytes += weight(e); j.bytes > journalBytes; j.events = j.events[1:] {
		j.bytes -= weight(j.events[0])
	}
	close(j.grew)
	j.grew = make(chan struct{})
}

func (j *journal) latest() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.seq
}

// after returns the retained events that follow seq, and a channel that closes when there are more.
func (j *journal) after(seq uint64) ([]wire.Event, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	events := j.events[len(j.events)-int(min(j.seq-seq, uint64(len(j.events)))):]
	if len(events) > 0 && j.status.Seq > seq && j.status.Seq < events[0].Seq {
		events = append([]wire.Event{j.status}, events...)
	}
	return events, j.grew
}
