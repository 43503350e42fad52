package scenario

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/ginkgo"
	"github.com/devloop-k8s/devloop/internal/testhook"
)

const libraryPath = "github.com/devloop-k8s/devloop/e2e"

func noTests(source *config.Scenarios, why string) error {
	kind, pattern := source.Suite()
	return misconfigured("scenarios in %s: %s; check `%s` and `tags` under `scenarios` in %s", pattern, why, kind, config.FileName)
}

// listed is a package as `go list` describes it.
type listed struct {
	testhook.Package
	ForTest                        string
	Match, Deps, Imports           []string
	IgnoredGoFiles, InvalidGoFiles []string
	Error                          *struct{ Pos, Err string }
}

// hidesTests reports whether build constraints exclude a test file.
func (p listed) hidesTests() bool {
	return slices.ContainsFunc(p.IgnoredGoFiles, func(name string) bool { return strings.HasSuffix(name, "_test.go") })
}

func (p listed) compileError(base string) error {
	return fmt.Errorf("the scenarios in %s do not compile:\n%s", relative(base, p.Dir), strings.TrimPrefix(p.Error.Pos+": "+p.Error.Err, ": "))
}

// findGoTests asks the go command which tests the packages of an entry have.
func findGoTests(ctx context.Context, tools toolchain, project *config.Project, source *config.Scenarios) ([]Scenario, error) {
	base := project.Dir
	packages, err := listPackages(ctx, tools, base, source)
	if err != nil {
		return nil, err
	}
	var found []Scenario
	for _, p := range packages {
		if p.ForTest != "" || len(p.Match) == 0 {
			continue
		}
		var tests []Scenario
		isTestMain := func(main listed) bool { return main.ImportPath == p.ImportPath+".test" && len(main.Match) == 0 }
		if i := slices.IndexFunc(packages, isTestMain); i >= 0 {
			if packages[i].Error != nil {
				// A syntax error could hide any number of tests.
				return nil, packages[i].compileError(base)
			}
			tests, err = testsOf(ctx, &goPackage{Package: p.Package, project: project, source: source, tools: tools}, packages[i], p.hidesTests())
		}
		switch {
		case err != nil:
			return nil, err
		case len(tests) > 0 || p.Error == nil:
			found = append(found, tests...)
		case len(p.InvalidGoFiles) > 0:
			return nil, p.compileError(base)
		default:
			return nil, noTests(source, p.Error.Err)
		}
	}
	if len(found) == 0 && slices.ContainsFunc(packages, listed.hidesTests) {
		return nil, noTests(source, "build constraints exclude all of its tests")
	}
	return found, nil
}

// testsOf returns the scenarios of a package, given the main package of its test binary. Each kind of test in
// it is a suite of its own.
func testsOf(ctx context.Context, p *goPackage, main listed, hidesTests bool) ([]Scenario, error) {
	tests, hasMain, err := readTestMain(main.GoFiles[0])
	if err != nil {
		return nil, err
	}
	syntax, err := p.read()
	if err != nil {
		return nil, err
	}
	specs, hasSpecs := ginkgo.Detect(syntax)
	plain := &plainSuite{goPackage: p, parallel: func(test string) bool { return !hasMain && syntax.Parallel(test) }, withGinkgo: hasSpecs}
	template := Scenario{Kind: Plain, Dir: p.Dir, Package: p.name(), source: p.source, suite: plain}
	if p.source.Envtest != "" {
		template.Kind = Envtest
	}
	if len(tests) == 0 && hasMain && !hidesTests {
		tests, template.mainOnly = []string{"TestMain"}, true
	}
	template.packageTests = tests
	library := template.Kind == Plain && !template.mainOnly && slices.ContainsFunc(main.Deps, isLibrary)
	if library {
		library, err = p.callsNew(ctx)
	}
	if err != nil {
		return nil, err
	}
	p.hooked = hasSpecs || !library

	declarations := map[string]declaration{}
	undeclared := func(test string) bool { return declarations[test].file == "" }
	var unreadFile string
	var unread error
	for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
		if err := readDeclarations(filepath.Join(p.Dir, name), declarations); err != nil {
			unreadFile, unread = filepath.Join(p.Dir, name), err
		}
	}
	// The go command has accepted the files, so an error matters only if it may hide a test's labels.
	if unread != nil && slices.ContainsFunc(tests, undeclared) {
		return nil, cmp.Or(build.OutdatedParser(ctx, p.tools.env, unreadFile, unread), unread)
	}

	var found []Scenario
	for _, test := range tests {
		s, declared := template, declarations[test]
		s.Test, s.File, s.Line = test, declared.file, declared.line
		s.ID, s.Name = s.Package+":"+test, api.ScenarioName(test)
		s.Labels = distinct(slices.Concat(s.source.Labels, declared.labels))
		if hasSpecs && test == specs.Test && !s.leftOut() {
			s = newGinkgoSuite(p, specs, s).whole
		} else if library {
			s.Kind, s.suite = Library, librarySuite{p}
		}
		found = append(found, s)
	}
	return found, nil
}

