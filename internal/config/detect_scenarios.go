package config

import (
	"cmp"
	"go/ast"
	"go/build/constraint"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/disk"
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
	helpers := newHelpers(dir)
	for _, folder := range packageFolders(filepath.Join(dir, "test", "e2e"), nil) {
		files := goFiles(folder, true)
		tags, ours := scenarioTags(folder, files, helpers)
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
// any imports the library, be it through a helper, unless they share their package with a Ginkgo
// suite that does not import it itself.
func scenarioTags(folder string, files []string, helpers helpers) (tags []string, ours bool) {
	for _, name := range files {
		file := parseImports(filepath.Join(folder, name))
		paths := importsOf(file)
		switch needed := neededTags(buildConstraint(file)); {
		case slices.Contains(needed, "ignore"):
		case !slices.Contains(paths, scenarioLibrary) && (slices.Contains(paths, ginkgo) || slices.Contains(paths, ginkgo+"/v2")):
			return nil, false
		case slices.ContainsFunc(paths, helpers.leadsToLibrary):
			tags, ours = append(tags, needed...), true
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(tags))), ours
}

// parseImports gives a file with a syntax error the imports before it, and an unreadable one none.
func parseImports(path string) *ast.File {
	file, _ := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly|parser.ParseComments)
	return cmp.Or(file, &ast.File{})
}

func importsOf(file *ast.File) (paths []string) {
	for _, spec := range file.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, "\"`"))
	}
	return paths
}

// helpers follows imports within the operator's module.
type helpers struct {
	module, dir string
	known       map[string]bool
}

func newHelpers(dir string) helpers {
	file := disk.FindUp(dir, "go.mod")
	content, _ := os.ReadFile(file)
	return helpers{modfile.ModulePath(content), filepath.Dir(file), map[string]bool{scenarioLibrary: true}}
}

func (h helpers) leadsToLibrary(path string) bool {
	below, own := strings.CutPrefix(path, h.module+"/")
	if leads, seen := h.known[path]; seen || !own {
		return leads
	}
	// Noted first, since half-written code may have a cycle.
	h.known[path] = false
	folder := filepath.Join(h.dir, below)
	h.known[path] = slices.ContainsFunc(goFiles(folder, false), func(name string) bool {
		return slices.ContainsFunc(importsOf(parseImports(filepath.Join(folder, name))), h.leadsToLibrary)
	})
	return h.known[path]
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
