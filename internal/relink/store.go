package relink

import (
	"context"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// store keeps an index's tables in an unnamed file. Each patch maps the file privately, so it reads only the pages
// that it needs, and what it changes is gone when it ends.
type store struct {
	file    *os.File
	extents []extent
}

// extent is the place of one table in the file. A hole as large as the table follows, for a patch to append to.
type extent struct{ offset, rows int }

// storedTable is a slice of rows without pointers.
type storedTable interface {
	bytes() (b []byte, rows int)
	point(mapping []byte, e extent)
}

type rowsOf[T any] struct{ rows *[]T }

func (t rowsOf[T]) bytes() ([]byte, int) {
	var row T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(*t.rows))), len(*t.rows)*int(unsafe.Sizeof(row))), len(*t.rows)
}

func (t rowsOf[T]) point(mapping []byte, e extent) {
	*t.rows = unsafe.Slice((*T)(unsafe.Pointer(&mapping[e.offset])), 2*e.rows)[:e.rows]
}

func stored(t *tables) []storedTable {
	return []storedTable{rowsOf[symbol]{&t.symbols}, rowsOf[id]{&t.slots}, rowsOf[id]{&t.ids},
		rowsOf[definition]{&t.definitions}, rowsOf[use]{&t.uses}, rowsOf[method]{&t.uncalled}, rowsOf[id]{&t.duplicated}}
}

func saveTables(ctx context.Context, t *tables, dir string) (*store, error) {
	f, err := os.CreateTemp(dir, "relink-")
	if err != nil {
		return nil, refuse("the index cannot be stored: %v", err)
	}
	s, offset := &store{file: f}, 0
	err = os.Remove(f.Name())
	for _, table := range stored(t) {
		if ctx.Err() != nil {
			return s, ctx.Err()
		}
		b, rows := table.bytes()
		_, writeErr := f.WriteAt(b, int64(offset))
		err = errors.Join(err, writeErr)
		s.extents = append(s.extents, extent{offset, rows})
		offset = int(roundUp(int64(offset+2*len(b)+1), 64))
	}
	if err := errors.Join(err, f.Truncate(int64(offset))); err != nil {
		return s, refuse("the index cannot be stored: %v", err)
	}
	return s, nil
}

func (s *store) open(files *fileSet, t *tables) error {
	mapping, _, err := files.mapOpen(int(s.file.Fd()), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return refuse("the index is unreadable: %v", err)
	}
	for i, table := range stored(t) {
		table.point(mapping, s.extents[i])
	}
	return nil
}
