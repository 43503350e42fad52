package watch

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// pace holds the delays of a Watcher.
type pace struct {
	// quiet ends a burst of events.
	quiet time.Duration
	// comeback replaces quiet while a file is missing, since editors such as Vim
	// rename a file away before they write it again.
	comeback time.Duration
	// ceiling ends a burst that does not go quiet.
	ceiling time.Duration
	poll    time.Duration
}

var defaultPace = pace{quiet: 15 * time.Millisecond, comeback: 100 * time.Millisecond, ceiling: time.Second, poll: 300 * time.Millisecond}

// backend holds the two calls that can meet a limit of the system.
type backend struct {
	open func() (*fsnotify.Watcher, error)
	add  func(source *fsnotify.Watcher, dir string) error
}

var systemBackend = backend{open: fsnotify.NewWatcher, add: (*fsnotify.Watcher).Add}

// Watcher says when a set may have changed. It is safe for concurrent use, and
// owns goroutines that end with Close.
type Watcher struct {
	fired    chan struct{}
	requests chan request
	stop     func()
	done     chan struct{}
}

type request struct {
	set     Set
	covered chan struct{}
}

// NewWatcher returns a Watcher of the empty set. When the system cannot deliver
// events, it polls from then on and calls notify once with the reason. That can
// happen during Watch, so notify must not wait for the Watcher or its caller.
// notify may be nil.
func NewWatcher(notify func(notice string)) *Watcher {
	return newWatcher(notify, systemBackend, defaultPace)
}

func newWatcher(notify func(string), b backend, p pace) *Watcher {
	stopped := make(chan struct{})
	w := &Watcher{
		fired:    make(chan struct{}, 1),
		requests: make(chan request),
		stop:     sync.OnceFunc(func() { close(stopped) }),
		done:     make(chan struct{}),
	}
	r := &runner{pace: p, fired: w.fired, requests: w.requests, stopped: stopped}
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

// Watch replaces what is watched, and is cheap when set is the same. No change
// after it returns is missed, so call it before scanning a new set.
func (w *Watcher) Watch(set Set) {
	req := request{set: set, covered: make(chan struct{})}
	select {
	case w.requests <- req:
		<-req.covered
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
	pace     pace
	fired    chan<- struct{}
	requests <-chan request
	stopped  <-chan struct{}

	set Set
	// What listen leaves to poll when it gives up.
	unanswered chan struct{} // of the Watch call under way
	gap        bool          // events for an earlier set may be lost
}

// listen follows events until the Watcher is closed or the system refuses.
func (r *runner) listen(b backend) error {
	sub, err := subscribe(b)
	if err != nil {
		return err
	}
	defer sub.close()

	var current *burst
	var settled <-chan time.Time
	for {
		select {
		case <-r.stopped:
			return nil
		case req := <-r.requests:
			if !req.set.Equal(r.set) {
				r.gap, r.set = len(r.set.rules) > 0, req.set
				if err := sub.cover(r.set); err != nil {
					r.unanswered = req.covered
					return err
				}
			}
			close(req.covered)
		case <-sub.ready:
			events := sub.take()
			names, moved := relevant(sub, events)
			if len(names) == 0 && !events.lost {
				continue
			}
			if events.lost {
				sub.forget()
			}
			if moved || events.lost {
				if err := sub.cover(r.set); err != nil {
					r.gap = true
					return err
				}
			}
			if current == nil {
				current = &burst{began: time.Now(), missing: map[string]bool{}}
			}
			current.note(names)
			settled = time.After(current.patience(r.pace, time.Now()))
		case <-settled:
			current, settled = nil, nil
			signal(r.fired)
		}
	}
}

// relevant returns the paths of the events that concern the set, and whether
// any is more than a write, and so can change which folders need a watch.
func relevant(sub *subscription, events batch) (names []string, moved bool) {
	for name, op := range events.ops {
		if sub.concerns(name) {
			names, moved = append(names, name), moved || op != fsnotify.Write
		}
	}
	return names, moved
}

// poll scans the set until the Watcher is closed. Metadata counts as a change
// too: an edit that is undone between two polls may have been scanned by others.
func (r *runner) poll() {
	scanner := NewScanner()
	last := scanner.Scan(r.set)
	if r.gap {
		signal(r.fired)
	}
	if r.unanswered != nil {
		close(r.unanswered)
	}
	ticker := time.NewTicker(r.pace.poll)
	defer ticker.Stop()
	for {
		select {
		case <-r.stopped:
			return
		case req := <-r.requests:
			if !req.set.Equal(r.set) {
				// The new baseline comes first, so that no change falls between the scans.
				next := scanner.Scan(req.set)
				if !scanner.Scan(r.set).Untouched(last) {
					signal(r.fired)
				}
				r.set, last = req.set, next
			}
			close(req.covered)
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

func (b *burst) note(names []string) {
	for _, name := range names {
		if _, err := os.Lstat(name); err != nil {
			b.missing[name] = true
		} else {
			delete(b.missing, name)
		}
	}
}

// patience returns how long to wait for a further event.
func (b *burst) patience(p pace, now time.Time) time.Duration {
	wait := p.quiet
	if len(b.missing) > 0 {
		wait = p.comeback
	}
	return min(wait, b.began.Add(p.ceiling).Sub(now))
}

// explain translates the errors of inotify, whose own texts speak of disk space
// and open files.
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
