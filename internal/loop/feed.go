package loop

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

// The history's bounds. Log lines have their own, so that a flood of them does not push out the other events.
const (
	logBytes   = 8 << 20
	otherBytes = 1 << 20
)

// feed holds the latest status and a bounded history of events, for any number of readers. A
// slow reader loses old events, and never delays the loop.
type feed struct {
	mu          sync.Mutex
	seq         uint64
	logs, other history
	status      api.Event
	grew        chan struct{}
	closed      bool
}

type history struct {
	events []api.Event
	bytes  int
}

func weight(e api.Event) int {
	if e.Problem != nil {
		return len(e.Problem.Message) + len(e.Problem.Output) + 512
	} else if e.Round != nil {
		return 2048
	}
	return len(e.Text) + 128
}

func (h *history) add(e api.Event, limit int) {
	h.events = append(h.events, e)
	for h.bytes += weight(e); h.bytes > limit && len(h.events) > 1; h.events = h.events[1:] {
		h.bytes -= weight(h.events[0])
	}
}

func (h *history) after(seq uint64) []api.Event {
	return h.events[sort.Search(len(h.events), func(i int) bool { return h.events[i].Seq > seq }):]
}

func newFeed() *feed { return &feed{grew: make(chan struct{})} }

func (f *feed) publish(e api.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seq++
	e.Seq = f.seq
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	switch e.Type {
	case api.EventStatus:
		f.status = e
	case api.EventLog:
		f.logs.add(e, logBytes)
	default:
		f.other.add(e, otherBytes)
	}
	f.wake()
}

func (f *feed) wake() {
	close(f.grew)
	f.grew = make(chan struct{})
}

// close ends every reader once it has had the remaining events.
func (f *feed) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.wake()
}

// batches yields the history, or only the status, and then what follows. The first batch is
// yielded at once.
func (f *feed) batches(ctx context.Context, withHistory bool) iter.Seq[[]api.Event] {
	return func(yield func([]api.Event) bool) {
		for seq, first := uint64(0), true; ; first = false {
			f.mu.Lock()
			var batch []api.Event
			if withHistory || !first {
				batch = slices.Concat(f.logs.after(seq), f.other.after(seq))
			}
			if f.status.Seq > seq {
				batch = append(batch, f.status)
			}
			grew, closed := f.grew, f.closed
			seq = f.seq
			f.mu.Unlock()
			slices.SortFunc(batch, func(a, b api.Event) int { return cmp.Compare(a.Seq, b.Seq) })
			if !yield(batch) || closed {
				return
			}
			select {
			case <-grew:
			case <-ctx.Done():
				return
			}
		}
	}
}
