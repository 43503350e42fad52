package config

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// parseImports never returns nil. After a syntax error it returns the imports before the error, and for an
// unreadable file none.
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

// moduleOf returns the path and the folder of the module that holds folder.
func moduleOf(folder string) (module, dir string) {
	file := disk.FindUp(folder, "go.mod")
	content, _ := os.ReadFile(file)
	return modfile.ModulePath(content), filepath.Dir(file)
}

// importGraph finds the packages that have a wanted file, or that import such a package, directly or not. It follows
// only imports of the project's own modules, so it needs no dependency.
type importGraph struct {
	// modules holds the folders of those modules, by their paths.
	modules map[string]string
	wanted  func(path string, file *ast.File) bool
	// known holds the results, by folder.
	known map[string]bool
}

// newImportGraph returns the graph of the modules that hold the folders.
func newImportGraph(folders []string, wanted func(path string, file *ast.File) bool) importGraph {
	g := importGraph{map[string]string{}, wanted, map[string]bool{}}
	for _, folder := range folders {
		if module, dir := moduleOf(folder); g.modules[module] == "" {
			g.modules[module] = dir
		}
	}
	return g
}

// reaches reports whether the package in folder has a wanted file, or imports a package that reaches one.
func (g importGraph) reaches(folder string) bool {
	if reaches, seen := g.known[folder]; seen {
		return reaches
	}
	// Record a result before recursing, since code that is being edited may have an import cycle.
	g.known[folder] = false
	g.known[folder] = slices.ContainsFunc(goFiles(folder, false), func(name string) bool {
		file := filepath.Join(folder, name)
		return g.fileReaches(file, parseImports(file))
	})
	return g.known[folder]
}

// fileReaches is reaches for one file, which was parsed from the path name.
func (g importGraph) fileReaches(name string, file *ast.File) bool {
	return g.wanted(name, file) || slices.ContainsFunc(importsOf(file), func(imported string) bool {
		for module := imported; module != "." && module != "/"; module = path.Dir(module) {
			if dir, own := g.modules[module]; own {
				return g.reaches(filepath.Join(dir, imported[len(module):]))
			}
		}
		return false
	})
}
