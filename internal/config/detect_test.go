package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	emptyMain   = "package main\nfunc main() {\n// Kept for kubebuilder.\n}\n"
	managerCall = "import ctrl \"sigs.k8s.io/controller-runtime\"\nfunc run() { ctrl.NewManager(nil, nil) }\n"
	clientMain  = "package main\nimport ctrl \"sigs.k8s.io/controller-runtime\"\nfunc main() { ctrl.GetConfig() }\n"
)

// twoMains adds two main packages that nothing tells apart.
func twoMains(files tree) tree {
	files["cmd/a/m.go"], files["cmd/b/m.go"] = mainFile, mainFile
	return files
}

func TestDetectMain(t *testing.T) {
	for name, tt := range map[string]struct {
		files     tree
		want, err string
	}{
		"cmd first":     {files: tree{"cmd/main.go": mainFile, "main.go": mainFile}, want: "cmd"},
		"top":           {files: tree{"main.go": "\ufeffpackage main\nfunc {", "cmd/root.go": "package cmd"}, want: "."},
		"manager":       {files: tree{"cmd/manager/m.go": mainFile, "cmd/ctl/m.go": mainFile}, want: "cmd/manager"},
		"only command":  {files: tree{"cmd/op/m.go": mainFile, "gen/m.go": mainFile}, want: "cmd/op"},
		"tagged script": {files: tree{"tools.go": "//go:build tools\n\n" + mainFile, "app/m.go": mainFile}, want: "app"},
		"only main": {want: "app/op", files: tree{
			"app/op/m.go": mainFile, "hack/m.go": mainFile, "vendor/x/m.go": mainFile, "sub/go.mod": "", "sub/m.go": mainFile, "x/m_test.go": mainFile,
		}},
		"several":         {files: tree{"cmd/a/m.go": mainFile, "cmd/b/m.go": mainFile}, err: "./cmd/a, ./cmd/b; set operator.main"},
		"empty main":      {files: tree{"cmd/main.go": emptyMain, "cmd/b/m.go": mainFile}, want: "cmd/b"},
		"only empty main": {files: tree{"cmd/main.go": emptyMain, "cmd/kubectl-op/m.go": mainFile}, want: "cmd"},
		"plugin":          {files: tree{"cmd/kubectl-op/m.go": mainFile + managerCall, "app/m.go": mainFile}, want: "app"},
		"command line":    {files: tree{"cmd/opctl/m.go": mainFile + managerCall, "app/m.go": mainFile + managerCall}, want: "app"},
		"manager through a package": {want: "cmd/b", files: tree{
			"main.go": clientMain, "cmd/b/m.go": mainFile + `import "example.com/op/app"`, "app/a.go": "package app\n" + managerCall,
		}},
		"client-go beside a webhook": {want: "cmd", files: tree{
			"cmd/m.go": mainFile + `import "k8s.io/client-go/util/workqueue"`, "cmd/op/m.go": mainFile + managerCall,
		}},
		"Dockerfile of an operand": {want: "cmd", files: tree{
			"cmd/m.go": mainFile + managerCall, "cmd/op/m.go": clientMain, "Dockerfile": "RUN go build ./cmd/op",
		}},
		"nested module": {want: "op", files: tree{"gen/m.go": mainFile, "op/go.mod": "module example.com/bin", "op/m.go": mainFile + managerCall}},
		"nested tool":   {err: "no main package", files: tree{"site/go.mod": "module site", "site/m.go": mainFile}},
		"Dockerfile": {want: "cmd/b", files: twoMains(tree{
			"main.go": mainFile, "Dockerfile": "ARG NAME=b\r\n# RUN go build ./cmd/a\r\nRUN CGO_ENABLED=0 go build -o cmd/a \\\r\n  cmd/${NAME}/main.go\r\n",
		})},
		"Dockerfile with two builds": {want: "cmd/b", files: twoMains(tree{
			"Dockerfile": "RUN go build ./cmd/a && cd cmd/b && go build -o /run\nFROM scratch\nENTRYPOINT [\"/run\"]",
		})},
		"Dockerfile with make": {want: "cmd/b", files: twoMains(tree{
			"Dockerfile": "RUN make all", "Makefile": "PKG ?= example.com/op/cmd/b\nall: b\na:\n\tgo build ./cmd/a\nb: all\n\t@$(GO) build $(FLAGS) $(PKG)",
		})},
		"Dockerfile with a here-document": {want: "cmd/b", files: twoMains(tree{
			"Dockerfile": "RUN <<'EOF'\r\nset -e\r\ngo build ./cmd/a\r\ngo build ./cmd/b\r\nEOF\r\nENTRYPOINT /b",
		})},
		"Dockerfile with an older ENV and a pattern": {want: "cmd/b", files: twoMains(tree{
			"Dockerfile": "ENV PKG ./cmd/b\nRUN go build $PKG/...",
		})},
		"Dockerfile with an output folder": {want: "cmd/b", files: twoMains(tree{
			"Dockerfile": "RUN go build -o /out/ ./cmd/a ./cmd/b\nENTRYPOINT /b",
		})},
		"pattern of several": {want: "cmd/b", files: twoMains(tree{
			"main.go": mainFile, "Dockerfile": "RUN go build ./... && go build ./cmd/b",
		})},
		"likeliest by its workload": {err: "like operator: {main: ./cmd/b}", files: twoMains(tree{
			"k8s/op.yaml": "kind: Deployment\nimage: example.com/a/op\ncommand: [/b]",
		})},
		"entry point":        {files: twoMains(tree{"Containerfile": "COPY b /\nENTRYPOINT /b"}), want: "cmd/b"},
		"other Dockerfile":   {files: twoMains(tree{"build/b/Dockerfile": "WORKDIR /src/cmd/b\nRUN go build ."}), want: "cmd/b"},
		"agent's Dockerfile": {files: twoMains(tree{"main.go": mainFile, "Dockerfile.agent": "RUN go build ./cmd/b"}), want: "."},
		"ko":                 {files: twoMains(tree{".ko.yaml": "builds: [{dir: cmd, main: ./b}]"}), want: "cmd/b"},
		"Skaffold":           {files: twoMains(tree{"skaffold.yaml": "build: {artifacts: [{image: x, ko: {main: ./cmd/b}}]}"}), want: "cmd/b"},
		"PROJECT":            {files: twoMains(tree{"PROJECT": "projectName: b"}), want: "cmd/b"},
		"module's name":      {files: twoMains(tree{"go.mod": "module example.com/b/v2"}), want: "cmd/b"},
		"broken files":       {files: twoMains(tree{"PROJECT": "[", ".ko.yaml": "builds: 1", "Dockerfile": "RUN\nRUN go build -o"}), err: "several"},
		"likeliest": {err: "like operator: {main: ./cmd/op-controller}", files: tree{
			"cmd/a/m.go": mainFile, "cmd/backup-controller/m.go": mainFile, "cmd/op-controller/m.go": mainFile,
		}},
		"none": {err: "no main package"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := project(t, tt.files).Path
			got, err := detector{dir: dir}.main()
			if tt.err != "" {
				wantError(t, err, tt.err)
				return
			}
			same(t, got, filepath.Join(dir, tt.want))
		})
	}
}

