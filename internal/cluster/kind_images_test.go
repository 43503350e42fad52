package cluster_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const (
	prefix    = "devloop.local/"
	stableTag = prefix + "sleeper:dev"
)

// testImages is part of TestKindLifecycle. It leaves stableTag on every node.
func testImages(t *testing.T, p *project, c cluster.Cluster, nodes []string, program []byte) {
	ctx, store := t.Context(), c.Images()
	const used, stale, newest, foreign = prefix + "sleeper:used", prefix + "sleeper:stale", prefix + "sleeper:newest", "example.test/mine:1"
	wantImage := func(ref string, want bool) {
		t.Helper()
		if has, err := store.Has(ctx, ref); err != nil || has != want {
			t.Errorf("Has(%s) = %v, %v; want %v", ref, has, err, want)
		}
	}

	t.Log("images are loaded and tagged")
	wantImage(used, false)
	runLoad(t, c, program, "used", used)
	must(t, store.Tag(ctx, used, stableTag))
	runPod(t, p, "user", nodes[1], stableTag)
	replacedID := runLoad(t, c, program, "replaced", stale)
	staleID := runLoad(t, c, program, "stale", stale)
	newestID := runLoad(t, c, program, "newest", newest)
	runLoad(t, c, program, "foreign", foreign)
	must(t, store.Tag(ctx, newest, stableTag))
	wantError(t, store.Tag(ctx, prefix+"absent:1", stableTag), "not found")

	t.Log("pruning spares what is kept, in use or somebody else's")
	// The image in use counts too, since it is removed from the node that does not run it.
	if removed, err := store.Prune(ctx, prefix, []string{newest}); err != nil || removed != 3 {
		t.Errorf("Prune = %d, %v; want 3", removed, err)
	}
	for ref, want := range map[string]bool{stale: false, used: false, newest: true, stableTag: true, foreign: true} {
		wantImage(ref, want)
	}
	refs, err := cluster.RunEngine(c, "exec", nodes[1], "ctr", "--namespace=k8s.io", "images", "list", "--quiet")
	must(t, err)
	wantText(t, refs, used)
	if strings.Contains(refs, staleID) || strings.Contains(refs, replacedID) || strings.Contains(refs, stale) {
		t.Errorf("references to pruned images remain:\n%s", refs)
	}
	testenv.Eventually(t, "the container runtime to forget the pruned images", func() error {
		listed, err := cluster.RunEngine(c, "exec", nodes[1], "crictl", "images", "--quiet")
		if strings.Contains(listed, staleID) || strings.Contains(listed, replacedID) {
			return errors.New("it lists:\n" + listed)
		}
		return err
	})
	id, err := cluster.RunEngine(c, "exec", nodes[1], "crictl", "inspecti", stableTag)
	must(t, err)
	wantText(t, id, newestID)

	t.Log("a load can fail, or be cancelled")
	junk := filepath.Join(t.TempDir(), "junk.tar")
	must(t, os.WriteFile(junk, []byte("not an archive"), 0o644))
	wantError(t, store.Load(ctx, junk), junk, "ctr: ")
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	if err := store.Load(cancelled, junk); !errors.Is(err, context.Canceled) {
		t.Errorf("Load = %v, want it cancelled", err)
	}
}

// testPreload is part of TestKindLifecycle.
func testPreload(t *testing.T, p *project, c cluster.Cluster, node string, program []byte) {
	t.Log("an image of the engine is preloaded by its short name, once for each ID")
	image := "operand-" + p.CheckoutID + ":17"
	preload := func(c cluster.Cluster, image string) (loaded bool, err error) {
		err = c.(cluster.Preloader).Preload(t.Context(), image, func() { loaded = true })
		return loaded, err
	}
	wantLoaded := func(c cluster.Cluster, want bool) {
		t.Helper()
		if loaded, err := preload(c, image); err != nil || loaded != want {
			t.Fatalf("Preload loaded: %v, %v; want %v", loaded, err, want)
		}
	}
	_, err := preload(c, image)
	wantError(t, err, c.Info().Engine+" pull "+image)
	_, err = preload(c, "postgres@sha256:"+strings.Repeat("0", 64))
	wantError(t, err, "by its tag")

	for _, version := range []string{"first", "second"} {
		archive, id := writeImage(t, c.Info().Arch, program, version, image)
		_, err := cluster.RunEngine(c, "load", "-i", archive)
		must(t, err)
		wantLoaded(c, true)
		wantLoaded(c, false)
		_, err = cluster.RunEngine(c, "exec", node, "crictl", "rmi", image)
		must(t, err)
		c.(cluster.Preloader).ForgetPreloads()
		wantLoaded(c, true)
		_, err = cluster.RunEngine(c, "rmi", image)
		must(t, err)
		_, err = c.Images().Prune(t.Context(), prefix, []string{stableTag})
		must(t, err)
		onNode, err := cluster.RunEngine(c, "exec", node, "crictl", "inspecti", image)
		must(t, err)
		wantText(t, onNode, id)
		// The nodes record the preload, so the next loop does not repeat it.
		_, err = cluster.RunEngine(c, "load", "-i", archive)
		must(t, err)
		wantLoaded(p.ensure(), false)
		_, err = cluster.RunEngine(c, "rmi", image)
		must(t, err)
	}
	runPod(t, p, "operand", node, image)

	t.Log("the container runtime accepts a preloaded image of another architecture")
	image = "foreign-" + image
	archive, id := writeImage(t, "s390x", program, "foreign", image)
	_, err = cluster.RunEngine(c, "load", "-i", archive)
	must(t, err)
	t.Cleanup(func() { _, _ = cluster.RunEngine(c, "rmi", image) })
	wantLoaded(c, true)
	onNode, err := cluster.RunEngine(c, "exec", node, "crictl", "inspecti", image)
	must(t, err)
	wantText(t, onNode, id)
}

// runLoad loads an image into the nodes, and returns its ID.
func runLoad(t *testing.T, c cluster.Cluster, program []byte, version, ref string) string {
	t.Helper()
	archive, id := writeImage(t, c.Info().Arch, program, version, ref)
	must(t, c.Images().Load(t.Context(), archive))
	return id
}

// writeImage writes an image that differs from others by its version.
func writeImage(t *testing.T, arch string, program []byte, version, ref string) (archive, id string) {
	t.Helper()
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	must(t, w.WriteHeader(&tar.Header{Name: "sleeper", Mode: 0o755, Size: int64(len(program))}))
	_, err := w.Write(program)
	must(t, errors.Join(err, w.Close()))
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/sleeper", version}},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	must(t, err)
	tag, err := name.NewTag(ref)
	must(t, err)
	archive = filepath.Join(t.TempDir(), "image.tar")
	must(t, tarball.WriteToFile(archive, tag, image))
	sum, err := image.ConfigName()
	must(t, err)
	return archive, sum.String()
}
