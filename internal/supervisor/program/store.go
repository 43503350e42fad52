package main

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// store holds a pod's binaries by their sums: the image's, and those delivered since. Its folder
// is an emptyDir, so they survive a restart of the container.
type store struct {
	dir                 string
	imagePath, imageSum string

	writing sync.Mutex
	// base is the sum of the binary that patches apply to. copied is set while baseCopy is an untouched copy of it.
	base   string
	copied bool
}

func openStore(dir, imageBinary string) *store {
	s := &store{dir: dir, imagePath: imageBinary}
	if sum, err := fileSum(imageBinary); err == nil {
		s.imageSum = sum
	}
	return s
}

func (s *store) find(sum string) (path string, ok bool) {
	if raw, err := hex.DecodeString(sum); err != nil || len(raw) != sha256.Size {
		return "", false
	}
	if sum == s.imageSum {
		return s.imagePath, true
	}
	path = filepath.Join(s.dir, sum)
	_, err := os.Stat(path)
	return path, err == nil
}

// put stores a binary if it has the given sum, and removes all others but keep and the base of patches.
func (s *store) put(sum string, content io.Reader, keep string) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.removeAllBut(keep)
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	partial := filepath.Join(s.dir, "partial")
	f, err := os.OpenFile(partial, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial) }()
	got, err := sumOf(io.TeeReader(content, f))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return s.accept(partial, got, sum)
}

// adopt is put for a file that is in the folder already, under another name.
func (s *store) adopt(sum, name, keep string) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	name = filepath.Base(name)
	s.removeAllBut(keep, name)
	got, err := fileSum(filepath.Join(s.dir, name))
	if err != nil {
		return err
	}
	return s.accept(filepath.Join(s.dir, name), got, sum)
}

func (s *store) accept(path, got, sum string) error {
	if got != sum {
		return fmt.Errorf("received a binary with the sum %s, not %s", got, sum)
	}
	return os.Rename(path, filepath.Join(s.dir, sum))
}

func (s *store) removeAllBut(names ...string) {
	names = append(names, s.base, baseCopy, wire.CoverFolder)
	entries, _ := os.ReadDir(s.dir)
	for _, e := range entries {
		if !slices.Contains(names, e.Name()) {
			_ = os.Remove(filepath.Join(s.dir, e.Name()))
		}
	}
}

func fileSum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	return sumOf(f)
}

func sumOf(content io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, content, make([]byte, 1<<20))
	return hex.EncodeToString(hash.Sum(nil)), err
}
