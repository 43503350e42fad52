package release

import (
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Retain keeps the binaries of just these releases open, for Restore. A release may be nil. A release can then
// be started again after .devloop has been deleted, when the source on disk may no longer give the same build.
func (b *Builder) Retain(releases ...*Release) {
	wanted := map[string]bool{}
	for _, r := range releases {
		if r == nil {
			continue
		}
		for _, o := range r.Operators {
			wanted[o.Binary.Path], wanted[o.OnNode.Binary.Path] = true, true
		}
		for _, image := range r.Images {
			wanted[image.Binary.Path] = true
		}
	}
	for path, file := range b.retained {
		if !wanted[path] {
			_ = file.Close()
			delete(b.retained, path)
		}
	}
	for path := range wanted {
		if b.retained[path] != nil {
			continue
		}
		// A program that was not built has no path.
		if file, err := os.Open(path); err == nil {
			b.retained[path] = file
		}
	}
}

// Restore writes back any retained binary that has been deleted.
func (b *Builder) Restore() error {
	for path, file := range b.retained {
		if disk.Exists(path) {
			continue
		}
		content, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o700)
		}
		if err == nil {
			err = renameio.WriteFile(path, content, 0o700)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Prune deletes the binaries of all but the latest builds and the release that runs.
func (b *Builder) Prune(running *Release) {
	var sums []string
	for _, o := range running.Operators {
		sums = append(sums, o.Binary.Sum)
	}
	for _, p := range b.compiler.programs {
		for _, result := range p.built {
			sums = append(sums, result.binary.Sum)
		}
	}
	b.compiler.builder.Prune(sums)
}
