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
)

// unusedFor is the age at which test binaries, and the folders of killed runs, are removed.
const unusedFor = 7 * 24 * time.Hour

// suite is the chosen scenarios of one package, or one command.
type suite struct {
	scenarios []Scenario
	// binary is the run's own link to the compiled tests, and broken why there is none.
	binary string
	broken error
}

// suitesOf puts library packages first, since each needs several of the parallel slots at once.
func suitesOf(scenarios []Scenario) []*suite {
	var library, others []*suite
	for _, s := range scenarios {
		list := &others
		if s.Kind == Library {
			list = &library
		}
		i := slices.IndexFunc(*list, func(u *suite) bool { return u.scenarios[0].source == s.source && u.scenarios[0].Dir == s.Dir })
		if i < 0 {
			i, *list = len(*list), append(*list, &suite{})
		}
		(*list)[i].scenarios = append((*list)[i].scenarios, s)
	}
	return append(library, others...)
}

// compile gives each Go suite its binary, or the reason that it has none.
func (r *run) compile(ctx context.Context) error {
	builder := build.New(build.Options{Dir: r.Project.Dir, StateDir: stateDir(r.Project), CacheDir: r.CacheDir, Env: r.env, Self: r.Self})
	recipe, err := builder.Recipe(ctx, r.Project.Operator.Main, r.Project.Build)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, u := range slices.DeleteFunc(slices.Clone(r.suites), func(u *suite) bool { return u.scenarios[0].Kind == Command }) {
		group.Go(func() error {
			if u.binary == "" {
				r.emit(Event{Type: EventCompiling, Text: u.scenarios[0].Package})
			}
			u.binary = filepath.Join(r.folder, fmt.Sprint(i, ".test"))
			u.broken = r.compileSuite(ctx, builder, recipe, u)
			return ctx.Err()
		})
		// The first goes alone, or each would compile the dependencies that they share.
		if i == 0 {
			_ = group.Wait()
		}
	}
	return group.Wait()
}

// compileSuite builds onto the last binary of the package, which the go command does not link
// again if it is up to date.
func (r *run) compileSuite(ctx context.Context, builder *build.Builder, recipe build.Recipe, u *suite) error {
	first := u.scenarios[0]
	key := sha256.Sum256(fmt.Append(nil, first.Dir, first.source.Tags, r.Debug))
	last := filepath.Join(filepath.Dir(r.folder), fmt.Sprintf("%s-%x.test", filepath.Base(first.Dir), key[:6]))
	lock := flock.New(last + ".lock")
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	env := builder.GoEnv(recipe, build.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH})
	flags := withTags(builder.Flags(recipe, r.Debug), first.source.Tags, env)
	if r.Debug {
		// With no pattern, it applies to the package under test, whichever module that is in.
		flags = append(flags, "-gcflags=-N -l")
	}
	cmd, err := build.Go(ctx, first.Dir, env, slices.Concat([]string{"test", "-c", "-vet=off", "-o", last}, flags, []string{"."})...)
	if err != nil {
		return err
	}
	build.DropDamaged(last)
	output, err := cmd.CombinedOutput()
	if _, refused := errors.AsType[*exec.ExitError](err); refused {
		return builder.Explain(strings.TrimSpace(string(output)), first.Dir, env)
	} else if err != nil {
		return err
	}
	build.Vouch(last)
	// Another run may replace last while this one still starts processes from it.
	_ = os.Remove(u.binary)
	if os.Link(last, u.binary) != nil {
		return os.Symlink(last, u.binary)
	}
	return nil
}

// withTags adds build tags to those in flags, or else in GOFLAGS, which a second -tags would hide.
func withTags(flags, tags, env []string) []string {
	if len(tags) == 0 {
		return flags
	}
	present := ""
	all := slices.Concat(strings.Fields(child.Getenv(env, "GOFLAGS")), flags)
	for i, flag := range all {
		if name, value, joined := strings.Cut(flag, "="); name != "-tags" && name != "--tags" {
			continue
		} else if joined {
			present = value
		} else if i+1 < len(all) {
			present = all[i+1]
		}
	}
	tags = append(strings.Fields(strings.ReplaceAll(present, ",", " ")), tags...)
	return append(slices.Clone(flags), "-tags="+strings.Join(tags, ","))
}

// makeFolder makes a run's private folder beside the test binaries, and removes what is long unused.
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
