package runner

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Findings collects the data races and the coverage of the processes of one instrumented release, in whichever pod or
// mode they run. It is safe for concurrent use. The zero value collects nothing.
type Findings struct{ latest atomic.Pointer[collection] }

// processID identifies a process of an operator.
type processID struct {
	supervisor int64
	run        int
}

// collection holds the findings of one release.
type collection struct {
	// variants has that of each instrumented binary, by its sum.
	variants map[string]config.Variant

	mu     sync.Mutex
	sealed bool
	races  []Crash
	files  map[string][]byte
	// counted has each process with coverage, and whether its counters have arrived.
	counted map[processID]bool
	// read is the last event that was read of each process. A new connection to a supervisor repeats its events.
	read map[processID]uint64
}

// Expect drops all findings, and collects those of the release's processes that start from now on.
func (f *Findings) Expect(r *release.Release) {
	c := &collection{variants: map[string]config.Variant{}, files: map[string][]byte{}, counted: map[processID]bool{}, read: map[processID]uint64{}}
	for _, o := range r.Operators {
		if o.Binary.Variant.Instrumented() {
			c.variants[o.Binary.Sum] = o.Binary.Variant
		}
	}
	f.latest.Store(c)
}

// with calls use under the lock of the latest collection, if there is one.
func (f *Findings) with(use func(*collection)) {
	if f == nil {
		return
	} else if c := f.latest.Load(); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		use(c)
	}
}

// Seal leaves out the processes that start from now on.
func (f *Findings) Seal() { f.with(func(c *collection) { c.sealed = true }) }

// Races returns the race detector's reports. Call CrashLogs.List first, which waits for those that are on their way.
func (f *Findings) Races() (races []Crash) {
	f.with(func(c *collection) { races = slices.Clone(c.races) })
	return races
}

// Counters returns the coverage of the processes that have ended. Those that still run count as lost.
func (f *Findings) Counters() (counters api.Counters) {
	f.with(func(c *collection) {
		counters.Files = maps.Clone(c.files)
		for _, arrived := range c.counted {
			if !arrived {
				counters.Lost++
			}
		}
	})
	return counters
}

// findingsReader passes the events of one supervisor to Findings. Its monitor's lock guards it.
type findingsReader struct {
	findings *Findings
	operator string
	// id is the latest process. into is its collection, or nil if it has none.
	id    processID
	into  *collection
	races logline.RaceReader
}

func (r *findingsReader) observe(e wire.Event, supervisor int64) {
	if id := (processID{supervisor, e.Run}); id != r.id && e.Status != nil && e.Status.State == wire.Running {
		r.id, r.into = id, nil
		r.findings.with(func(c *collection) {
			variant, wanted := c.variants[e.Status.Build]
			if _, known := c.read[id]; known || wanted && !c.sealed {
				r.into = c
			}
			if r.into != nil && variant.Cover && !c.counted[id] {
				c.counted[id] = false
			}
		})
	}
	c := r.into
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Seq <= c.read[r.id] {
		return
	}
	c.read[r.id] = e.Seq
	for name, content := range e.Coverage {
		c.files[name], c.counted[r.id] = content, c.counted[r.id] || strings.HasPrefix(name, wire.CountersPrefix)
	}
	if e.Status == nil && e.Coverage == nil {
		r.add(r.races.Read(e.Line))
	} else {
		// The process has ended, perhaps in the middle of a report.
		r.add(r.races.End())
	}
}

// add is called with the collection's lock held.
func (r *findingsReader) add(report []string) {
	if report != nil && len(r.into.races) < keptCrashes {
		r.into.races = append(r.into.races, Crash{Time: time.Now(), Reason: config.About(r.operator, "the operator has a data race"), Output: report})
	}
}
