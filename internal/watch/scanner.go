package watch

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// Scanner takes snapshots, and reads only the files that may have changed since
// it last saw them. It is safe for concurrent use.
type Scanner struct {
	stat func(path string) (stamp, bool)

	mu      sync.Mutex
	cache   map[string]*file
	sweepAt int // the size of the cache at which vanished files are looked for
}

// A file is one immutable reading of a file.
type file struct {
	stamp stamp
	// settled says that any write after the reading changes the stamp.
	settled bool
	sum     [sha256.Size]byte
	facts   facts
}

// A stamp is the metadata that a write changes. Times are in nanoseconds.
type stamp struct {
	size, modified, changed int64
	inode                   uint64
}

// NewScanner returns a Scanner with an empty cache.
func NewScanner() *Scanner {
	return &Scanner{stat: statFile, cache: map[string]*file{}}
}

// Scan returns the present content of set. Unreadable files, broken links and
// whatever is not a regular file count as absent.
func (s *Scanner) Scan(set Set) Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	files := map[string]*file{}
	w := walker{member: func(path string) {
		if files[path] != nil {
			return
		}
		if f := s.look(path); f != nil {
			files[path], s.cache[path] = f, f
		} else {
			delete(s.cache, path)
		}
	}}
	w.walk(set)
	s.sweep(files)
	return Snapshot{files: files}
}

func (s *Scanner) look(path string) *file {
	now := time.Now()
	st, ok := s.stat(path)
	if !ok {
		return nil
	}
	if known := s.cache[path]; known != nil && known.settled && known.stamp == st {
		return known
	}
	f := &file{stamp: st, settled: st.settledBy(now)}
	if err := f.read(path); err != nil {
		return nil
	}
	return f
}

// sweep forgets vanished files. A file that one scan did not meet may belong to
// another set, so each costs a stat, which is paid only as the cache doubles.
func (s *Scanner) sweep(present map[string]*file) {
	if len(s.cache) <= s.sweepAt {
		return
	}
	maps.DeleteFunc(s.cache, func(path string, _ *file) bool {
		if present[path] != nil {
			return false
		}
		_, ok := s.stat(path)
		return !ok
	})
	s.sweepAt = 2 * len(s.cache)
}

func (f *file) read(path string) error {
	// O_NONBLOCK keeps a file that was just replaced by a FIFO from hanging the scan.
	src, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()

	hash := sha256.New()
	content := io.TeeReader(src, hash)
	if filepath.Ext(path) == ".go" {
		text, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		f.facts = goFacts(text)
	} else {
		head, err := io.ReadAll(io.LimitReader(content, headerSize))
		if err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		}
		f.facts = facts{generated: generatedHeader.Match(head)}
	}
	hash.Sum(f.sum[:0])
	return nil
}

// settledBy reports whether the file system's clock had moved on from the last
// write by now. Until it has, a second write of the same size leaves the same stamp.
func (st stamp) settledBy(now time.Time) bool {
	tick := 50 * time.Millisecond
	if st.changed%int64(time.Second) == 0 {
		tick = 3 * time.Second // HFS+ and FAT keep whole seconds
	}
	return now.Sub(time.Unix(0, st.changed)) > tick
}

func statFile(path string) (stamp, bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return stamp{}, false
	}
	return stampOf(info), true
}

func stampOf(info fs.FileInfo) stamp {
	st := stamp{size: info.Size(), modified: info.ModTime().UnixNano()}
	st.changed = st.modified
	if sys, ok := info.Sys().(*syscall.Stat_t); ok {
		st.changed, st.inode = changeTime(sys), sys.Ino
	}
	return st
}
