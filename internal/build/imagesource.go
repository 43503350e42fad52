package build

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/renameio/v2"
)

const (
	// koLocal is ko's name for the local container engine.
	koLocal = "ko.local"
	// A cached tag is pulled again after refreshAfter. If that takes over refreshTimeout, the cached copy is used.
	refreshAfter   = 24 * time.Hour
	refreshTimeout = 30 * time.Second
)

var errNotInEngine = errors.New("the local container engine does not have it")

// imageSource gets images from the local container engine or from a registry, and caches them on disk.
type imageSource struct {
	// engine is the container CLI, or empty if there is none.
	engine            string
	cacheDir, tempDir string
	platform          Platform
}

// get returns the named image from the engine, or else from its registry.
func (s imageSource) get(ctx context.Context, imageName string) (v1.Image, error) {
	ref, err := name.ParseReference(imageName)
	if err != nil {
		return nil, err
	}
	image, err := s.fromEngine(ctx, imageName)
	if err != nil && ref.Context().RegistryStr() != koLocal {
		return s.fromRegistry(ctx, ref)
	}
	return image, err
}

// BaseID returns the ID that the recipe's base image has in the container engine, so that the caller can
// notice a rebuilt base. It returns "" if the engine does not have the image.
func (b *Builder) BaseID(ctx context.Context, r Recipe) string {
	return imageID(ctx, b.opts.Engine, r.Base)
}

func imageID(ctx context.Context, engine, image string) string {
	if engine == "" || image == "" {
		return ""
	}
	id, err := exec.CommandContext(ctx, engine, "image", "inspect", "--format", "{{.ID}}", image).Output()
	if err != nil {
		return ""
	}
	return string(id)
}

func (s imageSource) fromEngine(ctx context.Context, imageName string) (v1.Image, error) {
	id := imageID(ctx, s.engine, imageName)
	if id == "" {
		return nil, errNotInEngine
	}
	file := s.cachePath(id)
	if image, err := tarball.ImageFromPath(file, nil); err == nil {
		return image, nil
	}
	saved := filepath.Join(s.tempDir, "base.tar")
	if out, err := exec.CommandContext(ctx, s.engine, "save", "-o", saved, imageName).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s save: %w: %s", s.engine, err, strings.TrimSpace(string(out)))
	}
	image, err := tarball.ImageFromPath(saved, nil)
	if err != nil {
		return nil, err
	}
	return s.cache(file, image)
}

func (s imageSource) fromRegistry(ctx context.Context, ref name.Reference) (v1.Image, error) {
	file := s.cachePath(ref.Name())
	cached, err := tarball.ImageFromPath(file, nil)
	if err != nil {
		return s.pull(ctx, ref, file)
	}
	if _, pinned := ref.(name.Digest); pinned || !olderThan(refreshAfter)(file) {
		return cached, nil
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	if fresh, err := s.pull(ctx, ref, file); err == nil {
		return fresh, nil
	}
	// Mark the copy as fresh, so that a user who is offline does not wait for the registry on every save.
	_ = os.Chtimes(file, time.Time{}, time.Now())
	return cached, nil
}

func (s imageSource) pull(ctx context.Context, ref name.Reference, file string) (v1.Image, error) {
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: s.platform.OS, Architecture: s.platform.Arch}))
	if err != nil {
		return nil, err
	}
	return s.cache(file, image)
}

func (s imageSource) cachePath(identity string) string {
	return filepath.Join(s.cacheDir, "bases", nameFor(identity, s.platform.String())+".tar")
}

// cache stores image with compressed layers, and returns the stored copy, so that the first
// build has the same digest as later ones.
func (s imageSource) cache(file string, image v1.Image) (v1.Image, error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if got := (Platform{OS: config.OS, Arch: config.Architecture}); got != s.platform {
		return nil, fmt.Errorf("it is an image for %s", got)
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return nil, err
	}
	pending, err := renameio.NewPendingFile(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = pending.Cleanup() }()
	if err := tarball.Write(name.MustParseReference("devloop.local/base:cached"), image, pending); err != nil {
		return nil, err
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return nil, err
	}
	return tarball.ImageFromPath(file, nil)
}
