package manifest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// Chart is a Helm chart as it was read from the disk, with the values and the name of its release. It never changes.
type Chart struct {
	Path               string
	Release, Namespace string
	// Digest changes with the chart's content and with the values.
	Digest string

	loaded *chart.Chart
	values common.Values
	// files maps the engine's name for each template to its path.
	files map[string]string
	// crds are the objects of the crds folders, and earlier the CRDs of the sources before the chart.
	crds, earlier []Object
}

const kindCRD = "CustomResourceDefinition"

// ID identifies the chart's release in a cluster.
func (c *Chart) ID() string { return c.Namespace + "/" + c.Release }

// ForHelm returns the arguments of an install or an upgrade. The chart is a copy, since Helm changes it.
func (c *Chart) ForHelm() (*chart.Chart, common.Values) { return copyChart(c.loaded), c.values }

// copyChart copies the parts of a chart that chartutil.ProcessDependencies changes.
func copyChart(original *chart.Chart) *chart.Chart {
	copied := *original
	copied.Metadata = new(*original.Metadata)
	copied.Metadata.Dependencies = slices.Clone(original.Metadata.Dependencies)
	for i, dependency := range copied.Metadata.Dependencies {
		copied.Metadata.Dependencies[i] = new(*dependency)
	}
	copied.SetDependencies()
	for _, sub := range original.Dependencies() {
		copied.AddDependency(copyChart(sub))
	}
	return &copied
}

func digestOf(loaded *chart.Chart, values common.Values) string {
	hash := sha256.New()
	// Encoding cannot fail: charts and values were decoded from YAML by way of JSON.
	_ = json.NewEncoder(hash).Encode(values)
	writeChart(hash, loaded)
	return fmt.Sprintf("%.12x", hash.Sum(nil))
}

func writeChart(w io.Writer, loaded *chart.Chart) {
	_ = json.NewEncoder(w).Encode(loaded)
	for _, sub := range loaded.Dependencies() {
		writeChart(w, sub)
	}
}

// Rendering is the output of a chart's templates for one revision of its release.
type Rendering struct {
	// Objects are the ordinary objects, and the hooks of installs and upgrades, in the order in which Helm installs.
	Objects []Object
	// OtherHooks are those of tests, rollbacks and uninstalls, which only the user's own Helm runs.
	OtherHooks []*unstructured.Unstructured
	Answers    Answers
}

// Render renders a revision of the release. The first is an install, and any other an upgrade. With the Answers of an
// earlier Rendering of that revision, it gives the same objects, unless the cluster around the release has changed.
func (c *Chart) Render(ctx context.Context, cluster Cluster, revision int, earlier Answers) (Rendering, error) {
	loaded, values := c.ForHelm()
	if err := chartutil.ProcessDependencies(loaded, values); err != nil {
		return Rendering{}, fmt.Errorf("%s: %w", c.Path, err)
	}
	capabilities := c.Capabilities(cluster)
	if wanted := loaded.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, capabilities.KubeVersion.String()) {
		return Rendering{}, fmt.Errorf("%s: needs Kubernetes %s, but the cluster is %s; change kubeVersion in Chart.yaml, or cluster.image in %s",
			c.Path, wanted, capabilities.KubeVersion.Version, config.FileName)
	}
	options := common.ReleaseOptions{Name: c.Release, Namespace: c.Namespace, Revision: revision, IsInstall: revision == 1, IsUpgrade: revision > 1}
	scope, err := commonutil.ToRenderValues(loaded, values, options, capabilities)
	if err != nil {
		return Rendering{}, fmt.Errorf("%s: %s\nCorrect the values, or values.schema.json", c.Path, strings.TrimSpace(err.Error()))
	}
	functions, answers := c.Functions(cluster, earlier)
	// A running template cannot be stopped.
	outputs, err := untilCancelled(ctx, func() (map[string]string, error) {
		return engine.Engine{CustomTemplateFuncs: functions, LintMode: cluster.incomplete}.RenderWithContext(ctx, loaded, scope)
	})
	if err != nil {
		return Rendering{}, c.explain(err)
	}
	rendering, err := c.decode(outputs)
	rendering.Answers = answers
	return rendering, err
}

