package shim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// copies is the folder of the private copies of the work tree. Each is at NUMBER/NAME in it.
func (w world) copies() string { return filepath.Join(w.StateDir, "make") }

// original returns the path in the work tree for a path in a private copy. Any other path only loses its symbolic links.
func (w world) original(path string) string {
	path = resolved(path)
	rest, inCopy := strings.CutPrefix(path, resolved(w.copies())+"/")
	if !inCopy {
		return path
	}
	parts := strings.Split(rest, "/")
	return filepath.Join(filepath.Dir(disk.FindUp(w.Dir, ".git")), filepath.Join(parts[min(2, len(parts)):]...))
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// within reports whether path is dir or below it.
func within(dir, path string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// tree is a git work tree, and a private copy of it in which a program can change tracked files without harm. Undoing its
// changes afterwards would not do, because the user saves files meanwhile.
type tree struct {
	top, copy string
	// tracked holds the absolute paths of the tracked files, and of the folders above them.
	tracked map[string]bool
	// before describes each file and its copy when that was made, by relative path.
	before map[string]copied
}

type copied struct{ source, copy fs.FileInfo }

// treeAround returns the project's work tree if path is in it, and not in a copy. It returns nil if git tracks none of the project.
func (c *call) treeAround(ctx context.Context, path string) *tree {
	t := &tree{top: filepath.Dir(disk.FindUp(c.Dir, ".git")), before: map[string]copied{}}
	if !within(t.top, path) || within(c.StateDir, path) {
		return nil
	}
	status, err := git.Repository{Dir: c.Dir, Env: c.env}.Status(ctx)
	if err != nil {
		return nil
	}
	t.tracked, _ = status.Tracked(ctx)
	for _, file := range slices.Collect(maps.Keys(t.tracked)) {
		for dir := filepath.Dir(file); !t.tracked[dir]; dir = filepath.Dir(dir) {
			t.tracked[dir] = true
		}
	}
	if !t.tracked[c.Dir] {
		return nil
	}
	return t
}

func (c *call) isTracked(ctx context.Context, file string) bool {
	if !disk.Exists(file) {
		return false
	}
	t := c.treeAround(ctx, resolved(file))
	return t != nil && t.tracked[resolved(file)]
}

// runInCopy runs the real program in a private copy of the work tree, and then brings back what it did to untracked files.
func (c *call) runInCopy(t *tree, words []string) error {
	slot, lock, err := c.lockSlot()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	t.copy = filepath.Join(slot, filepath.Base(t.top))
	if err := t.fill(); err != nil {
		return errors.Join(fmt.Errorf("copy the work tree, so that no tracked file changes: %w", err), os.RemoveAll(slot))
	}
	cmd := child.Guarded(&exec.Cmd{Path: c.path, Args: t.redirect(append([]string{c.program}, c.args...)...), Dir: t.redirect(c.cwd)[0],
		Env: t.redirect(c.env...), Stdin: c.stdin, Stdout: c.stdout, Stderr: c.stderr})
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return errors.Join(err, os.RemoveAll(slot))
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	_ = cmd.Wait()
	dropped, err := t.bringBack()
	if err != nil {
		return fmt.Errorf("bring back its new files from %s: %w", t.copy, err)
	}
	// The program may have printed or stored paths in the copy. The link keeps them working.
	err = errors.Join(os.RemoveAll(slot), os.Mkdir(slot, 0o700), os.Symlink(t.top, t.copy))
	if len(dropped) > 0 {
		reason := fmt.Sprintf("it ran, but its changes to %s were dropped: %s", strings.Join(phrase.Few(dropped, 3), ", "), reasonTracked)
		err = errors.Join(err, c.skip(decision{words: words, reason: reason}))
	}
	switch status := cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case err != nil || cmd.ProcessState.Success():
		return err
	case status.Signaled():
		return exitStatus(128 + int(status.Signal()))
	default:
		return exitStatus(status.ExitStatus())
	}
}

// lockSlot returns an empty folder for a copy. Folders are reused, because Go's build cache goes by a package's path.
func (c *call) lockSlot() (slot string, lock *flock.Flock, err error) {
	err = errors.Join(disk.MakeIgnored(c.StateDir), os.MkdirAll(c.copies(), 0o700))
	for n, locked := 0, false; err == nil && !locked; n++ {
		slot = filepath.Join(c.copies(), fmt.Sprint(n))
		lock = flock.New(slot + ".lock")
		locked, err = lock.TryLock()
	}
	if err != nil {
		return "", nil, err
	}
	return slot, lock, errors.Join(os.RemoveAll(slot), os.Mkdir(slot, 0o700))
}

// redirect makes the paths in arguments or variables lead to the copy. Those in devloop's own folder stay, since the
// path of a socket cannot be long.
func (t *tree) redirect(texts ...string) (redirected []string) {
	paths := regexp.MustCompile(`(^|[=:\s])` + regexp.QuoteMeta(t.top) + `(/[^:\s]*|$)`)
	for _, text := range texts {
		redirected = append(redirected, paths.ReplaceAllStringFunc(text, func(path string) string {
			if strings.Contains(path+"/", "/"+config.StateDirName+"/") {
				return path
			}
			return strings.Replace(path, t.top, t.copy, 1)
		}))
	}
	return redirected
}

// fill makes the copy. Untracked files are hard links, since go:embed, `./...` and docker do not follow symbolic ones.
// Symbolic links do for caches and hidden folders such as .git, and for what is beside the work tree, which a replace
// directive may name.
func (t *tree) fill() error {
	beside, _ := os.ReadDir(filepath.Dir(t.top))
	for _, entry := range beside {
		if name := entry.Name(); name != filepath.Base(t.top) {
			_ = os.Symlink(filepath.Join(filepath.Dir(t.top), name), filepath.Join(filepath.Dir(t.copy), name))
		}
	}
	folders := map[string]fs.FileInfo{}
	err := walk(t.top, func(name string, info fs.FileInfo) (err error) {
		from, to, base := filepath.Join(t.top, name), filepath.Join(t.copy, name), info.Name()
		switch {
		case !info.IsDir():
			err = place(from, to, info, !t.tracked[from], t.top, t.copy)
		case base == config.StateDirName || !t.tracked[from] && (base[0] == '.' || base == "node_modules"):
			err = cmp.Or(os.Symlink(from, to), fs.SkipDir)
		default:
			err, folders[to] = os.Mkdir(to, info.Mode().Perm()|0o700), info
		}
		if placed, missing := os.Lstat(to); missing == nil {
			t.before[name] = copied{info, placed}
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil
		}
		return err
	})
	// Makefiles have tools depend on their folder, and would install them again if that looked new.
	for folder, info := range folders {
		err = errors.Join(err, os.Chtimes(folder, info.ModTime(), info.ModTime()))
	}
	return err
}

// bringBack makes the work tree's untracked files like the copy's, as far as the program changed those. It returns the
// tracked files that the program changed.
func (t *tree) bringBack() (dropped []string, failed error) {
	err := walk(t.copy, func(name string, info fs.FileInfo) error {
		from, to, old := filepath.Join(t.copy, name), filepath.Join(t.top, name), t.before[name]
		delete(t.before, name)
		present, _ := os.Lstat(to)
		switch {
		case info.IsDir():
			// The copy could not be removed with a read-only folder in it.
			_ = os.Chmod(from, 0o700)
			if old.copy == nil || !old.copy.IsDir() {
				failed = errors.Join(failed, os.MkdirAll(to, info.Mode().Perm()|0o700))
			}
		case os.SameFile(info, old.copy) && info.ModTime().Equal(old.copy.ModTime()), os.SameFile(info, present):
		case t.tracked[resolved(filepath.Dir(to))+"/"+info.Name()]:
			changed, _ := os.ReadFile(from)
			if kept, _ := os.ReadFile(to); !bytes.Equal(changed, kept) {
				dropped = append(dropped, name)
			}
		// A file that the user has replaced or deleted meanwhile stays so.
		case old.source == nil || os.SameFile(old.source, present):
			_ = os.Remove(to)
			failed = errors.Join(failed, os.MkdirAll(filepath.Dir(to), 0o755), place(from, to, info, true, t.copy, t.top))
		}
		return nil
	})
	// The program deleted what is left. In reverse order, a folder comes after its files.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(t.before))) {
		path, old := filepath.Join(t.top, name), t.before[name].source
		if present, _ := os.Lstat(path); !t.tracked[path] && os.SameFile(old, present) {
			_ = os.Remove(path)
		} else if t.tracked[path] && !old.IsDir() {
			dropped = append(dropped, name)
		}
	}
	return dropped, errors.Join(err, failed)
}

// walk visits root and what is below it by relative path. It leaves out what has vanished or cannot be read.
func walk(root string, visit func(name string, info fs.FileInfo) error) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, failed error) error {
		if failed == nil {
			if info, err := entry.Info(); err == nil {
				return visit(filepath.Join(".", strings.TrimPrefix(path, root)), info)
			}
		}
		return nil
	})
}

// place copies a file with its mode and time, or makes a hard link if it may. A symbolic link that leads below fromRoot is
// made to lead below toRoot.
func place(from, to string, info fs.FileInfo, mayLink bool, fromRoot, toRoot string) error {
	if target, err := os.Readlink(from); err == nil {
		if within(fromRoot, target) {
			target = toRoot + strings.TrimPrefix(target, fromRoot)
		}
		return os.Symlink(target, to)
	} else if mayLink && os.Link(from, to) == nil || !info.Mode().IsRegular() {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close(), os.Chtimes(to, info.ModTime(), info.ModTime()))
}
