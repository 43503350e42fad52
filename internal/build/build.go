// Package build compiles the operator and packages it as a container image, with the same result as ko but faster.
// It is the only package that imports ko.
//
// A Recipe says how to compile one main package, Compile turns it into a stored Binary, and Package puts that same
// binary into an image, so that each save links only once.
//
// After the first build, Compile makes the go command's calls of the compiler itself, as `go build -n` lists them. Once
// Prepare has run, it also replaces the link by a patch to an earlier binary (see package relink), and Stock makes up for
// that link later. Whatever fails on the way ends in `go build`.
package build

import (
	"cmp"
	"sync"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Platform is the target of a build, in Go's terms.
type Platform struct{ OS, Arch string }

// String returns the platform as os/arch.
func (p Platform) String() string { return p.OS + "/" + p.Arch }

// Options configures a Builder.
type Options struct {
	// Dir is the root of the operator's module, where ko looks for its configuration.
	Dir string
	// StateDir holds this project's binaries, archives and temporary files.
	StateDir string
	// CacheDir holds base images, and may be shared between projects.
	CacheDir string
	// Env is the base environment of every child process. Nothing else is inherited.
	Env []string
	// Self is devloop's executable. Its main must call RunChild first.
	Self string
	// Engine is the container CLI to ask for a base image before the registry. It may be empty.
	Engine string
}

// Builder compiles and packages programs. It is safe for concurrent use, and several Builders
// may share a StateDir.
type Builder struct {
	opts  Options
	store store
	// gcEnv tunes the garbage collector of the Go tools.
	gcEnv []string
	// longBuild says when a build starts to report progress.
	longBuild threshold
	// distrusted has the sums that were passed to Distrust.
	distrusted sync.Map

	mu sync.Mutex
	// replayers holds one for each kind of build.
	replayers map[string]*replayer
	// koRecipes caches the latest recipe that ko gave for each main package, by a digest of ko's inputs.
	koRecipes map[string]Recipe
}

// New returns a Builder. It creates nothing until it is used.
func New(o Options) *Builder {
	o.Dir, o.StateDir = disk.Absolute(o.Dir), disk.Absolute(o.StateDir)
	o.CacheDir = disk.Absolute(cmp.Or(o.CacheDir, o.StateDir))
	return &Builder{
		opts: o, store: store{o.StateDir}, gcEnv: WithQuickGC(nil), longBuild: longBuild,
		replayers: map[string]*replayer{}, koRecipes: map[string]Recipe{},
	}
}
