package build

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Inputs are all the files that a build reads, outside GOROOT and the module cache. Knowing them
// lets Compile do without the go command where the outcome is sure to be the same.
type Inputs struct {
	Set  watch.Set
	Seen watch.Snapshot
	// Unchanged reports whether the files have been left alone since they were seen.
	Unchanged func() bool
}

// shortcut is one build's way round the go command. A nil one leads nowhere.
type shortcut struct {
	*Builder
	key     string
	inputs  *Inputs
	overlay overlay
	// env is the tools' environment, and setting a digest of the go command's and of its flags.
	env     []string
	setting string
	// fixed is worked out beside the build, since it takes a look at thousands of files.
	fixed func() string
}

// newShortcut returns nil for a build that may read more than its inputs.
func (b *Builder) newShortcut(ctx context.Context, r Request, key string, flags, env []string, o overlay) *shortcut {
	reaching := func(arg string) bool {
		return !strings.HasSuffix(arg, "=false") && slices.Contains([]string{"a", "buildvcs", "modfile", "overlay", "pgo", "toolexec"}, flagName(arg))
	}
	if r.Inputs == nil || child.Getenv(env, "CGO_ENABLED") == "1" || slices.ContainsFunc(append(goFlags(env), r.Recipe.Flags...), reaching) ||
		disk.Exists(filepath.Join(r.Recipe.Main, "default.pgo")) {
		return nil
	}
	// It has what `go env -w` and a toolchain line have chosen, which the tools must be told too.
	var settings map[string]string
	query, err := Go(ctx, r.Recipe.Dir, env, "env", "-json")
	if err != nil {
		return nil
	} else if answer, err := query.Output(); err != nil || json.Unmarshal(answer, &settings) != nil {
		return nil
	}
	// It names a new temporary folder every time.
	delete(settings, "GOGCCFLAGS")
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		variables = append(variables, name+"="+settings[name])
	}
	if slices.ContainsFunc(goFlags(variables), reaching) {
		return nil
	}
	return &shortcut{fixed: sync.OnceValue(r.Inputs.Set.Fixed), Builder: b, key: key, inputs: r.Inputs, overlay: o, env: mergeEnv(env, variables),
		setting: nameFor(slices.Concat(variables, flags, []string{r.Recipe.Package})...)}
}

// result is the latest binary of one kind of build, and a digest of all that it came from. It is a cache.
type result struct {
	From  string `json:"from"`
	Fixed string `json:"fixed"`
	Sum   string `json:"sum"`
}

func (s *shortcut) resultPath() string { return s.store.path(lastDir, s.key+".json") }

func (s *shortcut) from() string {
	parts := []string{s.setting, s.inputs.Seen.Digest()}
	for _, path := range slices.Sorted(maps.Keys(s.overlay.files)) {
		parts = append(parts, string(s.overlay.files[path]))
	}
	return nameFor(parts...)
}

// stored returns the binary that an earlier build made of the same inputs, if it is still whole.
func (s *shortcut) stored(name string) (path, sum string, ok bool) {
	var last result
	if s == nil {
		return "", "", false
	} else if text, err := os.ReadFile(s.resultPath()); err != nil || json.Unmarshal(text, &last) != nil || last.From != s.from() || last.Fixed != s.fixed() {
		return "", "", false
	}
	path = s.store.path(binDir, last.Sum, name)
	sum, err := fileSum(path)
	return path, sum, err == nil && sum == last.Sum
}

// note records the outcome for stored. A failure only costs a later build its shortcut.
func (s *shortcut) note(sum string) {
	if s != nil && s.inputs.Unchanged() {
		text, _ := json.Marshal(result{From: s.from(), Fixed: s.fixed(), Sum: sum})
		_ = disk.WritePrivate(s.resultPath(), text)
	}
}

// replay writes the program to out if a recording covers the build. Whatever goes wrong is left
// for the go command to find and to word.
func (s *shortcut) replay(ctx context.Context, out string) (ok bool) {
	if s == nil {
		return false
	}
	r := s.swapRecording(s.key, nil)
	if r == nil {
		return false
	}
	defer s.keep(r)
	if !r.covers(s.setting, s.inputs, s.overlay) {
		return false
	}
	env := mergeEnv(s.env, r.workspace.env())
	err := r.compile(ctx, env, s.overlay)
	if err == nil {
		// The compiler uses every processor, and the linker mostly one.
		go s.fixed()
		err = r.linkTo(ctx, env, out)
	}
	if !s.inputs.Unchanged() {
		r.forget()
	}
	if ok = err == nil && r.fixed == s.fixed(); !ok {
		_ = os.Remove(out)
	}
	return ok
}

// learn takes over w if the `go build` that ran there can be replayed.
func (s *shortcut) learn(w workspace) (taken bool) {
	if s == nil {
		return false
	}
	r := readRecording(w, s.setting, s.inputs.Seen, s.overlay)
	if r == nil || !s.inputs.Unchanged() {
		return false
	}
	r.fixed = s.fixed()
	s.keep(r)
	return true
}

func (s *shortcut) keep(r *recording) {
	if old := s.swapRecording(s.key, r); old != nil {
		old.workspace.remove()
	}
}

// swapRecording gives the caller sole use of the recording that was there.
func (b *Builder) swapRecording(key string, r *recording) (old *recording) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old, b.recordings[key] = b.recordings[key], r
	return old
}

// Close removes what the Builder keeps for its next builds. None may be under way.
func (b *Builder) Close() {
	for key := range b.recordings {
		if r := b.swapRecording(key, nil); r != nil {
			r.workspace.remove()
		}
	}
}
