// Package build compiles Go programs the way ko would, only faster, and packages the results as
// images with ko. It is the only package that imports ko.
//
// A Recipe says how to compile one main package, Compile turns it into a stored Binary, and
// Package wraps that very binary in an image, so that each save costs one link.
package build

import (
	"path/filepath"
	"sync"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Platform is the target of a build, in Go's terms.
type Platform struct{ OS, Arch string }

// String returns the platform as os/arch.
func (p Platform) String() string { return p.OS + "/" + p.Arch }

// Options configures a Builder.
type Options struct {
	// Dir is the operator's module. ko's configuration is looked for here.
	Dir string
	// StateDir holds this project's binaries, archives and temporary files.
	StateDir string
	// CacheDir holds base images, and may be shared between projects.
	CacheDir string
	// Env is the whole environment that child processes start from.
	Env []string
	// Self is devloop's executable. Its main must call RunChild first.
	Self string
	// Engine is the container CLI in which a base image is looked for first. It may be empty.
	Engine string
}

// Builder compiles and packages programs. It is safe for concurrent use, and several Builders
// may share a StateDir.
type Builder struct {
	opts  Options
	store store
	// gcEnv tunes the garbage collector of the Go tools.
	gcEnv []string
	// longBuild says when a build deserves progress reports.
	longBuild threshold

	mu sync.Mutex
	// recordings hold the latest `go build` of each kind that can be replayed.
	recordings map[string]*recording
}

// New returns a Builder. It creates nothing until it is used.
func New(o Options) *Builder {
	o.Dir, o.StateDir = disk.Absolute(o.Dir), disk.Absolute(o.StateDir)
	if o.CacheDir == "" {
		o.CacheDir = o.StateDir
	}
	o.CacheDir = disk.Absolute(o.CacheDir)
	return &Builder{opts: o, store: store{o.StateDir}, gcEnv: gcEnv(totalMemory(), processors()), longBuild: longBuild, recordings: map[string]*recording{}}
}

// resolve returns path, taken from base where it is relative.
func resolve(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}
