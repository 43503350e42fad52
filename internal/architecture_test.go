// Package internal holds the tests of the repository as a whole: how its packages depend on each other, and its docs.
package internal

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The engine runs in the loop's process, and clients run in a command's. Only cli may import both.
var (
	engine  = []string{"loop", "release", "deploy", "deploy/apply", "deploy/helm", "deploy/runner", "testrun", "tap", "why", "envtest"}
	clients = []string{"scenario", "fault", "ui", "ui/tui", "doctor"}
)

const maxMethods = 25

// parsePackages returns the files of each package below this folder, without their tests.
func parsePackages(t *testing.T) (*token.FileSet, map[string][]*ast.File) {
	t.Helper()
	positions, packages := token.NewFileSet(), map[string][]*ast.File{}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata":
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(positions, path, nil, parser.ParseComments)
		packages[filepath.Dir(path)] = append(packages[filepath.Dir(path)], file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return positions, packages
}

// importChain returns a chain of imports from a package to one of targets, or nil if there is none.
func importChain(packages map[string][]*ast.File, from string, targets []string, visited map[string]bool) []string {
	if slices.Contains(targets, from) {
		return []string{from}
	}
	visited[from] = true
	for _, file := range packages[from] {
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			next, ours := strings.CutPrefix(path, "github.com/devloop-k8s/devloop/internal/")
			if !ours || visited[next] {
				continue
			}
			if chain := importChain(packages, next, targets, visited); chain != nil {
				return append([]string{from}, chain...)
			}
		}
	}
	return nil
}

func TestClientsAndTheEngineMeetOnlyInAPI(t *testing.T) {
	_, packages := parsePackages(t)
	for _, rule := range []struct{ from, notTo []string }{
		{clients, engine},
		{engine, clients},
		{[]string{"api"}, slices.Concat(engine, clients, []string{"cluster", "debug", "supervisor/wire"})},
	} {
		for _, from := range rule.from {
			if packages[from] == nil {
				t.Errorf("there is no package %s; correct the lists in this test", from)
			}
			if chain := importChain(packages, from, rule.notTo, map[string]bool{}); chain != nil {
				t.Errorf("forbidden import: %s", strings.Join(chain, " -> "))
			}
		}
	}
}

func TestPackagesStayReadable(t *testing.T) {
	positions, packages := parsePackages(t)
	for name, files := range packages {
		p, err := doc.NewFromFiles(positions, files, name, doc.AllDecls|doc.PreserveAST)
		if err != nil {
			t.Fatal(err)
		}
		if p.Doc == "" {
			t.Errorf("package %s has no doc comment that states its job", name)
		}
		for _, typ := range p.Types {
			if len(typ.Methods) > maxMethods {
				t.Errorf("%s.%s has %d methods; split it into types with one job each", name, typ.Name, len(typ.Methods))
			}
		}
		for _, file := range files {
			for node := range ast.Preorder(file) {
				statement, ok := node.(*ast.IfStmt)
				if !ok || statement.Init == nil {
					continue
				}
				if assignment, ok := statement.Init.(*ast.AssignStmt); !ok || assignment.Tok != token.DEFINE {
					t.Errorf("%s: this if changes state in its header; give that its own line", positions.Position(statement.Pos()))
				}
			}
		}
	}
}