func TestDetectMainBehindATag(t *testing.T) {
	root := project(t, tree{"app/m.go": "//go:build operator\n\n" + mainFile, "deploy/a.yaml": "", FileName: "build: {tags: [operator]}"})
	same(t, load(t, root).Operator.Main, filepath.Join(root.Path, "app"))
}

func TestDetectManifests(t *testing.T) {
	for _, tt := range []struct {
		files                        tree
		kustomize, plain, chart, err string
	}{
		{files: tree{"config/default/Kustomization": "", "deploy/a.yaml": ""}, kustomize: "config/default"},
		{files: tree{"deploy/kustomization.yml": ""}, kustomize: "deploy"},
		{files: tree{"deploy/Dockerfile": "", "manifests/crds/a.json": ""}, plain: "manifests"},
		{files: tree{"deploy/a.yaml": "", "deploy/chart/Chart.yaml": ""}, chart: "deploy/chart"},
		{files: tree{"charts/Chart.yaml": "", "charts/charts/sub/Chart.yaml": ""}, chart: "charts"},
		{files: tree{"deploy/helm/op/Chart.yaml": "", "charts/common/Chart.yaml": "type: library\r\n"}, chart: "deploy/helm/op"},
		{files: tree{"config/default/Kustomization": "", "dist/chart/Chart.yaml": ""}, kustomize: "config/default"},
		{files: tree{"charts/a/Chart.yaml": "", "charts/b/Chart.yaml": ""}, err: "charts/a, charts/b; set manifests"},
		{files: tree{"deploy/base/kustomization.yaml": ""}, err: "set manifests"},
		{files: tree{"kustomization.yaml": ""}, kustomize: "."},
		{files: tree{"kustomization.yaml": "resources: [deploy/a.yaml]", "deploy/a.yaml": ""}, kustomize: "."},
		{files: tree{"kustomization.yaml": "resources: [bundle.yaml]", "deploy/a.yaml": ""}, plain: "deploy"},
		{files: tree{"app/config/default/Kustomization": "", "config/default/Kustomization": ""}, kustomize: "app/config/default"},
		{files: tree{"app/config/Kustomization": "", "other/config/Kustomization": ""}, kustomize: "app/config"},
		{files: tree{"skaffold.yaml": "manifests: {kustomize: {paths: [k8s/b]}}", "k8s/a/Kustomization": "", "k8s/b/Kustomization": ""}, kustomize: "k8s/b"},
		{files: tree{"skaffold.yaml": "deploy: {kubectl: {manifests: [k8s/*.yaml]}}", "k8s/a.yaml": ""}, plain: "k8s/a.yaml"},
		{files: tree{"skaffold.yaml": "manifests: {rawYaml: [k8s/a.yaml], helm: {releases: [{remoteChart: x}]}}", "k8s/a.yaml": ""}, err: "no manifests"},
		{files: tree{"charts/a/Chart.yaml": "", "charts/b/Chart.yaml": "", "charts/b/templates/d.yaml": "kind: Deployment"}, chart: "charts/b"},
		{files: tree{"charts/a/Chart.yaml": "", "charts/op/Chart.yaml": ""}, chart: "charts/op"},
		{files: tree{"charts/crds/Chart.yaml": "", "charts/op/Chart.yaml": ""}, err: "charts/op, charts/crds;"},
		{err: "first: k8s/full, k8s/base; set manifests in .devloop.yaml, like manifests: [{kustomize: k8s/full}]", files: tree{
			"k8s/base/Kustomization": "resources: [d.yaml]", "k8s/base/d.yaml": "kind: Deployment",
			"k8s/crds/Kustomization": "resources: [.]", "k8s/full/Kustomization": "resources: [../base, ../crds]",
		}},
		{files: tree{"k8s/d.yaml": "kind: Deployment"}, err: "[{files: k8s}]"},
	} {
		dir := project(t, tt.files).Path
		got, err := detector{dir: dir}.manifests(filepath.Join(dir, "app"))
		switch {
		case tt.kustomize != "":
			same(t, got, []Manifest{{Kustomize: filepath.Join(dir, tt.kustomize)}})
		case tt.plain != "":
			same(t, got, []Manifest{{Files: filepath.Join(dir, tt.plain)}})
		case tt.chart != "":
			same(t, got, []Manifest{{Helm: &Helm{Chart: filepath.Join(dir, tt.chart)}}})
		default:
			wantError(t, err, tt.err)
		}
	}
}

