// Package disk has the helpers with which devloop finds, reads and writes files, and keeps its own files private.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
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

// FindUp returns the nearest file, in dir or above it, that has one of the names, or "" if there is none. A broken link
// counts, so that the caller reports it instead of using a file further up.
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

// Absolute returns path as an absolute path, which stays valid in child processes that run in other folders.
func Absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return filepath.Clean(path)
}

// Resolve returns path, cleaned, as a command that runs in dir sees it: a relative path is joined to dir.
func Resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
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

// MakeIgnored makes a private folder that git ignores.
func MakeIgnored(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Copying a checkout may have loosened the mode. Ignore errors: some shared folders do not support modes.
	_ = os.Chmod(dir, 0o700)
	const everything = "*\n"
	ignore := filepath.Join(dir, ".gitignore")
	// Do not rewrite a correct file: on a full disk it could end up empty, and git would then see the keys.
	if content, _ := os.ReadFile(ignore); string(content) == everything {
		return nil
	}
	return os.WriteFile(ignore, []byte(everything), 0o600)
}

// CheckPrivate returns an error unless dir is a real folder that belongs to this user and has mode 0700.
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

// LinkOrCopy hard-links or copies the program at from to the path to, replacing any file there. Unlike a symbolic link,
// the result does not change when from is replaced.
func LinkOrCopy(from, to string) error { return linkOrCopy(os.Link, from, to) }

func linkOrCopy(link func(from, to string) error, from, to string) error {
	// Remove the target first: if it is a hard link, writing to it would also change the original.
	if err := os.Remove(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if link(from, to) == nil {
		return nil
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}
