package watch

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"
)

// A subscription keeps the kernel's watches in step with a set, and tells which
// events concern it. Its methods are for one goroutine.
type subscription struct {
	source *fsnotify.Watcher
	add    func(source *fsnotify.Watcher, dir string) error

	// All three are keyed by real path, which is how events are named.
	watched map[string]fs.FileInfo
	ways    map[string]bool       // roots, link targets, and the folders on the way to them
	listed  map[string][]position // folders whose entries may be members

	// ready signals that take has something to return.
	ready   chan struct{}
	drained chan struct{}
	mu      sync.Mutex
	batch   batch
}

// A batch is the events since the last one was taken.
type batch struct {
	ops  map[string]fsnotify.Op
	lost bool // the queue overflowed, so anything may have happened
}

func subscribe(b backend) (*subscription, error) {
	source, err := b.open()
	if err != nil {
		return nil, err
	}
	s := &subscription{source: source, add: b.add, ready: make(chan struct{}, 1), drained: make(chan struct{})}
	go s.drain()
	return s, nil
}

// drain runs until close. It is a goroutine of its own because fsnotify can hold
// the lock that Add needs while it waits for an error to be received.
func (s *subscription) drain() {
	defer close(s.drained)
	for {
		select {
		case event, ok := <-s.source.Events:
			if !ok {
				return
			}
			s.mu.Lock()
			if s.batch.ops == nil {
				s.batch.ops = map[string]fsnotify.Op{}
			}
			s.batch.ops[filepath.Clean(event.Name)] |= event.Op
			s.mu.Unlock()
		case _, ok := <-s.source.Errors:
			if !ok {
				return
			}
			s.mu.Lock()
			s.batch.lost = true
			s.mu.Unlock()
		}
		signal(s.ready)
	}
}

func (s *subscription) take() batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.batch
	s.batch = batch{}
	return b
}

func (s *subscription) close() {
	_ = s.source.Close() // nothing is left to do with a watcher that fails to close
	<-s.drained
}

// cover watches the folders that set depends on now, and no others. It fails
// when the system refuses a watch.
func (s *subscription) cover(set Set) error {
	// A folder that moves during a pass can end up watched under its old name
	// only. The bound is for bind mounts, whose second name never gets a watch.
	for range 3 {
		if err := s.coverOnce(set); err != nil {
			return err
		}
		if len(s.source.WatchList()) == len(s.watched) {
			break
		}
	}
	return nil
}

// forget drops every watch. After an overflow, fsnotify may still list watches
// whose end it never heard of.
func (s *subscription) forget() {
	for _, dir := range s.source.WatchList() {
		_ = s.source.Remove(dir) // it may have gone with the folder
	}
}

func (s *subscription) coverOnce(set Set) error {
	// fsnotify 1.10 corrupts its tables, and later panics, when a path that it
	// has is added again and by then names another watched folder. So a path is
	// added only when it is not live, and is removed once it names another folder.
	live := map[string]fs.FileInfo{}
	for _, dir := range s.source.WatchList() {
		if is, err := os.Lstat(dir); err == nil && os.SameFile(s.watched[dir], is) {
			live[dir] = is
		} else {
			_ = s.source.Remove(dir) // it may have gone with the folder
		}
	}
	s.watched, s.ways, s.listed = map[string]fs.FileInfo{}, map[string]bool{}, map[string][]position{}

	var failure error
	watch := func(dir string) {
		if live[dir] != nil {
			s.watched[dir] = live[dir]
		} else if failure == nil && s.watched[dir] == nil {
			failure = s.watch(dir)
		}
	}
	w := walker{
		lookup: func(dir, name string) {
			s.ways[filepath.Join(dir, name)] = true
			if worthWatching(dir, name) {
				watch(dir)
			}
		},
		list: func(dir string, at position) {
			s.ways[dir] = true
			s.listed[dir] = append(s.listed[dir], at)
			watch(dir)
		},
	}
	w.walk(set)

	for dir := range live {
		if s.watched[dir] == nil {
			_ = s.source.Remove(dir) // it may have gone with the folder
		}
	}
	return failure
}

func (s *subscription) watch(dir string) error {
	info, err := os.Lstat(dir)
	if err == nil {
		err = s.add(s.source, dir)
	}
	switch {
	case err == nil:
		s.watched[dir] = info
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOTDIR):
		// The watch on its parent reports when that changes.
	default:
		return err
	}
	return nil
}

// concerns reports whether an event on the real path name can change the set.
func (s *subscription) concerns(name string) bool {
	if s.ways[name] {
		return true
	}
	for _, at := range s.listed[filepath.Dir(name)] {
		rel := path.Join(at.rel, filepath.Base(name))
		if at.rule.holds(rel) {
			return true
		}
		if at.rule.enters(rel) {
			if info, err := os.Lstat(name); err == nil && info.Mode()&(fs.ModeDir|fs.ModeSymlink) != 0 {
				return true
			}
		}
	}
	return false
}

// signal leaves a value in a channel of capacity 1, unless one is waiting.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
