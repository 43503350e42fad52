package watch

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// delays holds the timing of a Watcher.
type delays struct {
	// quiet is how long there must be no event for a burst of events to end.
	quiet time.Duration
	// missingFile replaces quiet while a file is missing, because editors such as Vim rename a file before they
	// write it again.
	missingFile time.Duration
	// maxBurst is the longest that a burst lasts, even if events keep coming.
	maxBurst time.Duration
	poll     time.Duration
}

var defaultDelays = delays{quiet: 15 * time.Millisecond, missingFile: 100 * time.Millisecond, maxBurst: time.Second, poll: 300 * time.Millisecond}

// backend holds the two fsnotify calls that can hit a system limit, so that tests can make them fail.
type backend struct {
	open func() (*fsnotify.Watcher, error)
	add  func(source *fsnotify.Watcher, dir string) error
	// stopsAtDanglingLink is set for kqueue, with which fsnotify reports no new file that sorts after such a link.
	stopsAtDanglingLink bool
}

var systemBackend = backend{open: fsnotify.NewWatcher, add: (*fsnotify.Watcher).Add, stopsAtDanglingLink: runtime.GOOS == "darwin"}

// Watcher signals when the files of a set may have changed. It is safe for concurrent use. Close stops its
// goroutines.
type Watcher struct {
	fired    chan struct{}
	requests chan request
	stop     func()
	done     chan struct{}
}

// A request is one call of Watch. The runner closes applied once it watches set.
type request struct {
	set     Set
	applied chan struct{}
}

// NewWatcher returns a Watcher of the empty set. If the system cannot deliver events, the Watcher switches to
// polling, and calls notify once with the reason. That can happen during Watch, so notify must not wait for the
// Watcher or its caller. notify may be nil.
func NewWatcher(notify func(notice string)) *Watcher {
	return newWatcher(notify, systemBackend, defaultDelays)
}

func newWatcher(notify func(string), b backend, p delays) *Watcher {
	stopped := make(chan struct{})
	w := &Watcher{
		fired:    make(chan struct{}, 1),
		requests: make(chan request),
		stop:     sync.OnceFunc(func() { close(stopped) }),
		done:     make(chan struct{}),
	}
	r := &runner{delays: p, fired: w.fired, requests: w.requests, stopped: stopped}
	go func() {
		defer close(w.done)
		if err := r.listen(b); err != nil {
			if notify != nil {
				notify(fmt.Sprintf("%s; polling for changes every %s instead", explain(err), p.poll))
			}
			r.poll()
		}
	}()
	return w
}

// Watch replaces the watched set, and is cheap if the set is the same. Every change after it returns is signalled,
// so call it before scanning a new set.
func (w *Watcher) Watch(set Set) {
	req := request{set: set, applied: make(chan struct{})}
	select {
	case w.requests <- req:
		<-req.applied
	case <-w.done:
	}
}

// C returns a channel of capacity 1 that receives after each burst of events
// that concern the set. Only a scan tells whether content changed. The channel
// is never closed.
func (w *Watcher) C() <-chan struct{} { return w.fired }

// Close releases the watches. It may be called more than once.
func (w *Watcher) Close() {
	w.stop()
	<-w.done
}

// A runner is the state of a Watcher's goroutine.
type runner struct {
	delays   delays
	fired    chan<- struct{}
	requests <-chan request
	stopped  <-chan struct{}

	set Set
	// listen sets these for poll when it fails.
	pendingWatch chan struct{} // The channel on which a call of Watch is still waiting.
	missedEvents bool          // Whether events may have been lost.
}

// listen handles file events until the Watcher is closed, or the system refuses a watch.
func (r *runner) listen(b backend) error {
	sub, err := subscribe(b)
	if err != nil {
		return err
	}
	defer sub.close()

	var current *burst
	var burstEnd <-chan time.Time
	for {
		select {
		case <-r.stopped:
			return nil
		case req := <-r.requests:
			if !req.set.Equal(r.set) {
				r.missedEvents, r.set = len(r.set.rules) > 0, req.set
				if err := sub.update(r.set); err != nil {
					r.pendingWatch = req.applied
					return err
				}
			}
			close(req.applied)
		case <-sub.ready:
			names, moved, lost := sub.take()
			if len(names) == 0 && !lost {
				continue
			}
			if lost {
				sub.removeAll()
			}
			if moved || lost {
				if err := sub.update(r.set); err != nil {
					r.missedEvents = true
					return err
				}
			}
			if current == nil {
				current = &burst{began: time.Now(), missing: map[string]bool{}}
			}
			current.add(names)
			burstEnd = time.After(current.timeout(r.delays, time.Now()))
		case <-burstEnd:
			current, burstEnd = nil, nil
			signal(r.fired)
		}
	}
}

// poll scans the set until the Watcher is closed. A change of metadata alone also signals, because another scanner
// may have seen an edit that was undone between two polls.
func (r *runner) poll() {
	scanner := NewScanner()
	last := scanner.Scan(r.set)
	if r.missedEvents {
		signal(r.fired)
	}
	if r.pendingWatch != nil {
		close(r.pendingWatch)
	}
	ticker := time.NewTicker(r.delays.poll)
	defer ticker.Stop()
	for {
		select {
		case <-r.stopped:
			return
		case req := <-r.requests:
			if !req.set.Equal(r.set) {
				// Scan the new set first, so that no change falls between the two scans.
				next := scanner.Scan(req.set)
				if !scanner.Scan(r.set).Untouched(last) {
					signal(r.fired)
				}
				r.set, last = req.set, next
			}
			close(req.applied)
		case <-ticker.C:
			next := scanner.Scan(r.set)
			if !next.Untouched(last) {
				signal(r.fired)
			}
			last = next
		}
	}
}

// A burst is a run of events that is reported as one.
type burst struct {
	began   time.Time
	missing map[string]bool
}

func (b *burst) add(names []string) {
	for _, name := range names {
		if _, err := os.Lstat(name); err != nil {
			b.missing[name] = true
		} else {
			delete(b.missing, name)
		}
	}
}

// timeout returns how long to wait for another event before the burst ends.
func (b *burst) timeout(p delays, now time.Time) time.Duration {
	wait := p.quiet
	if len(b.missing) > 0 {
		wait = p.missingFile
	}
	return min(wait, b.began.Add(p.maxBurst).Sub(now))
}

// explain describes an error of inotify or kqueue. Their own messages misleadingly blame disk space or open files.
func explain(err error) string {
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return watchLimit
	case errors.Is(err, syscall.EMFILE):
		return instanceLimit
	default:
		return fmt.Sprintf("file events are not available (%v)", err)
	}
}

// CheckEvents returns the reason why a new Watcher would have to poll from the start, or nil.
func CheckEvents() error {
	source, err := systemBackend.open()
	if err != nil {
		return errors.New(explain(err))
	}
	return source.Close()
}
