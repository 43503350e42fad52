package watch

import (
	"crypto/sha256"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// GeneratorQuery describes a code generator, such as controller-gen, for [Scanner.GeneratorInputs].
type GeneratorQuery struct {
	// Watch holds the files that the generator is known to read.
	Watch Set
	// Markers is true if the generator also reads "// +marker" comments, in the Go files below Dir and in Code.
	Markers bool
	Dir     string
	Code    []Snapshot
	Modules goenv.Modules
}

// GeneratorInputs is what a generator reads, at one moment. The inputs are:
//
//   - the watched files, whole. Generated ones are left out, so that a generator does not trigger itself;
//   - the markers;
//   - the types and constants of the API packages, and of the local packages that those import,
//     directly or not. An API package has a watched Go file, or a type with a marker;
//   - the versions of the other modules that they import.
type GeneratorInputs struct {
	// Set holds the files to watch for a change of the inputs.
	Set Set
	// Files holds the files that the generator reads, in whole or in part, except go.mod.
	Files Snapshot

	query GeneratorQuery
	// packages holds the folders whose types are inputs, and imports the paths that those packages import.
	packages, imports map[string]bool
	// parts holds, by path, a digest of the part of each file that the generator reads.
	parts map[string]string
}

// GeneratorInputs returns the current inputs of a generator.
func (s *Scanner) GeneratorInputs(q GeneratorQuery) GeneratorInputs {
	g := GeneratorInputs{query: q, packages: map[string]bool{}, imports: map[string]bool{}, parts: map[string]string{}}
	files := s.Scan(q.Watch).Handwritten().files
	var pending []string
	for path := range files {
		if filepath.Ext(path) == ".go" {
			pending = append(pending, filepath.Dir(path))
		}
	}
	rules := slices.Clone(q.Watch.rules)
	for path, f := range s.markedFiles(q) {
		files[path] = f
		rules = append(rules, rule{kind: kindPackage, root: filepath.Dir(path)})
		if f.facts.apiTypes {
			pending = append(pending, filepath.Dir(path))
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		dir := pending[0]
		if g.packages[dir] {
			continue
		}
		source := rule{kind: kindPackage, root: dir}
		g.packages[dir] = true
		rules = append(rules, source)
		for path, f := range s.Scan(newSet([]rule{source})).files {
			if f.facts.generated && g.part(path, f) == "" {
				continue
			}
			files[path] = f
			for _, imported := range f.facts.imports {
				g.imports[imported] = true
				pending = append(pending, q.Modules.PackageDirs(imported)...)
			}
		}
	}

	for path, f := range files {
		g.parts[path] = g.part(path, f)
	}
	for _, path := range q.Modules.Files {
		if g.isGoMod(path) {
			content, _ := os.ReadFile(path) // An absent file requires nothing.
			g.parts[path] = g.versions(content)
			rules = append(rules, Files(path).rules...)
		}
	}
	maps.DeleteFunc(g.parts, func(_, part string) bool { return part == "" })
	maps.DeleteFunc(files, func(path string, _ *file) bool { return g.parts[path] == "" })
	g.Set, g.Files = newSet(rules), Snapshot{files: files}
	return g
}

// markedFiles returns the files with markers. It scans every package below q.Dir, because generators also read
// packages that no program imports.
func (s *Scanner) markedFiles(q GeneratorQuery) map[string]*file {
	marked := map[string]*file{}
	if !q.Markers {
		return marked
	}
	for _, snapshot := range append([]Snapshot{s.Scan(newSet([]rule{{kind: kindPackages, root: q.Dir}}))}, q.Code...) {
		for path, f := range snapshot.files {
			if f.facts.markers != "" && q.owns(path) {
				marked[path] = f
			}
		}
	}
	return marked
}

// owns reports whether the file at path is the source of a package in a local module.
func (q GeneratorQuery) owns(path string) bool {
	root := filepath.Dir(disk.FindUp(filepath.Dir(path), "go.mod"))
	return slices.ContainsFunc(q.Modules.Local, func(m goenv.Module) bool {
		return m.Dir == root && rule{kind: kindPackages, root: root}.has(path)
	})
}

// part returns a digest of what the generator reads of a file, or "" if it reads none of it.
func (g GeneratorInputs) part(path string, f *file) string {
	switch watched := g.query.Watch.has(path); {
	case watched && f.facts.generated:
		return ""
	case watched:
		return string(f.sum[:])
	}
	var part string
	if g.query.Markers && f.facts.markers != "" && g.query.owns(path) {
		part = f.facts.markers
	}
	if dir := filepath.Dir(path); g.packages[dir] && (rule{kind: kindPackage, root: dir}).has(path) {
		part += f.facts.types
	}
	return part
}

// isGoMod reports whether path is a go.mod of which only the module versions are inputs.
func (g GeneratorInputs) isGoMod(path string) bool {
	return filepath.Ext(path) == ".mod" && slices.Contains(g.query.Modules.Files, path) && !g.query.Watch.has(path)
}

// versions returns the versions and replacements in a go.mod for the modules that the API packages import.
func (g GeneratorInputs) versions(goMod []byte) string {
	mod, err := modfile.Parse("go.mod", goMod, goenv.AnyVersion)
	if err != nil {
		return ""
	}
	imports := slices.Collect(maps.Keys(g.imports))
	imported := func(m module.Version) bool {
		return slices.ContainsFunc(imports, func(path string) bool { return within(m.Path, path) })
	}
	var versions []string
	for _, r := range mod.Require {
		if imported(r.Mod) {
			versions = append(versions, r.Mod.String())
		}
	}
	for _, r := range mod.Replace {
		if imported(r.Old) {
			versions = append(versions, r.Old.String()+"=>"+r.New.String())
		}
	}
	slices.Sort(versions)
	return strings.Join(versions, " ")
}

// Paths returns the sorted paths of the files that the generator reads, in whole or in part.
func (g GeneratorInputs) Paths() []string { return slices.Sorted(maps.Keys(g.parts)) }

// Digest is a hash of the inputs. It is never empty.
func (g GeneratorInputs) Digest() string {
	return digestOf(g.Paths(), func(path string) string { return g.parts[path] })
}

// Concerns reports whether a file at path could be an input, given the right content.
func (g GeneratorInputs) Concerns(path string) bool {
	return g.Set.has(path) || g.query.Markers && filepath.Ext(path) == ".go"
}

// SameWith reports whether the generator's inputs would be the same if the file at path held content.
func (g GeneratorInputs) SameWith(path string, content []byte) bool {
	if g.isGoMod(path) {
		return g.versions(content) == g.parts[path]
	}
	return g.part(path, &file{sum: sha256.Sum256(content), facts: factsOf(path, content)}) == g.parts[path]
}