func TestDetectGenerator(t *testing.T) {
	for _, tt := range []struct {
		files      tree
		run, watch string
	}{
		{tree{"Makefile": "generate manifests: tool\r\n", "apis/a.go": "", "pkg/apis/a.go": ""}, "make manifests generate", "apis/**/*.go pkg/apis/**/*.go"},
		{tree{"GNUmakefile": "generate::"}, "make generate", "api/**/*.go"},
		{tree{"Makefile": ".PHONY: generate\nmanifests := a\ngenerate = a:b\n# generate:\nall: manifests\n\tgenerate: x\ngenerate-docs:\n"}, "", ""},
		{nil, "", ""},
		{
			tree{"Makefile": "MK := $(shell pwd)/mk\n-include absent $(wildcard $(MK)/*.mk)", "mk/a.mk": "include Makefile mk/in/b\nmanifests:", "mk/in/b": "generate:"},
			"make manifests generate", "api/**/*.go mk/a.mk mk/in/b",
		},
		{tree{"Makefile": "A = $(A)$(A)\ninclude $(A)\nmanifests:\ncode:\n\t$(CONTROLLER_GEN) object paths=./..."}, "make manifests code", "api/**/*.go"},
		{tree{"Makefile": "install:\n\tcontroller-gen crd\n\tkubectl apply -f config"}, "", ""},
		{tree{"Makefile": "all:", "api/Makefile": "generate:"}, "make -C api generate", "api/**/*.go api/Makefile"},
	} {
		var want []Generator
		if tt.run != "" {
			want = []Generator{{Watch: strings.Fields(tt.watch), Markers: true, Run: strings.Fields(tt.run), Detected: true}}
		}
		same(t, detectGenerator(project(t, tt.files).Path), want)
	}
}

