package build

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// recorder is a script for the go command's -toolexec. It saves the arguments of each tool to a file, and then runs
// the tool. It is a shell script because a shell starts much faster than devloop.
const recorder = `[ "$2" = -V=full ] || printf '%s\000' "$PWD" "$GOROOT" "$@" >"$0.$$.call"
exec "$@"
`

// recording holds the calls that one `go build` made after an edit: it compiled some of the user's packages, and
// linked. While edits change only the code in those packages, and not their imports or file lists, the go command
// would make the same calls again. Replaying them saves the time that it takes to load every package.
type recording struct {
	// scratch contains the go command's work folder, with the compiled archives and the importcfg files.
	scratch scratchDir
	// settings and libraries are the shortcut's digests of those names at the time of the build.
	settings, libraries string
	inputs              watch.Snapshot
	overlay             overlay
	// compiles holds each call of the compiler, by the path of the archive that it writes.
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

// compilation is the call that compiles one package.
type compilation struct {
	call
	sources []string
	// imports are the package's direct imports that the recording also compiles.
	imports []*compilation
	// builtFrom is the result of digest when the archive was last written, or empty if that is unknown.
	builtFrom string
	// exports is a digest of the export data in the archive, which is all that importers read.
	exports string
}

// record writes the recorder script to w, and returns the flags that make `go build` use it.
func record(w scratchDir) (flags []string, err error) {
	script := w.path("record")
	// The go command has no way to escape a quote in this flag.
	if strings.Contains(script, `"`) {
		return nil, nil
	}
	return []string{"-work", `-toolexec=/bin/sh "` + script + `"`}, os.WriteFile(script, []byte(recorder), 0o600)
}

// readRecording reads the calls that the build in w made. It returns nil if the build did anything other than
// compile Go files among its inputs, and link.
func readRecording(w scratchDir, settings string, inputs watch.Snapshot, o overlay) *recording {
	r := &recording{scratch: w, settings: settings, inputs: inputs, overlay: o, compiles: map[string]*compilation{}}
	own := sets.New(inputs.Paths()...)
	for path := range o.files {
		own.Insert(overlayPath(w, path))
	}
	names, _ := fs.Glob(os.DirFS(w.dir), "*.call")
	for _, name := range names {
		text, err := os.ReadFile(w.path(name))
		words := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
		if err != nil || len(words) < 3 {
			return nil
		}
		c := call{dir: words[0], goroot: words[1], args: words[2:]}
		switch filepath.Base(c.args[0]) {
		case "link":
			r.link = c
		case "compile":
			compiled := &compilation{call: c}
			for _, arg := range c.args[slices.Index(c.args, "-pack")+1:] {
				source := disk.Resolve(c.dir, arg)
				if !own.Has(source) {
					return nil
				}
				compiled.sources = append(compiled.sources, source)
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

// connect fills in the imports and the digests of each compilation. It reports false if a file is unreadable.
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
		c.exports, err = exportsOf(archive)
		if err != nil {
			return false
		}
	}
	for _, c := range r.compiles {
		digest, err := c.digest()
		if err != nil {
			return false
		}
		c.builtFrom = digest
	}
	return true
}

// covers reports whether the go command would make the recorded calls again, and no others.
func (r *recording) covers(settings string, inputs *Inputs, o overlay) bool {
	if settings != r.settings || inputs.Seen.Shape() != r.inputs.Shape() || len(o.files) != len(r.overlay.files) {
		return false
	}
	compiled := sets.New[string]()
	for _, c := range r.compiles {
		compiled.Insert(c.sources...)
	}
	for path, content := range o.files {
		old, known := r.overlay.files[path]
		if !known || !bytes.Equal(old, content) && !compiled.Has(overlayPath(r.scratch, path)) {
			return false
		}
	}
	return !slices.ContainsFunc(inputs.Seen.Changed(r.inputs), func(path string) bool {
		recompiled := compiled.HasAny(path, overlayPath(r.scratch, path))
		return !recompiled || inputs.Set.Embeds(path)
	})
}

// swapRecording stores r, which may be nil, and gives the caller sole use of the recording that it replaces.
func (b *Builder) swapRecording(key string, r *recording) (old *recording) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old, b.recordings[key] = b.recordings[key], r
	return old
}

// putRecording stores r, which may be nil, and deletes the files of the recording that it replaces.
func (b *Builder) putRecording(key string, r *recording) {
	if old := b.swapRecording(key, r); old != nil {
		old.scratch.remove()
	}
}

// Close deletes the Builder's recordings. No build may be running.
func (b *Builder) Close() {
	for key := range b.recordings {
		b.putRecording(key, nil)
	}
}
