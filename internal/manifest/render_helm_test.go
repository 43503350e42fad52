package manifest

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const widgetCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec: {group: example.com, names: {kind: Widget}, versions: [{name: v1, served: true}]}
`

func chartText(name string) string { return "apiVersion: v2\nname: " + name + "\nversion: 1.0.0\n" }

// packed returns the files as `helm package` would.
func (files sourceTree) packed(t *testing.T) string {
	t.Helper()
	var out strings.Builder
	zip := gzip.NewWriter(&out)
	archive := tar.NewWriter(zip)
	err := archive.AddFS(os.DirFS(files.write(t)))
	if err := errors.Join(err, archive.Close(), zip.Close()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func dataOf(t *testing.T, r Rendered, name string) string {
	t.Helper()
	at := slices.IndexFunc(r.Objects, func(o Object) bool { return o.GetName() == name })
	if at < 0 {
		t.Fatalf("no %s among %v", name, renderedContent(r))
	}
	data, _, _ := unstructured.NestedMap(r.Objects[at].Object, "data")
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(data)) {
		pairs = append(pairs, fmt.Sprint(key, "=", data[key]))
	}
	return strings.Join(pairs, " ")
}

func wantData(t *testing.T, r Rendered, name, want string) {
	t.Helper()
	if got := dataOf(t, r, name); got != want {
		t.Errorf("%s holds %s, want %s", name, got, want)
	}
}

func renderChart(t *testing.T, h config.Helm, o Options) Rendered {
	t.Helper()
	r, err := Render(t.Context(), []config.Manifest{{Helm: &h}}, o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

var wholeChart = sourceTree{
	"op/Chart.yaml": chartText("op") + `dependencies:
- {name: near, version: 1.0.0, repository: "file://../near", alias: renamed}
- {name: packed, version: 1.0.0, repository: "oci://example.test/charts"}
- {name: unwanted, version: 1.0.0, condition: unwanted.enabled}
`,
	"op/values.yaml":            "a: chart\nb: chart\nc: chart\nd: chart\ngone: chart\nglobal: {g: top}\nunwanted: {enabled: false}\nrenamed: {v: parent}\n",
	"op/.helmignore":            "*.bak\n",
	"op/crds/w.yaml":            widgetCRD,
	"op/templates/_helpers.tpl": "{{ define \"name\" }}\n{{ .Release.Name }}\n{{ end }}",
	"op/templates/a.yaml": configMapText(`{{ include "name" . | trim }}`) +
		"data:\n  a: first\n{{- range $k, $v := omit .Values \"global\" \"unwanted\" \"renamed\" \"packed\" }}\n  {{ $k }}: {{ $v }}\n{{- end }}\n  name: {{ include \"name\" . | len }}\n" +
		"---\n{{- /* glued */ -}}\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: sa, namespace: other}\n",
	"op/templates/a.yaml.bak": "{{", "op/templates/a.yaml~": "{{", "op/templates/NOTES.txt": "Thanks: {",
	"op/charts/off/Chart.yaml": chartText("unwanted"), "op/charts/off/templates/a.yaml": configMapText("unwanted"), "op/charts/off/crds/a.yaml": "{",
	"op/charts/stale/Chart.yaml": chartText("near"), "op/charts/stale/templates/a.yaml": configMapText("stale"),
	"near/Chart.yaml": chartText("near"), "near/crds/w.yaml": widgetCRD + "---\n" + strings.ReplaceAll(widgetCRD, "widgets", "gadgets"),
	"near/templates/a.yaml": configMapText("{{ .Chart.Name }}") + "data: {v: {{ .Values.v }}, g: {{ .Values.global.g }} }\n",
	"dev.yaml":              "b: file\nc: file\nd: file\ngone: null\n",
}

func TestChart(t *testing.T) {
	packed := sourceTree{"packed/Chart.yaml": chartText("packed"), "packed/templates/a.yaml": configMapText("packed")}.packed(t)
	var clean Rendered
	for _, save := range []func(string) string{
		func(text string) string { return text },
		func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
	} {
		files := sourceTree{"op/charts/packed-1.0.0.tgz": packed}
		for name, text := range wholeChart {
			files[name] = save(text)
		}
		dir := files.write(t)
		r := renderChart(t, config.Helm{Chart: dir + "/op", Release: "dev", Namespace: "ns", Values: []config.Values{{File: dir + "/dev.yaml"}, {Inline: "{c: inline, d: inline}"}}},
			Options{Values: []config.Values{{Inline: "d: profile"}}})
		wantSources(t, r, dir, "op/crds/w.yaml:1 near/crds/w.yaml:6 op/templates/a.yaml op/charts/packed-1.0.0.tgz/templates/a.yaml near/templates/a.yaml op/templates/a.yaml")
		wantData(t, r, "dev", "a=chart b=file c=inline d=profile name=5")
		wantData(t, r, "renamed", "g=top v=parent")
		if crd, own, given := r.Objects[0].GetNamespace(), r.Objects[2].GetNamespace(), r.Objects[3].GetNamespace(); crd != "" || own != "other" || given != "ns" {
			t.Errorf("the namespaces are %q, %q and %q", crd, own, given)
		}
		if !slices.Contains(r.Files, dir+"/dev.yaml") || !slices.Contains(r.Dirs, dir+"/near/templates") || !slices.Contains(r.Dirs, dir+"/op") {
			t.Errorf("the inputs are %v and %v", r.Files, r.Dirs)
		}
		if clean.Objects == nil {
			clean = r
		} else if diff := cmp.Diff(renderedContent(clean), renderedContent(r)); diff != "" {
			t.Errorf("with CRLF and a BOM (-clean +got):\n%s", diff)
		}
	}
	r := renderChart(t, config.Helm{Chart: sourceTree{"p.tgz": packed}.write(t) + "/p.tgz"}, Options{})
	if len(r.Objects) != 1 || r.Objects[0].GetNamespace() != "default" {
		t.Errorf("the archive gives %v", renderedContent(r))
	}
}

func TestChartHooks(t *testing.T) {
	var text strings.Builder
	hook := func(name, annotations string) {
		fmt.Fprintf(&text, "---\napiVersion: batch/v1\nkind: Job\nmetadata: {%s, annotations: {%s}}\n", name, annotations)
	}
	const fleeting = `, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"`
	hook("name: a", `helm.sh/hook: "pre-install, pre-upgrade", helm.sh/hook-weight: "-5"`+fleeting)
	hook("name: a", "helm.sh/hook: post-install")
	hook("name: a", "")
	hook("name: both", `helm.sh/hook: "post-install,pre-install,pre-upgrade"`+fleeting)
	hook("name: migrate", `helm.sh/hook: "post-install,pre-upgrade"`)
	hook("generateName: up-", "helm.sh/hook: post-upgrade")
	hook("labels: {}", "helm.sh/hook: test")
	hook("name: b", `helm.sh/hook: "pre-delete,post-rollback"`)
	dir := sourceTree{"Chart.yaml": chartText("op"), "templates/a.yaml": text.String()}.write(t)
	rendering, err := renderChart(t, config.Helm{Chart: dir}, Options{}).Charts[0].Render(t.Context(), Cluster{}, 1, nil)
	var got []string
	for _, o := range rendering.Objects {
		got = append(got, fmt.Sprint(o.GetName(), " ", o.Hook, " ", o.GeneratesName()))
	}
	want := []string{"a true false", "a true false", "a false false", "both true false", "migrate true false", "up-hook true true"}
	if diff := cmp.Diff(want, got); diff != "" || err != nil || len(rendering.OtherHooks) != 2 {
		t.Errorf("got the error %v, %d other hooks, and (-want +got):\n%s", err, len(rendering.OtherHooks), diff)
	}
}

