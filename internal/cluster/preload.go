package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// preloadFolder holds, in each node, the engine's ID of every image that was preloaded. The node's
// own ID does not serve: an engine that stores images in containerd gives them another.
const preloadFolder = "/kind/devloop-preload"

// Preloader is a Cluster whose nodes can take images from the local engine.
type Preloader interface {
	// Preload gives every node the engine's image of that name, unless it has that very image. It
	// calls loading before the slow part. Such an image is never pruned.
	Preload(ctx context.Context, image string, loading func()) error
}

// engineImage is the part of `image inspect` that all engines agree on.
type engineImage struct {
	ID, Os, Architecture string
	RepoTags             []string
}

func (k *kindCluster) Preload(ctx context.Context, image string, loading func()) error {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return fmt.Errorf("cluster.preload: %q is not an image name: %w", image, err)
	} else if _, pinned := named.(reference.Digested); pinned {
		return fmt.Errorf("cluster.preload: %s has a digest, which does not survive `%s save`; name the image by its tag, here and in the pods", image, k.engine.name)
	}
	// The engine knows the short name, and the kubelet asks for the full one.
	named = reference.TagNameOnly(named)
	short, full := reference.FamiliarString(named), named.String()
	source, err := k.engine.image(ctx, short)
	if err != nil {
		return err
	}
	if id, _ := k.images.preloaded.Load(full); id == source.ID {
		return nil
	}
	mark := fmt.Sprintf("%s/%.12x", preloadFolder, sha256.Sum256([]byte(full)))
	has, err := k.images.Has(ctx, full)
	if err != nil {
		return err
	}
	marked := func(ctx context.Context, n node) error {
		_, err := k.engine.exec(ctx, n, nil, "grep", "-qxF", source.ID, mark)
		return err
	}
	if !has || k.images.each(ctx, marked) != nil {
		loading()
		if err := k.transfer(ctx, source, short, full, mark); err != nil {
			return fmt.Errorf("preload %s: %w", image, err)
		}
	}
	k.images.preloaded.Store(full, source.ID)
	return nil
}

func (e engine) image(ctx context.Context, name string) (engineImage, error) {
	out, err := e.run(ctx, "image", "inspect", name)
	var found []engineImage
	if err == nil {
		err = json.Unmarshal([]byte(out), &found)
	}
	if len(found) > 0 {
		return found[0], err
	}
	if _, stopped := e.probe(ctx); stopped != nil {
		return engineImage{}, fmt.Errorf("preload %s: %s does not answer: %w", name, e.name, stopped)
	}
	return engineImage{}, fmt.Errorf("cluster.preload names %s, which %s does not have; run `%[2]s pull %[1]s`", name, e.name)
}

func (k *kindCluster) transfer(ctx context.Context, source engineImage, short, full, mark string) error {
	// One name, so that what a killed loop leaves is replaced.
	archive := filepath.Join(k.o.StateDir, "preload.tar")
	_ = os.Remove(archive)
	defer func() { _ = os.Remove(archive) }()
	if _, err := k.engine.run(ctx, "save", "-o", archive, short); err != nil {
		return err
	}
	// An engine that stores images in containerd saves the index of all platforms, with the layers of
	// one. Asked for all, as kind's loader does, the import fails on those that are missing.
	var flags []string
	if source.Architecture != k.engine.arch {
		flags = []string{"--platform=" + source.Os + "/" + source.Architecture}
	}
	if err := k.images.load(ctx, archive, nil, flags...); err != nil {
		return err
	}
	// Podman takes a short name for an image of localhost, or of another registry than Docker's.
	if !slices.Contains(source.RepoTags, short) && !slices.Contains(source.RepoTags, full) {
		if i := slices.IndexFunc(source.RepoTags, func(tag string) bool { return strings.HasSuffix(tag, "/"+short) }); i >= 0 {
			if err := k.images.Tag(ctx, source.RepoTags[i], full); err != nil {
				return err
			}
		}
	}
	return k.images.each(ctx, func(ctx context.Context, n node) error {
		_, err := k.engine.exec(ctx, n, nil, "sh", "-c", `mkdir -p "$0" && echo "$1" >"$2"`, preloadFolder, source.ID, mark)
		return err
	})
}
