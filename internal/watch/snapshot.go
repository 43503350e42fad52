package watch

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"path/filepath"
	"slices"
)

// Snapshot is the content of a set at one moment. It is an immutable value, and
// the zero Snapshot has no files.
type Snapshot struct {
	files map[string]*file
}

// Paths returns the sorted absolute paths of the files.
func (s Snapshot) Paths() []string {
	return slices.Sorted(maps.Keys(s.files))
}

// Digest identifies the paths and their content. It is never empty.
func (s Snapshot) Digest() string {
	return s.digest(func(_ string, f *file) string { return string(f.sum[:]) })
}

// Changed returns the sorted absolute paths that were added, removed or changed
// since an earlier snapshot.
func (s Snapshot) Changed(since Snapshot) []string {
	var paths []string
	for path, f := range s.files {
		if old := since.files[path]; old == nil || old.sum != f.sum {
			paths = append(paths, path)
		}
	}
	for path := range since.files {
		if s.files[path] == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Shape identifies what can change the result of [GoInputs]: the module files,
// the list of Go files, and their package clauses, imports, build constraints
// and go:embed and go:debug lines.
func (s Snapshot) Shape() string {
	return s.digest(func(path string, f *file) string {
		switch filepath.Base(path) {
		case "go.mod", "go.sum", "go.work", "go.work.sum", "modules.txt":
			return string(f.sum[:])
		default:
			return f.facts.shape
		}
	})
}

// Markers identifies the "// +marker" comments of hand-written Go files and the
// declarations that they are attached to. A marked type counts with all its
// fields, and a function by its name alone. Line numbers, function bodies and
// files without markers do not count.
func (s Snapshot) Markers() string {
	return s.digest(func(_ string, f *file) string { return f.facts.markers })
}

// Handwritten returns the snapshot without the files that carry the header
// "Code generated ... DO NOT EDIT.".
func (s Snapshot) Handwritten() Snapshot {
	files := maps.Clone(s.files)
	maps.DeleteFunc(files, func(_ string, f *file) bool { return f.facts.generated })
	return Snapshot{files: files}
}

// Untouched reports whether not even the metadata of a file differs.
func (s Snapshot) Untouched(since Snapshot) bool {
	return maps.EqualFunc(s.files, since.files, func(a, b *file) bool { return a.sum == b.sum && a.stamp == b.stamp })
}

// digest hashes the path and the part of each file whose part is not empty.
func (s Snapshot) digest(part func(path string, f *file) string) string {
	var parts []string
	for _, path := range s.Paths() {
		if p := part(path, s.files[path]); p != "" {
			parts = append(parts, path, p)
		}
	}
	return hashOf(parts)
}

func hashOf(parts []string) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write([]byte(part))
		hash.Write([]byte{0})
	}
	return hex.EncodeToString(hash.Sum(nil))
}
