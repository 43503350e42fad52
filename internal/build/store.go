package build

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// The folders of a store.
const (
	binDir     = "bin"      // <sum>/<name>, replaced only if damaged
	lastDir    = "last"     // a hard link to the latest result of each kind of build
	workDir    = "building" // a folder for each job, locked while the job lives
	archiveDir = "archives" // images that wait for the caller to load them
)

const (
	keepLast    = 7 * 24 * time.Hour
	keepArchive = time.Hour
)

// store is what a Builder keeps under StateDir.
type store struct{ root string }

func (s store) path(elem ...string) string { return filepath.Join(s.root, filepath.Join(elem...)) }

// locked runs f while no other goroutine or process adds to the store or prunes it.
func (s store) locked(f func() error) error {
	for _, dir := range []string{binDir, lastDir, workDir, archiveDir} {
		if err := os.MkdirAll(s.path(dir), 0o755); err != nil {
			return fmt.Errorf("create the folder for builds: %w", err)
		}
	}
	lock := flock.New(s.path("build.lock"))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { _ = lock.Unlock() }()
	return f()
}

// workspace is a job's temporary folder. It is on the store's file system, so that results move
// into the store without a copy.
type workspace struct {
	dir  string
	lock *flock.Flock
}

func workspaceLock(dir string) *flock.Flock { return flock.New(filepath.Join(dir, "lock")) }

func (s store) newWorkspace() (workspace, error) {
	var w workspace
	err := s.locked(func() (err error) {
		if w.dir, err = os.MkdirTemp(s.path(workDir), ""); err != nil {
			return err
		}
		w.lock = workspaceLock(w.dir)
		return w.lock.Lock()
	})
	return w, err
}

func (w workspace) path(name string) string { return filepath.Join(w.dir, name) }

// env sends the temporary files of child processes here, as killed ones cannot remove their own.
func (w workspace) env() []string { return []string{"GOTMPDIR=" + w.dir, "TMPDIR=" + w.dir} }

func (w workspace) remove() {
	// A compiler that has just been killed may still finish creating a file.
	for try := 0; os.RemoveAll(w.dir) != nil && try < 10; try++ {
		time.Sleep(10 * time.Millisecond)
	}
	_ = w.lock.Unlock()
}

// offerLast puts the previous result of the same kind of build at out, where the go command finds
// it up to date or else replaces it. The go command renames over its output or unlinks it first,
// so it never writes to the shared file. Without a previous result, it only has to link.
func (s store) offerLast(key, out string) {
	DropDamaged(s.path(lastDir, key))
	_ = os.Link(s.path(lastDir, key), out)
}

// add moves the file out into the store, and remembers it as the go command's last result for key,
// unless that is empty.
func (s store) add(w workspace, out, key, name string) (path, sum string, err error) {
	if sum, err = fileSum(out); err != nil {
		return "", "", err
	}
	path = s.path(binDir, sum, name)
	err = s.locked(func() error {
		if link := w.path("last"); key != "" && os.Link(out, link) == nil {
			_ = os.Rename(link, s.path(lastDir, key))
			Vouch(s.path(lastDir, key))
		}
		if stored, _ := fileSum(path); stored == sum {
			return os.Remove(out)
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return os.Rename(out, path)
	})
	return path, sum, err
}

// Prune removes the stored binaries whose Sum is not in keep, and what killed builds left behind.
// It leaves builds under way alone. What cannot be removed stays for the next call.
func (b *Builder) Prune(keep []string) {
	s := b.store
	_ = s.locked(func() error {
		s.removeIf(binDir, func(path string) bool { return !slices.Contains(keep, filepath.Base(path)) })
		s.removeIf(workDir, abandoned)
		s.removeIf(lastDir, olderThan(keepLast))
		s.removeIf(archiveDir, olderThan(keepArchive))
		return nil
	})
}

func (s store) removeIf(dir string, unwanted func(path string) bool) {
	entries, _ := os.ReadDir(s.path(dir))
	for _, entry := range entries {
		if path := s.path(dir, entry.Name()); unwanted(path) {
			_ = os.RemoveAll(path)
		}
	}
}

func abandoned(dir string) bool {
	lock := workspaceLock(dir)
	defer func() { _ = lock.Unlock() }()
	free, _ := lock.TryLock()
	return free
}

func olderThan(age time.Duration) func(string) bool {
	return func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && time.Since(info.ModTime()) > age
	}
}

func fileSum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// nameFor returns a file name that stands for the given values.
func nameFor(values ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", values))
	return hex.EncodeToString(sum[:12])
}

// linkOrCopy makes the contents of from available at to.
func linkOrCopy(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}