// isLibrary reports whether an import path is the e2e library's. `go list` shows a package that is recompiled for the
// test as "path [p.test]".
func isLibrary(path string) bool {
	return path == libraryPath || strings.HasPrefix(path, libraryPath+" ")
}

// callsNew reports whether the package's tests may ask the loop for namespaces themselves, which Join and Connect do not.
// It also checks their dependencies, because a suite may wrap the library in its own package.
func (p *goPackage) callsNew(ctx context.Context) (bool, error) {
	if mentionsNew(p.Package) {
		return true, nil
	}
	packages, err := goList(ctx, p.tools, p.source, p.Dir, ".", "-deps", "-json=Dir,GoFiles,Imports")
	return slices.ContainsFunc(packages, func(dep listed) bool {
		return slices.ContainsFunc(dep.Imports, isLibrary) && mentionsNew(dep.Package)
	}), err
}

// mentionsNew reports whether a file of a package names the library's New or Matrix, or cannot be parsed.
func mentionsNew(p testhook.Package) bool {
	return slices.ContainsFunc(slices.Concat(p.GoFiles, p.TestGoFiles, p.XTestGoFiles), func(name string) bool {
		file, err := parser.ParseFile(token.NewFileSet(), disk.Resolve(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return true
		}
		i := slices.IndexFunc(file.Imports, func(spec *ast.ImportSpec) bool { return strings.Trim(spec.Path.Value, "\"`") == libraryPath })
		if i < 0 {
			return false
		}
		found, prefix := false, cmp.Or(file.Imports[i].Name, ast.NewIdent("e2e")).Name+"."
		ast.Inspect(file, func(node ast.Node) bool {
			switch node.(type) {
			case *ast.SelectorExpr, *ast.Ident:
				name, qualified := strings.CutPrefix(types.ExprString(node.(ast.Expr)), prefix)
				found = found || (qualified || prefix == "..") && (name == "New" || name == "NewMatrix" || name == "Matrix")
			}
			return !found
		})
		return found
	})
}

func listPackages(ctx context.Context, tools toolchain, base string, source *config.Scenarios) ([]listed, error) {
	const fields = "ImportPath,Dir,ForTest,Match,Deps,GoFiles,TestGoFiles,XTestGoFiles,IgnoredGoFiles,InvalidGoFiles,Error"
	_, target := source.Suite()
	dir, pattern := locate(base, target)
	return goList(ctx, tools, source, dir, pattern, "-json="+fields)
}

func goList(ctx context.Context, tools toolchain, source *config.Scenarios, dir, pattern string, flags ...string) ([]listed, error) {
	_, target := source.Suite()
	args := slices.Concat([]string{"list", "-e", "-test"}, flags, tools.flags(source, config.Variant{}), []string{pattern})
	cmd := child.Go(ctx, dir, tools.env, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("list the scenarios in %s: %w\n%s", target, err, &stderr)
	}
	var packages []listed
	for in := json.NewDecoder(bytes.NewReader(out)); in.More(); {
		var p listed
		if err := in.Decode(&p); err != nil {
			return nil, fmt.Errorf("read the output of go list: %w", err)
		}
		packages = append(packages, p)
	}
	if len(packages) == 0 {
		return nil, noTests(source, "there is no Go package")
	}
	return packages, nil
}

// locate splits a package pattern into a folder and a pattern relative to it. The go command runs in
// that folder, so that a suite may be its own module.
func locate(base, pattern string) (dir, rest string) {
	folder, recursive := strings.CutSuffix(pattern, "/...")
	if strings.HasPrefix(folder, ".") {
		folder = filepath.Join(base, folder)
	}
	if info, err := os.Stat(folder); err != nil || !filepath.IsAbs(folder) || !info.IsDir() {
		return base, pattern
	} else if recursive {
		return folder, "./..."
	}
	return folder, "."
}
