// Package ginkgo makes each spec of a Ginkgo v2 suite a test of its own: it finds the suite in a package, lists the
// specs, chooses those to run, and turns Ginkgo's reports into results. It does not import Ginkgo, but works through
// the agent that package testhook compiles into the suite.
//
// Detect a suite, compile it with testhook's overlay, and List it. To run specs, call NewRun,
// give each process that connects Suite.Setup and Run.Handler, and call Run.Conclude when the command has exited.
package ginkgo

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/testhook"
)

var (
	runsSpecs = regexp.MustCompile(`^RunSpecs(With\w+Reporters)?$`)
	// container matches the functions whose body Ginkgo runs to build the tree of specs.
	container = regexp.MustCompile(`^[FPX]?(Describe|Context|When|DescribeTableSubtree)$`)
	table     = regexp.MustCompile(`^[FPX]?DescribeTable$`)
)

// Suite is a package's Ginkgo suite.
type Suite struct {
	// Test is the Go test that runs the specs. The package's other tests are plain Go tests.
	Test string

	importPath, dir string
	// description and labels are the arguments of RunSpecs, as far as they are literals.
	description string
	labels      []string
	// hasMain is set if there is a TestMain, and mainShapesTree if that seems to decide which specs there are.
	hasMain, mainShapesTree bool
}

// Detect returns the suite of a package that imports Ginkgo v2, and in which one test runs the specs. That is the
// test that calls RunSpecs, itself or through the package's functions, or else the only test of a package with specs.
func Detect(source *testhook.Source) (Suite, bool) {
	s := Suite{importPath: source.ImportPath, dir: source.Dir}
	var tests []*ast.FuncDecl
	functions, treeUses, globals := map[string][]*ast.FuncDecl{}, sets.New[string](), sets.New[string]()
	calls := sets.New[*ast.CallExpr]()
	for _, file := range source.Files {
		tests = append(tests, file.Tests()...)
		usesGinkgo := file.Uses(testhook.GinkgoPath)
		for _, decl := range file.Decls {
			ast.Inspect(decl, func(node ast.Node) bool {
				switch n := node.(type) {
				case *ast.FuncDecl:
					functions[n.Name.Name] = append(functions[n.Name.Name], n)
				case *ast.CallExpr:
					if name := nameOf(n.Fun); usesGinkgo && runsSpecs.MatchString(name) {
						calls.Insert(n)
					} else if usesGinkgo && (container.MatchString(name) || table.MatchString(name)) {
						addUses(n, treeUses)
					}
				}
				return true
			})
			addVariables(decl, globals)
		}
	}
	var callers, others []string
	for _, test := range tests {
		nodes := reach(test, functions)
		if test.Name.Name == "TestMain" {
			shaping := treeUses.Intersection(globals)
			s.hasMain, s.mainShapesTree = true, slices.ContainsFunc(nodes, func(n ast.Node) bool { return shaping.HasAny(assigned(n)...) })
			continue
		}
		others = append(others, test.Name.Name)
		for _, node := range nodes {
			if call, ok := node.(*ast.CallExpr); ok && calls.Has(call) {
				callers = append(callers, test.Name.Name)
				s.readArguments(call)
				break
			}
		}
	}
	if len(calls) == 0 && len(treeUses) > 0 {
		callers = others // RunSpecs is in another package.
	}
	if len(callers) != 1 || !source.Hooked() {
		return Suite{}, false
	}
	s.Test = callers[0]
	return s, true
}

// nameOf returns X for X and for anything.X.
func nameOf(node ast.Node) string {
	switch n := node.(type) {
	case *ast.Ident:
		return n.Name
	case *ast.SelectorExpr:
		return n.Sel.Name
	}
	return ""
}

// reach returns the syntax of a function, and of the package's functions and methods that it seems to call.
func reach(start *ast.FuncDecl, functions map[string][]*ast.FuncDecl) []ast.Node {
	nodes, seen := slices.Collect(ast.Preorder(start)), sets.New(start.Name.Name)
	for i := 0; i < len(nodes); i++ {
		if name := nameOf(nodes[i]); !seen.Has(name) {
			seen.Insert(name)
			for _, function := range functions[name] {
				nodes = slices.AppendSeq(nodes, ast.Preorder(function))
			}
		}
	}
	return nodes
}

// addUses adds the names that a container uses while the tree is built, that is, outside the bodies of its nodes.
func addUses(call *ast.CallExpr, names sets.Set[string]) {
	ast.PreorderStack(call, nil, func(node ast.Node, parents []ast.Node) bool {
		if _, ok := node.(*ast.FuncLit); ok {
			parent, ok := parents[len(parents)-1].(*ast.CallExpr)
			return ok && container.MatchString(nameOf(parent.Fun))
		}
		names.Insert(nameOf(node))
		return true
	})
}

func addVariables(decl ast.Decl, names sets.Set[string]) {
	if group, ok := decl.(*ast.GenDecl); ok && group.Tok == token.VAR {
		for _, spec := range group.Specs {
			for _, name := range spec.(*ast.ValueSpec).Names {
				names.Insert(name.Name)
			}
		}
	}
}

// assigned returns the names that occur on the left of an assignment, or whose address is taken.
func assigned(node ast.Node) (names []string) {
	var targets []ast.Expr
	if n, ok := node.(*ast.AssignStmt); ok && n.Tok != token.DEFINE {
		targets = n.Lhs
	} else if n, ok := node.(*ast.UnaryExpr); ok && n.Op == token.AND {
		targets = []ast.Expr{n.X}
	}
	for _, target := range targets {
		for part := range ast.Preorder(target) {
			names = append(names, nameOf(part))
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "_" })
}

func (s *Suite) readArguments(call *ast.CallExpr) {
	for i, argument := range call.Args {
		for node := range ast.Preorder(argument) {
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
				text, _ := strconv.Unquote(literal.Value)
				if i == 1 {
					s.description += text
				} else if i > 1 {
					s.labels = append(s.labels, text)
				}
			}
		}
	}
}
