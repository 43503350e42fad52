package scenario

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/testhook"
)

// unusedFor is the age at which test binaries, and the folders of killed runs, are removed.
const unusedFor = 7 * 24 * time.Hour

// goPackage is a package of tests as one entry of the configuration compiles it. It remembers its latest build, so
// that listing and running share one.
type goPackage struct {
	testhook.Package
	project *config.Project
	source  *config.Scenarios
	tools   toolchain
	// hooked is whether the agent of package testhook is compiled in.
	hooked bool

	mu   sync.Mutex
	last testBuild
	// binary is the run's private link to the compiled tests. prepare sets it.
	binary string
}

// testBuild is the outcome of compiling a goPackage.
type testBuild struct {
	began     time.Time
	variant   config.Variant
	path, sum string
	// err is why the tests did not compile.
	err error
}

func (p *goPackage) name() string { return relative(p.project.Dir, p.Dir) }

// file returns a path, with no extension, that depends only on the package and the settings.
func (p *goPackage) file(settings string) string {
	key := sha256.Sum256(fmt.Append(nil, p.Dir, p.source.Tags, settings))
	return filepath.Join(testsDir(p.project), fmt.Sprintf("%s-%x", filepath.Base(p.Dir), key[:6]))
}

func (p *goPackage) read() (*testhook.Source, error) {
	recipe := p.tools.recipe
	return testhook.Read(p.Package, goenv.Settings{"GOMODCACHE": recipe.ModuleCache}, slices.Concat(recipe.GoFlags, p.tools.flags(p.source, config.Variant{})))
}

// prepare links the compiled tests into the run's folder, since another run may replace their file.
func (p *goPackage) prepare(ctx context.Context, r *run, _ []Scenario, changed time.Time) error {
	v := r.Variant()
	v.Debug = r.Debug
	return p.withBuild(ctx, v, changed, r.events.add, func(b testBuild) error {
		dir, err := r.tempDir()
		if err != nil {
			return err
		}
		// It has the name that `go test` gives it, which is also the field manager of its writes.
		p.binary = filepath.Join(dir, filepath.Base(p.Dir)+".test")
		return disk.LinkOrCopy(b.path, p.binary)
	})
}

// withBuild compiles the tests, unless it has done that since they last changed, and calls use while no other process
// can replace the binary. The path is always the same, because the go command skips linking if that file is up to date.
func (p *goPackage) withBuild(ctx context.Context, v config.Variant, changed time.Time, view func(Event), use func(testBuild) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.source.Envtest == "" {
		// Only an envtest suite has the operator in its own binary.
		v.Race, v.Cover = false, false
	}
	path := p.file(fmt.Sprint(v.Debug, v.Race, v.Cover)) + ".test"
	if err := errors.Join(disk.MakeIgnored(stateDir(p.project)), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, tick); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if p.last.began.IsZero() {
		view(Event{Type: EventCompiling, Text: p.name()})
	}
	replaced := p.last.err == nil && (p.last.sum != build.SavedChecksum(path) || !disk.Exists(path))
	if replaced || p.last.variant != v || !p.last.began.After(changed) {
		p.last = testBuild{began: time.Now(), variant: v, path: path}
		p.last.err = p.compile(ctx, v, path, view)
		p.last.sum = build.SavedChecksum(path)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if p.last.err != nil {
		return &obstacle{"its package does not compile", fmt.Sprintf("the scenarios in %s do not compile:\n%v", p.name(), p.last.err)}
	}
	return use(p.last)
}

func (p *goPackage) compile(ctx context.Context, v config.Variant, path string, view func(Event)) error {
	call, err := p.tools.recipe.Instrument(ctx, build.GoCall{Dir: p.Dir, Package: ".", Flags: p.tools.flags(p.source, v), Env: p.tools.env, Test: true}, v)
	if err != nil {
		return err
	}
	args := append([]string{"test", "-c", "-vet=off", "-o", path}, call.Flags...)
	if p.hooked {
		syntax, err := p.read()
		if err != nil {
			return err
		}
		overlay, err := syntax.Overlay(path + ".overlay")
		if err != nil {
			return err
		}
		args = append(args, overlay...)
	}
	build.DropDamaged(path)
	if v.Instrumented() {
		script, _ := child.Go(ctx, p.Dir, call.Env, append(args, "-n", ".")...).CombinedOutput() // If this fails, so does the build.
		if text := p.tools.recipe.ColdNotice(script, v); text != "" {
			view(Event{Type: EventNotice, Text: text})
		}
	}
	output, err := child.Go(ctx, p.Dir, call.Env, append(args, ".")...).CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		return p.tools.builder.Explain(strings.TrimSpace(string(output)), p.Dir, call.Env)
	} else if err == nil {
		build.SaveChecksum(path)
	}
	return err
}

func testsDir(project *config.Project) string { return filepath.Join(stateDir(project), "tests") }

// makeFolder makes a run's private folder beside the test binaries, and removes files older than unusedFor.
func makeFolder(project *config.Project) (string, error) {
	parent := testsDir(project)
	if err := errors.Join(disk.MakeIgnored(stateDir(project)), os.MkdirAll(parent, 0o700)); err != nil {
		return "", err
	}
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unusedFor && filepath.Ext(entry.Name()) != ".lock" {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
	return os.MkdirTemp(parent, "run-")
}

// toolchain is how the go command is called for a project's tests: with the operator's flags and
// environment. Listing and compiling share it, so that they see the same files.
type toolchain struct {
	builder *build.Builder
	recipe  build.Recipe
	env     []string
}

func newToolchain(ctx context.Context, project *config.Project, env []string, self string) (toolchain, error) {
	scratch, err := os.MkdirTemp("", "devloop-find-")
	if err != nil {
		return toolchain{}, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	builder := build.New(build.Options{Dir: project.Dir, StateDir: scratch, Env: env, Self: self})
	recipe, err := builder.Recipe(ctx, project.Operator.Main, project.Build)
	if err != nil {
		return toolchain{}, err
	}
	return toolchain{builder: builder, recipe: recipe, env: builder.GoEnv(recipe, build.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH})}, nil
}

func (t toolchain) flags(source *config.Scenarios, v config.Variant) []string {
	flags := build.WithTags(t.recipe.GoFlags, t.recipe.BuildFlags(v), source.Tags)
	if v.Debug {
		// Without a package pattern, -gcflags applies to the package under test, whichever module that is in.
		flags = append(flags, "-gcflags=-N -l")
	}
	return flags
}
