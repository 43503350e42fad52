// Package watch knows which files are inputs, and when they really changed.
//
// A [Set] describes files, including ones that do not exist yet. A [Scanner]
// turns it into a [Snapshot] of their content, and comparing snapshots is the
// only source of truth. A [Watcher] merely says when it is worth looking.
package watch

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Set describes a group of files. It is an immutable value, and the zero Set is
// empty. Relative paths are taken from the working directory.
type Set struct {
	rules []rule // sorted and free of duplicates
	// fixed are the folders of a build's packages in GOROOT and the module cache, which are not watched.
	fixed []string
}

// Files returns the set of exactly these files, which need not exist.
func Files(paths ...string) Set {
	return rooted(kindFile, paths)
}

// Trees returns the set of all files below dirs, following symbolic links.
// Editor scratch files and the folders .git and .devloop are left out. A path
// that names a file stands for that file.
func Trees(dirs ...string) Set {
	return rooted(kindTree, dirs)
}

// Globs returns the set of files that match doublestar patterns relative to
// dir. A pattern without wildcards that names a folder matches all below it.
// Editor scratch files are left out, and so are _test.go files and the folders
// .git, .devloop, bin, vendor and node_modules unless the pattern names them.
// A malformed pattern matches nothing.
func Globs(dir string, patterns ...string) Set {
	var rules []rule
	for _, pattern := range patterns {
		rules = append(rules, globRules(dir, pattern)...)
	}
	return newSet(rules)
}

// Union returns the set of files that are in any of sets.
func Union(sets ...Set) Set {
	var rules []rule
	for _, set := range sets {
		rules = append(rules, set.rules...)
	}
	return newSet(rules)
}

// Equal reports whether both sets have the same description.
func (s Set) Equal(other Set) bool {
	return slices.Equal(s.rules, other.rules)
}

// Embeds reports whether a go:embed pattern of the set matches the file at path.
func (s Set) Embeds(path string) bool {
	return slices.ContainsFunc(s.rules, func(r rule) bool {
		rel, err := filepath.Rel(r.root, path)
		return r.kind == kindEmbed && err == nil && filepath.IsLocal(rel) && r.holds(filepath.ToSlash(rel))
	})
}

// Fixed identifies, by their metadata, the files of a build that are not meant to change. People
// do add a line to a library to see what it does. It is for a set that comes straight from [GoInputs].
func (s Set) Fixed() string {
	var parts []string
	for _, dir := range s.fixed {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && !strings.HasSuffix(name, "_test.go") {
				stamp, _ := statFile(filepath.Join(dir, name))
				parts = append(parts, name, fmt.Sprint(stamp))
			}
		}
	}
	return hashOf(parts)
}

func rooted(k kind, paths []string) Set {
	var rules []rule
	for _, path := range paths {
		// An unset path must not turn into the whole working directory.
		if path != "" {
			rules = append(rules, rule{kind: k, root: disk.Absolute(path)})
		}
	}
	return newSet(rules)
}

func newSet(rules []rule) Set {
	slices.SortFunc(rules, func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.root, b.root), cmp.Compare(a.kind, b.kind), cmp.Compare(a.pattern, b.pattern))
	})
	return Set{rules: slices.Compact(rules)}
}

// under returns path itself when it is absolute, and otherwise joins it to dir.
func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
