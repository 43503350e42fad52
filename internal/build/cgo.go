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

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// These are parts of the messages that advise a setting in .devloop.yaml.
const (
	libcBase  = "base: gcr.io/distroless/base-debian13:nonroot"
	turnOnCgo = "needs cgo, which devloop turns off by default, as ko does. To turn it on, with a base image that has a C library, put this in .devloop.yaml:\n" +
		"  build: {env: {CGO_ENABLED: 1}, " + libcBase + "}"
)

// With cgo off, the go command silently skips files that import "C". These match the compile errors that result:
// in the package that has such files, and in a package that imports it.
var (
	allExcluded       = regexp.MustCompile(`(?m)build constraints exclude all Go files in (.+)$`)
	undefinedInside   = regexp.MustCompile(`(?m)^(.+)/[^/\n]+\.go:\d+:\d+: undefined: `)
	undefinedImported = regexp.MustCompile(`(?m)^(.+\.go):\d+:\d+: undefined: (\w+)\.`)
)

// cgoHint returns advice to turn cgo on if output has an error in a package that imports "C", or else "".
func cgoHint(output, dir string) string {
	for _, symptom := range []*regexp.Regexp{allExcluded, undefinedInside} {
		for _, match := range symptom.FindAllStringSubmatch(output, -1) {
			folder := disk.Resolve(dir, match[1])
			names, _ := fs.Glob(os.DirFS(folder), "*.go")
			for _, name := range names {
				file := filepath.Join(folder, name)
				if slices.ContainsFunc(importsOf(file), func(spec *ast.ImportSpec) bool { return spec.Path.Value == `"C"` }) {
					return "\n" + file + " " + turnOnCgo
				}
			}
		}
	}
	return ""
}

// importedCgoHint returns advice to turn cgo on if an undefined name belongs to an imported package that uses cgo.
func importedCgoHint(ctx context.Context, output string, r Recipe, env []string) string {
	match := undefinedImported.FindStringSubmatch(output)
	if match == nil {
		return ""
	}
	file, qualifier := disk.Resolve(r.Dir, match[1]), match[2]
	var candidates []string
	for _, spec := range importsOf(file) {
		path := strings.Trim(spec.Path.Value, "\"`")
		// A package's name is almost always a part of its import path.
		if spec.Name == nil && strings.Contains(path, qualifier) || spec.Name != nil && spec.Name.Name == qualifier {
			candidates = append(candidates, path)
		}
	}
	if len(candidates) == 0 {
		return ""
	}
	if found := cgoPackages(ctx, r, env, append([]string{"-find", "--"}, candidates...)...); found != "" {
		return "\nUnless the undefined name is misspelt, " + found + " " + turnOnCgo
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

// cgoPackages returns, separated by commas, the non-standard packages in `go list args` that use cgo.
func cgoPackages(ctx context.Context, r Recipe, env []string, args ...string) string {
	const format = "-f={{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}"
	cmd := child.Go(ctx, r.Dir, mergeEnv(env, []string{"CGO_ENABLED=1"}), slices.Concat([]string{"list", "-e", format}, r.Flags, args)...)
	// The result only adds detail to an error message, so a failure of `go list` is ignored.
	out, _ := cmd.Output()
	return strings.Join(strings.Fields(string(out)), ", ")
}

// sqliteNotice returns a warning if a binary that was built without cgo includes go-sqlite3, which compiles without cgo
// and then fails when it is first used.
func sqliteNotice(binary Binary) string {
	const sqlite = "github.com/mattn/go-sqlite3"
	var included bool
	if binary.Patch != nil {
		// The section with the build information still describes the base.
		included = binary.Patch.link.archives[sqlite] != ""
	} else if info, err := buildinfo.ReadFile(binary.Path); err == nil {
		included = slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == sqlite })
	}
	if !included {
		return ""
	}
	return sqlite + " will fail when it is used: it " + turnOnCgo
}

// checkLibc rejects a dynamically linked binary on the built-in base image, which has no C library. The container
// would otherwise fail with a misleading "no such file".
func (b *Builder) checkLibc(ctx context.Context, r ImageRequest) error {
	if r.Recipe.Base != "" || !needsLoader(r.Binary.Path) {
		return nil
	}
	withCgo := cgoPackages(ctx, r.Recipe, b.GoEnv(r.Recipe, r.Binary.Platform), "-deps", "--", r.Recipe.Package)
	return fmt.Errorf("the binary needs a C library (because of %s), and the built-in base image has none. "+
		"Put one of these lines in .devloop.yaml, to use a base that has one or to link statically:\n"+
		"  build: {%s}\n  build: {ldflags: [-linkmode=external, -extldflags=-static]}",
		cmp.Or(withCgo, "cgo in the standard library or a linker flag"), libcBase)
}

func needsLoader(binary string) bool {
	file, err := elf.Open(binary)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