func TestChartRepeatsItsAnswers(t *testing.T) {
	const random = `{{- $ca := genCA "ca" 1 }}
data: {a: "{{ randAlphaNum 16 }}", b: "{{ randAlphaNum 16 }}", at: "{{ now }}", cert: {{ (genSignedCert "x" nil (list "x") 1 $ca).Cert | sha256sum | quote }} }`
	dir := sourceTree{"Chart.yaml": chartText("op"), "templates/a.yaml": configMapText("a") + random}.write(t)
	var answers Answers
	render := func() Rendered {
		rendering, err := renderChart(t, config.Helm{Chart: dir}, Options{}).Charts[0].Render(t.Context(), Cluster{}, 1, answers)
		if err != nil {
			t.Fatal(err)
		}
		answers = rendering.Answers
		return Rendered{Objects: rendering.Objects}
	}
	first := dataOf(t, render(), "a")
	if pairs := strings.Fields(first); strings.Contains(first, "b="+pairs[0][len("a="):]) {
		t.Errorf("two calls gave one answer: %s", first)
	}
	if err := os.WriteFile(dir+"/templates/b.yaml", []byte(configMapText("b")+"data: {a: '{{ randAlphaNum 8 }}'}"), 0o644); err != nil {
		t.Fatal(err)
	}
	wantData(t, render(), "a", first)
}

func TestChartThatAcceptsOnlyAnUpgradeHasAPreview(t *testing.T) {
	dir := sourceTree{"Chart.yaml": chartText("op"), "templates/a.yaml": `{{ if .Release.IsInstall }}{{ fail "it exists" }}{{ end }}` + configMapText("a")}.write(t)
	wantSources(t, renderChart(t, config.Helm{Chart: dir}, Options{}), dir, "templates/a.yaml")
}

