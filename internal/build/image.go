package build

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// SupervisorPath is the path of ImageRequest.Supervisor in the image.
const SupervisorPath = "/devloop/supervisor"

// ImageRequest asks for an image of a compiled binary.
type ImageRequest struct {
	Recipe Recipe
	Binary Binary
	// Repository names the image, as in devloop.local/appliance.
	Repository string
	// Aliases are further full references to tag the image with.
	Aliases []string
	// Supervisor is a file to place at SupervisorPath, or empty.
	Supervisor string
	// Command, if set, is a further name by which a container can start the binary: a path, or a name on the PATH.
	Command string
	// Uncompressed skips gzip for the binary and the supervisor, which is faster unless the image goes over a
	// network.
	Uncompressed bool
	// Background lowers the priority of the work.
	Background bool
}

// Image is a packaged binary.
type Image struct {
	// Ref is the repository, tagged with 12 digits of the digest. The same inputs give the same Ref.
	Ref string
	// Archive is a tarball for `ctr images import`. The caller removes it.
	Archive string
}

// Package uses ko to add the binary and the recipe's kodata to the base image. It neither compiles nor reads Go
// source, so it can run during later edits and builds.
func (b *Builder) Package(ctx context.Context, r ImageRequest) (_ Image, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("package %s: %w", r.Recipe.Package, err)
		}
	}()
	if _, err := name.NewRepository(r.Repository); err != nil {
		return Image{}, fmt.Errorf("image name %q: %w", r.Repository, err)
	}
	w, err := b.store.newScratchDir()
	if err != nil {
		return Image{}, err
	}
	defer w.remove()

	// A link in the scratch folder keeps the binary available if Prune removes the stored one.
	binary := w.path("binary")
	if err := disk.LinkOrCopy(r.Binary.Path, binary); err != nil {
		return Image{}, err
	}
	r.Binary.Path = binary
	if err := b.checkLibc(ctx, r); err != nil {
		return Image{}, err
	}
	if r.Supervisor != "" {
		r.Supervisor = disk.Absolute(r.Supervisor)
	}
	result, err := b.runKo(ctx, w, koJob{Recipe: r.Recipe, Image: &r})
	if err != nil {
		return Image{}, err
	}
	archive := b.store.path(archiveDir, filepath.Base(w.dir)+".tar")
	if err := os.Rename(w.path(archiveFile), archive); err != nil {
		return Image{}, err
	}
	return Image{Ref: result.Ref, Archive: archive}, nil
}
