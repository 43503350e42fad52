package main

import (
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// objectBytes bounds each of the two generations of remembered objects.
	objectBytes = 2 << 20
	// rewatchGrace is how long a closed watch is expected to be opened again.
	rewatchGrace = 3 * time.Second
)

// seen is what the operator's present process has been told, and is doing.
type seen struct {
	mu sync.Mutex
	// watches maps each to the time at which it closed, or to zero.
	watches map[*wire.Watch]time.Time
	// floors holds the highest version seen of each resource.
	floors map[wire.Target]uint64
	// objects fills up and then takes the place of older.
	objects, older map[wire.Target]object
	bytes          int
	busy           map[string]int
	activity       map[string]uint64
}

type object struct {
	version uint64
	content []byte
}

func newSeen() *seen {
	s := &seen{busy: map[string]int{}}
	s.reset()
	return s
}

// reset is for a new process.
func (s *seen) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watches, s.floors, s.activity = map[*wire.Watch]time.Time{}, map[wire.Target]uint64{}, map[string]uint64{}
	s.objects, s.older, s.bytes = map[wire.Target]object{}, nil, 0
}

func resourceOf(t wire.Target) wire.Target { return wire.Target{Group: t.Group, Resource: t.Resource} }

// keyOf identifies an object. Its status is the same object; its scale is another.
func keyOf(t wire.Target) wire.Target {
	if t.Subresource == "status" {
		t.Subresource = ""
	}
	return t
}

// begin counts a request until end is called.
func (s *seen) begin(namespace string) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[namespace]++; namespace != "" {
		s.activity[namespace]++
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.busy[namespace]--; s.busy[namespace] == 0 {
			delete(s.busy, namespace)
		}
	}
}

func (s *seen) store(t wire.Target, h wire.Header, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.floors[resourceOf(t)] = max(s.floors[resourceOf(t)], h.Version)
	t.Namespace, t.Name = h.Namespace, h.Name
	if h.Kind == "PartialObjectMetadata" || s.lookUp(keyOf(t)).version >= h.Version {
		return
	}
	if s.bytes += len(content); s.bytes > objectBytes {
		s.objects, s.older, s.bytes = map[wire.Target]object{}, s.objects, len(content)
	}
	s.objects[keyOf(t)] = object{h.Version, content}
}

func (s *seen) lookUp(key wire.Target) object {
	if o, ok := s.objects[key]; ok {
		return o
	}
	return s.older[key]
}

// last returns an object as it was last seen, and the highest version seen of its resource.
func (s *seen) last(t wire.Target) (content []byte, floor uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lookUp(keyOf(t)).content, s.floors[resourceOf(t)]
}

func (s *seen) open(w wire.Watch) *wire.Watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	for old, closed := range s.watches {
		same := old.Target == w.Target && old.Labels == w.Labels && old.Fields == w.Fields
		if !closed.IsZero() && (same || time.Since(closed) > rewatchGrace) {
			delete(s.watches, old)
		}
	}
	s.watches[&w] = time.Time{}
	s.floors[resourceOf(w.Target)] = max(s.floors[resourceOf(w.Target)], w.Delivered)
	return &w
}

func (s *seen) close(w *wire.Watch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, current := s.watches[w]; current {
		s.watches[w] = time.Now()
	}
}

func (s *seen) deliver(w *wire.Watch, h wire.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Delivered = max(w.Delivered, h.Version)
	if h.Name != "" {
		s.activity[h.Namespace]++
	}
}

func (s *seen) state(namespace string) wire.TapState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := wire.TapState{Now: time.Now(), Busy: s.busy[namespace], Activity: s.activity[namespace], Shared: s.activity[""]}
	for w, closed := range s.watches {
		if closed.IsZero() || time.Since(closed) < rewatchGrace {
			state.Watches = append(state.Watches, *w)
		}
	}
	return state
}
