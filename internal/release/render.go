package release

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/watch"
)

const inputManifests = "manifests"

// renderer renders the project's manifests and dependencies when their files have changed.
type renderer struct {
	ws *workspace
	// prepared is whether the `prepare` commands have run.
	prepared bool
	// last was rendered from the files with the digest lastInputs. An empty digest forces a render.
	last         manifests
	lastInputs   string
	dependencies []cachedDependency
	// read collects the files that the render under way has read.
	read watch.Set
}

// manifests are all the objects of a project.
type manifests struct {
	dependencies    []Dependency
	objects         []manifest.Object
	byProfile       map[string][]manifest.Object
	charts          []*manifest.Chart
	chartsByProfile map[string][]*manifest.Chart
	// detected are the further operators that objects show.
	detected []config.Operator
}

// cachedDependency is a rendered dependency, with the files that it came from.
type cachedDependency struct {
	Dependency
	read watch.Set
	// key is a digest of its entry in the configuration, and of the content of read.
	key string
	// invalid has a command run again although key is unchanged.
	invalid bool
}

func (r *renderer) reconfigure(before *config.Project) {
	r.lastInputs = ""
	r.prepared = r.prepared && reflect.DeepEqual(before.Prepare, r.ws.project.Prepare)
}

func (r *renderer) invalidate() {
	r.lastInputs = ""
	for i := range r.dependencies {
		r.dependencies[i].invalid = true
	}
}

// generated says that a generator has run. A render command may read its output without naming it.
func (r *renderer) generated() {
	if slices.ContainsFunc(r.ws.project.Manifests, func(source config.Manifest) bool { return source.Command != nil }) {
		r.lastInputs = ""
	}
}

// prepare runs the `prepare` commands once, when the cluster is there for them to use.
func (r *renderer) prepare(ctx context.Context) error {
	if r.prepared || len(r.ws.project.Prepare) == 0 {
		return nil
	}
	if err := r.ws.AwaitCluster(ctx); err != nil {
		return err
	}
	for _, command := range r.ws.project.Prepare {
		if failure := r.ws.run(r.ws.life, api.StagePrepare, command, r.ws.Env); failure != nil {
			return failure
		}
	}
	r.prepared = true
	return nil
}

// render returns the project's objects. Which files a render reads is known only afterwards, so it
// renders until those files are the same before and after.
func (r *renderer) render(ctx context.Context) (manifests, error) {
	if err := r.prepare(ctx); err != nil {
		return manifests{}, err
	}
	before := r.ws.inputs.look(inputManifests)
	if before.Digest() == r.lastInputs {
		return r.last, nil
	}
	defer r.ws.Report.Stage(api.StageRender)()
	repeated := false
	for pass := 0; ; pass++ {
		r.read = watch.Set{}
		result, err := r.renderAll(ctx)
		if ctx.Err() != nil {
			return manifests{}, ctx.Err()
		}
		after := r.ws.inputs.track(inputManifests, r.read)
		changed := after.Digest() != before.Digest()
		switch {
		case changed && pass >= maxPasses:
			return manifests{}, errors.New("the manifests' files change at every render; if a command writes them, give it a `watch` in " +
				config.FileName + " that leaves them out")
		case changed:
		case !after.Untouched(before) && !repeated:
			// The render may have read a save that was undone, or a file that was being written again.
			// It is repeated only once, since a command may write its own inputs each time.
			repeated = true
		case err != nil:
			return manifests{}, err
		default:
			r.last, r.lastInputs = result, after.Digest()
			return result, nil
		}
		before = after
	}
}

