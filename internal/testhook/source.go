// Package testhook lets devloop follow a user's Go test process from the inside: it learns when a test or a
// Ginkgo spec begins, fails and ends, and can ask at any moment whether the current one has failed.
//
// Read a test package, compile it with the flags from Source.Overlay, call Listen, and start the binary with
// Server.Env in its environment. Package agent is the code that the overlay adds.
package testhook

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// GinkgoPath is the import path of Ginkgo v2.
const GinkgoPath = "github.com/onsi/ginkgo/v2"

// Package is a package with tests. The fields are those of `go list`.
type Package struct {
	ImportPath, Dir                    string
	GoFiles, TestGoFiles, XTestGoFiles []string
}

// Source is the parsed source of a Package, as the go command will see it.
type Source struct {
	Package
	// Files leaves out any file that cannot be read or parsed, for the go command to report.
	Files []File

	positions *token.FileSet
	// replace is the user's own overlay, with absolute paths.
	replace map[string]string
	// cached is set for a package in GOMODCACHE, where the go command refuses an overlay.
	cached bool
}

// File is a file of a Source.
type File struct {
	*ast.File
	path string
	text []byte
}

// Read parses a package for a go command that runs in the package's folder, with these settings and flags.
func Read(p Package, settings goenv.Settings, flags []string) (*Source, error) {
	s := &Source{Package: p, positions: token.NewFileSet(), replace: map[string]string{}}
	if inside, err := filepath.Rel(settings["GOMODCACHE"], p.Dir); err == nil {
		s.cached = filepath.IsLocal(inside)
	}
	if path := goenv.FlagValue(slices.Concat(settings.Flags(), flags), "overlay"); path != "" {
		var own overlay
		text, err := os.ReadFile(disk.Resolve(p.Dir, path))
		if err == nil {
			err = json.Unmarshal(text, &own)
		}
		if err != nil {
			return nil, fmt.Errorf("read -overlay=%s: %w; correct that file or the flag", path, err)
		}
		for from, to := range own.Replace {
			if to != "" { // An empty path deletes the file.
				to = disk.Resolve(p.Dir, to)
			}
			s.replace[disk.Resolve(p.Dir, from)] = to
		}
	}
	for _, name := range slices.Concat(p.GoFiles, p.TestGoFiles, p.XTestGoFiles) {
		path := filepath.Join(p.Dir, name)
		actual, replaced := s.replace[path]
		if !replaced {
			actual = path
		}
		text, err := os.ReadFile(actual)
		if err != nil {
			continue
		}
		if syntax, err := parser.ParseFile(s.positions, path, text, parser.SkipObjectResolution); err == nil {
			s.Files = append(s.Files, File{syntax, path, text})
		}
	}
	return s, nil
}

// Hooked reports whether the overlay adds the agent. It cannot in GOMODCACHE. It does not in Go tests that
// look for leaked goroutines with goleak, which would find the agent's.
func (s *Source) Hooked() bool {
	return !s.cached && (s.uses(GinkgoPath) || !s.uses("go.uber.org/goleak"))
}

func (s *Source) uses(module string) bool {
	return slices.ContainsFunc(s.Files, func(f File) bool { return f.Uses(module) })
}

// Uses reports whether the file imports a package of a module.
func (f File) Uses(module string) bool {
	return slices.ContainsFunc(f.Imports, func(spec *ast.ImportSpec) bool {
		path, _ := strconv.Unquote(spec.Path.Value)
		return strings.HasPrefix(path+"/", module+"/")
	})
}

// Tests returns the file's test functions, and its TestMain.
func (f File) Tests() (tests []*ast.FuncDecl) {
	for _, decl := range f.Decls {
		function, ok := decl.(*ast.FuncDecl)
		if !ok || !f.isTest() || function.Recv != nil || function.Body == nil || function.Type.Params.NumFields() != 1 {
			continue
		}
		rest, ok := strings.CutPrefix(function.Name.Name, "Test")
		if next, _ := utf8.DecodeRuneInString(rest); ok && !unicode.IsLower(next) {
			tests = append(tests, function)
		}
	}
	return tests
}

func (f File) isTest() bool { return strings.HasSuffix(f.path, "_test.go") }

// Parallel reports whether a top-level test calls t.Parallel unconditionally: as a statement of its own body,
// with no return before it.
func (s *Source) Parallel(test string) bool {
	for _, file := range s.Files {
		for _, function := range file.Tests() {
			names := function.Type.Params.List[0].Names
			if function.Name.Name != test || names == nil {
				continue
			}
			for _, statement := range function.Body.List {
				if call, ok := statement.(*ast.ExprStmt); ok && types.ExprString(call.X) == names[0].Name+".Parallel()" {
					return true
				} else if returns(statement) {
					return false
				}
			}
		}
	}
	return false
}

func returns(statement ast.Stmt) (found bool) {
	ast.Inspect(statement, func(node ast.Node) bool {
		_, isReturn := node.(*ast.ReturnStmt)
		_, isFunction := node.(*ast.FuncLit)
		found = found || isReturn
		return !isFunction
	})
	return found
}
