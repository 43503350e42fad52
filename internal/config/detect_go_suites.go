package config

import (
	"bytes"
	"cmp"
	"go/ast"
	"go/build/constraint"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	scenarioLibrary = "github.com/devloop-k8s/devloop/e2e"
	ginkgo          = "github.com/onsi/ginkgo"
	envtest         = "sigs.k8s.io/controller-runtime/pkg/envtest"
)

var (
	// e2ePath matches the path of a folder of e2e tests, or of one below it. It leaves out test/integration, whose
	// tests often start envtest or make resources in a cloud.
	e2ePath = regexp.MustCompile(`(?i)e2e|^(tests?/system|system[-_]tests?)(/|$)`)
	e2eTag  = regexp.MustCompile(`^e2e(_?tests?)?$`)
	// helperPath matches the path of a helper package, or of one below it.
	helperPath = regexp.MustCompile(`(utils?|helpers?|/framework|/fixtures)(/|$)`)
)

// goFile is a Go file that is parsed up to its imports, with the build tags that it needs.
type goFile struct {
	path   string
	syntax *ast.File
	tags   []string
}

// readGoFiles reads the files that goFiles names, except those that need the tag "ignore".
func readGoFiles(folder string, tests bool) (files []goFile) {
	for _, name := range goFiles(folder, tests) {
		path := filepath.Join(folder, name)
		syntax := parseImports(path)
		if tags := distinct(neededTags(buildConstraint(syntax))); !slices.Contains(tags, "ignore") {
			files = append(files, goFile{path, syntax, tags})
		}
	}
	return files
}

// reaching returns the files that are wanted, or that import a package that reaches a wanted file.
func (g importGraph) reaching(files []goFile) []goFile {
	return slices.DeleteFunc(slices.Clone(files), func(f goFile) bool { return !g.fileReaches(f.path, f.syntax) })
}

// graphOfTests returns the import graph of the module in dir and of the modules among the folders.
func graphOfTests(dir string, folders []string, wanted func(path string, file *ast.File) bool) importGraph {
	modules := slices.DeleteFunc(slices.Clone(folders), func(folder string) bool { return !isModule(folder) })
	return newImportGraph(append([]string{dir}, modules...), wanted)
}

// DetectEnvtest returns an entry for each package in or below dir, which is Project.Dir, that has tests and imports
// envtest, directly or through the project's other packages. Load does not call it, since it reads every test file.
func DetectEnvtest(dir string) (found []Scenarios) {
	all := folders(dir, isBin)
	imports := graphOfTests(dir, all, func(_ string, file *ast.File) bool { return slices.Contains(importsOf(file), envtest) })
	for _, folder := range all {
		tests := readGoFiles(folder, true)
		if len(tests) == 0 {
			continue
		}
		if users := imports.reaching(append(tests, readGoFiles(folder, false)...)); len(users) > 0 {
			found = append(found, Scenarios{Envtest: dotRelative(dir, folder), Tags: suiteTags(users)})
		}
	}
	return found
}

// startsEnvtest reports whether a file makes a control plane. Some e2e suites use envtest only to connect to a cluster.
func startsEnvtest(path string, file *ast.File) bool {
	if !slices.Contains(importsOf(file), envtest) {
		return false
	}
	text, _ := os.ReadFile(path) // It was just parsed.
	return bytes.Contains(text, []byte(".Environment")) && !bytes.Contains(text, []byte("UseExistingCluster"))
}

// testPackage is a package that has tests.
type testPackage struct {
	folder string
	tags   []string
	// isSuite says that its tests are e2e tests, and usesLibrary that they are written with the e2e library.
	isSuite, usesLibrary bool
}

// testPackages returns the packages with tests among the folders of the project in dir.
func testPackages(dir string, folders []string) (all []testPackage) {
	library := graphOfTests(dir, folders, func(_ string, file *ast.File) bool { return slices.Contains(importsOf(file), scenarioLibrary) })
	envtests := graphOfTests(dir, folders, startsEnvtest)
	for _, folder := range folders {
		tests, path := readGoFiles(folder, true), relative(dir, folder)
		if len(tests) == 0 {
			continue
		}
		p := testPackage{folder: folder, tags: suiteTags(tests)}
		if e2ePath.MatchString(path) || slices.ContainsFunc(p.tags, e2eTag.MatchString) {
			if tags, uses := libraryTags(tests, library); uses {
				p.tags, p.isSuite, p.usesLibrary = tags, true, true
			} else {
				p.isSuite = len(envtests.reaching(append(tests, readGoFiles(folder, false)...))) == 0 && !helperPath.MatchString(path)
			}
		}
		all = append(all, p)
	}
	// The graph now knows the packages that suites import. Those are helpers, unless they are named like a suite.
	for i, p := range all {
		if _, imported := envtests.known[p.folder]; imported && !p.usesLibrary && !e2ePath.MatchString(filepath.Base(p.folder)) {
			all[i].isSuite = false
		}
	}
	return all
}

