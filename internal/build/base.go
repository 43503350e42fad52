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
	// A cached tag is looked up again after refreshAfter. With a copy at hand, a registry that
	// does not answer is given only refreshTimeout.
	refreshAfter   = 24 * time.Hour
	refreshTimeout = 30 * time.Second
)

var errNotInEngine = errors.New("the local container engine does not have it")

// base returns the image on which the job's binary goes.
func (j koJob) base(ctx context.Context) (v1.Image, error) {
	platform := j.Image.Binary.Platform
	if j.Recipe.Base == "" {
		zones, err := zoneFiles(ctx, j.Go)
		if err != nil {
			return nil, fmt.Errorf("read Go's time zone data: %w", err)
		}
		return builtinBase(platform, zones)
	}
	image, err := j.named(ctx)
	if err != nil {
		return nil, fmt.Errorf("get the base image %s for %s: %w\nPull or build it with your container engine, "+
			"or take it out of .devloop.yaml, .ko.yaml and KO_DEFAULTBASEIMAGE to use devloop's built-in base", j.Recipe.Base, platform, err)
	}
	return image, nil
}

// named returns the image that the recipe names, from the engine or else from its registry.
func (j koJob) named(ctx context.Context) (v1.Image, error) {
	ref, err := name.ParseReference(j.Recipe.Base)
	if err != nil {
		return nil, err
	}
	image, err := j.baseFromEngine(ctx)
	if err != nil && ref.Context().RegistryStr() != koLocal {
		return j.baseFromRegistry(ctx, ref)
	}
	return image, err
}

// BaseID tells apart the images that the engine has had under the name of a recipe's base. It is
// empty where the base is not the engine's.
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

func (j koJob) baseFromEngine(ctx context.Context) (v1.Image, error) {
	id := imageID(ctx, j.Engine, j.Recipe.Base)
	if id == "" {
		return nil, errNotInEngine
	}
	file := j.cachedBase(id)
	if image, err := tarball.ImageFromPath(file, nil); err == nil {
		return image, nil
	}
	saved := j.path("base.tar")
	if out, err := exec.CommandContext(ctx, j.Engine, "save", "-o", saved, j.Recipe.Base).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s save: %w: %s", j.Engine, err, strings.TrimSpace(string(out)))
	}
	image, err := tarball.ImageFromPath(saved, nil)
	if err != nil {
		return nil, err
	}
	return j.cacheBase(file, image)
}

func (j koJob) baseFromRegistry(ctx context.Context, ref name.Reference) (v1.Image, error) {
	file := j.cachedBase(ref.Name())
	cached, err := tarball.ImageFromPath(file, nil)
	if err != nil {
		return j.pullBase(ctx, ref, file)
	}
	if _, pinned := ref.(name.Digest); pinned || !olderThan(refreshAfter)(file) {
		return cached, nil
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	if fresh, err := j.pullBase(ctx, ref, file); err == nil {
		return fresh, nil
	}
	// Someone who works offline should not wait for the registry on every save.
	_ = os.Chtimes(file, time.Time{}, time.Now())
	return cached, nil
}

func (j koJob) pullBase(ctx context.Context, ref name.Reference, file string) (v1.Image, error) {
	p := j.Image.Binary.Platform
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: p.OS, Architecture: p.Arch}))
	if err != nil {
		return nil, err
	}
	return j.cacheBase(file, image)
}

func (j koJob) cachedBase(identity string) string {
	return filepath.Join(j.CacheDir, "bases", nameFor(identity, j.Image.Binary.Platform.String())+".tar")
}

// cacheBase stores image with compressed layers, and returns the stored copy, so that the first
// build has the same digest as later ones.
func (j koJob) cacheBase(file string, image v1.Image) (v1.Image, error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if got := (Platform{OS: config.OS, Arch: config.Architecture}); got != j.Image.Binary.Platform {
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
