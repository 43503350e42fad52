package build

import (
	"cmp"
	"context"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
)

const (
	libcBase  = "base: gcr.io/distroless/base-debian13:nonroot"
	turnOnCgo = "needs cgo, which is off, as it is in ko. To turn it on, with a base image that has a C library, put this in .devloop.yaml:\n" +
		"  build: {env: {CGO_ENABLED: 1}, " + libcBase + "}"
)

// With cgo off, the go command drops files that import "C" without a word. These are the effects.
var (
	allExcluded       = regexp.MustCompile(`(?m)build constraints exclude all Go files in (.+)$`)
	undefinedInside   = regexp.MustCompile(`(?m)^(.+)/[^/\n]+\.go:\d+:\d+: undefined: `)
	undefinedImported = regexp.MustCompile(`(?m)^(.+\.go):\d+:\d+: undefined: (\w+)\.`)
)

// cgoHint explains a failure within a package that has files for cgo.
func cgoHint(output, dir string) string {
	for _, symptom := range []*regexp.Regexp{allExcluded, undefinedInside} {
		for _, match := range symptom.FindAllStringSubmatch(output, -1) {
			names, _ := fs.Glob(os.DirFS(resolve(dir, match[1])), "*.go")
			for _, name := range names {
				file := filepath.Join(resolve(dir, match[1]), name)
				if slices.ContainsFunc(importsOf(file), func(spec *ast.ImportSpec) bool { return spec.Path.Value == `"C"` }) {
					return "\n" + file + " " + turnOnCgo
				}
			}
		}
	}
	return ""
}

// importedCgoHint explains the use of a name that an imported package has only with cgo.
func (b *Builder) importedCgoHint(ctx context.Context, output string, r Request) string {
	match := undefinedImported.FindStringSubmatch(output)
	if match == nil {
		return ""
	}
	var candidates []string
	for _, spec := range importsOf(resolve(r.Recipe.Dir, match[1])) {
		// A package's name is as good as always a part of its path.
		if path := strings.Trim(spec.Path.Value, "\"`"); spec.Name == nil && strings.Contains(path, match[2]) || spec.Name != nil && spec.Name.Name == match[2] {
			candidates = append(candidates, path)
		}
	}
	if len(candidates) == 0 {
		return ""
	}
	if found := b.cgoPackages(ctx, r.Recipe, r.Platform, append([]string{"-find", "--"}, candidates...)...); found != "" {
		return "\nUnless that name is misspelt, " + found + " " + turnOnCgo
	}
	return ""
}

func importsOf(file string) []*ast.ImportSpec {
	parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
	if err != nil {
		return nil
	}
	return parsed.Imports
}

// cgoPackages names those of `go list args` that have files for cgo, the standard library aside.
func (b *Builder) cgoPackages(ctx context.Context, r Recipe, p Platform, args ...string) string {
	const format = "-f={{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}"
	cmd, err := Go(ctx, r.Dir, append(b.GoEnv(r, p), "CGO_ENABLED=1"), slices.Concat([]string{"list", "-e", format}, r.Flags, args)...)
	if err != nil {
		return ""
	}
	// This only adds to a message, which has to do without where the go command fails.
	out, _ := cmd.Output()
	return strings.Join(strings.Fields(string(out)), ", ")
}

// stubbedWithoutCgo are the modules that compile without cgo, and then fail at their first use.
var stubbedWithoutCgo = []string{"github.com/mattn/go-sqlite3"}

// stubNotice warns of such a module in a binary that was built without cgo.
func stubNotice(binary string) string {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return ""
	}
	if at := slices.IndexFunc(info.Deps, func(m *debug.Module) bool { return slices.Contains(stubbedWithoutCgo, m.Path) }); at >= 0 {
		return info.Deps[at].Path + " will fail when it is used: it " + turnOnCgo
	}
	return ""
}

// checkLibc refuses a binary that could not start on the built-in base. The kernel would only say
// that there is no such file.
func (b *Builder) checkLibc(ctx context.Context, r ImageRequest) error {
	if r.Recipe.Base != "" || !needsLoader(r.Binary.Path) {
		return nil
	}
	users := cmp.Or(b.cgoPackages(ctx, r.Recipe, r.Binary.Platform, "-deps", "--", r.Recipe.Package), "the standard library, or a linker flag")
	return fmt.Errorf("the binary needs a C library, for %s, and the built-in base image has none. In .devloop.yaml, name a base that has one, or link statically:\n"+
		"  build: {%s}\n  build: {ldflags: [-linkmode=external, -extldflags=-static]}", users, libcBase)
}

func needsLoader(binary string) bool {
	file, err := elf.Open(binary)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
