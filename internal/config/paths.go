package config

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

func (d *decoder) abs(p string) string {
	if filepath.IsAbs(p) {
		return filepath.Clean(p)
	}
	return filepath.Join(d.project.Dir, p)
}

// stat returns the absolute form of a path that has to exist, and whether it is a folder.
func (v value) stat(p string) (abs string, folder bool, err error) {
	abs = v.abs(p)
	info, err := os.Stat(abs)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, v.errorf("%s: %s does not exist; give a path relative to %s", v.key, p, v.project.Dir)
	}
	if err != nil {
		return "", false, v.errorf("%s: %v; check the path and its permissions", v.key, err)
	}
	return abs, info.IsDir(), nil
}

// futurePath is a path that a generator or a prepare step may still create.
func futurePath(to *string) setter {
	return textThen(func(v value, s string) error {
		if strings.Contains(s, "://") {
			return v.errorf("%s is a URL; give a local path, or list the URL in a kustomization's resources", v.key)
		}
		*to = v.abs(s)
		return nil
	})
}

func existingFile(to *string) setter {
	return textThen(func(v value, s string) error {
		abs, folder, err := v.stat(s)
		if folder {
			return v.errorf("%s: %s is a folder; name a file", v.key, s)
		}
		*to = abs
		return err
	})
}

func realFolder(to *string) setter {
	return textThen(func(v value, s string) error {
		abs, folder, err := v.stat(s)
		if err != nil {
			return err
		}
		if !folder {
			return v.errorf("%s: %s is a file; name a folder", v.key, s)
		}
		if abs, err = filepath.EvalSymlinks(abs); err != nil {
			return v.errorf("%s: %v; check the path and its permissions", v.key, err)
		}
		*to = abs
		return nil
	})
}

// packageFolder takes a Go file for its folder, as in `go build cmd/main.go`.
func packageFolder(to *string) setter {
	return textThen(func(v value, s string) error {
		abs, folder, err := v.stat(s)
		switch {
		case err != nil:
			return err
		case folder:
			*to = abs
		case filepath.Ext(abs) == ".go":
			*to = filepath.Dir(abs)
		default:
			return v.errorf("%s: %s is not a Go package; name the folder of a main package", v.key, s)
		}
		return nil
	})
}

// program leaves a bare name to be looked up in PATH.
func program(to *string) setter {
	return textThen(func(v value, s string) error {
		if strings.Contains(s, "/") {
			return existingFile(to)(v)
		}
		*to = s
		return nil
	})
}

// packagePattern gives a pattern the leading ./ without which go takes it for an import path.
func packagePattern(to *string) setter {
	return textThen(func(v value, s string) error {
		folder, below := strings.CutSuffix(s, "/...")
		abs, isFolder, err := v.stat(folder)
		if err != nil {
			return err
		}
		if !isFolder {
			return v.errorf("%s: %s is a file; name packages, like ./test/e2e/...", v.key, s)
		}
		if *to = dotted(v.project.Dir, abs); below {
			*to += "/..."
		}
		return nil
	})
}

func glob(to *string) setter {
	return textThen(func(v value, s string) error {
		if !doublestar.ValidatePattern(s) {
			return v.errorf("%s: %.80q is not a valid glob; close its brackets and braces, as in api/**/*.go", v.key, s)
		}
		if path.IsAbs(s) {
			return v.errorf("%s: %.80q is absolute; write it relative to %s", v.key, s, v.project.Dir)
		}
		*to = path.Clean(s)
		return nil
	})
}

// relative returns the path from one absolute path to another.
func relative(from, to string) string {
	rel, err := filepath.Rel(from, to)
	if err != nil {
		return to
	}
	return filepath.ToSlash(rel)
}

// dotted is relative in the form that the go command takes for a folder.
func dotted(from, to string) string {
	rel := relative(from, to)
	if rel == "." || rel == ".." || strings.HasPrefix(rel, "../") {
		return rel
	}
	return "./" + rel
}
