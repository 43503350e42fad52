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
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// unusedFor is the age at which test binaries, and the folders of killed runs, are removed.
const unusedFor = 7 * 24 * time.Hour

// suite holds the chosen scenarios of one Go package, or one command.
type suite struct {
	scenarios []Scenario
	// binary is this run's hard link to the compiled tests. compileErr is why they did not compile.
	binary     string
	compileErr error
}

// suitesOf groups scenarios into suites. Library packages come first, because each needs several of the parallel slots at once.
func suitesOf(scenarios []Scenario) []*suite {
	var library, others []*suite
	for _, s := range scenarios {
		list := &others
		if s.Kind == Library {
			list = &library
		}
		i := slices.IndexFunc(*list, func(u *suite) bool {
			first := u.scenarios[0]
			return first.source == s.source && first.Dir == s.Dir && first.variantSuffix() == s.variantSuffix()
		})
		if i < 0 {
			i, *list = len(*list), append(*list, &suite{})
		}
		(*list)[i].scenarios = append((*list)[i].scenarios, s)
	}
	return append(library, others...)
}

// compile sets binary or compileErr of each Go suite.
func (r *run) compile(ctx context.Context) error {
	suites := slices.DeleteFunc(slices.Clone(r.suites), func(u *suite) bool { return u.scenarios[0].Kind == Command })
	if len(suites) == 0 {
		return nil
	}
	tools, err := newToolchain(ctx, r.Project, build.Options{StateDir: stateDir(r.Project), CacheDir: r.CacheDir, Env: r.env, Self: r.Self})
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, u := range suites {
		group.Go(func() error {
			if u.binary == "" {
				r.events.add(Event{Type: EventCompiling, Text: u.scenarios[0].Package})
			}
			u.binary = filepath.Join(r.folder, fmt.Sprint(i, ".test"))
			u.compileErr = r.compileSuite(ctx, tools, u)
			return ctx.Err()
		})
		// Compile the first suite alone, or every suite would compile the shared dependencies.
		if i == 0 {
			_ = group.Wait()
		}
	}
	return group.Wait()
}

// compileSuite compiles to the same path in every run, because the go command skips linking if that
// file is up to date.
func (r *run) compileSuite(ctx context.Context, tools toolchain, u *suite) error {
	first := u.scenarios[0]
	key := sha256.Sum256(fmt.Append(nil, first.Dir, first.source.Tags, r.Debug))
	last := filepath.Join(filepath.Dir(r.folder), fmt.Sprintf("%s-%x.test", filepath.Base(first.Dir), key[:6]))
	lock := flock.New(last + ".lock")
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	args := slices.Concat([]string{"test", "-c", "-vet=off", "-o", last}, tools.flags(first.source, r.Debug), []string{"."})
	cmd := child.Go(ctx, first.Dir, tools.env, args...)
	build.DropDamaged(last)
	output, err := cmd.CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		return tools.builder.Explain(strings.TrimSpace(string(output)), first.Dir, tools.env)
	} else if err != nil {
		return err
	}
	build.SaveChecksum(last)
	// Use a private link: another run may replace the file while this run still starts processes from it.
	return disk.LinkOrCopy(last, u.binary)
}

// makeFolder makes a run's private folder beside the test binaries, and removes files older than unusedFor.
func makeFolder(stateDir string) (string, error) {
	parent := filepath.Join(stateDir, "tests")
	if err := os.MkdirAll(parent, 0o700); err != nil {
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

func newToolchain(ctx context.Context, project *config.Project, o build.Options) (toolchain, error) {
	o.Dir = project.Dir
	builder := build.New(o)
	recipe, err := builder.Recipe(ctx, project.Operator.Main, project.Build)
	if err != nil {
		return toolchain{}, err
	}
	return toolchain{builder: builder, recipe: recipe, env: builder.GoEnv(recipe, build.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH})}, nil
}

func (t toolchain) flags(source *config.Scenarios, debug bool) []string {
	flags := build.WithTags(t.recipe.GoFlags, t.recipe.BuildFlags(debug), source.Tags)
	if debug {
		// Without a package pattern, -gcflags applies to the package under test, whichever module that is in.
		flags = append(flags, "-gcflags=-N -l")
	}
	return flags
}
