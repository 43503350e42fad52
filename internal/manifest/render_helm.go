package manifest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// addChart reads a chart, and adds it with a preview of its objects. The objects that get deployed are rendered later,
// since they depend on the release's revision and on what the cluster holds by then.
func (r *Rendered) addChart(ctx context.Context, h config.Helm, o Options) error {
	c, err := r.readChart(ctx, h, o.Values)
	if err != nil {
		return err
	}
	c.earlier = slices.DeleteFunc(slices.Clone(r.Objects), func(o Object) bool { return o.GetKind() != kindCRD })
	preview, err := c.preview(ctx, o)
	if err != nil {
		return err
	}
	if len(c.crds)+len(preview.Objects) == 0 {
		r.Warnings = append(r.Warnings, h.Chart+": holds no objects")
	}
	r.Charts, r.Objects = append(r.Charts, c), slices.Concat(r.Objects, c.crds, preview.Objects)
	return nil
}

// preview renders the chart without knowing its release's revision.
func (c *Chart) preview(ctx context.Context, o Options) (Rendering, error) {
	cluster, err := o.readCluster(ctx)
	if err != nil {
		return Rendering{}, fmt.Errorf("%s: %w", c.Path, err)
	}
	install, installErr := c.Render(ctx, cluster, 1, nil)
	if installErr == nil {
		return install, nil
	}
	// A chart may refuse to be installed where its objects exist, and yet accept an upgrade.
	if upgrade, err := c.Render(ctx, cluster, 2, nil); err == nil {
		return upgrade, nil
	} else if !o.Incomplete {
		return Rendering{}, installErr
	}
	cluster.incomplete = true
	if lenient, err := c.Render(ctx, cluster, 1, nil); err == nil {
		return lenient, nil
	}
	return Rendering{}, installErr
}

func (o Options) readCluster(ctx context.Context) (Cluster, error) {
	if o.Cluster == nil {
		return Cluster{}, nil
	}
	kubeconfig, err := o.Cluster(ctx)
	if err != nil {
		return Cluster{}, err
	}
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return Cluster{}, err
	}
	return ReadCluster(client)
}

// readChart reads a chart and its values, with overrides on top of those.
func (r *Rendered) readChart(ctx context.Context, h config.Helm, overrides []config.Values) (*Chart, error) {
	reader := &chartReader{rendered: r, origins: map[*common.File]string{}}
	loaded, chartErr := reader.open(ctx, h.Chart, nil)
	values, valuesErr := r.readValues(slices.Concat(h.Values, overrides))
	if err := errors.Join(chartErr, valuesErr); err != nil {
		return nil, err
	}
	if loaded.Metadata.Type == "library" {
		return nil, fmt.Errorf("%s: is a library chart, which has no objects; name a chart that uses it", h.Chart)
	}
	c := &Chart{
		Path: h.Chart, Release: cmp.Or(h.Release, loaded.Name()), Namespace: cmp.Or(h.Namespace, corev1.NamespaceDefault),
		Digest: digestOf(loaded, values), loaded: loaded, values: values,
	}
	if err := chartutil.ValidateReleaseName(c.Release); err != nil {
		return nil, fmt.Errorf("%s: %s: %w; set the chart's `release` in %s", h.Chart, c.Release, err, config.FileName)
	}
	enabled := copyChart(loaded)
	err := chartutil.ProcessDependencies(enabled, values)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; correct the dependencies in Chart.yaml, or their values", h.Chart, err)
	}
	c.files = reader.templateFiles(enabled)
	c.crds, err = reader.crds(enabled)
	return c, err
}

// crds decodes the crds folders of a chart and its subcharts. As in Helm, the first definition of an object wins.
func (c *chartReader) crds(loaded *chart.Chart) ([]Object, error) {
	var crds []Object
	for _, crd := range loaded.CRDObjects() {
		objects, err := Decode(c.origins[crd.File], crd.File.Data)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			same := func(first Object) bool { return first.GetKind() == o.GetKind() && first.GetName() == o.GetName() }
			if !slices.ContainsFunc(crds, same) {
				crds = append(crds, o)
			}
		}
	}
	return crds, nil
}

// templateFiles maps the engine's name for each template, which is built from chart names and aliases, to the
// template's path.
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

// readValues merges Helm values in order, as repeated --values flags do.
func (r *Rendered) readValues(layers []config.Values) (common.Values, error) {
	for _, layer := range layers {
		if layer.File != "" {
			r.Files = append(r.Files, layer.File)
		}
	}
	merged := common.Values{}
	for _, layer := range layers {
		name, data := "values in "+config.FileName, []byte(layer.Inline)
		var err error
		if layer.File != "" {
			name = layer.File
			data, err = yamlfile.Read(name, maxManifestMiB)
			if errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%s: does not exist; create it, or correct values in %s", name, config.FileName)
			} else if err != nil {
				return nil, inFile(name, err)
			}
		}
		data, err = helmYAML(name, data)
		if err != nil {
			return nil, err
		}
		values, err := loader.LoadValues(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("%s: %w; correct the values", name, err)
		}
		merged = loader.MergeMaps(merged, values)
	}
	return merged, nil
}

// helmYAML checks that data is valid YAML, within the limits, whose documents are maps. It returns the text as
// UTF-8 for Helm's parser.
func helmYAML(file string, data []byte) ([]byte, error) {
	docs, err := yamlfile.ParseLastWins(data)
	if err != nil {
		return nil, inFile(file, err)
	}
	for _, doc := range docs {
		if doc.Kind != yaml.MappingNode {
			return nil, inFile(file, errorAt(doc, "this is not a map; write it like key: value"))
		}
	}
	return yamlfile.Normalize(data)
}
