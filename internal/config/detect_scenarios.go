package config

import (
	"go/ast"
	"go/build/constraint"
	"path/filepath"
	"slices"
	"strings"
)

const (
	scenarioLibrary = "github.com/devloop-k8s/devloop/e2e"
	ginkgo          = "github.com/onsi/ginkgo"
)

// detectScenarios returns only packages whose tests import devloop's e2e library. Other suites are not safe to
// run: the one that kubebuilder scaffolds installs and removes the operator.
func detectScenarios(dir string) []Scenarios {
	var (
		found       []Scenarios
		allTags     []string
		otherSuites bool
	)
	imports := newImportGraph([]string{dir}, func(_ string, file *ast.File) bool { return slices.Contains(importsOf(file), scenarioLibrary) })
	for _, folder := range folders(filepath.Join(dir, "test", "e2e"), isModule) {
		files := goFiles(folder, true)
		tags, isScenario := scenarioTags(folder, files, imports)
		if isScenario {
			found = append(found, Scenarios{Go: dotRelative(dir, folder), Tags: tags})
			allTags = append(allTags, tags...)
		} else if len(files) > 0 {
			otherSuites = true
		}
	}
	if otherSuites || found == nil {
		return found
	}
	return []Scenarios{{Go: "./test/e2e/...", Tags: slices.Compact(slices.Sorted(slices.Values(allTags)))}}
}

// scenarioTags reports whether the test files are scenarios, and which build tags they need. They are scenarios if
// one imports the e2e library, directly or through another package of the module. They are not if any of them
// imports Ginkgo without also importing the library.
func scenarioTags(folder string, files []string, imports importGraph) (tags []string, isScenario bool) {
	for _, name := range files {
		file := parseImports(filepath.Join(folder, name))
		paths := importsOf(file)
		switch needed := neededTags(buildConstraint(file)); {
		case slices.Contains(needed, "ignore"):
		case !slices.Contains(paths, scenarioLibrary) && (slices.Contains(paths, ginkgo) || slices.Contains(paths, ginkgo+"/v2")):
			return nil, false
		case imports.fileReaches(filepath.Join(folder, name), file):
			tags, isScenario = append(tags, needed...), true
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(tags))), isScenario
}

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