func TestChartErrors(t *testing.T) {
	for want, files := range map[string]sourceTree{
		"DIR/templates/a.yaml:2: function \"nope\" not defined":                          {"templates/a.yaml": "\n{{ nope }}"},
		"DIR/templates/a.yaml:2:3: set the image":                                        {"templates/a.yaml": "\n{{ required \"set the image\" .Values.image }}"},
		"DIR/charts/s/templates/a.yaml:1:10":                                             {"charts/s/Chart.yaml": chartText("sub"), "charts/s/templates/a.yaml": "{{ .Values.a.b }}"},
		"DIR/templates/a.yaml: line 5 of its output: invalid YAML":                       {"templates/a.yaml": configMapText("a") + " x: 1\n"},
		"DIR/values.yaml:2: invalid YAML":                                                {"values.yaml": "a:\n\tb: 1\n"},
		"DIR/dev.yaml:1: this is not a map":                                              {"dev.yaml": "- a"},
		"DIR/crds/a.yaml:1: the object has no apiVersion":                                {"crds/a.yaml": "kind: A"},
		"DIR/Chart.yaml: validation: chart.metadata.version is required":                 {"Chart.yaml": "name: op"},
		"the dependency db is not in charts/; run `helm dependency build` in DIR":        {"Chart.yaml": chartText("op") + "dependencies: [{name: db}]"},
		"correct its repository, file://../absent":                                       {"Chart.yaml": chartText("op") + "dependencies: [{name: db, repository: 'file://../absent'}]"},
		"depends on itself":                                                              {"Chart.yaml": chartText("op") + "dependencies: [{name: op, repository: 'file://.'}]"},
		"needs Kubernetes <1.0.0":                                                        {"Chart.yaml": chartText("op") + "kubeVersion: <1.0.0"},
		"set the chart's `release`":                                                      {"Chart.yaml": chartText("My_Chart")},
		"is a library chart":                                                             {"Chart.yaml": chartText("op") + "type: library"},
		"DIR/charts/a.tgz: is not a chart's archive":                                     {"charts/a.tgz": "text"},
		"at '/replicas': got string, want integer\nCorrect the values, or values.schema": {"dev.yaml": "replicas: two", "values.schema.json": `{"properties": {"replicas": {"type": "integer"}}}`},
	} {
		all := sourceTree{"Chart.yaml": chartText("op"), "dev.yaml": ""}
		maps.Copy(all, files)
		dir := all.write(t)
		r, err := Render(t.Context(), []config.Manifest{{Helm: &config.Helm{Chart: dir, Values: []config.Values{{File: dir + "/dev.yaml"}}}}}, Options{})
		if err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), dir, "DIR"), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if !slices.Contains(r.Dirs, dir) || !slices.Contains(r.Files, dir+"/dev.yaml") {
			t.Errorf("after %v, the inputs are %v and %v", err, r.Files, r.Dirs)
		}
	}
}

func TestChartAsksTheCluster(t *testing.T) {
	cache, err := testenv.ControlPlane()
	if err != nil {
		t.Fatal(err)
	}
	state := t.TempDir()
	o := cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded}, Checkout: state, CheckoutID: testenv.CheckoutID(), StateDir: state, CacheDir: cache, Env: os.Environ()}
	c, err := cluster.Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := cluster.Delete(context.Background(), o); err != nil {
			t.Error(err)
		}
	})
	dir := sourceTree{"Chart.yaml": chartText("op") + "kubeVersion: '>=1.30.0'", "crds/w.yaml": widgetCRD, "templates/a.yaml": configMapText("a") + `data:
  has: {{ range list "apps/v1" "apps/v1/Deployment" "example.com/v1/Widget" "extensions/v1beta1" }}{{ $.Capabilities.APIVersions.Has . }},{{ end }}
  found: {{ (lookup "v1" "Namespace" "" "default").status.phase }}
  listed: {{ gt (len (lookup "v1" "Namespace" "" "").items) 1 }}
  absent: {{ len (lookup "v1" "Secret" "default" "absent") }},{{ len (lookup "example.com/v1" "Widget" "" "") }}
`}.write(t)
	r := renderChart(t, config.Helm{Chart: dir}, Options{Cluster: func(ctx context.Context) (string, error) { return c.Info().Kubeconfig, c.Ensure(ctx) }})
	wantData(t, r, "a", "absent=0,0 found=Active has=true,true,true,false, listed=true")
}

// FuzzChart takes a template and values through Helm's engine and back into objects.
func FuzzChart(f *testing.F) {
	f.Add(configMapText("{{ .Values.a }}")+"---kind: List\n", "a: b")
	f.Add("kind: Job\napiVersion: batch/v1\nmetadata: {generateName: a, annotations: {helm.sh/hook: pre-install}}", "- a")
	f.Fuzz(func(t *testing.T, template, values string) {
		dir := sourceTree{"Chart.yaml": chartText("op"), "templates/a.yaml": template, "values.yaml": values}.write(t)
		if _, err := Render(t.Context(), []config.Manifest{{Helm: &config.Helm{Chart: dir}}}, Options{}); err != nil && !strings.HasPrefix(err.Error(), dir) {
			t.Fatalf("the error names no file: %v", err)
		}
	})
}

func TestCommentGluedToASeparator(t *testing.T) {
	output := configMapText("a") + "---# trimmed\n" + configMapText("b") + "--- # spaced\n" + configMapText("c")
	r, err := new(Chart).decode(map[string]string{"t.yaml": output})
	if err != nil || len(r.Objects) != 3 {
		t.Errorf("got %d objects, %v; want 3", len(r.Objects), err)
	}
}
