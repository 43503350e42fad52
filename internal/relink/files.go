package relink

import (
	"hash/maphash"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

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
	opened   map[string]unix.Stat_t
}

func newFileSet(before map[stamp]*content) *fileSet {
	return &fileSet{before: before, seen: map[stamp]*content{}, settled: time.Now().Add(-settleTime), opened: map[string]unix.Stat_t{}}
}

// mapOpen maps an open file. Writes to the mapping stay private to it.
func (s *fileSet) mapOpen(fd, protection int) (b []byte, st unix.Stat_t, err error) {
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, st, err
	}
	b, err = unix.Mmap(fd, 0, int(st.Size), protection, unix.MAP_PRIVATE)
	s.mappings = append(s.mappings, b)
	return b, st, err
}

// read maps a file, and calls parse unless the file is unchanged since the previous use of the index.
func (s *fileSet) read(path string, protection int, parse func([]byte) (*content, error)) ([]byte, *content, error) {
	// Unlike os.Open, this does not try to add the file to the poller, which would double the system calls.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	b, st, err := s.mapOpen(fd, protection)
	if err != nil {
		return nil, nil, &fs.PathError{Op: "map", Path: path, Err: err}
	}
	key := stamp{path, st.Ino, st.Size, st.Ctim.Nano()}
	c := s.before[key]
	if c == nil {
		c, err = parse(b)
	}
	if err == nil && key.changed < s.settled.UnixNano() {
		s.seen[key] = c
	}
	s.opened[path] = st
	return b, c, err
}

// archive returns the objects of an archive, and a digest of all in them that a linker reads. That leaves out the
// build ID, which changes whenever an imported package does.
func (s *fileSet) archive(path string) (objects []*goobj.Object, digest uint64, err error) {
	b, c, err := s.read(path, unix.PROT_READ, func(b []byte) (*content, error) {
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
	b, c, err := s.read(path, unix.PROT_READ|unix.PROT_WRITE, func(b []byte) (*content, error) {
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
		var now unix.Stat_t
		if unix.Stat(path, &now) == nil && now.Ino == before.Ino && (now.Size != before.Size || now.Mtim != before.Mtim) {
			return refuse("%s was written while it was read", path)
		}
	}
	return nil
}

func (s *fileSet) close() {
	for _, b := range s.mappings {
		_ = unix.Munmap(b)
	}
}