var templateLocation = regexp.MustCompile(`^(?:parse|execution) error (?:at|in) \((.*?)\): `)

// explain rewrites the engine's error to start with the location, and to name templates by their paths.
func (c *Chart) explain(err error) error {
	var pairs []string
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(c.files))) {
		pairs = append(pairs, name, c.files[name])
	}
	message := strings.NewReplacer(pairs...).Replace(templateLocation.ReplaceAllString(err.Error(), "$1: "))
	if !path.IsAbs(message) {
		message = c.Path + ": " + message
	}
	return errors.New(message)
}

// gluedSeparator matches a --- with text on the same line, as in ---apiVersion. Whitespace trimming in templates
// produces that, and Helm accepts it.
var gluedSeparator = regexp.MustCompile(`(?m)^---(?:[ \t]*([^\s#])|(#))`)

// generatedSuffix stands for the random end of the name of a hook that has only generateName.
const generatedSuffix = "hook"

// decode decodes the templates' output.
func (c *Chart) decode(outputs map[string]string) (r Rendering, _ error) {
	keep := func(document *unstructured.Unstructured) bool {
		if !isHook(document) {
			return true
		} else if !(Object{Unstructured: document}).RunsOn(release.HookPreInstall, release.HookPostInstall, release.HookPreUpgrade, release.HookPostUpgrade) {
			r.OtherHooks = append(r.OtherHooks, document)
			return false
		}
		if prefix := document.GetGenerateName(); prefix != "" && document.GetName() == "" {
			document.SetName(prefix + generatedSuffix)
		}
		return true
	}
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		if strings.HasSuffix(name, "NOTES.txt") {
			continue
		}
		if len(outputs[name]) > maxManifestMiB<<20 {
			return Rendering{}, fmt.Errorf("%s: its output is larger than the limit of %d MiB; shorten or split it", c.files[name], maxManifestMiB)
		}
		output := gluedSeparator.ReplaceAllString(strings.TrimLeft(outputs[name], " \t\n"), "---\n$1$2")
		objects, err := decodeOutput(c.files[name], []byte(output), keep)
		if err != nil {
			return Rendering{}, err
		}
		for _, o := range objects {
			o.SetNamespace(cmp.Or(o.GetNamespace(), c.Namespace))
			o.Release, o.Hook = c.ID(), isHook(o.Unstructured)
			fillEmptyData(o)
			r.Objects = append(r.Objects, o)
		}
	}
	r.Objects, _ = KeepLast(r.Objects)
	rank := func(o Object) int {
		if at := slices.Index(releaseutil.InstallOrder, o.GetKind()); at >= 0 {
			return at
		}
		return len(releaseutil.InstallOrder)
	}
	slices.SortStableFunc(r.Objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.GetKind(), b.GetKind()))
	})
	return r, nil
}

// fillEmptyData gives a ConfigMap or Secret an empty text for each key that a template has left without a value. That is
// what Helm stores, whereas kubectl drops the key.
func fillEmptyData(o Object) {
	data, _ := o.Object["data"].(map[string]any)
	for key, value := range data {
		if value == nil && o.GetAPIVersion() == "v1" {
			data[key] = ""
		}
	}
}

func isHook(object *unstructured.Unstructured) bool {
	_, found, _ := unstructured.NestedString(object.Object, "metadata", "annotations", release.HookAnnotation)
	return found
}

// RunsOn reports whether an object is annotated as a hook for one of the events.
func (o Object) RunsOn(events ...release.HookEvent) bool {
	named := strings.Split(kube.Text(o.Object, "metadata", "annotations", release.HookAnnotation), ",")
	return slices.ContainsFunc(named, func(name string) bool {
		return slices.Contains(events, release.HookEvent(strings.ToLower(strings.TrimSpace(name))))
	})
}

// GeneratesName reports whether a hook's template gives it only generateName, so that its name is a placeholder.
func (o Object) GeneratesName() bool {
	return o.GetGenerateName() != "" && o.GetName() == o.GetGenerateName()+generatedSuffix
}
