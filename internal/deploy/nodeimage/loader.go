// Package nodeimage packages programs as images with ko, and loads the images into a cluster's nodes.
package nodeimage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor"
)

// keptImages is how many images of each program stay in the nodes.
const keptImages = 3

// Request asks for the image of a program.
type Request struct {
	release.Program
	// Supervised adds the supervisor to the image.
	Supervised bool
	// Command is a further name by which a container can start the program, or empty.
	Command string
	// stable moves the program's stable tag to the image. A load in the background shows no progress.
	stable, background bool
}

// RepositoryOf returns a name that identifies a program. It serves as the image's name on a cluster that cannot load images.
func RepositoryOf(p release.Program) string {
	return cluster.LocalRegistry + apply.Digest(p.Recipe.Main)
}

// repository starts with the checkout's ID, so that checkouts that share a cluster prune only their own images.
func (l *Loader) repository(p release.Program) string {
	return l.store.Repository(l.Checkout + "-" + apply.Digest(p.Recipe.Main))
}

// stableTag is the image name in the template of a pod whose binary is swapped. It changes, and so replaces the
// pod, only when a part of the image changes that a swap cannot deliver.
func (l *Loader) stableTag(p release.Program) string {
	return l.repository(p) + ":swap-" + apply.Digest([]string{p.Recipe.Main, l.Cluster.Info().Arch, p.Assets, supervisor.Version()})
}

// loadedImage is an image that was loaded.
type loadedImage struct {
	// Content is a digest of the image's inputs.
	Content    string `json:"content"`
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	Stable     string `json:"stable,omitempty"`
	// Main is the program's folder. For another commit's checkout the folder is deleted later, and the image is then dropped.
	Main string `json:"main,omitempty"`
}

// imageCache is the content of images.json. The loader asks the nodes before it trusts an entry.
type imageCache struct {
	Version int `json:"version"`
	// Images has the newest first.
	Images []loadedImage `json:"shipments"`
}

// Options configure a Loader.
type Options struct {
	// Checkout is the checkout's ID.
	Checkout           string
	Cluster            cluster.Cluster
	Builder            *build.Builder
	Report             apply.Progress
	StateDir, CacheDir string
	Env                []string
}

// Loader packages programs with ko and loads the images into the cluster's image store. It is
// safe for concurrent use.
type Loader struct {
	Options
	life  context.Context
	store cluster.ImageStore

	// mu is held for a whole load, so that a stable tag never moves back to an older build.
	mu    sync.Mutex
	cache imageCache
	// pruned is set while the nodes have no image of the checkout that the cache lacks.
	pruned bool
	// present maps an image name to true if the nodes are known to have it. It maps a stable tag to false once the
	// tag has left the cache: the nodes may still have it, but the next prune removes it.
	present sync.Map
	// jobs are the goroutines of inBackground.
	jobs sync.WaitGroup
}

// New returns a loader for store. An import into the nodes ends only with life.
func New(life context.Context, o Options, store cluster.ImageStore) *Loader {
	l := &Loader{Options: o, life: life, store: store}
	// Without a readable cache, images are only loaded again.
	l.cache, _ = disk.ReadVersioned[imageCache](l.cachePath(), 1)
	l.cache.Version = 1
	return l
}

func (l *Loader) cachePath() string { return filepath.Join(l.StateDir, "images.json") }

// Forget makes the next loads and preloads ask the nodes which images they have, since anyone may remove one
// there. The Loader may be nil.
func (l *Loader) Forget() {
	if l == nil {
		return
	}
	for name := range l.present.Range {
		l.present.CompareAndDelete(name, true)
	}
	if nodes, ok := l.Cluster.(cluster.Preloader); ok {
		nodes.ForgetPreloads()
	}
}

func (l *Loader) has(ctx context.Context, name string) (bool, error) {
	if present, known := l.present.Load(name); known {
		return present == true, nil
	}
	has, err := l.store.Has(ctx, name)
	if has {
		l.present.Store(name, true)
	}
	return has, err
}

// StableImage returns the operator's stable tag. It loads an image only if the nodes have none with that tag.
func (l *Loader) StableImage(ctx context.Context, operator release.Program) (string, error) {
	tag := l.stableTag(operator)
	has, err := l.has(ctx, tag)
	if err == nil && !has {
		_, err = l.Load(ctx, Request{Program: operator, Supervised: true, stable: true})
	}
	return tag, err
}

