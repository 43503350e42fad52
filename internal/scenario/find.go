package scenario

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/keep"
)

const (
	libraryPath    = "github.com/devloop-k8s/devloop/e2e"
	labelDirective = "//devloop:labels"
)

// Find lists a project's scenarios in the order of its configuration and its files. It compiles
// and runs none of their code. A test that two entries cover belongs to the first.
func Find(ctx context.Context, project *config.Project, env []string) ([]Scenario, error) {
	return find(ctx, project, env, "-test")
}

// Glance is Find for a shell's completion. It follows no imports, so it is quick and downloads
// nothing, but it takes every Go test for a Plain one.
func Glance(ctx context.Context, project *config.Project, env []string) ([]Scenario, error) {
	return find(ctx, project, append(slices.Clone(env), "GOPROXY=off"), "-find")
}

// find passes depth to `go list`.
func find(ctx context.Context, project *config.Project, env []string, depth string) ([]Scenario, error) {
	var all []Scenario
	ids, names := map[string]bool{}, map[string]int{}
	for i := range project.Scenarios {
		source := &project.Scenarios[i]
		found := []Scenario{{ID: source.Name, Name: source.Name, Kind: Command, Test: source.Name, Dir: project.Dir, Labels: distinct(source.Labels), source: source}}
		if source.Go != "" {
			var err error
			if found, err = findTests(ctx, project, source, env, depth); err != nil {
				return nil, err
			}
		}
		for _, s := range found {
			if !ids[s.ID] {
				all, ids[s.ID] = append(all, s), true
				names[s.Name]++
			}
		}
	}
	for i, s := range all {
		if names[s.Name] > 1 && s.Kind != Command {
			all[i].Name = s.Package + ":" + s.Name
		}
	}
	return all, nil
}

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath, Dir, ForTest        string
	Match                           []string
	TestGoFiles, XTestGoFiles, Deps []string
	Error                           *struct{ Err string }
}

func findTests(ctx context.Context, project *config.Project, source *config.Scenarios, env []string, depth string) ([]Scenario, error) {
	packages, err := listPackages(ctx, project, source, env, depth)
	if err != nil {
		return nil, err
	}
	var found []Scenario
	for _, p := range packages {
		files := slices.Concat(p.TestGoFiles, p.XTestGoFiles)
		if p.ForTest != "" || len(p.Match) == 0 {
			continue
		} else if len(files) == 0 && p.Error != nil {
			return nil, fmt.Errorf("scenarios in %s: %s; check `go` and `tags` under `scenarios` in %s", source.Go, p.Error.Err, config.FileName)
		}
		template := Scenario{Kind: Plain, Dir: p.Dir, Package: relative(project.Dir, p.Dir), source: source}
		if slices.ContainsFunc(packages, func(main listed) bool { return main.ImportPath == p.ImportPath+".test" && usesLibrary(main.Deps) }) {
			template.Kind = Library
		}
		for _, name := range files {
			tests, err := testsIn(filepath.Join(p.Dir, name), template)
			if err != nil {
				return nil, err
			}
			found = append(found, tests...)
		}
	}
	return found, nil
}

// usesLibrary looks at all that a test binary links, since a suite may wrap the library in a
// package of its own. A package that is compiled again for the test is listed as "path [p.test]".
func usesLibrary(deps []string) bool {
	return slices.ContainsFunc(deps, func(dep string) bool { return dep == libraryPath || strings.HasPrefix(dep, libraryPath+" ") })
}

func listPackages(ctx context.Context, project *config.Project, source *config.Scenarios, env []string, depth string) ([]listed, error) {
	dir, pattern := locate(project.Dir, source.Go)
	env = append(slices.Clone(env), "CGO_ENABLED=0")
	args := slices.Concat([]string{"list", "-e", depth, "-buildvcs=false", "-json=ImportPath,Dir,ForTest,Match,TestGoFiles,XTestGoFiles,Deps,Error"},
		withTags(nil, slices.Concat(project.Build.Tags, source.Tags), env), []string{pattern})
	cmd, err := build.Go(ctx, dir, env, args...)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("list the scenarios in %s: %w\n%s", source.Go, err, &stderr)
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
		return nil, fmt.Errorf("%s holds no Go package; check `go` and `tags` under `scenarios` in %s", source.Go, config.FileName)
	}
	return packages, nil
}

// locate moves into a pattern's folder, so that a suite may be a module of its own.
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

func relative(base, path string) string {
	if rel, err := filepath.Rel(base, path); err == nil {
		return rel
	}
	return path
}

// testsIn fails on a syntax error, which could hide any number of tests.
func testsIn(path string, template Scenario) ([]Scenario, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, fmt.Errorf("the scenarios in %s do not compile:\n%w", template.Package, err)
	}
	var found []Scenario
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok && isTest(f) {
			s := template
			s.Test, s.File, s.Line = f.Name.Name, path, positions.Position(f.Pos()).Line
			s.ID, s.Name = s.Package+":"+s.Test, keep.ScenarioName(s.Test)
			s.Labels = distinct(slices.Concat(s.source.Labels, labelsOf(f)))
			found = append(found, s)
		}
	}
	return found, nil
}

// isTest follows the go command, which reports a wrong signature when it compiles.
func isTest(f *ast.FuncDecl) bool {
	rest, ok := strings.CutPrefix(f.Name.Name, "Test")
	if first, _ := utf8.DecodeRuneInString(rest); !ok || f.Recv != nil || unicode.IsLower(first) {
		return false
	}
	if rest != "Main" || len(f.Type.Params.List) != 1 {
		return true
	}
	takesT := false
	ast.Inspect(f.Type.Params.List[0].Type, func(n ast.Node) bool {
		name, ok := n.(*ast.Ident)
		takesT = takesT || ok && name.Name == "T"
		return true
	})
	return takesT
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

func distinct(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }
