package scenario

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
)

const libraryPath = "github.com/devloop-k8s/devloop/e2e"

// Finder lists a project's scenarios.
type Finder struct {
	// Env is the environment of the go command.
	Env []string
	// Self is devloop's executable, which package build runs to read ko's configuration.
	Self string
}

// Find lists a project's scenarios in the order of its configuration and its source files. It asks
// the go command which tests each package has, but does not compile or run them.
func (f Finder) Find(ctx context.Context, project *config.Project) ([]Scenario, error) {
	var tools toolchain
	if slices.ContainsFunc(project.Scenarios, func(source config.Scenarios) bool { return source.Go != "" }) {
		scratch, err := os.MkdirTemp("", "devloop-find-")
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(scratch) }()
		tools, err = newToolchain(ctx, project, build.Options{StateDir: scratch, Env: f.Env, Self: f.Self})
		if err != nil {
			return nil, err
		}
	}
	var all []Scenario
	for i := range project.Scenarios {
		source := &project.Scenarios[i]
		if source.Go == "" {
			name, labels := source.Name, distinct(source.Labels)
			all = append(all, Scenario{ID: name, Name: name, Kind: Command, Test: name, Dir: project.Dir, Labels: labels, source: source})
			continue
		}
		found, err := findTests(ctx, tools, project.Dir, source)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return distinguish(all)
}

// distinguish gives each scenario a unique ID and name. If several entries of the configuration cover
// a test, it runs once for each distinct set of env, args and tags, with the labels of all entries that
// share that set. A later entry that covers more packages, and adds no setting, does not run it again.
func distinguish(found []Scenario) ([]Scenario, error) {
	var all []Scenario
	byID, packages := map[string][]int{}, map[*config.Scenarios]sets.Set[string]{}
	for _, s := range found {
		if packages[s.source] == nil {
			packages[s.source] = sets.New[string]()
		}
		packages[s.source].Insert(s.Package)
	}
	replaces := func(first, later *config.Scenarios) bool {
		return hasSettings(first, later) && (hasSettings(later, first) || !packages[first].IsSuperset(packages[later]))
	}
	for _, s := range found {
		earlier := byID[s.ID]
		if len(earlier) > 0 && (s.Kind == Command || all[earlier[0]].Kind == Command) {
			return nil, misconfigured("the command %.80q has the ID of a Go test; rename it", s.ID)
		}
		if i := slices.IndexFunc(earlier, func(at int) bool { return replaces(all[at].source, s.source) }); i >= 0 {
			all[earlier[i]].Labels = distinct(slices.Concat(all[earlier[i]].Labels, s.Labels))
			continue
		}
		byID[s.ID], all = append(earlier, len(all)), append(all, s)
	}
	names := map[string]int{}
	for _, variants := range byID {
		names[all[variants[0]].Name]++
	}
	for _, variants := range byID {
		for n, at := range variants {
			s := &all[at]
			if names[s.Name] > 1 && s.Kind != Command {
				s.Name = s.Package + ":" + s.Name
			}
			if len(variants) > 1 {
				s.Variant = n + 1
				s.ID, s.Name = s.ID+s.variantSuffix(), fmt.Sprint(s.Name, "#", s.Variant)
			}
		}
	}
	return all, nil
}

// hasSettings reports whether an entry has all the env, args and tags of another.
func hasSettings(entry, other *config.Scenarios) bool {
	for name, wanted := range other.Env {
		if value, set := entry.Env[name]; !set || value != wanted {
			return false
		}
	}
	return (len(other.Args) == 0 || slices.Equal(entry.Args, other.Args)) && sets.New(entry.Tags...).HasAll(other.Tags...)
}

func misconfigured(format string, args ...any) error {
	return &config.Error{Reason: fmt.Sprintf(format, args...)}
}

func noTests(source *config.Scenarios, why string) error {
	return misconfigured("scenarios in %s: %s; check `go` and `tags` under `scenarios` in %s", source.Go, why, config.FileName)
}

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath, Dir, ForTest           string
	Match, Deps                        []string
	GoFiles, TestGoFiles, XTestGoFiles []string
	IgnoredGoFiles, InvalidGoFiles     []string
	Error                              *struct{ Pos, Err string }
}

// hidesTests reports whether build constraints exclude a test file.
func (p listed) hidesTests() bool {
	return slices.ContainsFunc(p.IgnoredGoFiles, func(name string) bool { return strings.HasSuffix(name, "_test.go") })
}

func (p listed) compileError(base string) error {
	return fmt.Errorf("the scenarios in %s do not compile:\n%s", relative(base, p.Dir), strings.TrimPrefix(p.Error.Pos+": "+p.Error.Err, ": "))
}

func findTests(ctx context.Context, tools toolchain, base string, source *config.Scenarios) ([]Scenario, error) {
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
			tests, err = testsOf(ctx, tools, p, packages[i], Scenario{Kind: Plain, Dir: p.Dir, Package: relative(base, p.Dir), source: source})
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

// testsOf returns the scenarios of a package, given the main package of its test binary.
func testsOf(ctx context.Context, tools toolchain, p, main listed, template Scenario) ([]Scenario, error) {
	tests, hasMain, err := readTestMain(main.GoFiles[0])
	if err != nil {
		return nil, err
	}
	if len(tests) == 0 && hasMain && !p.hidesTests() {
		tests, template.mainOnly = []string{"TestMain"}, true
	} else if usesLibrary(main.Deps) {
		template.Kind = Library
	}
	template.packageTests = tests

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
		return nil, cmp.Or(build.OutdatedParser(ctx, tools.env, unreadFile, unread), unread)
	}

	var found []Scenario
	for _, test := range tests {
		s, declared := template, declarations[test]
		s.Test, s.File, s.Line = test, declared.file, declared.line
		s.ID, s.Name = s.Package+":"+test, api.ScenarioName(test)
		s.Labels = distinct(slices.Concat(s.source.Labels, declared.labels))
		found = append(found, s)
	}
	return found, nil
}

// usesLibrary checks every dependency of a test binary, because a suite may wrap the e2e library in
// its own package. `go list` shows a package that is recompiled for the test as "path [p.test]".
func usesLibrary(deps []string) bool {
	return slices.ContainsFunc(deps, func(dep string) bool { return dep == libraryPath || strings.HasPrefix(dep, libraryPath+" ") })
}

func listPackages(ctx context.Context, tools toolchain, base string, source *config.Scenarios) ([]listed, error) {
	const fields = "ImportPath,Dir,ForTest,Match,Deps,GoFiles,TestGoFiles,XTestGoFiles,IgnoredGoFiles,InvalidGoFiles,Error"
	dir, pattern := locate(base, source.Go)
	args := slices.Concat([]string{"list", "-e", "-test", "-json=" + fields}, tools.flags(source, false), []string{pattern})
	cmd := child.Go(ctx, dir, tools.env, args...)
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

func relative(base, path string) string {
	if rel, err := filepath.Rel(base, path); err == nil {
		return rel
	}
	return path
}

func distinct(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }
