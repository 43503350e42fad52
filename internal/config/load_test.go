package config

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"
)

// tree maps the paths of files to their content.
type tree map[string]string

const mainFile = "package main\n"

func scaffold(extra tree) tree {
	files := tree{"cmd/main.go": mainFile, "config/default/kustomization.yaml": "", "Makefile": "manifests: tool\ngenerate:\n"}
	maps.Copy(files, extra)
	return files
}

func project(t testing.TB, files tree) Root {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, tree{"go.mod": "module example.com/op\n"})
	write(t, dir, files)
	root, err := FindRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func write(t testing.TB, dir string, files tree) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func load(t *testing.T, root Root) *Project {
	t.Helper()
	p, err := Load(root, Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if _, ok := errors.AsType[*Error](err); !ok {
		t.Fatalf("got %#v, want an *Error", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

const everyKey = `x-env: &env {A: 1.10, B: true, EMPTY: }
version: 1
cluster: {provider: kind, name: my-op, image: kindest/node:v1.34.0, kindConfig: kind.yaml}
operator:
  main: cmd/main.go
  image: controller
  mode: host
  reload: image
  args: [--workers, 0755, no]
  env: *env
  host: {args: [--local], env: {<<: *env, B: false}}
  debug: {port: 4000, dlv: dlv, skipGoVersionCheck: true}
profiles: {auto: {args: [--auto]}}
prepare: [[make, certs]]
images: [{main: ./member, env: MEMBER_IMAGE}]
manifests: [{kustomize: not/yet}, {files: deploy/}]
generate:
  - {watch: ["./api/**/*.go"], run: [make]}
  - {watch: [a.proto], markers: false, run: [buf]}
scenarios:
  - {go: test/..., tags: [e2e], labels: [slow], timeout: 10m, env: {X: y}, args: [-v]}
  - {name: smoke, command: [bash, smoke.sh]}
  - {chainsaw: test, setup: [make, tool], teardown: [make, clean]}
  - {kuttl: .}
  - {envtest: test, tags: [it]}
keep: {max: 3}
dir: op
`

func TestLoadEveryKey(t *testing.T) {
	root := project(t, tree{"op/kind.yaml": "", "op/cmd/main.go": "", "op/member/main.go": "", "op/test/a_test.go": ""})
	dir := filepath.Join(root.Path, "op")
	want := &Project{
		Root: root.Path, ID: root.ID, Dir: dir,
		Cluster: Cluster{Provider: ProviderKind, Name: "my-op", Image: "kindest/node:v1.34.0", KindConfig: dir + "/kind.yaml"},
		Operator: Operator{
			Name: FirstOperator, Main: dir + "/cmd", Image: "controller", Mode: ModeHost, Reload: ReloadImage,
			Settings: Settings{Args: []string{"--workers", "0755", "no"}, Env: map[string]string{"A": "1.10", "B": "true", "EMPTY": ""}},
			Host:     Settings{Args: []string{"--local"}, Env: map[string]string{"A": "1.10", "B": "false", "EMPTY": ""}},
			Debug:    Debug{Port: 4000, Dlv: "dlv", SkipGoVersionCheck: true},
		},
		Profiles:  map[string]Profile{"auto": {Settings: Settings{Args: []string{"--auto"}}}},
		Keep:      Keep{Max: 3},
		Prepare:   [][]string{{"make", "certs"}},
		Images:    []Image{{Main: dir + "/member", Env: "MEMBER_IMAGE"}},
		Manifests: []Manifest{{Kustomize: dir + "/not/yet"}, {Files: dir + "/deploy"}},
		Generate: []Generator{
			{Watch: []string{"api/**/*.go"}, Markers: true, Run: []string{"make"}},
			{Watch: []string{"a.proto"}, Run: []string{"buf"}},
		},
		Scenarios: []Scenarios{
			{Go: "./test/...", Tags: []string{"e2e"}, Labels: []string{"slow"}, Timeout: 10 * time.Minute, Env: map[string]string{"X": "y"}, Args: []string{"-v"}},
			{Name: "smoke", Command: []string{"bash", "smoke.sh"}},
			{Chainsaw: dir + "/test", Setup: []string{"make", "tool"}, Teardown: []string{"make", "clean"}},
			{Kuttl: dir},
			{Envtest: "./test", Tags: []string{"it"}},
		},
	}
	for _, text := range []string{everyKey, "\ufeff" + strings.ReplaceAll("---\n"+everyKey+"---\n", "\n", "\r\n")} {
		write(t, root.Path, tree{FileName: text})
		same(t, load(t, root), want)
	}
}

func TestScalarsTakeTheTypeOfTheirKey(t *testing.T) {
	root := project(t, scaffold(tree{FileName: `
cluster: {name: 1.10}
operator: {tap: Off, args: [~, 1e3], debug: {port: "080", skipGoVersionCheck: "YES"}}
build: {shortcuts: no, env: {CGO_ENABLED: }}
forward: [{port: 80, service: }]
manifests: [{helm: chart, files: }, {helm: {chart: chart, values: [dev.yaml, {tag: 1.10}]}}]
profiles: {plain: }
`}))
	p, chart := load(t, root), root.Path+"/chart"
	same(t, p.Cluster.Name, "1.10")
	same(t, p.Operator.Args, []string{"~", "1e3"})
	same(t, p.Operator.NoTap, true)
	same(t, p.Operator.Debug, Debug{Port: 80, SkipGoVersionCheck: true})
	same(t, p.Build, Build{NoShortcuts: true, Env: map[string]string{"CGO_ENABLED": ""}})
	same(t, p.Forward, []Forward{{Port: 80, Local: 80}})
	same(t, p.Profiles, map[string]Profile{"plain": {}})
	values := []Values{{File: root.Path + "/dev.yaml"}, {Inline: "tag: 1.10\n"}}
	same(t, p.Manifests, []Manifest{{Helm: &Helm{Chart: chart}}, {Helm: &Helm{Chart: chart, Values: values}}})
}

func TestMergeKeys(t *testing.T) {
	const anchors = "x-a: &a {A: a, B: a}\nx-b: &b {<<: {D: b}, B: b, C: b}\n"
	for _, env := range []string{"{A: own, <<: [*a, *b]}", "{<<: *a, <<: *b, A: own}"} {
		p := load(t, project(t, scaffold(tree{FileName: anchors + "operator: {env: " + env + "}"})))
		same(t, p.Operator.Env, map[string]string{"A": "own", "B": "a", "C": "b", "D": "b"})
	}
}

func TestLoadDefaults(t *testing.T) {
	root := project(t, scaffold(nil))
	want := &Project{
		Root: root.Path, ID: root.ID, Dir: root.Path,
		Cluster:   Cluster{Provider: ProviderAuto, Name: "devloop-" + filepath.Base(root.Path) + "-" + root.ID},
		Operator:  Operator{Name: FirstOperator, Main: root.Path + "/cmd", Reload: ReloadSwap, Debug: Debug{Port: 2345}},
		Manifests: []Manifest{{Kustomize: root.Path + "/config/default"}},
		Keep:      Keep{Max: 10},
		Generate:  []Generator{{Watch: []string{"api/**/*.go"}, Markers: true, Run: []string{"make", "manifests", "generate"}, Detected: true}},
	}
	same(t, load(t, root), want)
	for _, text := range []string{"", "# nothing\n", "{}", "operator:\ngenerate:\n"} {
		write(t, root.Path, tree{FileName: text})
		same(t, load(t, root), want)
	}
}

func TestLocalFileAndOverrides(t *testing.T) {
	root := project(t, scaffold(tree{
		FileName:      "cluster: {name: shared, kindConfig: absent.yaml}\noperator: {mode: pod, args: [a, b], env: {A: 1, B: 1}, host: {args: [h]}}\n",
		LocalFileName: "cluster: {kindConfig: Makefile}\noperator: {mode: host, args: [c], env: {B: 2}, host: }\ngenerate: []\n",
	}))
	p := load(t, root)
	same(t, p.Operator.Settings, Settings{Args: []string{"c"}, Env: map[string]string{"A": "1", "B": "2"}})
	same(t, p.Operator.Host.Args, []string{"h"})
	same(t, p.Operator.Mode, ModeHost)
	same(t, p.Cluster.Name, "shared")
	same(t, p.Generate, []Generator{})

	o := Overrides{Provider: ProviderEmbedded, Mode: ModeDebug, Reload: ReloadImage, NodeImage: "node", Testing: true}
	p, err := Load(root, o)
	if err != nil {
		t.Fatal(err)
	}
	same(t, Overrides{p.Cluster.Provider, p.Operator.Mode, p.Operator.DebugInPod, p.Operator.Reload, p.Cluster.Image, "", p.Testing}, o)

	write(t, root.Path, tree{LocalFileName: "cluster:\n  nmae: x\n  kindConfig: Makefile\n"})
	_, err = Load(root, Overrides{})
	wantError(t, err, LocalFileName+":2: ", `"name"`)
}

func TestLoadErrors(t *testing.T) {
	root := project(t, scaffold(nil))
	for _, tt := range []struct{ text, at, want string }{
		{"version: 1\noperator:\n  relaod: swap", ":3", `unknown key "operator.relaod"; did you mean "reload"?`},
		{"zzz: 1", ":1", "use one of build, cluster,"},
		{"- a", ":1", "the file must be a map"},
		{"dir: .\n---\ndir: .", ":3", "second YAML document"},
		{"dir: .\ndir: .", ":2", "duplicate key"},
		{"operator: &a {host: *a}", ":1", "contains itself"},
		{"future: 1\nversion: 2", ":2", "upgrade devloop"},
		{"version: one", ":1", "whole number"},
		{"dir: absent", ":1", "does not exist"},
		{"dir: Makefile", ":1", "name a folder"},
		{"operator: ./cmd", ":1", "operator must be a map"},
		{"operator:\n  args: --fast", ":2", "operator.args must be a list"},
		{"operator:\n  args:\n  - a: b", ":3", "operator.args[0] must be text"},
		{"operator: {env: [A=b]}", ":1", "must be a map"},
		{"operator: {env: {A=b: c}}", ":1", "not a valid name"},
		{"operator: {mode: debgu}", ":1", `did you mean "debug"?`},
		{"operator: {reload: hot}", ":1", "swap, image"},
		{"operator: {main: ./absent}", ":1", "does not exist"},
		{"operator: {main: Makefile}", ":1", "not a Go package"},
		{"operator: {main: ''}", ":1", "is empty"},
		{"operator: {debug: {port: 70000}}", ":1", "1 to 65535"},
		{"operator: {debug: {dlv: bin/dlv}}", ":1", "does not exist"},
		{"operator: {debug: {skipGoVersionCheck: 2}}", ":1", "true or false"},
		{"cluster: {name: My_Op}", ":1", "cluster.name must be a name of"},
		{"cluster: {name: " + strings.Repeat("a", 50) + "}", ":1", "at most 49"},
		{"cluster: {kindConfig: cmd}", ":1", "name a file"},
		{"manifests: [{helm: {values: v.yaml}}]", ":1", "has no chart"},
		{"manifests: [{files: a, watch: [b]}]", ":1", "has watch but no command"},
		{"forward: [{service: a}]", ":1", "has no port"},
		{"forward: [{port: 80}, {service: a, port: 81, local: 80}]", ":1", "local port 80"},
		{"manifests: []", ":1", "manifests is empty"},
		{"manifests: [{kustomize: a, files: b}]", ":1", "exactly one"},
		{"manifests: [{files: 'https://example.com/a.yaml'}]", ":1", "is a URL"},
		{"prepare: [make, certs]", ":1", `prepare[0] must be a list of a program`},
		{"prepare: [[]]", ":1", `is empty; write it like ["make", "generate"]`},
		{"prepare: [['']]", ":1", "a program and its arguments"},
		{"operator:\n  host:\n    env:\n      A: 1\n      1B: 2\n    args: [a]", ":5", `"1B" is not a valid name`},
		{"forward:\n- prot: 80", ":2", `did you mean "port"?`},
		{"keep: {max: -1}\ncluster: {name: A}", ":1", "keep.max must be a whole number"},
		{"scenarios: [{go: ./..., timeout: 0s}]", ":1", "a positive duration"},
		{"images: [{main: cmd}]", ":1", "env or image"},
		{"images:\n- {main: cmd, env: A}\n- {main: cmd, env: A}", ":3", "its own variable"},
		{"generate: [{watch: ['a/[b'], run: [make]}]", ":1", "not a valid glob"},
		{"generate: [{watch: [/a], run: [make]}]", ":1", "is absolute"},
		{"generate: [{watch: [a]}]", ":1", "has no run"},
		{"generate: [{run: make generate}]", ":1", "no shell"},
		{"generate: [{run: [make], markers: false}]", ":1", "no change would run"},
		{"scenarios: [{go: ./absent/...}]", ":1", "does not exist"},
		{"scenarios: [{go: ./..., timeout: 10}]", ":1", "with a unit"},
		{"scenarios: [{name: a}]", ":1", "exactly one"},
		{"scenarios: [{go: ., envtest: .}]", ":1", "exactly one of go, chainsaw, kuttl, envtest, command"},
		{"scenarios: [{chainsaw: ., tags: [e2e]}]", ":1", "use labels"},
		{"scenarios: [{chainsaw: absent}]", ":1", "chainsaw: absent does not exist"},
		{"scenarios: [{kuttl: Makefile}]", ":1", "name a folder"},
		{"scenarios: [{kuttl: ., name: a}]", ":1", "has name but no command"},
		{"scenarios: [{go: ., setup: make tool}]", ":1", "setup must be a list of a program"},
		{"scenarios: [{command: [a]}]", ":1", "no name"},
		{"scenarios:\n- {name: a, command: [a]}\n- {name: a, command: [b]}", ":3", "rename one"},
		{strings.Repeat("#", 1<<20+1), "", "limit of 1 MiB"},
	} {
		t.Run(tt.want, func(t *testing.T) {
			write(t, root.Path, tree{FileName: tt.text})
			_, err := Load(root, Overrides{})
			wantError(t, err, filepath.Join(root.Path, FileName)+tt.at+": ", tt.want)
		})
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(strings.Replace(everyKey, "dir: op", "", 1), "operator: {env: {A: 2}}")
	f.Add("operator: &a {host: *a}", "generate: []")
	f.Add("", "cluster: {name: a}")
	root := project(f, scaffold(tree{"kind.yaml": "", "member/main.go": "", "test/a_test.go": ""}))
	f.Fuzz(func(t *testing.T, shared, local string) {
		write(t, root.Path, tree{FileName: shared, LocalFileName: local})
		p, err := readFiles(root)
		if err != nil {
			wantError(t, err, ".devloop.")
		} else if !filepath.IsAbs(p.Dir) || validation.IsDNS1123Subdomain(p.Cluster.Name) != nil || p.Operator.Debug.Port == 0 {
			t.Errorf("incomplete project %+v", p)
		}
	})
}
