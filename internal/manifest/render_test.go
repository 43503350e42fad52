package manifest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/devloop-k8s/devloop/internal/config"
)

// sourceTree maps the paths of files to their content.
type sourceTree map[string]string

func (files sourceTree) write(t *testing.T) string {
	t.Helper()
	dir := realPath(t.TempDir())
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func configMapText(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func renderOK(t *testing.T, source config.Manifest) Rendered {
	t.Helper()
	r, err := Render(t.Context(), []config.Manifest{source}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTheLastDefinitionOfANamespaceWins(t *testing.T) {
	namespace := func(name string) string { return "{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}\n" }
	dir := sourceTree{"a.yaml": namespace("shared"), "b.yaml": namespace("other"), "c.yaml": namespace("shared")}.write(t)
	wantSources(t, renderOK(t, config.Manifest{Files: dir}), dir, "c.yaml:1 b.yaml:1")
}

func renderedContent(r Rendered) []map[string]any {
	var all []map[string]any
	for _, o := range r.Objects {
		all = append(all, o.Object)
	}
	return all
}

func wantSources(t *testing.T, r Rendered, dir, want string) {
	t.Helper()
	var got []string
	for _, o := range r.Objects {
		got = append(got, strings.TrimPrefix(o.Source, dir+"/"))
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Errorf("sources are %v, want %s", got, want)
	}
}

func TestRenderFolder(t *testing.T) {
	dir := sourceTree{
		"a.yaml": "# note\n" + configMapText("a") + "---\n" + configMapText("b"), "sub/c.YML": configMapText("c"),
		".#a.yaml": "{", ".git/x.yaml": "{", "README.md": "{",
	}.write(t)
	if err := os.Symlink(dir, dir+"/sub/loop"); err != nil {
		t.Fatal(err)
	}
	r := renderOK(t, config.Manifest{Files: dir})
	wantSources(t, r, dir, "a.yaml:2 a.yaml:7 sub/c.YML:1")
	if !slices.Equal(r.Files, []string{dir + "/a.yaml", dir + "/sub/c.YML"}) || !slices.Equal(r.Dirs, []string{dir, dir + "/sub"}) {
		t.Errorf("inputs are %v and %v", r.Files, r.Dirs)
	}
}

func TestRenderWarnsOfAnEmptySource(t *testing.T) {
	dir := sourceTree{"a.yaml": "# nothing\n"}.write(t)
	for _, path := range []string{dir, dir + "/a.yaml"} {
		if r := renderOK(t, config.Manifest{Files: path}); !slices.Equal(r.Warnings, []string{path + ": holds no objects"}) {
			t.Errorf("%s: the warnings are %q", path, r.Warnings)
		}
	}
}

func TestRenderFilesAsPeopleSaveThem(t *testing.T) {
	clean := configMapText("a") + "count: 3\n---\n" + configMapText("b")
	const a, b = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "count": 3}`, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}`
	want := []map[string]any{
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "a"}, "count": int64(3)},
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "b"}},
	}
	for name, text := range map[string]string{
		"clean":           clean,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"empty documents": "---\n# note\n--- # more\n" + clean + "---\n",
		"JSON list":       "{\n\t\"apiVersion\": \"v1\", \"kind\": \"List\",\n\t\"items\": [" + a + ", " + b + "]\n}",
		"anchors":         strings.Replace(clean, "  name: a", "  <<: &m {name: a}", 1),
	} {
		t.Run(name, func(t *testing.T) {
			dir := sourceTree{"a.yaml": text, "kustomization.yaml": "\ufeffresources:\r\n- a.yaml\r\n"}.write(t)
			for _, source := range []config.Manifest{{Files: dir + "/a.yaml"}, {Kustomize: dir}} {
				if diff := cmp.Diff(want, renderedContent(renderOK(t, source))); diff != "" {
					t.Errorf("%+v (-want +got):\n%s", source, diff)
				}
			}
		})
	}
}

