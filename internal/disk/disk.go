// Package disk holds what several packages ask of files: above all, that they stay the user's alone.
package disk

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// Exists reports whether anything can be found at path.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Same reports whether two paths lead to one file or folder, as through a link.
func Same(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// FindUp returns the nearest file, in dir or above it, that has one of the names, or nothing. A
// broken link counts, so that it is reported rather than passed over.
func FindUp(dir string, names ...string) string {
	for ; ; dir = filepath.Dir(dir) {
		for _, name := range names {
			if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
				return filepath.Join(dir, name)
			}
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
}

// Absolute keeps a path valid in child processes, which run in other folders.
func Absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return filepath.Clean(path)
}

// WritePrivate replaces a file atomically with one that only the user can read.
func WritePrivate(path string, content []byte) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// MakeIgnored makes a private folder that git does not see.
func MakeIgnored(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A copy of a checkout may have opened it. Some shared folders have no modes to change.
	_ = os.Chmod(dir, 0o700)
	const everything = "*\n"
	ignore := filepath.Join(dir, ".gitignore")
	// Written again on a full disk, it could end up empty, and show git the keys.
	if content, _ := os.ReadFile(ignore); string(content) == everything {
		return nil
	}
	return os.WriteFile(ignore, []byte(everything), 0o600)
}

// CheckPrivate refuses a folder that another user could have put there, or could enter.
func CheckPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; !info.IsDir() || int(owner) != os.Getuid() || info.Mode().Perm() != 0o700 {
		return fmt.Errorf("%s must be a folder of your own with mode 0700; remove it, as root if it is another user's, and try again", dir)
	}
	return nil
}
