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
	// A watch follows a folder that is renamed, and would keep its old name.
	for dir, was := range s.watched {
		if is, err := os.Lstat(dir); err != nil || !os.SameFile(was, is) {
			_ = s.source.Remove(dir) // it may have gone with the folder
		}
	}
	before := s.watched
	s.watched, s.ways, s.listed = map[string]fs.FileInfo{}, map[string]bool{}, map[string][]position{}

	var failure error
	watch := func(dir string) {
		if failure == nil && s.watched[dir] == nil {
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

	for dir := range before {
		if s.watched[dir] == nil {
			_ = s.source.Remove(dir) // it may have gone with the folder
		}
	}
	return failure
}

// watch adds dir even if it seems to be watched: a folder that was deleted and
// made again can have the same inode number, but has lost its watch.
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
