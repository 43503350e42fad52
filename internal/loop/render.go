package loop

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// manifests are all the objects of a project.
type manifests struct {
	dependencies []deploy.Dependency
	objects      []manifest.Object
	byProfile    map[string][]manifest.Object
}

// render reads the manifests again if they changed. Which files they are is known only
// afterwards, so it renders until a look before and a look after agree.
func (m *maker) render(ctx context.Context) error {
	if err := m.prepare(ctx); err != nil {
		return err
	}
	before := m.inputs.look(inputManifests).Digest()
	if before == m.rendered {
		return nil
	}
	defer m.board.Stage(stageRender)()
	for pass := 0; ; pass++ {
		result, inputs, err := m.renderAll(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		after := m.inputs.track(inputManifests, inputs).Digest()
		if after != before && pass < maxPasses {
			before = after
			continue
		} else if after != before {
			return errors.New("the manifests' files change at every render; if a command writes them, give it a `watch` in " + config.FileName + " that leaves them out")
		} else if err != nil {
			return err
		}
		m.manifests, m.rendered = result, after
		return nil
	}
}

// renderAll returns the files that it read even if it fails.
func (m *maker) renderAll(ctx context.Context) (all manifests, inputs watch.Set, err error) {
	render := func(sources []config.Manifest, values []config.Values) ([]manifest.Object, watch.Set) {
		result, failure := manifest.Render(ctx, sources, m.renderOptions(values))
		if err == nil {
			err = failure
		}
		for _, warning := range result.Warnings {
			m.board.NoticeOnce(warning)
		}
		read := watch.Union(watch.Files(result.Files...), watch.Trees(result.Dirs...), watch.Globs(m.project.Dir, result.Globs...))
		inputs = watch.Union(inputs, read)
		return result.Objects, read
	}
	for i, source := range m.project.Dependencies {
		// A dependency may be large, or fetched, so it is rendered again only for a change of its own.
		described, _ := json.Marshal(source)
		key := func(read watch.Set) string {
			return fmt.Sprintf("%.12x", sha256.Sum256(append(described, m.inputs.scanner.Scan(read).Digest()...)))
		}
		if i < len(m.dependencies) && m.dependencies[i].Inputs == key(m.dependencies[i].read) {
			inputs = watch.Union(inputs, m.dependencies[i].read)
		} else {
			var next dependency
			if i < len(m.dependencies) {
				next.Inputs = key(m.dependencies[i].read)
			}
			m.dependencies = m.dependencies[:i]
			// A chart waits for the cluster after it has been read, which leaves minutes for an edit.
			for pass, edited := 0, true; edited && pass <= maxPasses; pass++ {
				began, before := time.Now(), next.Inputs
				objects, read := render([]config.Manifest{source}, nil)
				if err != nil {
					return all, inputs, err
				}
				next = dependency{deploy.Dependency{Name: nameOf(source), Inputs: key(read), Objects: objects}, read}
				edited = next.Inputs != before && writtenSince(m.inputs.scanner.Scan(read).Paths(), began)
			}
			m.dependencies = append(m.dependencies, next)
		}
		all.dependencies = append(all.dependencies, m.dependencies[i].Dependency)
	}
	all.objects, _ = render(m.project.Manifests, nil)
	all.byProfile = map[string][]manifest.Object{}
	for _, name := range slices.Sorted(maps.Keys(m.project.Profiles)) {
		if values := m.project.Profiles[name].Values; len(values) > 0 && err == nil {
			if all.byProfile[name], _ = render(m.project.Manifests, values); err != nil {
				err = fmt.Errorf("with the profile %s: %w", name, err)
			}
		}
	}
	return all, inputs, err
}

// writtenSince errs towards yes, since file systems keep coarser time than the clock.
func writtenSince(paths []string, since time.Time) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.ModTime().After(since.Add(-2*time.Second))
	})
}

func nameOf(source config.Manifest) string {
	if chart := source.Helm; chart != nil {
		return fmt.Sprintf("%q", []string{chart.Chart, chart.Release, chart.Namespace})
	}
	return fmt.Sprintf("%q", append([]string{source.Kustomize, source.Files}, source.Command...))
}

// dependency is a rendered one, with the files that it came from.
type dependency struct {
	deploy.Dependency
	read watch.Set
}

func (m *maker) renderOptions(values []config.Values) manifest.Options {
	return manifest.Options{Dir: m.project.Dir, Env: m.env, Values: values,
		Cluster: func(ctx context.Context) (string, error) { return m.kubeconfig, m.awaitCluster(ctx) }}
}
