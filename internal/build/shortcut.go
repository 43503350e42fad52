package build

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Inputs are all the files that a build reads outside GOROOT and the module cache. With them, Compile can skip the
// go command where the result is sure to be the same.
type Inputs struct {
	Set  watch.Set
	Seen watch.Snapshot
	// Unchanged reports whether no file has been written since the snapshot Seen was taken.
	Unchanged func() bool
}

// shortcut lets one build skip the go command, by reusing the stored binary if no input has changed, or by
// replaying the go command's calls.
type shortcut struct {
	*compileJob
	// toolEnv is the environment of the compiler and the linker.
	toolEnv []string
	// settings is a digest of the go command's settings, flags and package.
	settings string
	// inputs is a digest of the settings, the files and the overlay.
	inputs string
	// libraries returns a digest of the build's files in GOROOT and the module cache. Its first call stats
	// thousands of files, so builds start it in a goroutine.
	libraries func() string
}

// uncacheableFlags make `go build` read or run things that Inputs does not list.
var uncacheableFlags = []string{"a", "buildvcs", "modfile", "overlay", "pgo", "toolexec"}

// newShortcut returns nil and the reason for a build that may read more than its inputs.
func newShortcut(j *compileJob) (_ *shortcut, whyNot string) {
	for _, arg := range append(j.goSettings.Flags(), j.Recipe.Flags...) {
		if name := goenv.FlagName(arg); !strings.HasSuffix(arg, "=false") && slices.Contains(uncacheableFlags, name) {
			return nil, "the build has the flag -" + name
		}
	}
	switch {
	case j.Inputs == nil:
		return nil, "the build's inputs are not known"
	case j.Variant.Instrumented():
		return nil, "the build is for " + j.Variant.String()
	case j.goSettings.Cgo():
		return nil, "cgo is on"
	case disk.Exists(filepath.Join(j.Recipe.Main, "default.pgo")):
		return nil, "the main package has a default.pgo"
	}
	// The compiler and the linker learn of `go env -w` and toolchain lines only through their environment.
	variables := child.Environ(j.goSettings)
	s := &shortcut{
		compileJob: j,
		toolEnv:    mergeEnv(j.env, variables),
		settings:   nameFor(slices.Concat(variables, j.flags, []string{j.Recipe.Package})...),
		libraries:  sync.OnceValue(j.Inputs.Set.LibraryDigest),
	}
	parts := []string{s.settings, j.Inputs.Seen.Digest()}
	for _, path := range slices.Sorted(maps.Keys(j.failpoints.files)) {
		parts = append(parts, string(j.failpoints.files[path]))
	}
	s.inputs = nameFor(parts...)
	return s, ""
}

// result is a cache file that names the latest binary of one kind of build, with digests of its inputs.
type result struct {
	Inputs    string `json:"from"`
	Libraries string `json:"fixed"`
	Sum       string `json:"sum"`
}

func (s *shortcut) resultPath() string { return s.builder.store.path(lastDir, s.key+".json") }

// stored returns the stock binary that an earlier build made from the same inputs, if its checksum still matches.
func (s *shortcut) stored() (_ Binary, ok bool) {
	var last result
	if readJSON(s.resultPath(), &last) != nil || last.Inputs != s.inputs || last.Libraries != s.libraries() {
		return Binary{}, false
	}
	path := s.builder.store.path(binDir, last.Sum, s.Recipe.name())
	sum, err := fileSum(path)
	return Binary{Path: path, Sum: sum}, err == nil && sum == last.Sum
}

// remember records a stock binary for stored. If that fails, a later build is only slower.
func (s *shortcut) remember(binary Binary) {
	_ = disk.WriteJSON(s.resultPath(), result{Inputs: s.inputs, Libraries: s.libraries(), Sum: binary.Sum})
}

// run returns the stored binary, or else that of a replay. After any failure it runs `go build`, which either meets
// the same error and has the better message, or supplies what the replay lacked.
func (s *shortcut) run(ctx context.Context) (binary Binary, err error) {
	r := s.builder.open(s.key)
	defer r.mu.Unlock()
	defer func() { r.warm = r.warm || err == nil }()
	go s.libraries()
	if stored, ok := s.stored(); ok {
		stored.NotPatched = r.whyNoBase()
		return stored, nil
	}
	var notReplayed string
	if r.warm {
		binary, err = s.replay(ctx, r)
		if err == nil || ctx.Err() != nil {
			return binary, ctx.Err()
		}
		notReplayed = err.Error()
	}
	binary, err = s.compileJob.run(ctx)
	if err != nil {
		return Binary{}, err
	}
	r.forgetPlan()
	if r.base != nil {
		r.base.outdated = true
	}
	if s.Inputs.Unchanged() {
		s.remember(binary)
	}
	binary.NotPatched = notReplayed
	return binary, nil
}

// replay compiles what has changed, and then patches the base or else links.
func (s *shortcut) replay(ctx context.Context, r *replayer) (Binary, error) {
	if err := r.updatePlan(ctx, s); err != nil {
		return Binary{}, err
	}
	w, err := s.builder.store.newScratchDir()
	if err != nil {
		return Binary{}, err
	}
	defer w.remove()
	base, duplicate, patching := r.base, w.path("patched"), s.MayPatch && r.base != nil
	copied := sync.OnceValue(func() error { return base.copyTo(duplicate) })
	if patching {
		// The compiler leaves processors free while it reads the imports.
		var copying sync.WaitGroup
		copying.Go(func() { _ = copied() })
		defer copying.Wait()
	}
	l, err := r.compile(ctx, s, w)
	if err != nil {
		return Binary{}, err
	}
	notPatched := r.whyNoBase()
	if patching {
		var patched Binary
		err := copied()
		if s.builder.distrusts(base) {
			err = errors.New("an earlier patch crashed")
		} else if err == nil {
			patched, err = base.patch(ctx, l, w, duplicate)
		}
		if err == nil {
			r.patched[patched.Sum] = patched.Patch
			return patched, nil
		} else if ctx.Err() != nil {
			return Binary{}, ctx.Err()
		}
		base.outdated, notPatched = true, err.Error()
	}
	binary, err := l.run(ctx, w)
	binary.NotPatched = notPatched
	return binary, err
}
