package manifest

import (
	"context"
	"errors"
	"log"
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
	wantSources(t, r, dir, "base/maps.yaml:1 base/maps.yaml:6 top/kustomization.yaml")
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
	terminal, err := os.Create(filepath.Join(dir, "terminal"))
	if err != nil {
		t.Fatal(err)
	}
	stderr, logger := os.Stderr, log.Writer()
	t.Cleanup(func() { os.Stderr = stderr; log.SetOutput(logger); _ = terminal.Close() })
	os.Stderr = terminal
	log.SetOutput(terminal)

	r := renderOK(t, config.Manifest{Kustomize: dir})
	if printed, err := os.ReadFile(terminal.Name()); err != nil || len(printed) > 0 {
		t.Errorf("printed %q, %v", printed, err)
	}
	if os.Stderr != terminal || log.Writer() != terminal {
		t.Error("the outputs were not restored")
	}
	for _, want := range []string{"kustomization.yaml: 'commonLabels' is deprecated", "'vars' is deprecated", "never replaced: UNUSED"} {
		if !strings.Contains(strings.Join(r.Warnings, "\n"), want) {
			t.Errorf("%q is not among %q", want, r.Warnings)
		}
	}
	if got := r.Objects[0].GetLabels()["app"]; got != "op" {
		t.Errorf("the label is %q", got)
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
		"plain, duplicate":    {sourceTree{"a.yaml": a, "b.yaml": a}, true, `b.yaml:1: ConfigMap "a" is already defined at a.yaml:1`, "a.yaml"},
		"plain kustomization": {sourceTree{k: uses}, true, k + ": is a kustomization", k},
		"malformed resource":  {sourceTree{k: uses, "a.yaml": a + "---\n" + a + " x: 1\n"}, false, "a.yaml:10: invalid YAML", "a.yaml"},
		"malformed base":      {sourceTree{k: "resources: [b]", "b/" + k: "resources: []\nx: a: b"}, false, "b/" + k + ":2: invalid YAML", "b/" + k},
		"malformed patch":     {sourceTree{k: uses + "patches: [{path: p.yaml}]", "a.yaml": a, "p.yaml": a + "\tx: 1"}, false, "p.yaml:5: invalid YAML", "p.yaml"},
		"unknown field":       {sourceTree{k: uses + "prefix: x"}, false, k + `:3: invalid Kustomization: json: unknown field "prefix"`, k},
		"no name":             {sourceTree{k: uses, "a.yaml": a + "---\napiVersion: v1\nkind: A"}, false, "a.yaml:6: the object has no metadata.name", "a.yaml"},
		"no version":          {sourceTree{k: uses, "a.yaml": "kind: A\nmetadata: {name: a}"}, false, "a.yaml:1: the object has no apiVersion", "a.yaml"},
		"missing resource":    {sourceTree{k: uses}, false, k + ":2: a.yaml does not exist", "a.yaml"},
		"missing base":        {sourceTree{k: "resources: [b]"}, false, k + ":1: b does not exist", "b/" + k},
		"empty base":          {sourceTree{k: "resources: [b]", "b/a.yaml": a}, false, "b: holds no kustomization", "b/" + k},
		"duplicate":           {sourceTree{k: uses + "- b.yaml", "a.yaml": a, "b.yaml": a}, false, `b.yaml:1: ConfigMap "a" is already defined at a.yaml:1`, "b.yaml"},
		"unmatched patch":     {sourceTree{k: "resources: [b]", "b/" + k: "patches: [{path: p.yaml}]", "b/p.yaml": a}, false, "b/" + k + ": no resource matches", "b/p.yaml"},
		"alias cycle":         {sourceTree{k: uses, "a.yaml": a + "x: &x [*x]"}, false, "a.yaml:5: values nest deeper", "a.yaml"},
		"patch, no target":    {sourceTree{k: "patchesJson6902: [{path: p.yaml}]"}, false, k + ": ", k},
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
	wantSources(t, renderOK(t, config.Manifest{Kustomize: dir}), dir, "a.yaml:1")
}
