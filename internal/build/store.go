package build

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// The folders of a store.
const (
	binDir     = "bin"      // binaries, as <sum>/<name>; replaced only if damaged
	lastDir    = "last"     // a hard link to the latest result of each kind of build
	workDir    = "building" // a folder for each job, locked while the job runs
	archiveDir = "archives" // images that wait for the caller to load them
)

const (
	keepLast    = 7 * 24 * time.Hour
	keepArchive = time.Hour
)

// store manages the binaries, archives and temporary folders under StateDir.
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

// scratchDir is a job's temporary folder. It is on the store's file system, so that results move
// into the store without a copy.
type scratchDir struct {
	dir  string
	lock *flock.Flock
}

func scratchLock(dir string) *flock.Flock { return flock.New(filepath.Join(dir, "lock")) }

func (s store) newScratchDir() (scratchDir, error) {
	var w scratchDir
	err := s.locked(func() (err error) {
		w.dir, err = os.MkdirTemp(s.path(workDir), "")
		if err != nil {
			return err
		}
		w.lock = scratchLock(w.dir)
		return w.lock.Lock()
	})
	return w, err
}

func (w scratchDir) path(name string) string { return filepath.Join(w.dir, name) }

// env points the temporary files of child processes at w, because a killed process cannot remove its own.
func (w scratchDir) env() []string { return []string{"GOTMPDIR=" + w.dir, "TMPDIR=" + w.dir} }

func (w scratchDir) remove() {
	// A compiler that has just been killed may still finish creating a file.
	for try := 0; os.RemoveAll(w.dir) != nil && try < 10; try++ {
		time.Sleep(10 * time.Millisecond)
	}
	_ = w.lock.Unlock()
}

// linkLast hard-links the previous result of the same kind of build to out, so that the go command can find it up
// to date and skip the link step. The go command replaces its output and never writes into it, so the stored file
// is safe. There is no fallback to a copy, which would slow every build to speed up a few.
func (s store) linkLast(key, out string) {
	DropDamaged(s.path(lastDir, key))
	_ = os.Link(s.path(lastDir, key), out)
}

// add moves the file out into the store. Unless key is empty, it also keeps the file for linkLast.
func (s store) add(w scratchDir, out, key, name string) (Binary, error) {
	sum, err := fileSum(out)
	if err != nil {
		return Binary{}, err
	}
	path := s.path(binDir, sum, name)
	err = s.locked(func() error {
		if link := w.path("last"); key != "" && os.Link(out, link) == nil {
			_ = os.Rename(link, s.path(lastDir, key))
			SaveChecksum(s.path(lastDir, key))
		}
		if stored, _ := fileSum(path); stored == sum {
			return os.Remove(out)
		}
		return moveTo(path, out)
	})
	if err != nil {
		return Binary{}, fmt.Errorf("store the binary: %w", err)
	}
	return Binary{Path: path, Sum: sum}, nil
}

func moveTo(path, from string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.Rename(from, path)
}

// Prune removes the stored binaries whose Sum is not in keep, and the leftovers of killed builds. It leaves the bases of
// the kept binaries and of later patches. It waits for this Builder's running builds, and does not touch those of
// others. A file that cannot be removed stays until the next call.
func (b *Builder) Prune(keep []string) {
	b.eachReplayer(func(r *replayer) { keep = slices.Concat(keep, r.prune(keep)) })
	s := b.store
	_ = s.locked(func() error {
		removeIf(s.path(binDir), func(path string) bool { return !slices.Contains(keep, filepath.Base(path)) })
		removeIf(s.path(workDir), abandoned)
		removeIf(s.path(lastDir), olderThan(keepLast))
		removeIf(s.path(archiveDir), olderThan(keepArchive))
		return nil
	})
}

func removeIf(dir string, unwanted func(path string) bool) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); unwanted(path) {
			_ = os.RemoveAll(path)
		}
	}
}

func abandoned(dir string) bool {
	lock := scratchLock(dir)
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

func fileSum(path string) (string, error) { return hashFile(path, sha256.New()) }

// hashFile returns the digest of a file's content, in hexadecimal.
func hashFile(path string, digest hash.Hash) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	if _, err := io.Copy(digest, f); err != nil {
		return "", err
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
}

// nameFor returns a short digest of values that can be used as a file name.
func nameFor(values ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", values))
	return hex.EncodeToString(sum[:12])
}

// The go command checks only the first bytes of an existing output file. It takes a file that a power cut has
// truncated to be up to date, and refuses to replace one that does not look like a program.

// SaveChecksum saves the checksum of a file that the go command has just written, for DropDamaged. If that fails, the next
// build only has to link again.
func SaveChecksum(path string) { _ = os.WriteFile(path+".crc", []byte(checksum(path)), 0o600) }

// SavedChecksum returns what SaveChecksum saved, or "".
func SavedChecksum(path string) string {
	saved, _ := os.ReadFile(path + ".crc")
	return string(saved)
}

// DropDamaged removes a file unless it has the checksum that SaveChecksum saved.
func DropDamaged(path string) {
	if saved := SavedChecksum(path); saved == "" || saved != checksum(path) {
		_ = os.Remove(path)
	}
}

// checksum uses a CRC, which is enough to notice damage, and is faster than fileSum.
func checksum(path string) string {
	sum, _ := hashFile(path, crc32.NewIEEE()) // An unreadable file has an empty sum.
	return sum
}
