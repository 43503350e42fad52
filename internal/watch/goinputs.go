package watch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"go/build"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// GoQuery names a build whose inputs are wanted.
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

const listFields = "ImportPath,Dir,Standard,DepOnly,Module,EmbedPatterns,TestEmbedPatterns,XTestEmbedPatterns"

// listedPackage holds listFields.
type listedPackage struct {
	ImportPath, Dir   string
	Standard, DepOnly bool
	Module            *listedModule

	EmbedPatterns, TestEmbedPatterns, XTestEmbedPatterns []string
}

type listedModule struct {
	Version, Dir string
	Main         bool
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

// GoInputs returns what building q.Package reads outside GOROOT and the module
// cache: the source files of each package's folder, what their go:embed
// patterns match, and the module and workspace files. The result holds until
// the [Snapshot.Shape] of its own snapshot changes.
//
// Broken code is not an error: the set then covers the places where a repair
// can happen. GoInputs fails only when ctx ends or there is no go command.
func GoInputs(ctx context.Context, q GoQuery) (Set, error) {
	q.Dir, q.Package = disk.Absolute(q.Dir), cmp.Or(q.Package, ".")
	goCommand, err := child.FindGo(q.Env)
	if err != nil {
		return Set{}, err
	}
	packages, listed := goList(ctx, goCommand, q)
	if err := ctx.Err(); err != nil {
		return Set{}, fmt.Errorf("list the inputs of %s: %w", q.Package, err)
	}

	modules := findModules(q.Dir, q.Env)
	rules := slices.Concat(Files(modules.files...).rules, queryRules(q, modules))
	if !listed {
		// With no import graph, any package of the project may be an input.
		for _, m := range modules.local {
			if m.main {
				rules = append(rules, sourceRule(kindPackages, m.dir, false))
			}
		}
	}
	var fixed []string
	for _, p := range packages {
		if !p.editable() {
			fixed = append(fixed, p.Dir)
		}
		// Under -test, a package named "p [q.test]" is p as the tests of q see it.
		variant := strings.HasSuffix(p.ImportPath, ".test]")
		rules = append(rules, packageRules(p, modules, q.Tests && !p.DepOnly && !variant)...)
	}
	set := newSet(rules)
	set.fixed = fixed
	return set, nil
}

// goList reports false when the go command could not load the import graph. The
// build that follows fails for the same reason, and shows it.
func goList(ctx context.Context, goCommand string, q GoQuery) ([]listedPackage, bool) {
	args := slices.Concat([]string{"list", "-e", "-deps", "-json=" + listFields}, q.Flags)
	if q.Tests {
		args = append(args, "-test")
	}
	cmd := exec.CommandContext(ctx, goCommand, append(args, "--", q.Package)...)
	cmd.Dir, cmd.WaitDelay = q.Dir, time.Second
	if q.Env != nil {
		// PWD makes the go command report paths through the same links as Dir.
		cmd.Env = append(slices.Clone(q.Env), "PWD="+q.Dir)
	}
	out, err := child.Guarded(cmd).Output()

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

// queryRules covers the folders that q names, whether or not they exist.
func queryRules(q GoQuery, modules moduleLayout) []rule {
	k, target := kindPackage, q.Package
	if prefix, _, isPattern := strings.Cut(target, "..."); isPattern {
		k, target = kindPackages, prefix[:max(strings.LastIndexByte(prefix, '/'), 0)]
	}
	var dirs []string
	switch {
	case strings.HasSuffix(target, ".go"):
		dirs = []string{filepath.Dir(under(q.Dir, target))}
	case build.IsLocalImport(target) || filepath.IsAbs(target):
		dirs = []string{under(q.Dir, target)}
	default:
		dirs = modules.homes(target)
	}
	var rules []rule
	for _, dir := range dirs {
		rules = append(rules, sourceRule(k, dir, q.Tests))
	}
	return rules
}

func packageRules(p listedPackage, modules moduleLayout, tests bool) []rule {
	var rules []rule
	if p.Dir == "" {
		for _, dir := range modules.homes(p.ImportPath) {
			rules = append(rules, sourceRule(kindPackage, dir, tests))
		}
		return rules
	}
	if !p.editable() {
		return nil
	}
	patterns := p.EmbedPatterns
	if tests {
		patterns = slices.Concat(patterns, p.TestEmbedPatterns, p.XTestEmbedPatterns)
	}
	for _, pattern := range patterns {
		rules = append(rules, rule{kind: kindEmbed, root: p.Dir, pattern: pattern})
	}
	return append(rules, sourceRule(kindPackage, p.Dir, tests))
}

func sourceRule(k kind, dir string, tests bool) rule {
	r := rule{kind: k, root: dir}
	if tests {
		r.pattern = withTests
	}
	return r
}
