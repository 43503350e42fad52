package build

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/watch"
)

// recorder is the go command's -toolexec. It writes down each call of a tool, word by word, and
// then is that tool. A shell starts much sooner than devloop would.
const recorder = `[ "$2" = -V=full ] || printf '%s\000' "$PWD" "$GOROOT" "$@" >"$0.$$.call"
exec "$@"
`

// recording is what one `go build` did after an edit: it compiled some of the user's packages, and
// linked. For as long as only the bodies of those packages' files change, the go command would make
// the very same calls, after reading every package to find that out.
type recording struct {
	// workspace holds the go command's own, with the archives and the lists of imports.
	workspace workspace
	// setting and fixed are all that the build depended on, apart from its inputs.
	setting, fixed string
	inputs         watch.Snapshot
	overlay        overlay
	// compiles are by the archive that they write.
	compiles map[string]*compilation
	link     call
}

// call is one run of the compiler or the linker.
type call struct {
	dir, goroot string
	args        []string
}

// value returns the argument that follows a flag.
func (c call) value(flag string) string {
	if i := slices.Index(c.args, flag); i >= 0 && i+1 < len(c.args) {
		return c.args[i+1]
	}
	return ""
}

type compilation struct {
	call
	sources []string
	// imports are those of its direct imports that the recording compiles.
	imports []*compilation
	// from is a digest of what its archive was compiled from, or empty if that is not known.
	from string
	// exports is a digest of the part of its archive that importers read.
	exports string
}

// record returns the flags with which a `go build` in w leaves a recording there.
func record(w workspace) (flags []string, err error) {
	script := w.path("record")
	// The go command has no way to escape a quote in this flag.
	if strings.Contains(script, `"`) {
		return nil, nil
	}
	return []string{"-work", `-toolexec=/bin/sh "` + script + `"`}, os.WriteFile(script, []byte(recorder), 0o600)
}

// readRecording returns nil unless the build in w did nothing but compile Go files among its
// inputs, and link.
func readRecording(w workspace, setting string, inputs watch.Snapshot, o overlay) *recording {
	r := &recording{workspace: w, setting: setting, inputs: inputs, overlay: o, compiles: map[string]*compilation{}}
	own := map[string]bool{}
	for _, path := range inputs.Paths() {
		own[path] = true
	}
	for path := range o.files {
		own[standIn(w, path)] = true
	}
	entries, _ := os.ReadDir(w.dir)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".call") {
			continue
		}
		text, err := os.ReadFile(w.path(entry.Name()))
		words := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
		if err != nil || len(words) < 3 {
			return nil
		}
		switch c := (call{dir: words[0], goroot: words[1], args: words[2:]}); filepath.Base(c.args[0]) {
		case "link":
			r.link = c
		case "compile":
			compiled := &compilation{call: c}
			for _, arg := range c.args[slices.Index(c.args, "-pack")+1:] {
				if compiled.sources = append(compiled.sources, resolve(c.dir, arg)); !own[resolve(c.dir, arg)] {
					return nil
				}
			}
			r.compiles[c.value("-o")] = compiled
		default:
			return nil
		}
	}
	if r.link.value("-o") == "" || !r.connect() {
		return nil
	}
	return r
}

// connect finds out which compilations import which, and notes what each was compiled from.
func (r *recording) connect() (ok bool) {
	for archive, c := range r.compiles {
		imports, err := os.ReadFile(c.value("-importcfg"))
		if err != nil {
			return false
		}
		for _, other := range slices.Sorted(maps.Keys(r.compiles)) {
			if bytes.Contains(imports, []byte("="+other+"\n")) {
				c.imports = append(c.imports, r.compiles[other])
			}
		}
		if c.exports, err = exportsOf(archive); err != nil {
			return false
		}
	}
	for _, c := range r.compiles {
		var err error
		if c.from, err = c.digest(); err != nil {
			return false
		}
	}
	return true
}

// covers reports whether the go command would make the recorded calls again, and no others.
func (r *recording) covers(setting string, inputs *Inputs, o overlay) bool {
	if setting != r.setting || inputs.Seen.Shape() != r.inputs.Shape() || len(o.files) != len(r.overlay.files) {
		return false
	}
	compiled := map[string]bool{}
	for _, c := range r.compiles {
		for _, source := range c.sources {
			compiled[source] = true
		}
	}
	for path, content := range o.files {
		if old, known := r.overlay.files[path]; !known || !bytes.Equal(old, content) && !compiled[standIn(r.workspace, path)] {
			return false
		}
	}
	return !slices.ContainsFunc(inputs.Seen.Changed(r.inputs), func(path string) bool {
		return !compiled[path] && !compiled[standIn(r.workspace, path)] || inputs.Set.Embeds(path)
	})
}
