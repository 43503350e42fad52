package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"
)

// A subscription keeps the kernel's watches matched to a set, and filters their events. Its methods must be called
// from one goroutine.
type subscription struct {
	source *fsnotify.Watcher
	backend

	// These maps are keyed by real path, because events carry real paths.
	watched   map[string]fs.FileInfo
	traversed map[string]bool       // roots, link targets, and their parent folders
	listed    map[string][]position // folders whose entries may be members

	// ready signals that take has something to return.
	ready   chan struct{}
	drained chan struct{}

	mu sync.Mutex
	// ops holds the events since the last call of take, by path. lost is set if the queue has overflowed since then.
	ops  map[string]fsnotify.Op
	lost bool
}

func subscribe(b backend) (*subscription, error) {
	source, err := b.open()
	if err != nil {
		return nil, err
	}
	s := &subscription{source: source, backend: b, ready: make(chan struct{}, 1), drained: make(chan struct{})}
	s.ops = map[string]fsnotify.Op{}
	go s.drain()
	return s, nil
}

// drain collects events until close. It has its own goroutine because fsnotify can hold the lock that Add needs
// while it waits for an error to be received.
func (s *subscription) drain() {
	defer close(s.drained)
	for {
		select {
		case event, ok := <-s.source.Events:
			if !ok {
				return
			}
			s.mu.Lock()
			s.ops[filepath.Clean(event.Name)] |= event.Op
			s.mu.Unlock()
		case _, ok := <-s.source.Errors:
			if !ok {
				return
			}
			s.mu.Lock()
			s.lost = true
			s.mu.Unlock()
		}
		signal(s.ready)
	}
}

// take returns the paths of the new events that concern the set. moved is true if any of those is not a plain write,
// and so can change which folders need a watch. lost is true if events were lost, so that anything may have happened.
func (s *subscription) take() (names []string, moved, lost bool) {
	s.mu.Lock()
	ops, lost := s.ops, s.lost
	s.ops, s.lost = map[string]fsnotify.Op{}, false
	s.mu.Unlock()
	for name, op := range ops {
		if s.concerns(name) || s.stopsAtDanglingLink && dangles(name) {
			names, moved = append(names, name), moved || op != fsnotify.Write
		}
	}
	return names, moved, lost
}

func (s *subscription) close() {
	_ = s.source.Close() // The caller could do nothing about an error.
	<-s.drained
}

// update watches the folders that set depends on now, and no others. It fails if the system refuses a watch.
func (s *subscription) update(set Set) error {
	// A folder that moves during a pass can end up watched only under its old name, so repeat until fsnotify
	// agrees. Give up after three passes, because the second name of a bind mount never gets a watch.
	for range 3 {
		if err := s.updateOnce(set); err != nil {
			return err
		}
		if len(s.source.WatchList()) == len(s.watched) {
			break
		}
	}
	return s.checkLinks()
}

// checkLinks returns an error if a dangling link in a watched folder would keep events from being reported.
func (s *subscription) checkLinks() error {
	if !s.stopsAtDanglingLink {
		return nil
	}
	for dir := range s.watched {
		entries, _ := os.ReadDir(dir) // An unreadable folder counts as empty.
		for _, entry := range entries {
			if name := filepath.Join(dir, entry.Name()); entry.Type()&fs.ModeSymlink != 0 && dangles(name) {
				return fmt.Errorf("the link %s leads nowhere", name)
			}
		}
	}
	return nil
}

// dangles reports whether name is a symbolic link whose target is missing.
func dangles(name string) bool {
	_, notLink := os.Readlink(name)
	_, err := os.Stat(name)
	return notLink == nil && errors.Is(err, fs.ErrNotExist)
}

// removeAll removes every watch. After an overflow, fsnotify may still list watches that the kernel has removed.
func (s *subscription) removeAll() {
	for _, dir := range s.source.WatchList() {
		_ = s.source.Remove(dir) // The watch may have gone with its folder.
	}
}

func (s *subscription) updateOnce(set Set) error {
	// fsnotify 1.10 corrupts its tables, and later panics, if a watched path is added again after it has come to
	// name another watched folder. So add only paths that are not watched, and remove a path whose folder was
	// replaced.
	live := map[string]fs.FileInfo{}
	for _, dir := range s.source.WatchList() {
		if is, err := os.Lstat(dir); err == nil && os.SameFile(s.watched[dir], is) {
			live[dir] = is
		} else {
			_ = s.source.Remove(dir) // The watch may have gone with its folder.
		}
	}
	s.watched, s.traversed, s.listed = map[string]fs.FileInfo{}, map[string]bool{}, map[string][]position{}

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
			s.traversed[filepath.Join(dir, name)] = true
			if worthWatching(dir, name) {
				watch(dir)
			}
		},
		list: func(dir string, at position) {
			s.traversed[dir] = true
			s.listed[dir] = append(s.listed[dir], at)
			watch(dir)
		},
	}
	w.walk(set)

	for dir := range live {
		if s.watched[dir] == nil {
			_ = s.source.Remove(dir) // The watch may have gone with its folder.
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
		// The watch on the parent folder reports when this folder appears or becomes readable.
	default:
		return err
	}
	return nil
}

// concerns reports whether an event on the real path name can change the set.
func (s *subscription) concerns(name string) bool {
	if s.traversed[name] {
		return true
	}
	for _, at := range s.listed[filepath.Dir(name)] {
		rel := path.Join(at.rel, filepath.Base(name))
		if at.rule.matchesFile(rel) {
			return true
		}
		if at.rule.entersDir(rel) {
			if info, err := os.Lstat(name); err == nil && info.Mode()&(fs.ModeDir|fs.ModeSymlink) != 0 {
				return true
			}
		}
	}
	return false
}

// signal sends on a channel of capacity 1 without blocking.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
