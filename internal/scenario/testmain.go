package scenario

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"unicode"
)

const labelDirective = "//devloop:labels"

// readTestMain reads the main file that the go command generates for a test binary. It returns the
// tests, fuzz tests and examples that the binary runs, and whether it calls a TestMain.
func readTestMain(path string) (tests []string, hasMain bool, err error) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		return nil, false, fmt.Errorf("read the go command's list of tests: %w", err)
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.ValueSpec:
			return n.Names[0].Name != "benchmarks"
		case *ast.CallExpr:
			hasMain = hasMain || testedName(n.Fun) == "TestMain"
			return false
		case ast.Expr:
			if name := testedName(n); name != "" {
				tests = append(tests, name)
			}
		}
		return true
	})
	return tests, hasMain, nil
}

// testedName returns X for _test.X or _xtest.X, which are the package under test and its external tests.
func testedName(e ast.Expr) string {
	if selector, ok := e.(*ast.SelectorExpr); ok {
		if pkg, ok := selector.X.(*ast.Ident); ok && (pkg.Name == "_test" || pkg.Name == "_xtest") {
			return selector.Sel.Name
		}
	}
	return ""
}

// declaration is where a function is, and the labels in its comment.
type declaration struct {
	file   string
	line   int
	labels []string
}

// readDeclarations adds a file's functions to found. After a syntax error it adds those that it can read.
func readDeclarations(path string, found map[string]declaration) error {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.ParseComments|parser.SkipObjectResolution|parser.AllErrors)
	if file == nil {
		return err
	}
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil {
			found[f.Name.Name] = declaration{file: path, line: positions.Position(f.Pos()).Line, labels: labelsOf(f)}
		}
	}
	return err
}

func labelsOf(f *ast.FuncDecl) (labels []string) {
	if f.Doc == nil {
		return nil
	}
	for _, comment := range f.Doc.List {
		if words := strings.FieldsFunc(comment.Text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }); words[0] == labelDirective {
			labels = append(labels, words[1:]...)
		}
	}
	return labels
}
