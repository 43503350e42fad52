package config

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// resolveTo stores what convert makes of the value's text. It does nothing if the key is not set.
func (v value) resolveTo(to *string, convert func(v value, text string) (string, error)) (err error) {
	if v.isSet() {
		*to, err = convert(v, v.node.Value)
	}
	return err
}

// stat returns the absolute form of a path that has to exist, and whether it is a folder.
func (v value) stat(p string) (abs string, folder bool, err error) {
	abs = disk.Resolve(v.project.Dir, p)
	info, err := os.Stat(abs)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, v.errorf("%s: %s does not exist; give a path relative to %s", v.key, p, v.project.Dir)
	}
	if err != nil {
		return "", false, v.errorf("%s: %v; check the path and its permissions", v.key, err)
	}
	return abs, info.IsDir(), nil
}

// localPath accepts a path that does not exist yet, because a generator or a prepare step may create it.
func localPath(v value, p string) (string, error) {
	if strings.Contains(p, "://") {
		return "", v.errorf("%s is a URL; give a local path, or list the URL in a kustomization's resources", v.key)
	}
	return disk.Resolve(v.project.Dir, p), nil
}

// kubeconfigPath leaves a leading ~/ for package cluster to expand, since this package does not read HOME.
func kubeconfigPath(v value, p string) (string, error) {
	if strings.HasPrefix(p, "~/") {
		return p, nil
	}
	return disk.Resolve(v.project.Dir, p), nil
}

func existingFile(v value, p string) (string, error) {
	abs, folder, err := v.stat(p)
	if folder {
		return "", v.errorf("%s: %s is a folder; name a file", v.key, p)
	}
	return abs, err
}

// realFolder returns an existing folder with its symbolic links resolved.
func realFolder(v value, p string) (string, error) {
	abs, folder, err := v.stat(p)
	if err != nil {
		return "", err
	}
	if !folder {
		return "", v.errorf("%s: %s is a file; name a folder", v.key, p)
	}
	resolved, err := filepath.EvalSymlinks(abs)
	if err != nil {
		return "", v.errorf("%s: %v; check the path and its permissions", v.key, err)
	}
	return resolved, nil
}

// packageFolder accepts a Go file in place of its folder, as `go build cmd/main.go` does.
func packageFolder(v value, p string) (string, error) {
	abs, folder, err := v.stat(p)
	switch {
	case err != nil || folder:
		return abs, err
	case filepath.Ext(abs) == ".go":
		return filepath.Dir(abs), nil
	}
	return "", v.errorf("%s: %s is not a Go package; name the folder of a main package", v.key, p)
}

// program leaves a name without a slash unchanged, to be looked up in PATH.
func program(v value, p string) (string, error) {
	if strings.Contains(p, "/") {
		return existingFile(v, p)
	}
	return p, nil
}

// packagePattern adds the leading ./ without which the go command reads a pattern as an import path.
func packagePattern(v value, pattern string) (string, error) {
	folder, recursive := strings.CutSuffix(pattern, "/...")
	abs, isFolder, err := v.stat(folder)
	switch {
	case err != nil:
		return "", err
	case !isFolder:
		return "", v.errorf("%s: %s is a file; name packages, like ./test/e2e/...", v.key, pattern)
	case recursive:
		return dotRelative(v.project.Dir, abs) + "/...", nil
	}
	return dotRelative(v.project.Dir, abs), nil
}

// resolveGlobs checks the globs that were decoded from list, and cleans them in place.
func resolveGlobs(globs []string, list value) error {
	for i, v := range list.items() {
		if !doublestar.ValidatePattern(globs[i]) {
			return v.errorf("%s: %.80q is not a valid glob; close its brackets and braces, as in api/**/*.go", v.key, globs[i])
		}
		if path.IsAbs(globs[i]) {
			return v.errorf("%s: %.80q is absolute; write it relative to %s", v.key, globs[i], v.project.Dir)
		}
		globs[i] = path.Clean(globs[i])
	}
	return nil
}

// relative returns the path from one absolute path to another.
func relative(from, to string) string {
	rel, err := filepath.Rel(from, to)
	if err != nil {
		return to
	}
	return filepath.ToSlash(rel)
}

// dotRelative is like relative, but starts the path with a dot, as the go command requires of a folder.
func dotRelative(from, to string) string {
	rel := relative(from, to)
	if rel == "." || rel == ".." || strings.HasPrefix(rel, "../") {
		return rel
	}
	return "./" + rel
}