// Load makes sure that the nodes have the requested image, and returns its name. In place of a patched binary, the
// image has the stock one.
func (l *Loader) Load(ctx context.Context, p Request) (_ string, err error) {
	p.Binary, err = l.Builder.Stock(ctx, p.Binary)
	if err != nil {
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// A newer build may have been loaded while a cancelled call waited for the lock.
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	content := apply.Digest([]string{p.Binary.Sum, p.Assets, supervisor.Version(), fmt.Sprint(p.Supervised) + p.Command})
	next := loadedImage{Repository: RepositoryOf(p.Program), Main: p.Recipe.Main, Content: content}
	if p.stable {
		next.Stable = l.stableTag(p.Program)
	}
	// Compare the repository too: the cache survives a change of cluster or registry.
	same := func(old loadedImage) bool {
		return old.Content == next.Content && strings.HasPrefix(old.Ref, l.repository(p.Program)+":")
	}
	if i := slices.IndexFunc(l.cache.Images, same); i >= 0 {
		old := l.cache.Images[i]
		if has, err := l.has(ctx, old.Ref); err != nil {
			return "", err
		} else if has {
			next.Ref = old.Ref
			if !p.stable {
				next.Stable = old.Stable
			} else if present, _ := l.present.Load(next.Stable); present != true || old.Stable != next.Stable {
				if err := l.store.Tag(l.life, next.Ref, next.Stable); err != nil {
					return "", err
				}
			}
			return next.Ref, l.remember(next)
		}
	}
	next.Ref, err = l.packAndLoad(ctx, p, next.Stable)
	if err != nil {
		return "", err
	}
	return next.Ref, l.remember(next)
}

func (l *Loader) packAndLoad(ctx context.Context, p Request, stable string) (string, error) {
	stage := l.Report.Stage
	if p.background {
		stage = func(string) func() { return func() {} }
	}
	end := stage("ko")
	image, err := l.pack(ctx, p, stable)
	end()
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(image.Archive) }()
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	defer stage("load")()
	// Ignore ctx from here on: a cancelled import would continue in the node, and could finish after a newer one.
	return image.Ref, l.store.Load(l.life, image.Archive)
}

func (l *Loader) pack(ctx context.Context, p Request, stable string) (image build.Image, err error) {
	request := build.ImageRequest{Recipe: p.Recipe, Binary: p.Binary, Repository: l.repository(p.Program), Background: p.background,
		Command: p.Command, Uncompressed: l.Cluster.Info().Registry == ""}
	if p.Supervised {
		request.Supervisor, err = supervisor.Compile(ctx, l.CacheDir, l.Env, "linux", l.Cluster.Info().Arch)
		if err != nil {
			return image, err
		}
	}
	if stable != "" {
		request.Aliases = []string{stable}
	}
	return l.Builder.Package(ctx, request)
}

// remember puts an image first in the cache. It drops the same program's oldest images, and those of programs
// whose folder is gone.
func (l *Loader) remember(latest loadedImage) error {
	l.present.Store(latest.Ref, true)
	if latest.Stable != "" {
		l.present.Store(latest.Stable, true)
	}
	if len(l.cache.Images) > 0 && l.cache.Images[0] == latest {
		return nil
	}
	kept, count := []loadedImage{latest}, map[string]int{latest.Repository: 1}
	for _, old := range l.cache.Images {
		if old.Stable == latest.Stable {
			old.Stable = ""
		}
		if old.Content == latest.Content {
			continue
		}
		count[old.Repository]++
		if count[old.Repository] <= keptImages && (old.Main == "" || disk.Exists(old.Main)) {
			kept = append(kept, old)
		} else {
			l.present.Delete(old.Ref)
			l.present.Store(old.Stable, false)
		}
	}
	l.cache.Images, l.pruned = kept, false
	return disk.WriteJSON(l.cachePath(), l.cache)
}

// Refresh loads p's image at a low priority, moves the stable tag to it, and prunes. It returns at once when ctx ends.
func (l *Loader) Refresh(ctx context.Context, p release.Program) error {
	return l.inBackground(ctx, func() error {
		if _, err := l.Load(ctx, Request{Program: p, Supervised: true, stable: true, background: true}); err != nil {
			return err
		}
		return l.prune(ctx)
	})
}

// Prune removes old images. It returns at once when ctx ends.
func (l *Loader) Prune(ctx context.Context) error {
	return l.inBackground(ctx, func() error { return l.prune(ctx) })
}

// inBackground waits for a job only until ctx ends, since the job may be in an import, which cannot be cancelled.
func (l *Loader) inBackground(ctx context.Context, job func() error) error {
	done := make(chan error, 1)
	l.jobs.Go(func() { done <- job() })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *Loader) prune(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pruned {
		return nil
	}
	var keep []string
	for _, kept := range l.cache.Images {
		keep = append(keep, kept.Ref)
		if kept.Stable != "" {
			keep = append(keep, kept.Stable)
		}
	}
	_, err := l.store.Prune(ctx, l.store.Repository(l.Checkout+"-"), keep)
	l.pruned = err == nil
	return err
}

// Wait returns once the jobs of Refresh and Prune have ended.
func (l *Loader) Wait() { l.jobs.Wait() }
