package build

import (
	"context"
	"maps"
	"os"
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
// replaying a recording.
type shortcut struct {
	*compileJob
	// toolEnv is the environment of the compiler and the linker.
	toolEnv []string
	// settings is a digest of the go command's settings, flags and package.
	settings string
	// libraries returns a digest of the build's files in GOROOT and the module cache. Its first call stats
	// thousands of files, so builds start it in a goroutine.
	libraries func() string
}

// uncacheableFlags make `go build` read or run things that Inputs does not list.
var uncacheableFlags = []string{"a", "buildvcs", "modfile", "overlay", "pgo", "toolexec"}

// newShortcut returns nil for a build that may read more than its inputs.
func newShortcut(j *compileJob, settings goenv.Settings) *shortcut {
	uncacheable := slices.ContainsFunc(append(settings.Flags(), j.Recipe.Flags...), func(arg string) bool {
		return !strings.HasSuffix(arg, "=false") && slices.Contains(uncacheableFlags, goenv.FlagName(arg))
	})
	if j.Inputs == nil || j.cgo || uncacheable || disk.Exists(filepath.Join(j.Recipe.Main, "default.pgo")) {
		return nil
	}
	// The compiler and the linker learn of `go env -w` and toolchain lines only through their environment.
	variables := child.Environ(settings)
	return &shortcut{
		compileJob: j,
		toolEnv:    mergeEnv(j.env, variables),
		settings:   nameFor(slices.Concat(variables, j.flags, []string{j.Recipe.Package})...),
		libraries:  sync.OnceValue(j.Inputs.Set.LibraryDigest),
	}
}

// result is a cache file that names the latest binary of one kind of build, with digests of its inputs.
type result struct {
	Inputs    string `json:"from"`
	Libraries string `json:"fixed"`
	Sum       string `json:"sum"`
}

// run returns the binary that an earlier build made from the same inputs, if its checksum still matches. Otherwise it
// builds one.
func (s *shortcut) run(ctx context.Context) (Binary, error) {
	parts := []string{s.settings, s.Inputs.Seen.Digest()}
	for _, path := range slices.Sorted(maps.Keys(s.failpoints.files)) {
		parts = append(parts, string(s.failpoints.files[path]))
	}
	inputs, resultPath := nameFor(parts...), s.builder.store.path(lastDir, s.key+".json")
	var last result
	err := readJSON(resultPath, &last)
	if err == nil && last.Inputs == inputs && last.Libraries == s.libraries() {
		path := s.builder.store.path(binDir, last.Sum, s.Recipe.name())
		if sum, err := fileSum(path); err == nil && sum == last.Sum {
			return Binary{Path: path, Sum: sum}, nil
		}
	}
	binary, err := s.build(ctx)
	if err == nil && s.Inputs.Unchanged() {
		// If this fails, a later build is only slower.
		_ = disk.WriteJSON(resultPath, result{Inputs: inputs, Libraries: s.libraries(), Sum: binary.Sum})
	}
	return binary, err
}

// build replays a recording, or else runs `go build` and records it.
func (s *shortcut) build(ctx context.Context) (binary Binary, err error) {
	w, err := s.builder.store.newScratchDir()
	if err != nil {
		return Binary{}, err
	}
	out := w.path("out")
	replayed := s.replay(ctx, out)
	if replayed {
		defer w.remove()
		// Pass no key, because the go command can reuse only its own output.
		return s.builder.store.add(w, out, "", s.Recipe.name())
	}
	go s.libraries()
	flags, err := record(w)
	if err == nil {
		binary, err = s.goBuild(ctx, w, flags...)
	}
	if err != nil {
		w.remove()
		return Binary{}, err
	}
	s.keepRecording(w)
	return binary, nil
}

// replay writes the binary to out, if a recording covers the build. It reports false on any error: the
// caller then runs `go build`, which meets the same error and has the better message.
func (s *shortcut) replay(ctx context.Context, out string) bool {
	r := s.builder.swapRecording(s.key, nil)
	if r == nil {
		return false
	}
	defer s.builder.putRecording(s.key, r)
	if !r.covers(s.settings, s.Inputs, s.failpoints) {
		return false
	}
	env := mergeEnv(s.toolEnv, r.scratch.env())
	err := r.compile(ctx, env, s.failpoints)
	if err == nil {
		// Start the digest only now: the compiler uses every processor, but the linker mostly one.
		go s.libraries()
		err = r.linkTo(ctx, env, out)
	}
	if !s.Inputs.Unchanged() {
		// The compiler may have read other text than was digested, so the next replay must compile every package.
		for _, c := range r.compiles {
			c.builtFrom = ""
		}
	}
	if err != nil || r.libraries != s.libraries() {
		_ = os.Remove(out)
		return false
	}
	return true
}

// keepRecording keeps w as a recording if the `go build` that ran in it can be replayed. Otherwise it removes w.
func (s *shortcut) keepRecording(w scratchDir) {
	r := readRecording(w, s.settings, s.Inputs.Seen, s.failpoints)
	if r == nil || !s.Inputs.Unchanged() {
		w.remove()
		return
	}
	r.libraries = s.libraries()
	s.builder.putRecording(s.key, r)
}