const skaffoldChart = `deploy: {helm: {releases: [
  {name: dev, namespace: ops, chartPath: charts/op, valuesFiles: [dev.yaml], overrides: {a: [1], b: x}, setValues: {crds.enabled: true}}]}}`

func TestDetectSkaffoldsRelease(t *testing.T) {
	root := project(t, tree{"main.go": mainFile, "charts/op/Chart.yaml": "", "skaffold.yaml": skaffoldChart})
	same(t, load(t, root).Manifests, []Manifest{{Helm: &Helm{
		Chart: filepath.Join(root.Path, "charts/op"), Release: "dev", Namespace: "ops",
		Values: []Values{{File: filepath.Join(root.Path, "dev.yaml")}, {Inline: "a:\n    - 1\nb: x\n"}, {Inline: "crds:\n    enabled: true\n"}},
	}}})
}

func TestInit(t *testing.T) {
	for name, files := range map[string]tree{
		"kubebuilder": scaffold(tree{"test/e2e/a_test.go": "//go:build e2e\n\n" + scenarioFile}),
		"suites": scaffold(tree{
			"test/e2e/a_test.go": ginkgoFile, "test/my chainsaw: #1/a/chainsaw-test.yaml": "", "kuttl-test.yaml": "testDirs: [test/kuttl]",
			"test/kuttl/a/00-assert.yaml": "", "internal/a_test.go": envtestFile,
		}),
		"plain":      {"cmd/my op: #1/m.go": mainFile, "deploy/a.yaml": ""},
		"chart":      {"main.go": mainFile, "charts/my op/Chart.yaml": ""},
		"Skaffold":   {"main.go": mainFile, "charts/op/Chart.yaml": "", "skaffold.yaml": skaffoldChart},
		"local file": {"op/main.go": mainFile, LocalFileName: "dir: op\nmanifests: [{files: mine}]\ncluster: {name: mine}"},
	} {
		t.Run(name, func(t *testing.T) {
			root := project(t, files)
			before := load(t, root)
			path, err := Init(root, nil, func(*Project) []Operator { return nil })
			if err != nil {
				t.Fatal(err)
			}
			same(t, load(t, root), before)
			data, err := os.ReadFile(path)
			if err != nil || !strings.Contains(string(data), "\n  main: ") {
				t.Errorf("the main package is not in %q: %v", data, err)
			}
			for _, private := range []string{root.Path, root.ID, "mine"} {
				if strings.Contains(string(data), private) {
					t.Errorf("%q is in:\n%s", private, data)
				}
			}
			_, err = Init(root, nil, func(*Project) []Operator { return nil })
			wantError(t, err, "already exists")
		})
	}
}
