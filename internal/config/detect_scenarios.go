package config

import (
	"go/ast"
	"go/build/constraint"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
)

const (
	scenarioLibrary = "github.com/devloop-k8s/devloop/e2e"
	ginkgo          = "github.com/onsi/ginkgo"
)

// detectScenarios takes only packages whose tests import the scenario library. Any other suite
// may do anything: kubebuilder's own installs and removes the operator.
func detectScenarios(dir string) []Scenarios {
	var (
		found   []Scenarios
		allTags []string
		foreign bool
	)
	for _, folder := range packageFolders(filepath.Join(dir, "test", "e2e"), nil) {
		files := goFiles(folder, true)
		tags, ours := scenarioTags(folder, files)
		if ours {
			found = append(found, Scenarios{Go: dotted(dir, folder), Tags: tags})
			allTags = append(allTags, tags...)
		} else if len(files) > 0 {
			foreign = true
		}
	}
	if foreign || found == nil {
		return found
	}
	return []Scenarios{{Go: "./test/e2e/...", Tags: slices.Compact(slices.Sorted(slices.Values(allTags)))}}
}

// scenarioTags reports whether the files are scenarios, and the tags that those need. They are if
// any imports the library, unless they share their package with a Ginkgo suite that does not.
func scenarioTags(folder string, files []string) (tags []string, ours bool) {
	for _, name := range files {
		// A file with a syntax error still yields the imports before it.
		file, _ := parser.ParseFile(token.NewFileSet(), filepath.Join(folder, name), nil, parser.ImportsOnly|parser.ParseComments)
		if file == nil {
			continue
		}
		switch needed := neededTags(buildConstraint(file)); {
		case slices.Contains(needed, "ignore"):
		case imports(file, scenarioLibrary):
			tags, ours = append(tags, needed...), true
		case imports(file, ginkgo), imports(file, ginkgo+"/v2"):
			return nil, false
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(tags))), ours
}

func imports(file *ast.File, path string) bool {
	return slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return strings.Trim(spec.Path.Value, "\"`") == path })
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

// toolchainTags are set by the go command, and must not be forced.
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
