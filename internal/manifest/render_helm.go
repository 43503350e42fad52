package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
)

// addChart adds what `helm install` would apply. It takes the steps of Helm's pkg/action itself,
// because that package links in kubectl, SQL drivers, a registry client and a WebAssembly runtime.
func (r *Rendered) addChart(ctx context.Context, h config.Helm, o Options) error {
	reader := &chartReader{rendered: r, origins: map[*common.File]string{}}
	loaded, chartErr := reader.open(ctx, h.Chart, nil)
	values, valuesErr := r.readValues(slices.Concat(h.Values, o.Values))
	if err := errors.Join(chartErr, valuesErr); err != nil {
		return err
	}
	if loaded.Metadata.Type == "library" {
		return fmt.Errorf("%s: is a library chart, which has no objects; name a chart that uses it", h.Chart)
	}
	if err := chartutil.ProcessDependencies(loaded, values); err != nil {
		return fmt.Errorf("%s: %w; correct the dependencies in Chart.yaml, or their values", h.Chart, err)
	}
	crds, err := reader.crds(loaded)
	if err != nil {
		return err
	}

	release := common.ReleaseOptions{Name: cmp.Or(h.Release, loaded.Name()), Namespace: cmp.Or(h.Namespace, corev1.NamespaceDefault), Revision: 1, IsInstall: true}
	renderer := engine.Engine{CustomTemplateFuncs: steadyFunctions(path.Join(h.Chart, release.Namespace, release.Name))}
	capabilities, err := askCluster(ctx, o, crds, renderer.CustomTemplateFuncs)
	if err != nil {
		return fmt.Errorf("%s: %w", h.Chart, err)
	}
	if wanted := loaded.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, capabilities.KubeVersion.String()) {
		return fmt.Errorf("%s: needs Kubernetes %s, but the cluster is %s; change kubeVersion in Chart.yaml, or cluster.image in %s",
			h.Chart, wanted, capabilities.KubeVersion.Version, config.FileName)
	}
	scope, err := commonutil.ToRenderValues(loaded, values, release, capabilities)
	if err != nil {
		return fmt.Errorf("%s: %s\nCorrect the values, or values.schema.json", h.Chart, strings.TrimSpace(err.Error()))
	}
	files := reader.templateFiles(loaded)
	outputs, err := execute(ctx, renderer, loaded, scope)
	if err != nil {
		return explainTemplate(err, h.Chart, files)
	}
	objects, err := chartObjects(outputs, files, release.Namespace)
	if err == nil && len(crds)+len(objects) == 0 {
		r.Warnings = append(r.Warnings, h.Chart+": holds no objects")
	}
	r.Objects = slices.Concat(r.Objects, crds, objects)
	return err
}

// execute abandons the engine when ctx ends, since a template cannot be stopped.
func execute(ctx context.Context, renderer engine.Engine, loaded *chart.Chart, scope common.Values) (map[string]string, error) {
	var outputs map[string]string
	done := make(chan error, 1)
	go func() {
		var err error
		outputs, err = renderer.RenderWithContext(ctx, loaded, scope)
		done <- err
	}()
	select {
	case err := <-done:
		return outputs, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// crds decodes the crds folders. As in Helm, the first definition of an object stands.
func (c *chartReader) crds(loaded *chart.Chart) ([]Object, error) {
	var crds []Object
	for _, crd := range loaded.CRDObjects() {
		objects, err := Decode(c.origins[crd.File], crd.File.Data)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if !slices.ContainsFunc(crds, func(first Object) bool { return first.GetKind() == o.GetKind() && first.GetName() == o.GetName() }) {
				crds = append(crds, o)
			}
		}
	}
	return crds, nil
}

// templateFiles maps the engine's names for templates, which go by charts' names and aliases, to paths.
func (c *chartReader) templateFiles(loaded *chart.Chart) map[string]string {
	files := map[string]string{}
	for _, template := range loaded.Templates {
		files[path.Join(loaded.ChartFullPath(), template.Name)] = c.origins[template]
	}
	for _, sub := range loaded.Dependencies() {
		maps.Copy(files, c.templateFiles(sub))
	}
	return files
}

var templatePlace = regexp.MustCompile(`^(?:parse|execution) error (?:at|in) \((.*?)\): `)

// explainTemplate starts the engine's error with the place, and has it name files by their paths.
func explainTemplate(err error, chartPath string, files map[string]string) error {
	var pairs []string
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(files))) {
		pairs = append(pairs, name, files[name])
	}
	message := strings.NewReplacer(pairs...).Replace(templatePlace.ReplaceAllString(err.Error(), "$1: "))
	if !path.IsAbs(message) {
		message = chartPath + ": " + message
	}
	return errors.New(message)
}

// gluedSeparator matches the ---apiVersion that a template's trimming leaves, and that Helm accepts.
var gluedSeparator = regexp.MustCompile(`(?m)^---[ \t]*([^\s#])`)

// chartObjects decodes the templates' output, in the order in which Helm installs.
func chartObjects(outputs, files map[string]string, namespace string) ([]Object, error) {
	var all []Object
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		if strings.HasSuffix(name, "NOTES.txt") {
			continue
		}
		if len(outputs[name]) > maxManifestMiB<<20 {
			return nil, fmt.Errorf("%s: its output is larger than the limit of %d MiB; shorten or split it", files[name], maxManifestMiB)
		}
		objects, err := decodeOutput(files[name], []byte(gluedSeparator.ReplaceAllString(strings.TrimLeft(outputs[name], " \t\n"), "---\n$1")), admit)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			o.SetNamespace(cmp.Or(o.GetNamespace(), namespace))
			o.Hook = hookOf(o.GetAnnotations())
			all = append(all, o)
		}
	}
	rank := func(o Object) int {
		if at := slices.Index(releaseutil.InstallOrder, o.GetKind()); at >= 0 {
			return at
		}
		return len(releaseutil.InstallOrder)
	}
	slices.SortStableFunc(all, func(a, b Object) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.GetKind(), b.GetKind()))
	})
	return all, nil
}
