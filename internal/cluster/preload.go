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
	"time"

	"github.com/distribution/reference"
)

// preloadFolder holds, in each node, the engine's ID of every preloaded image. The node's own ID cannot be compared with
// the engine's, because an engine that stores images in containerd uses different IDs.
const preloadFolder = "/kind/devloop-preload"

// Preloader is a Cluster whose nodes can take images from the local engine.
type Preloader interface {
	// Preload copies an image from the container engine to every node, unless they all have that same image. It calls
	// loading before it starts to copy. Preloaded images are never pruned.
	Preload(ctx context.Context, image string, loading func()) error
	// ForgetPreloads makes Preload ask the nodes again, since anyone may remove an image there.
	ForgetPreloads()
}

func (k *kindCluster) ForgetPreloads() { k.images.preloaded.Clear() }

// engineImage has the fields of `image inspect` that all engines have.
type engineImage struct {
	ID, Os, Architecture string
	RepoTags             []string
}

func (k *kindCluster) Preload(ctx context.Context, image string, loading func()) error {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return fmt.Errorf("cluster.preload: %q is not an image name: %w", image, err)
	} else if _, pinned := named.(reference.Digested); pinned {
		return fmt.Errorf("cluster.preload: %s has a digest, which does not survive `%s save`; name the image by its tag, here and in the pods",
			image, k.engine.name)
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
	current := func(ctx context.Context, n node) error {
		if _, err := k.engine.exec(ctx, n, nil, "grep", "-qxF", source.ID, mark); err != nil {
			return err
		}
		return k.checkUsable(ctx, n, full)
	}
	if k.images.onEachNode(ctx, current) != nil {
		loading()
		if err := k.importFromEngine(ctx, source, short, full, mark); err != nil {
			return fmt.Errorf("preload %s: %w", image, err)
		}
	}
	k.images.preloaded.Store(full, source.ID)
	return nil
}

// checkUsable returns nil if the kubelet can use the image. It asks crictl, since ctr also lists unusable images.
func (k *kindCluster) checkUsable(ctx context.Context, n node, image string) error {
	_, err := k.engine.exec(ctx, n, nil, "crictl", "inspecti", "--quiet", image)
	return err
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

func (k *kindCluster) importFromEngine(ctx context.Context, source engineImage, short, full, mark string) error {
	// Use a fixed name, so that an archive left by a killed loop gets replaced.
	archive := filepath.Join(k.o.StateDir, "preload.tar")
	_ = os.Remove(archive)
	defer func() { _ = os.Remove(archive) }()
	if _, err := k.engine.run(ctx, "save", "-o", archive, short); err != nil {
		return err
	}
	// Do not pass --all-platforms, as kind's loader does. An engine that stores images in containerd saves the index of all
	// platforms with the layers of only one, and the import would fail on the rest.
	var flags []string
	if source.Architecture != k.engine.arch {
		// The runtime takes only the node's own platform from an index, but accepts any lone manifest.
		if err := removeIndex(archive); err != nil {
			return err
		}
		flags = []string{"--platform=" + source.Os + "/" + source.Architecture}
	}
	if err := k.images.load(ctx, archive, nil, flags...); err != nil {
		return err
	}
	// Podman may resolve a short name to an image of localhost or another registry. Add the name that the kubelet uses.
	if !slices.Contains(source.RepoTags, short) && !slices.Contains(source.RepoTags, full) {
		if i := slices.IndexFunc(source.RepoTags, func(tag string) bool { return strings.HasSuffix(tag, "/"+short) }); i >= 0 {
			if err := k.images.Tag(ctx, source.RepoTags[i], full); err != nil {
				return err
			}
		}
	}
	return k.images.onEachNode(ctx, func(ctx context.Context, n node) error {
		// The container runtime lists an image only a moment after the import.
		err := poll(ctx, 30*time.Second, pollInterval, func(ctx context.Context) error { return k.checkUsable(ctx, n, full) })
		if err != nil && source.Architecture != k.engine.arch {
			return fmt.Errorf("the image is for %s, and the %s node %s does not accept it; pull or build one for %[2]s: %[4]w",
				source.Architecture, k.engine.arch, n.Name, err)
		} else if err != nil {
			return err
		}
		_, err = k.engine.exec(ctx, n, nil, "sh", "-c", `mkdir -p "$0" && echo "$1" >"$2"`, preloadFolder, source.ID, mark)
		return err
	})
}
