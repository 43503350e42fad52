package shim

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
)

// tree is a git work tree, and a private copy of it in which a program can change tracked files without harm. Undoing its
// changes afterwards would not do, because the user saves files meanwhile.
type tree struct {
	// copies is the folder of all copies, which may be in the work tree if devloop's cache is.
	top, copy, copies string
	// tracked holds the absolute paths of the tracked files, and of the folders above them.
	tracked map[string]bool
	// before describes each file and its copy when that was made, by relative path.
	before map[string]copied
}

type copied struct{ source, copy fs.FileInfo }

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
		case base == config.StateDirName || from == t.copies || !t.tracked[from] && (base[0] == '.' || base == "node_modules"):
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
		case unchanged(old.copy, info), os.SameFile(info, present):
		case t.tracked[resolved(filepath.Dir(to))+"/"+info.Name()]:
			changed, _ := os.ReadFile(from)
			if kept, _ := os.ReadFile(to); !bytes.Equal(changed, kept) {
				dropped = append(dropped, name)
			}
			// If the program moved an untracked file here, the one in the work tree is its last copy.
			maps.DeleteFunc(t.before, func(_ string, moved copied) bool { return os.SameFile(moved.copy, info) })
		// A file that the user has replaced or deleted meanwhile, or saved after the program's write, stays so.
		case old.source == nil || unchanged(old.source, present) || os.SameFile(old.source, present) && !present.ModTime().After(info.ModTime()):
			_ = os.Remove(to)
			err := cmp.Or(os.MkdirAll(filepath.Dir(to), 0o755), place(from, to, info, true, t.copy, t.top))
			// If a file is there again, a program in another copy has made it too.
			if !errors.Is(err, fs.ErrExist) || present != nil && present.IsDir() {
				failed = errors.Join(failed, err)
			}
		}
		return nil
	})
	// The program deleted what is left, but the user may have saved it since. In reverse order, a folder comes after its files.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(t.before))) {
		path, old := filepath.Join(t.top, name), t.before[name].source
		if present, _ := os.Lstat(path); !t.tracked[path] && (unchanged(old, present) || old.IsDir() && os.SameFile(old, present)) {
			_ = os.Remove(path)
		} else if t.tracked[path] && !old.IsDir() {
			dropped = append(dropped, name)
		}
	}
	return dropped, errors.Join(err, failed)
}

// unchanged is false if either file is nil.
func unchanged(before, after fs.FileInfo) bool {
	return os.SameFile(before, after) && before.ModTime().Equal(after.ModTime())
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
