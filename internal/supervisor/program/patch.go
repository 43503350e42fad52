package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// baseCopy is the store's file to which the next patch is applied.
const baseCopy = "copy"

// patch stores the result of a patch under sum, if that result has the patch's checksum. It is called while the
// running operator is being stopped, so it need not keep that one's binary.
func (s *store) patch(sum string, p wire.Patch) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if _, ok := s.find(sum); ok {
		return nil
	}
	if err := s.copyBase(p.Base, ""); err != nil {
		return err
	}
	s.copied = false
	f, err := os.OpenFile(filepath.Join(s.dir, baseCopy), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(applyPatch(f, p), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(s.dir, filepath.Base(sum)))
}

// applyPatch changes f, and then reads all of it back, so that a damaged base fails the check too.
func applyPatch(f *os.File, p wire.Patch) error {
	for _, w := range p.Writes {
		if _, err := f.WriteAt(w.Data, w.Offset); err != nil {
			return err
		}
	}
	if err := f.Truncate(p.Size); err != nil {
		return err
	}
	crc := crc32.NewIEEE()
	if _, err := io.CopyBuffer(crc, io.NewSectionReader(f, 0, p.Size), make([]byte, 256<<10)); err != nil {
		return err
	} else if crc.Sum32() != p.CRC {
		return fmt.Errorf("the patched binary has the checksum %08x, not %08x", crc.Sum32(), p.CRC)
	}
	return nil
}

// copyLater is copyBase in the background. Every later change of the store waits for it.
func (s *store) copyLater(base, keep string) {
	s.writing.Lock()
	go func() {
		defer s.writing.Unlock()
		// After an error, the next patch tries again.
		_ = s.copyBase(base, keep)
	}()
}

// copyBase makes baseCopy a copy of the binary with the sum base. Before it copies, it removes all others but keep.
func (s *store) copyBase(base, keep string) error {
	path, ok := s.find(base)
	if !ok {
		return fmt.Errorf("the pod lacks the binary %s", base)
	} else if s.copied && s.base == base {
		return nil
	}
	s.base, s.copied = base, false
	s.removeAllBut(keep)
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	// On ext4, closing a file that was truncated starts writing it to the disk, which a new file avoids.
	_ = os.Remove(filepath.Join(s.dir, baseCopy))
	to, err := os.OpenFile(filepath.Join(s.dir, baseCopy), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	err = errors.Join(err, to.Close())
	s.copied = err == nil
	return err
}