func (r *renderer) renderAll(ctx context.Context) (manifests, error) {
	project := r.ws.project
	all := manifests{byProfile: map[string][]manifest.Object{}, chartsByProfile: map[string][]*manifest.Chart{}}
	for i, source := range project.Dependencies {
		if i == len(r.dependencies) {
			r.dependencies = append(r.dependencies, cachedDependency{})
		}
		dependency, err := r.renderDependency(ctx, source, r.dependencies[i])
		if err != nil {
			return all, err
		}
		r.dependencies[i] = dependency
		all.dependencies = append(all.dependencies, dependency.Dependency)
	}
	rendered, _, err := r.renderSources(ctx, nil, project.Manifests...)
	all.objects, all.charts = rendered.Objects, rendered.Charts
	if err != nil {
		return all, err
	}
	// On an existing cluster with no registry, a further operator could not have the pod that its Deployment has now.
	if cluster := r.ws.Cluster; cluster.TakesImages() || !cluster.RunsPods() {
		all.detected = manifest.DetectOperators(project, all.objects)
	}
	for _, name := range slices.Sorted(maps.Keys(project.Profiles)) {
		if values := project.Profiles[name].Values; len(values) > 0 {
			rendered, _, err = r.renderSources(ctx, values, project.Manifests...)
			all.byProfile[name], all.chartsByProfile[name] = rendered.Objects, rendered.Charts
		}
		if err != nil {
			return all, fmt.Errorf("with the profile %s: %w", name, err)
		}
	}
	return all, nil
}

// renderSources adds the files that it reads to r.read, even if it fails, so that mending one is noticed.
func (r *renderer) renderSources(ctx context.Context, values []config.Values, sources ...config.Manifest) (manifest.Rendered, watch.Set, error) {
	result, err := manifest.Render(ctx, sources, r.ws.renderOptions(values))
	for _, warning := range result.Warnings {
		r.ws.Report.NoticeOnce(warning)
	}
	read := watch.Union(watch.Files(result.Files...), watch.Trees(result.Dirs...), watch.Globs(r.ws.project.Dir, result.Globs...))
	r.read = watch.Union(r.read, read)
	return result, read, err
}

// renderDependency returns cached unless the dependency itself has changed, since it may be large, or fetched.
func (r *renderer) renderDependency(ctx context.Context, source config.Manifest, cached cachedDependency) (cachedDependency, error) {
	entry, _ := json.Marshal(source)
	keyOf := func(read watch.Set) string {
		return fmt.Sprintf("%.12x", sha256.Sum256(append(entry, r.ws.inputs.scanner.Scan(read).Digest()...)))
	}
	before := keyOf(cached.read)
	if cached.key == before && (!cached.invalid || source.Command == nil) {
		r.read = watch.Union(r.read, cached.read)
		return cached, nil
	}
	// A chart waits for the cluster after it has been read, which leaves minutes for an edit.
	for pass, edited := 0, true; edited && pass <= maxPasses; pass++ {
		began := time.Now()
		rendered, read, err := r.renderSources(ctx, nil, source)
		key, output := keyOf(read), ""
		if source.Command != nil && err == nil {
			var again manifest.Rendered
			again, _, err = r.renderSources(ctx, nil, source)
			output = commonDigest(rendered.Objects, again.Objects)
		}
		if err != nil {
			return cached, err
		}
		dependency := Dependency{Name: nameOf(source), Inputs: key + output, Objects: rendered.Objects, Charts: rendered.Charts}
		cached = cachedDependency{Dependency: dependency, read: read, key: key}
		now := keyOf(read)
		edited = now != key || key != before && writtenSince(r.ws.inputs.scanner.Scan(read).Paths(), began)
		before = now
	}
	return cached, nil
}

// commonDigest is a digest of what two runs of a command both printed. The output has to count, since
// devloop cannot know all that a command reads. But a password that the command makes up at each run
// must not count, or each reload would apply the dependency again and replace that password.
func commonDigest(first, second []manifest.Object) string {
	lines := func(objects []manifest.Object) []string {
		var all []string
		for _, object := range objects {
			text, _ := json.MarshalIndent(object.Object, "", " ") // It was decoded from JSON.
			all = append(all, strings.Split(string(text), "\n")...)
		}
		return all
	}
	common, other := lines(first), lines(second)
	for i := range common {
		if len(other) == len(common) && other[i] != common[i] {
			common[i] = ""
		}
	}
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.Join(common, "\n"))))
}

// writtenSince reports whether a file may have been written after that time. It allows two seconds,
// since file systems keep coarser time than the clock.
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

func (ws *workspace) renderOptions(values []config.Values) manifest.Options {
	kubeconfig := func(ctx context.Context) (string, error) { return ws.Cluster.Kubeconfig, ws.AwaitCluster(ctx) }
	return manifest.Options{Dir: ws.project.Dir, Env: ws.Env, Values: values, Cluster: kubeconfig, Incomplete: len(ws.project.Dependencies) > 0}
}