// detectGoSuites returns the e2e suites among the folders. A folder such as test/e2e becomes one pattern if that
// selects the same tests, since the go command is run for each entry.
func detectGoSuites(dir string, folders []string) (found []Scenarios) {
	var tops []string
	below := map[string][]testPackage{}
	for _, p := range testPackages(dir, folders) {
		top := p.folder
		for !isModule(top) && filepath.Dir(top) != dir && !isTestsFolder(dir, filepath.Dir(top)) {
			top = filepath.Dir(top)
		}
		if below[top] == nil {
			tops = append(tops, top)
		}
		below[top] = append(below[top], p)
	}
	for _, top := range tops {
		if tags, ok := commonTags(below[top]); ok && !isTestsFolder(dir, top) {
			found = append(found, Scenarios{Go: dotRelative(dir, top) + "/...", Tags: tags})
			continue
		}
		for _, p := range below[top] {
			if p.isSuite {
				found = append(found, Scenarios{Go: dotRelative(dir, p.folder), Tags: p.tags})
			}
		}
	}
	return found
}

// commonTags returns the tags of one entry for all the packages. There is such an entry if all are suites, and either
// all use the e2e library or all need the same tags.
func commonTags(packages []testPackage) (tags []string, ok bool) {
	allLibrary, sameTags := true, true
	for _, p := range packages {
		if !p.isSuite {
			return nil, false
		}
		allLibrary, sameTags = allLibrary && p.usesLibrary, sameTags && slices.Equal(p.tags, packages[0].tags)
		tags = append(tags, p.tags...)
	}
	return distinct(tags), allLibrary || sameTags
}

// libraryTags reports whether test files use the e2e library, directly or through another package of the project, and
// returns all the build tags of those that do. If a file imports Ginkgo without the library, they are a Ginkgo suite.
func libraryTags(tests []goFile, library importGraph) (tags []string, uses bool) {
	for _, file := range tests {
		paths := importsOf(file.syntax)
		if !slices.Contains(paths, scenarioLibrary) && (slices.Contains(paths, ginkgo) || slices.Contains(paths, ginkgo+"/v2")) {
			return nil, false
		}
	}
	for _, file := range library.reaching(tests) {
		tags, uses = append(tags, file.tags...), true
	}
	return distinct(tags), uses
}

// suiteTags returns the tags of the file that needs the fewest, and prefers files that need the tag e2e. Further tags
// usually select optional tests, such as those for one cloud, and may exclude each other.
func suiteTags(files []goFile) []string {
	return slices.MinFunc(files, func(a, b goFile) int {
		return cmp.Or(trueFirst(slices.ContainsFunc(a.tags, e2eTag.MatchString), slices.ContainsFunc(b.tags, e2eTag.MatchString)), len(a.tags)-len(b.tags))
	}).tags
}

func distinct(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

func buildConstraint(file *ast.File) constraint.Expr {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if comment.Pos() < file.Package && constraint.IsGoBuild(comment.Text) {
				expr, _ := constraint.Parse(comment.Text) // The compiler reports a malformed one.
				return expr
			}
		}
	}
	return nil
}

// toolchainTags are set by the go command, so they must never be passed in -tags.
var toolchainTags = []string{"linux", "darwin", "windows", "freebsd", "unix", "amd64", "arm64", "cgo", "gc", "race"}

// neededTags returns the fewest tags of the user's own that satisfy a constraint.
func neededTags(expr constraint.Expr) []string {
	switch e := expr.(type) {
	case *constraint.TagExpr:
		if !slices.Contains(toolchainTags, e.Tag) && !strings.HasPrefix(e.Tag, "go1.") {
			return []string{e.Tag}
		}
	case *constraint.AndExpr:
		return append(neededTags(e.X), neededTags(e.Y)...)
	case *constraint.OrExpr:
		x, y := neededTags(e.X), neededTags(e.Y)
		if len(y) < len(x) {
			return y
		}
		return x
	}
	return nil
}
