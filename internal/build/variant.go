package build

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// staticLdflags link the C library into the binary. The race detector needs one, and the usual base images have none.
var staticLdflags = []string{"-linkmode=external", "-extldflags=-static"}

// GoCall is how the go command is run to build one package.
type GoCall struct {
	Dir, Package string
	Flags, Env   []string
	// Test is set if the package's test binary is built.
	Test bool
}

// Instrument returns the call with what the variant's race detector and coverage need. Its error says why the
// toolchain cannot build that variant.
func (r Recipe) Instrument(ctx context.Context, call GoCall, v config.Variant) (_ GoCall, err error) {
	if v.Race {
		call, err = withRace(ctx, call)
	}
	if v.Cover && err == nil {
		call, err = r.withCover(ctx, call)
	}
	return call, err
}

func withRace(ctx context.Context, call GoCall) (GoCall, error) {
	call.Flags = append(slices.Clip(call.Flags), "-race")
	if child.Getenv(call.Env, "GOOS") == "darwin" {
		// Only on macOS does the race detector work without cgo.
		return call, nil
	}
	call.Env = mergeEnv(call.Env, []string{"CGO_ENABLED=1"})
	settings, err := goenv.Read(ctx, call.Dir, call.Env)
	if err != nil {
		return call, err
	}
	compiler := append(goenv.Fields(settings["CC"]), "gcc")
	program, err := child.LookPath(call.Env, strings.Trim(compiler[0], `"'`))
	target, here := Platform{OS: settings["GOOS"], Arch: settings["GOARCH"]}, Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}
	switch native := slices.Contains([]string{"cc", "gcc", "clang"}, compiler[0]) && len(compiler) <= 2; {
	case target != here && native:
		return call, fmt.Errorf("--race needs a C compiler for the pod's platform, %s, and this machine's is for %s; "+
			"run the operator on this machine with --mode host, or name a cross-compiler in %s: build: {env: {CC: ...}}", target, here, config.FileName)
	case err != nil:
		return call, fmt.Errorf("--race needs a C compiler, and %s is not on PATH; install gcc, or set CC to another", compiler[0])
	case !native || !strings.Contains(goenv.FlagValue(call.Flags, "ldflags"), staticLdflags[1]):
		return call, nil
	}
	// A compiler that does not find the file prints only its name.
	if path, err := child.Group(ctx, call.Dir, call.Env, program, "-print-file-name=libc.a").Output(); err == nil && !filepath.IsAbs(string(path)) {
		return call, fmt.Errorf("--race links the C library into the pod's binary, and %s finds no libc.a; "+
			"install it (glibc-static on Fedora), or run the operator on this machine with --mode host", compiler[0])
	}
	return call, nil
}

// withCover names each package, since a pattern would also match a dependency whose path lies below the user's module.
func (r Recipe) withCover(ctx context.Context, call GoCall) (GoCall, error) {
	const format = "-f={{if .Module}}{{.Module.Path}} {{.ImportPath}}{{end}}"
	args := slices.Concat([]string{"list", "-e", "-deps", fmt.Sprint("-test=", call.Test), format}, call.Flags, []string{call.Package})
	// If `go list` fails, the build that follows fails too, and reports why.
	listed, _ := child.Go(ctx, call.Dir, call.Env, args...).Output()
	var packages []string
	own := r.Modules.Ownership()
	for line := range strings.Lines(string(listed)) {
		// A package that is compiled again for a test has a third field.
		if fields := strings.Fields(line); len(fields) > 1 && own[fields[0]] && !strings.HasSuffix(fields[1], ".test") {
			packages = append(packages, fields[1])
		}
	}
	slices.Sort(packages)
	// Only atomic counters can be read while the program runs.
	call.Flags = append(slices.Clip(call.Flags), "-cover", "-covermode=atomic", "-coverpkg="+strings.Join(slices.Compact(packages), ","))
	return call, ctx.Err()
}

// ColdNotice returns a warning if a build of the variant has to compile many dependencies, or else "". script is what
// the go command prints for that build with -n.
func (r Recipe) ColdNotice(script []byte, v config.Variant) string {
	missing := 0
	for _, match := range plannedPackage.FindAllSubmatch(script, -1) {
		if r.Modules.PackageDirs(string(match[1])) == nil {
			missing++
		}
	}
	if missing < longBuild.packages {
		return ""
	}
	return fmt.Sprintf("%s needs a cold build: Go's build cache lacks %d packages, which can take minutes; later runs reuse them", v, missing)
}