func TestRenderAgreesWithKustomize(t *testing.T) {
	dir := sourceTree{
		"top/kustomization.yaml": "namePrefix: op-\nnamespace: system\nresources: [../base]\npatches: [{path: patch.yaml}]\n" +
			"configMapGenerator: [{name: data, files: [data.yaml]}]\n",
		"top/patch.yaml":         configMapText("role") + "data: {patched: 'yes'}\n",
		"top/data.yaml":          "not: {{ yaml\r\n",
		"base/kustomization.yml": "resources: [maps.yaml]\n",
		"base/maps.yaml":         configMapText("role") + "---\n" + configMapText("role-binding") + "  annotations: {a: b}\n",
	}.write(t)
	r := renderOK(t, config.Manifest{Kustomize: dir + "/top"})
	plain, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir+"/top")
	if err != nil {
		t.Fatal(err)
	}
	want := make([]map[string]any, plain.Size())
	for i, res := range plain.Resources() {
		data, err := res.MarshalJSON()
		if err := errors.Join(err, json.Unmarshal(data, &want[i])); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(want, renderedContent(r)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	wantSources(t, r, dir, "base/maps.yaml base/maps.yaml top/kustomization.yaml")
	for _, name := range []string{"top/patch.yaml", "top/data.yaml", "base/maps.yaml", "base/kustomization.yml", "base/kustomization.yaml"} {
		if !slices.Contains(r.Files, filepath.Join(dir, name)) {
			t.Errorf("%s is not among %v", name, r.Files)
		}
	}
	if slices.Contains(r.Files, dir+"/base") {
		t.Errorf("a folder is among %v", r.Files)
	}
}

func TestRenderReturnsDeprecationWarnings(t *testing.T) {
	dir := sourceTree{
		"kustomization.yaml": "resources: [a.yaml]\ncommonLabels: {app: op}\nvars: [{name: UNUSED, objref: {apiVersion: v1, kind: ConfigMap, name: a}}]\n",
		"a.yaml":             configMapText("a"),
	}.write(t)
	r := renderOK(t, config.Manifest{Kustomize: dir})
	for _, want := range []string{"kustomization.yaml: 'commonLabels' is deprecated", "'vars' is deprecated"} {
		if !strings.Contains(strings.Join(r.Warnings, "\n"), want) {
			t.Errorf("%q is not among %q", want, r.Warnings)
		}
	}
	if got := r.Objects[0].GetLabels()["app"]; got != "op" {
		t.Errorf("the label is %q", got)
	}
}

func TestRenderKeepsTheLastDefinition(t *testing.T) {
	a := configMapText("a")
	dir := sourceTree{"1.yaml": a, "2.yaml": a + "---\n" + configMapText("b"), "3.yaml": a + "data: {from: last}\n"}.write(t)
	r := renderOK(t, config.Manifest{Files: dir})
	wantSources(t, r, dir, "3.yaml:1 2.yaml:6")
	want := []string{dir + `/3.yaml:1: ConfigMap "a" replaces the one at ` + dir + "/2.yaml:1"}
	if !slices.Equal(r.Warnings, want) {
		t.Errorf("the warnings are %q, want %q", r.Warnings, want)
	}
}

func TestRenderErrors(t *testing.T) {
	const k, uses = "kustomization.yaml", "resources:\n- a.yaml\n"
	a := configMapText("a")
	for name, tt := range map[string]struct {
		files       sourceTree
		plain       bool
		want, input string
	}{
		"plain, malformed":    {sourceTree{"a.yaml": "a: b: c", "b.yaml": a}, true, "a.yaml:1: invalid YAML", "b.yaml"},
		"plain kustomization": {sourceTree{k: uses}, true, k + ": is a kustomization", k},
		"malformed resource":  {sourceTree{k: uses, "a.yaml": a + "---\n" + a + " x: 1\n"}, false, "a.yaml:10: invalid YAML", "a.yaml"},
		"malformed base":      {sourceTree{k: "resources: [b]", "b/" + k: "resources: []\nx: a: b"}, false, "b/" + k + ":2: invalid YAML", "b/" + k},
		"malformed patch":     {sourceTree{k: uses + "patches: [{path: p.yaml}]", "a.yaml": a, "p.yaml": a + "\tx: 1"}, false, "p.yaml:5: invalid YAML", "p.yaml"},
		"alias cycle":         {sourceTree{k: uses, "a.yaml": a + "x: &x [*x]"}, false, "a.yaml:1: invalid YAML: anchor 'x' value contains itself", "a.yaml"},
		"no version":          {sourceTree{k: uses, "a.yaml": "kind: A\nmetadata: {name: a}"}, false, "a.yaml: the object has no apiVersion", "a.yaml"},
		"empty base":          {sourceTree{k: "resources: [b]", "b/a.yaml": a}, false, "b: holds no kustomization", "b/" + k},
	} {
		t.Run(name, func(t *testing.T) {
			dir := tt.files.write(t)
			source := config.Manifest{Kustomize: dir}
			if tt.plain {
				source = config.Manifest{Files: dir}
			}
			r, err := Render(t.Context(), []config.Manifest{source}, Options{})
			if err == nil || !strings.HasPrefix(strings.ReplaceAll(err.Error(), dir+"/", ""), tt.want) {
				t.Errorf("got %v, want %s", err, tt.want)
			}
			if r.Objects != nil || !slices.Contains(r.Files, filepath.Join(dir, tt.input)) {
				t.Errorf("got %d objects and the inputs %v; want none, and %s", len(r.Objects), r.Files, tt.input)
			}
		})
	}
}

func TestKustomizeErrorNamesFolderCauseAndLastFile(t *testing.T) {
	const k, uses = "kustomization.yaml", "resources:\n- a.yaml\n"
	a := configMapText("a")
	for name, tt := range map[string]struct {
		files                          sourceTree
		folder, cause, lastRead, input string
	}{
		"unknown field":    {sourceTree{k: uses + "prefix: x"}, "", `unknown field "prefix"`, k, k},
		"no name":          {sourceTree{k: uses, "a.yaml": a + "---\napiVersion: v1\nkind: A"}, "", "missing metadata.name", "a.yaml", "a.yaml"},
		"missing resource": {sourceTree{k: uses}, "", "a.yaml: no such file", k, "a.yaml"},
		"missing base":     {sourceTree{k: "resources: [b]"}, "", "b: no such file", k, "b/" + k},
		"duplicate":        {sourceTree{k: uses + "- b.yaml", "a.yaml": a, "b.yaml": a}, "", "already registered id", "b.yaml", "b.yaml"},
		"patch, no target": {sourceTree{k: "patchesJson6902: [{path: p.yaml}]"}, "", "", k, k},
		"unmatched patch": {
			sourceTree{k: "resources: [b]", "b/" + k: "patches: [{path: p.yaml}]", "b/p.yaml": a},
			"b", "no resource matches", "b/p.yaml", "b/p.yaml",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := tt.files.write(t)
			r, err := Render(t.Context(), []config.Manifest{{Kustomize: dir}}, Options{})
			if err == nil {
				t.Fatal("the render succeeded")
			}
			got, start, end := err.Error(), filepath.Join(dir, tt.folder)+": kustomize failed", filepath.Join(dir, tt.lastRead)
			if !strings.HasPrefix(got, start) || !strings.Contains(got, tt.cause) || !strings.HasSuffix(got, end) {
				t.Errorf("got %s, want %s ... %s ... %s", got, start, tt.cause, end)
			}
			if r.Objects != nil || !slices.Contains(r.Files, filepath.Join(dir, tt.input)) {
				t.Errorf("got %d objects and the inputs %v; want none, and %s", len(r.Objects), r.Files, tt.input)
			}
		})
	}
}

func TestRenderRecordsEverySourceOnError(t *testing.T) {
	dir := t.TempDir()
	r, err := Render(t.Context(), []config.Manifest{{Kustomize: dir + "/k"}, {Files: dir + "/f"}}, Options{})
	if err == nil || !slices.Contains(r.Files, dir+"/k/kustomization.yaml") || !slices.Contains(r.Dirs, dir+"/f") {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestRenderCancelled(t *testing.T) {
	dir := sourceTree{"kustomization.yaml": "resources: [a.yaml]", "a.yaml": configMapText("a")}.write(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Render(ctx, []config.Manifest{{Kustomize: dir}}, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantSources(t, renderOK(t, config.Manifest{Kustomize: dir}), dir, "a.yaml")
}
