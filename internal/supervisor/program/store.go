package main

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
)

// store holds a pod's binaries by SHA-256: the image's, and those delivered since. Its folder
// is an emptyDir, so they survive a restart of the container.
type store struct {
	dir                 string
	imagePath, imageSum string
	writing             sync.Mutex
}

func openStore(dir, imageBinary string) *store {
	s := &store{dir: dir, imagePath: imageBinary}
	if f, err := os.Open(imageBinary); err == nil {
		defer func() { _ = f.Close() }()
		hash := sha256.New()
		if _, err := io.Copy(hash, f); err == nil {
			s.imageSum = hex.EncodeToString(hash.Sum(nil))
		}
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

// put stores a binary if it has the given sum, and removes all others but keep.
func (s *store) put(sum string, content io.Reader, keep string) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	entries, _ := os.ReadDir(s.dir)
	for _, e := range entries {
		if e.Name() != keep {
			_ = os.Remove(filepath.Join(s.dir, e.Name()))
		}
	}
	partial := filepath.Join(s.dir, "partial")
	f, err := os.OpenFile(partial, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial) }()
	hash := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(f, hash), content, make([]byte, 1<<20))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return fmt.Errorf("received a binary with the sum %s, not %s", got, sum)
	}
	return os.Rename(partial, filepath.Join(s.dir, sum))
}
