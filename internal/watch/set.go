// Package watch finds the files that a build or a generator reads, and reports when their content changes.
//
// A [Set] describes files, including ones that do not exist yet. A [Scanner] turns it into a [Snapshot] of their
// content. Only a comparison of snapshots shows a change; a [Watcher] merely says when to scan.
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
	// libraryDirs are the folders of a build's packages in GOROOT and the module cache. They are not watched.
	libraryDirs []string
	// imported holds the module of each of a build's packages, by its import path.
	imported map[string]Module
}

// Files returns the set of exactly these files, which need not exist.
func Files(paths ...string) Set {
	return rooted(kindFile, paths)
}

// Settings is like Files, for files that configure a build. Any change to one changes [Snapshot.Shape].
func Settings(paths ...string) Set {
	return rooted(kindSetting, paths)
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
	var libraryDirs []string
	for _, set := range sets {
		rules, libraryDirs = append(rules, set.rules...), append(libraryDirs, set.libraryDirs...)
	}
	return newSet(rules, libraryDirs...)
}

// Equal reports whether both sets have the same rules.
func (s Set) Equal(other Set) bool {
	return slices.Equal(s.rules, other.rules)
}

// Embeds reports whether a go:embed pattern of the set matches the file at path.
func (s Set) Embeds(path string) bool {
	return slices.ContainsFunc(s.rules, func(r rule) bool { return r.kind == kindEmbed && r.has(path) })
}

// has reports whether a file at path would be a member.
func (s Set) has(path string) bool {
	return slices.ContainsFunc(s.rules, func(r rule) bool { return r.has(path) })
}

// LibraryDigest hashes the metadata of a build's files in GOROOT and the module cache. Those should not change, but
// people do edit a library to debug it. Only a set from [GoInputs] has such files.
func (s Set) LibraryDigest() string {
	var parts []string
	for _, dir := range s.libraryDirs {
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

func newSet(rules []rule, libraryDirs ...string) Set {
	slices.SortFunc(rules, func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.root, b.root), cmp.Compare(a.kind, b.kind), cmp.Compare(a.pattern, b.pattern))
	})
	return Set{rules: slices.Compact(rules), libraryDirs: libraryDirs}
}
