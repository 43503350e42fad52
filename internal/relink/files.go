package relink

import (
	"fmt"
	"hash/maphash"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// settleTime is how old a file's last change must be for its stamp to be trusted. A file system's clock is coarse,
// so a younger file could be written again and keep its stamp.
const settleTime = 2 * time.Second

// stamp stands for the content of a file. No program can set the time of the last change.
type stamp struct {
	path          string
	inode         uint64
	size, changed int64
}

// content is what was learned from reading a file. The objects of an archive point into no mapping.
type content struct {
	digest  uint64
	objects []*goobj.Object
}

// fileSet maps the files of one index or patch. A mapping outlives its file, so the go command may trim its cache.
type fileSet struct {
	// before holds the files that the previous use of the index read, and seen those of this one.
	before, seen map[stamp]*content
	// settled is the time before which a file must have changed last, to be noted in seen.
	settled  time.Time
	mappings [][]byte
	opened   map[string]fs.FileInfo
}

func newFileSet(before map[stamp]*content) *fileSet {
	return &fileSet{before: before, seen: map[stamp]*content{}, settled: time.Now().Add(-settleTime), opened: map[string]fs.FileInfo{}}
}

// mapOpen maps f. Writes to the mapping stay private to it.
func (s *fileSet) mapOpen(f *os.File, protection int) ([]byte, fs.FileInfo, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, nil, err
	}
	b, err := syscall.Mmap(int(f.Fd()), 0, int(info.Size()), protection, syscall.MAP_PRIVATE)
	if err != nil {
		return nil, nil, fmt.Errorf("map %s of %d bytes: %w", f.Name(), info.Size(), err)
	}
	s.mappings = append(s.mappings, b)
	return b, info, nil
}

// read maps a file, and calls study unless the file is unchanged since the previous use of the index.
func (s *fileSet) read(path string, protection int, study func([]byte) (*content, error)) ([]byte, *content, error) {
	// Unlike os.Open, this does not try to add the file to the poller, which would double the system calls.
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path)
	defer func() { _ = f.Close() }()
	b, info, err := s.mapOpen(f, protection)
	if err != nil {
		return nil, nil, err
	}
	st := info.Sys().(*syscall.Stat_t)
	key := stamp{path, st.Ino, st.Size, changeTime(st)}
	c := s.before[key]
	if c == nil {
		c, err = study(b)
	}
	if err == nil && key.changed < s.settled.UnixNano() {
		s.seen[key] = c
	}
	s.opened[path] = info
	return b, c, err
}

// archive returns the objects of an archive, and a digest of all in them that a linker reads. That leaves out the
// build ID, which changes whenever an imported package does.
func (s *fileSet) archive(path string) (objects []*goobj.Object, digest uint64, err error) {
	b, c, err := s.read(path, syscall.PROT_READ, func(b []byte) (*content, error) {
		objects, err := goobj.Parse(b)
		c := &content{}
		for _, o := range objects {
			c.digest = maphash.Comparable(seeds[0], struct {
				previous, binary uint64
				header           string
				cgo              bool
			}{c.digest, maphash.Bytes(seeds[0], o.Bytes()), o.Header, o.Cgo})
			c.objects = append(c.objects, o.In(nil))
		}
		return c, err
	})
	if err != nil {
		return nil, 0, err
	}
	for _, o := range c.objects {
		objects = append(objects, o.In(b))
	}
	return objects, c.digest, nil
}

// image maps the base.
func (s *fileSet) image(path string, t *target) (*image, error) {
	b, c, err := s.read(path, syscall.PROT_READ|syscall.PROT_WRITE, func(b []byte) (*content, error) {
		return &content{digest: maphash.Bytes(seeds[0], b)}, nil
	})
	if err != nil {
		return nil, refuse("the last full link is unreadable: %v", err)
	}
	return parseImage(b, c.digest, t)
}

// checkUnchanged refuses if a file was written while it was mapped.
func (s *fileSet) checkUnchanged() error {
	for path, before := range s.opened {
		now, err := os.Stat(path)
		if err == nil && os.SameFile(before, now) && (now.Size() != before.Size() || !now.ModTime().Equal(before.ModTime())) {
			return refuse("%s was written while it was read", path)
		}
	}
	return nil
}

func (s *fileSet) close() {
	for _, b := range s.mappings {
		_ = syscall.Munmap(b)
	}
}
