package main

import (
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// journalBytes bounds the journal, which counts against the container's memory limit.
const journalBytes = 2 << 20

// journal keeps the latest events for any number of readers. A slow reader loses old lines, and never blocks the operator.
type journal struct {
	mu     sync.Mutex
	events []wire.Event
	bytes  int
	seq    uint64
	// status is the latest status event, which no reader may miss.
	status wire.Event
	grew   chan struct{}
	// readers counts the open streams, and sent is the latest event that one of them has sent.
	readers atomic.Int32
	sent    atomic.Uint64
}

func newJournal() *journal { return &journal{grew: make(chan struct{})} }

func eventSize(e wire.Event) int {
	size := len(e.Line) + 80
	for _, content := range e.Coverage {
		size += len(content)
	}
	// The coverage of a large operator must not push itself, or the operator's last lines, out of the journal.
	return min(size, journalBytes/4)
}

// awaitSent returns once a reader has been sent every event, or there is no reader, or after the timeout.
func (j *journal) awaitSent(timeout time.Duration) {
	for limit := time.Now().Add(timeout); j.readers.Load() > 0 && j.sent.Load() < j.latest() && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
}

func (j *journal) add(e wire.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seq++
	e.Seq, e.Time = j.seq, time.Now()
	if e.Status != nil {
		j.status = e
	}
	j.events = append(j.events, e)
	j.bytes += eventSize(e)
	for j.bytes > journalBytes {
		j.bytes -= eventSize(j.events[0])
		j.events = j.events[1:]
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
	unread := min(j.seq-seq, uint64(len(j.events)))
	events := j.events[len(j.events)-int(unread):]
	if len(events) > 0 && j.status.Seq > seq && j.status.Seq < events[0].Seq {
		events = append([]wire.Event{j.status}, events...)
	}
	return events, j.grew
}

// serve streams the retained events and then new ones, until the client leaves.
func (j *journal) serve(w http.ResponseWriter, req *http.Request) {
	j.readers.Add(1)
	defer j.readers.Add(-1)
	out := json.NewEncoder(w)
	for seq := uint64(0); ; {
		events, grew := j.after(seq)
		for _, e := range events {
			if out.Encode(e) != nil {
				return
			}
			seq = e.Seq
		}
		_ = http.NewResponseController(w).Flush()
		j.sent.Store(seq)
		select {
		case <-grew:
		case <-req.Context().Done():
			return
		}
	}
}
