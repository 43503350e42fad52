package watch

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Scanner takes snapshots, and reads only the files that may have changed since
// it last saw them. It is safe for concurrent use.
type Scanner struct {
	stat  func(path string) (stamp, bool)
	words []string

	mu      sync.Mutex
	cache   map[string]*file
	sweepAt int // The size of the cache at which sweep next looks for deleted files.
}

// A file is the result of reading a file once. It is immutable.
type file struct {
	stamp stamp
	// stampReliable is true if any write after this read is sure to change the stamp.
	stampReliable bool
	sum           [sha256.Size]byte
	facts         facts
	// words are those of the Scanner's that a Go file contains.
	words []string
}

// A stamp is the metadata that a write changes. Times are in nanoseconds.
type stamp struct {
	size, modified, changed int64
	inode                   uint64
}

// NewScanner returns a Scanner with an empty cache. It searches each Go file that it reads for words, for
// [Snapshot.Containing].
func NewScanner(words ...string) *Scanner {
	return &Scanner{stat: statFile, words: words, cache: map[string]*file{}}
}

// Scan returns the current content of set. Unreadable files, broken links and anything that is not a regular file
// count as absent.
func (s *Scanner) Scan(set Set) Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	files := map[string]*file{}
	w := walker{member: func(path string) {
		if files[path] != nil {
			return
		}
		if f := s.load(path); f != nil {
			files[path], s.cache[path] = f, f
		} else {
			delete(s.cache, path)
		}
	}}
	w.walk(set)
	s.sweep(files)
	snapshot := Snapshot{files: files, settings: map[string]bool{}}
	for _, r := range set.rules {
		if r.kind == kindSetting && files[r.root] != nil {
			snapshot.settings[r.root] = true
		}
	}
	return snapshot
}

func (s *Scanner) load(path string) *file {
	now := time.Now()
	st, ok := s.stat(path)
	if !ok {
		return nil
	}
	if known := s.cache[path]; known != nil && known.stampReliable && known.stamp == st {
		return known
	}
	f := &file{stamp: st, stampReliable: st.reliableAt(now)}
	if err := f.read(path, s.words); err != nil {
		return nil
	}
	return f
}

// sweep drops deleted files from the cache. A file that this scan did not find may belong to another set, so each
// needs a stat. To limit that cost, sweep runs only when the cache has doubled.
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

func (f *file) read(path string, words []string) error {
	// O_NONBLOCK keeps a file that was just replaced by a FIFO from hanging the scan.
	src, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()

	var head io.Reader = src // The part that factsOf needs.
	if filepath.Ext(path) != ".go" {
		head = io.LimitReader(src, headerSize)
	}
	hash := sha256.New()
	text, err := io.ReadAll(io.TeeReader(head, hash))
	if err == nil && filepath.Ext(path) != ".go" {
		_, err = io.Copy(hash, src)
	}
	f.facts = factsOf(path, text)
	for _, word := range words {
		if filepath.Ext(path) == ".go" && bytes.Contains(text, []byte(word)) {
			f.words = append(f.words, word)
		}
	}
	hash.Sum(f.sum[:0])
	return err
}

// reliableAt reports whether, at now, the file system's clock has ticked since the last write. Until it has, a
// second write of the same size leaves the stamp unchanged.
func (st stamp) reliableAt(now time.Time) bool {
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
	sys := info.Sys().(*syscall.Stat_t) // True on Linux and macOS, the only systems that this package supports.
	return stamp{size: info.Size(), modified: info.ModTime().UnixNano(), changed: changeTime(sys), inode: sys.Ino}, true
}

// Snapshot is the content of a set at one moment. It is an immutable value, and
// the zero Snapshot has no files.
type Snapshot struct {
	files map[string]*file
	// settings are the files whose whole content counts in Shape.
	settings map[string]bool
}

// Paths returns the sorted absolute paths of the files.
func (s Snapshot) Paths() []string {
	return slices.Sorted(maps.Keys(s.files))
}

// Containing returns the sorted paths of the Go files that contain word, which must be one of the Scanner's.
func (s Snapshot) Containing(word string) []string {
	var paths []string
	for path, f := range s.files {
		if slices.Contains(f.words, word) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Sum returns the SHA-256 of a file in hexadecimal, or "" if the snapshot lacks the file.
func (s Snapshot) Sum(path string) string {
	if f := s.files[path]; f != nil {
		return hex.EncodeToString(f.sum[:])
	}
	return ""
}

// Digest is a hash of the paths and their content. It is never empty.
func (s Snapshot) Digest() string {
	return digestOf(s.Paths(), func(path string) string { return string(s.files[path].sum[:]) })
}

// Changed returns the sorted absolute paths that were added, removed or changed
// since an earlier snapshot.
func (s Snapshot) Changed(since Snapshot) []string {
	var paths []string
	for path, f := range s.files {
		if old := since.files[path]; old == nil || old.sum != f.sum {
			paths = append(paths, path)
		}
	}
	for path := range since.files {
		if s.files[path] == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Shape is a hash of everything that can change the result of [GoInputs]: the files that configure the go command,
// the list of Go files, and each Go file's imports, go:embed lines, package clause and the text above it.
func (s Snapshot) Shape() string {
	return digestOf(s.Paths(), func(path string) string {
		if s.settings[path] {
			return string(s.files[path].sum[:])
		}
		return s.files[path].facts.shape
	})
}

// Handwritten returns the snapshot without the files that carry the header
// "Code generated ... DO NOT EDIT.".
func (s Snapshot) Handwritten() Snapshot {
	files := maps.Clone(s.files)
	maps.DeleteFunc(files, func(_ string, f *file) bool { return f.facts.generated })
	return Snapshot{files: files}
}

// Untouched reports whether the files have the same content and metadata as in an earlier snapshot. Unlike Changed,
// it notices an edit that was undone.
func (s Snapshot) Untouched(since Snapshot) bool {
	return maps.EqualFunc(s.files, since.files, func(a, b *file) bool { return a.sum == b.sum && a.stamp == b.stamp })
}

// digestOf hashes each path together with its part. It skips the paths whose part is empty.
func digestOf(paths []string, part func(path string) string) string {
	var parts []string
	for _, path := range paths {
		if p := part(path); p != "" {
			parts = append(parts, path, p)
		}
	}
	return hashOf(parts)
}

func hashOf(parts []string) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write([]byte(part))
		hash.Write([]byte{0})
	}
	return hex.EncodeToString(hash.Sum(nil))
}
