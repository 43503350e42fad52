package watch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"go/build"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// GoQuery describes a build for [GoInputs].
type GoQuery struct {
	// Dir is where the go command runs.
	Dir string
	// Package is a relative path, an import path or a pattern such as ./test/...
	Package string
	// Env is the whole environment of the go command. Nil inherits it.
	Env []string
	// Flags are build flags, such as -tags.
	Flags []string
	// Tests adds the _test.go files of Package, and what they import.
	Tests bool
}

const listFields = "ImportPath,Dir,Standard,DepOnly,Module,EmbedFiles,EmbedPatterns,TestEmbedPatterns,XTestEmbedPatterns"

// listedPackage is a package in the output of `go list -json`, with the fields in listFields.
type listedPackage struct {
	ImportPath, Dir   string
	Standard, DepOnly bool
	Module            *listedModule

	EmbedFiles, EmbedPatterns, TestEmbedPatterns, XTestEmbedPatterns []string
}

type listedModule struct {
	Version, Dir string
	Main         bool
	Indirect     bool
	Replace      *listedModule
}

// editable reports whether the package lies outside GOROOT and the module cache.
func (p listedPackage) editable() bool {
	m := p.Module
	if p.Standard || m == nil {
		return !p.Standard
	}
	vendored := m.Dir == ""
	return m.Main || vendored || m.Replace != nil && m.Replace.Version == ""
}

// GoInputs returns the files that building q.Package reads outside GOROOT and the module cache: the source files in
// each package's folder, the files that they embed, and the files that configure the go command. The set is valid
// until the [Snapshot.Shape] of its snapshots changes.
//
// Broken code is not an error: the set then includes every file in which it could be fixed. GoInputs fails only
// when ctx ends or there is no go command.
func GoInputs(ctx context.Context, q GoQuery) (Set, error) {
	q.Dir, q.Package = disk.Absolute(q.Dir), cmp.Or(q.Package, ".")
	if _, err := child.FindGo(q.Env); err != nil {
		return Set{}, err
	}
	// If `go env` fails then so does `go list`, and the module files are found without the settings.
	settings, _ := goenv.Read(ctx, q.Dir, q.Env)
	packages, listed := goList(ctx, q)
	if err := ctx.Err(); err != nil {
		return Set{}, fmt.Errorf("list the inputs of %s: %w", q.Package, err)
	}

	modules := settings.Modules(q.Dir, q.Flags)
	rules := slices.Concat(Settings(modules.Files...).rules, Settings(settings.Files(q.Dir, q.Flags)...).rules, queryRules(q, modules))
	if !listed {
		// With no import graph, any package of the project may be an input.
		for _, m := range modules.Local {
			if m.Main {
				rules = append(rules, rule{kind: kindPackages, root: m.Dir})
			}
		}
	}
	var libraryDirs []string
	imported := map[string]Module{}
	for _, p := range packages {
		if m := p.Module; m != nil {
			imported[p.ImportPath] = Module{Version: cmp.Or(cmp.Or(m.Replace, m).Version, m.Version), Indirect: m.Indirect}
		}
		if !p.editable() {
			libraryDirs = append(libraryDirs, p.Dir)
		}
		// With -test, "p [q.test]" is the package p recompiled for the tests of q. The tests of p are not inputs.
		variant := strings.HasSuffix(p.ImportPath, ".test]")
		rules = append(rules, packageRules(p, modules, q.Tests && !p.DepOnly && !variant)...)
	}
	set := newSet(rules, libraryDirs...)
	set.imported = imported
	return set, nil
}

// Module describes the module of a package in a build. Indirect is set if no package of the main module imports it.
type Module struct {
	Version  string
	Indirect bool
}

// ModuleOf returns the module of a package, if the build has that package. Only a set from [GoInputs] has any.
func (s Set) ModuleOf(importPath string) (_ Module, ok bool) {
	m, ok := s.imported[importPath]
	return m, ok
}

// goList runs `go list -deps`. It reports false if the import graph could not be loaded; the build that follows
// then fails for the same reason, and shows the error.
func goList(ctx context.Context, q GoQuery) ([]listedPackage, bool) {
	args := slices.Concat([]string{"list", "-e", "-deps", "-json=" + listFields}, q.Flags)
	if q.Tests {
		args = append(args, "-test")
	}
	out, err := child.Go(ctx, q.Dir, q.Env, append(args, "--", q.Package)...).Output()

	var packages []listedPackage
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listedPackage
		if decoder.Decode(&p) != nil {
			return packages, false
		}
		packages = append(packages, p)
	}
	return packages, err == nil
}

// queryRules returns rules for the folders that q.Package names, whether or not they exist.
func queryRules(q GoQuery, modules goenv.Modules) []rule {
	k, target := kindPackage, q.Package
	if prefix, _, isPattern := strings.Cut(target, "..."); isPattern {
		k, target = kindPackages, prefix[:max(strings.LastIndexByte(prefix, '/'), 0)]
	}
	var dirs []string
	switch {
	case strings.HasSuffix(target, ".go"):
		dirs = []string{filepath.Dir(disk.Resolve(q.Dir, target))}
	case build.IsLocalImport(target) || filepath.IsAbs(target):
		dirs = []string{disk.Resolve(q.Dir, target)}
	default:
		dirs = candidateDirs(modules, target)
	}
	return sourceRules(k, q.Tests, dirs...)
}

func packageRules(p listedPackage, modules goenv.Modules, tests bool) []rule {
	if p.Dir == "" {
		return sourceRules(kindPackage, tests, candidateDirs(modules, p.ImportPath)...)
	}
	if !p.editable() {
		return nil
	}
	var rules []rule
	patterns := p.EmbedPatterns
	if tests {
		patterns = slices.Concat(patterns, p.TestEmbedPatterns, p.XTestEmbedPatterns)
	}
	for _, pattern := range patterns {
		rules = append(rules, rule{kind: kindEmbed, root: p.Dir, pattern: pattern})
	}
	// The rules leave out what looks like an editor's scratch file, but the go command embeds it.
	byPattern := Set{rules: rules}
	for _, name := range p.EmbedFiles {
		if path := filepath.Join(p.Dir, name); !byPattern.has(path) {
			rules = append(rules, rule{kind: kindFile, root: path})
		}
	}
	// A new go.mod between the package and the module's root would move the package to another module.
	for dir := p.Dir; p.Module != nil && p.Module.Dir != "" && dir != p.Module.Dir && within(p.Module.Dir, dir); dir = filepath.Dir(dir) {
		rules = append(rules, rule{kind: kindSetting, root: filepath.Join(dir, "go.mod")})
	}
	return append(rules, sourceRules(kindPackage, tests, p.Dir)...)
}

// candidateDirs returns the local and vendor folders in which a package with that import path could appear.
func candidateDirs(modules goenv.Modules, importPath string) []string {
	dirs := modules.PackageDirs(importPath)
	if modules.Vendor != "" && filepath.IsLocal(importPath) {
		dirs = append(dirs, filepath.Join(modules.Vendor, importPath))
	}
	return dirs
}

// sourceRules returns a rule of kindPackage or kindPackages for each folder. tests adds the _test.go files.
func sourceRules(k kind, tests bool, dirs ...string) []rule {
	var rules []rule
	for _, dir := range dirs {
		r := rule{kind: k, root: dir}
		if tests {
			r.pattern = withTests
		}
		rules = append(rules, r)
	}
	return rules
}
