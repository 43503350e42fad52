package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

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
		"several": {files: tree{"cmd/a/m.go": mainFile, "cmd/b/m.go": mainFile}, err: "./cmd/a, ./cmd/b; set operator.main"},
		"none":    {err: "no main package"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := project(t, tt.files).Path
			got, err := detectMain(dir)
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
	} {
		dir := project(t, tt.files).Path
		switch got, err := detectManifests(dir); {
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
	} {
		var want []Generator
		if tt.run != "" {
			want = []Generator{{Watch: strings.Fields(tt.watch), Markers: true, Run: strings.Fields(tt.run)}}
		}
		same(t, detectGenerator(project(t, tt.files).Path), want)
	}
}

const (
	scenarioFile = "package e2e_test\nimport \"" + scenarioLibrary + "\"\n"
	ginkgoFile   = "//go:build e2e\n\npackage e2e\nimport \"github.com/onsi/ginkgo/v2\"\n"
)

func TestDetectScenarios(t *testing.T) {
	for _, tt := range []struct {
		files tree
		want  []Scenarios
	}{
		{tree{"test/e2e/a_test.go": scenarioFile, "test/e2e/util/u.go": "package util"}, []Scenarios{{Go: "./test/e2e/..."}}},
		{
			tree{"test/e2e/a_test.go": "//go:build e2e && !short && (linux || darwin)\n\n" + scenarioFile, "test/e2e/b/b_test.go": "//go:build slow || all\n\n" + scenarioFile},
			[]Scenarios{{Go: "./test/e2e/...", Tags: []string{"e2e", "slow"}}},
		},
		{tree{"test/e2e/a_test.go": ginkgoFile, "test/e2e/ours/a_test.go": scenarioFile}, []Scenarios{{Go: "./test/e2e/ours"}}},
		{tree{"test/e2e/a_test.go": ginkgoFile}, nil},
		{
			tree{
				"test/e2e/ours/a_test.go": "package a\nimport \"example.com/op/test/outer\"", "test/e2e/other/a_test.go": "package a\nimport \"example.com/op/test/cycle\"",
				"test/e2e/a_test.go": ginkgoFile + "import \"example.com/op/test/outer\"", "test/cycle/a.go": "package a\nimport \"example.com/op/test/cycle\"",
				"test/outer/a.go": "package a\nimport \"example.com/op/test/inner\"", "test/inner/a.go": scenarioFile,
			},
			[]Scenarios{{Go: "./test/e2e/ours"}},
		},
		{tree{"test/e2e/a_test.go": "//go:build e2e\n\n" + scenarioFile, "test/e2e/suite_test.go": ginkgoFile}, nil},
		{tree{"test/e2e/a_test.go": "//go:build ignore\n\n" + scenarioFile}, nil},
	} {
		same(t, detectScenarios(project(t, tt.files).Path), tt.want)
	}
}

func TestInit(t *testing.T) {
	for name, files := range map[string]tree{
		"kubebuilder": scaffold(tree{"test/e2e/a_test.go": "//go:build e2e\n\n" + scenarioFile}),
		"plain":       {"cmd/my op: #1/m.go": mainFile, "deploy/a.yaml": ""},
		"chart":       {"main.go": mainFile, "charts/my op/Chart.yaml": ""},
		"local file":  {"op/main.go": mainFile, LocalFileName: "dir: op\nmanifests: [{files: mine}]\ncluster: {name: mine}"},
	} {
		t.Run(name, func(t *testing.T) {
			root := project(t, files)
			before := load(t, root)
			path, err := Init(root)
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
			_, err = Init(root)
			wantError(t, err, "already exists")
		})
	}
}
