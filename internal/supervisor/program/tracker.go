package main

import (
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// objectBytes limits the size of tracker.objects, and so of tracker.older.
	objectBytes = 2 << 20
	// rewatchGrace is how long a watch that the operator closed is expected to be opened again.
	rewatchGrace = 3 * time.Second
	// relistGrace is the same for one that the API server ended. client-go backs off for up to a
	// minute, and then lists.
	relistGrace = 90 * time.Second
	// everyNamespace is the key for cluster-wide lists, such as an informer's, which count in every namespace.
	everyNamespace = "*"
)

// tracker records the watches and requests of the operator's current process, and the objects that it has received.
type tracker struct {
	born time.Time

	mu   sync.Mutex
	used bool
	// watches maps an open watch to the zero time, and a closed one to the time until which it is still reported.
	watches map[*wire.Watch]time.Time
	// highestVersions holds the highest version seen of each resource.
	highestVersions map[wire.Target]uint64
	// objects holds the latest version of each object. When it is full, it replaces older and starts empty.
	objects, older map[wire.Target]object
	bytes          int
	busy           map[string]int
	activity       map[string]activity
}

// activity is the requests and watch events of one namespace.
type activity struct {
	count  uint64
	latest time.Time
}

func (a activity) next() activity { return activity{a.count + 1, time.Now()} }

type object struct {
	version uint64
	content []byte
}

func newTracker() *tracker {
	tr := &tracker{born: time.Now(), busy: map[string]int{}}
	tr.reset()
	return tr
}

// reset forgets the previous process when a new one starts.
func (tr *tracker) reset() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.watches, tr.highestVersions, tr.activity = map[*wire.Watch]time.Time{}, map[wire.Target]uint64{}, map[string]activity{}
	tr.used = false
	tr.objects, tr.older, tr.bytes = map[wire.Target]object{}, nil, 0
}

func resourceOf(t wire.Target) wire.Target { return wire.Target{Group: t.Group, Resource: t.Resource} }

// keyOf returns an object's key. The status subresource returns the whole object, so it shares the key; scale does not.
func keyOf(t wire.Target) wire.Target {
	if t.Subresource == "status" {
		t.Subresource = ""
	}
	return t
}

// begin counts a request until end is called.
func (tr *tracker) begin(namespace string) (end func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.used = true
	tr.busy[namespace]++
	if namespace != "" {
		tr.activity[namespace] = tr.activity[namespace].next()
	}
	return func() {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.busy[namespace]--
		if tr.busy[namespace] == 0 {
			delete(tr.busy, namespace)
		}
	}
}

func (tr *tracker) store(t wire.Target, h wire.Header, content []byte) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.highestVersions[resourceOf(t)] = max(tr.highestVersions[resourceOf(t)], h.Version)
	t.Namespace, t.Name = h.Namespace, h.Name
	if h.Kind == "PartialObjectMetadata" || tr.lookUp(keyOf(t)).version >= h.Version {
		return
	}
	tr.bytes += len(content)
	if tr.bytes > objectBytes {
		tr.objects, tr.older, tr.bytes = map[wire.Target]object{}, tr.objects, len(content)
	}
	tr.objects[keyOf(t)] = object{h.Version, content}
}

func (tr *tracker) lookUp(key wire.Target) object {
	if o, ok := tr.objects[key]; ok {
		return o
	}
	return tr.older[key]
}

// last returns an object as it was last seen, and the highest version seen of its resource.
func (tr *tracker) last(t wire.Target) (content []byte, highestVersion uint64) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.lookUp(keyOf(t)).content, tr.highestVersions[resourceOf(t)]
}

func (tr *tracker) open(w wire.Watch) *wire.Watch {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.used = true
	for old, until := range tr.watches {
		same := old.Target == w.Target && old.Labels == w.Labels && old.Fields == w.Fields
		if !until.IsZero() && (same || time.Now().After(until)) {
			delete(tr.watches, old)
		}
	}
	tr.watches[&w] = time.Time{}
	tr.highestVersions[resourceOf(w.Target)] = max(tr.highestVersions[resourceOf(w.Target)], w.Delivered)
	return &w
}

func (tr *tracker) close(w *wire.Watch, grace time.Duration) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if _, current := tr.watches[w]; current {
		tr.watches[w] = time.Now().Add(grace)
	}
}

func (tr *tracker) deliver(w *wire.Watch, kind string, h wire.Header) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	w.Delivered = max(w.Delivered, h.Version)
	// The first bookmark ends the initial events.
	w.Syncing = w.Syncing && kind != "BOOKMARK" && kind != "ERROR"
	if h.Name != "" {
		tr.activity[h.Namespace] = tr.activity[h.Namespace].next()
	}
}

// state sums up the activity in the namespaces, or in all if there are none.
func (tr *tracker) state(namespaces []string) wire.TapState {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	wanted := func(namespace string) bool { return len(namespaces) == 0 || slices.Contains(namespaces, namespace) }
	state := wire.TapState{Now: time.Now(), Born: tr.born, Used: tr.used, Shared: tr.activity[""].count}
	for namespace, requests := range tr.busy {
		if wanted(namespace) || namespace == everyNamespace {
			state.Busy += requests
		}
	}
	for namespace, a := range tr.activity {
		if !wanted(namespace) {
			continue
		}
		state.Activity += a.count
		if a.latest.After(state.Active) {
			state.Active = a.latest
		}
	}
	for w, until := range tr.watches {
		if until.IsZero() || state.Now.Before(until) {
			state.Watches = append(state.Watches, *w)
		}
	}
	return state
}
