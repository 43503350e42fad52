package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	scenarioFile = "package e2e_test\nimport \"" + scenarioLibrary + "\"\n"
	ginkgoFile   = "//go:build e2e\n\npackage e2e\nimport \"github.com/onsi/ginkgo/v2\"\n"
	plainFile    = "package a\n"
	envtestFile  = "package a\nimport \"" + envtest + "\"\nvar env = &envtest.Environment{}\n"
)

func tagged(constraint, file string) string { return "//go:build " + constraint + "\n\n" + file }

func importing(folder string) string { return "package a\nimport \"example.com/op/" + folder + "\"\n" }

var e2eTags = []string{"e2e"}

func TestDetectLibrarySuites(t *testing.T) {
	for _, tt := range []struct {
		files tree
		want  []Scenarios
	}{
		{tree{"test/e2e/a_test.go": scenarioFile, "test/e2e/util/u.go": "package util"}, []Scenarios{{Go: "./test/e2e/..."}}},
		{
			tree{"test/e2e/a_test.go": "//go:build e2e && !short && (linux || darwin)\n\n" + scenarioFile, "test/e2e/b/b_test.go": "//go:build slow || all\n\n" + scenarioFile},
			[]Scenarios{{Go: "./test/e2e/...", Tags: []string{"e2e", "slow"}}},
		},
		{tree{"test/e2e/a_test.go": ginkgoFile, "test/e2e/ours/a_test.go": scenarioFile}, []Scenarios{{Go: "./test/e2e", Tags: e2eTags}, {Go: "./test/e2e/ours"}}},
		{
			tree{
				"test/e2e/ours/a_test.go": "package a\nimport \"example.com/op/test/outer\"", "test/e2e/other/a_test.go": "package a\nimport \"example.com/op/test/cycle\"",
				"test/e2e/a_test.go": ginkgoFile + "import \"example.com/op/test/outer\"", "test/cycle/a.go": "package a\nimport \"example.com/op/test/cycle\"",
				"test/outer/a.go": "package a\nimport \"example.com/op/test/inner\"", "test/inner/a.go": scenarioFile,
			},
			[]Scenarios{{Go: "./test/e2e", Tags: e2eTags}, {Go: "./test/e2e/other"}, {Go: "./test/e2e/ours"}},
		},
		{tree{"test/e2e/a_test.go": "//go:build e2e\n\n" + scenarioFile, "test/e2e/suite_test.go": ginkgoFile}, []Scenarios{{Go: "./test/e2e/...", Tags: e2eTags}}},
		{tree{"test/e2e/helpers/a_test.go": scenarioFile, "test/e2e/helpers/b_test.go": envtestFile}, []Scenarios{{Go: "./test/e2e/..."}}},
		{tree{"test/e2e/a_test.go": "//go:build ignore\n\n" + scenarioFile}, nil},
	} {
		same(t, detectScenarios(project(t, tt.files).Path), tt.want)
	}
}

// summary returns the kind, the relative target and the tags of each entry.
func summary(dir string, entries []Scenarios) string {
	var lines []string
	for _, s := range entries {
		kind, target := s.Suite()
		if !kind.IsGo() {
			target = relative(dir, target)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(kind, target, strings.Join(s.Tags, ","))))
	}
	return strings.Join(lines, "; ")
}

func TestDetectSuites(t *testing.T) {
	const test, step = "/chainsaw-test.yaml", "/00-assert.yaml"
	for name, tt := range map[string]struct {
		files tree
		want  string
	}{
		"kubebuilder": {tree{"test/e2e/a_test.go": ginkgoFile, "test/utils/a_test.go": plainFile, "internal/a_test.go": envtestFile}, "go ./test/e2e/... e2e"},
		"places": {tree{
			"e2e/a_test.go": plainFile, "tests/e2e/a/a_test.go": plainFile, "test/e2e-upgrade/a_test.go": plainFile, "test/system/a_test.go": plainFile,
		}, "go ./e2e/...; go ./test/e2e-upgrade/...; go ./test/system/...; go ./tests/e2e/..."},
		"other places": {tree{
			"test/integration/a_test.go": ginkgoFile[len("//go:build e2e"):], "system/a_test.go": plainFile, ".e2e/a_test.go": plainFile, "e2e.md": "",
			"test/e2e/bin/a_test.go": plainFile, "test/e2e/vendor/a" + test: "", "test/testdata/a" + step: "", "docs/a" + test: "",
		}, ""},
		"by their tag": {tree{
			"tests/a_test.go": ginkgoFile, "tests/scalers/a/a_test.go": ginkgoFile, "tests/scalers/b/a_test.go": ginkgoFile,
			"tests/utils/setup_test.go": ginkgoFile, "tests/unit/a_test.go": plainFile,
		}, "go ./tests e2e; go ./tests/scalers/... e2e"},
		"nested modules": {tree{
			"test/e2e/a_test.go": plainFile, "test/e2e/sub/go.mod": "module example.com/sub", "test/e2e/sub/a/a_test.go": tagged("e2e_test", plainFile),
		}, "go ./test/e2e/...; go ./test/e2e/sub/... e2e_test"},
		"optional tags": {tree{
			"e2e/a_test.go": tagged("e2e && aws", plainFile), "e2e/b_test.go": plainFile, "e2e/c_test.go": "\ufeff//go:build e2e\r\n\r\npackage a",
			"e2e/b/a_test.go": tagged("gke", plainFile), "e2e/b/b_test.go": plainFile, "e2e/c/a_test.go": tagged("integration", plainFile),
		}, "go ./e2e e2e; go ./e2e/b; go ./e2e/c integration"},
		"helpers": {tree{
			"test/e2e/e2e.go": importing("test/e2e/pods"), "test/e2e/a_test.go": plainFile, "test/e2e/upgrade/a_test.go": importing("test/e2e"),
			"test/e2e/pods/a.go": plainFile, "test/e2e/pods/a_test.go": plainFile, "test/e2e/utils/logs/a_test.go": plainFile,
		}, "go ./test/e2e; go ./test/e2e/upgrade"},
		"envtest": {tree{
			"e2e/a/a_test.go": envtestFile, "e2e/b/a_test.go": importing("internal/env"), "internal/env/a.go": envtestFile,
			"e2e/c/a_test.go": envtestFile + "func init() { env.UseExistingCluster = &yes }",
		}, "go ./e2e/c"},

		"chainsaw": {tree{
			"tests/e2e/a" + test: "", "tests/e2e/a" + step: "", "tests/e2e/area/b" + test: "", "tests/e2e/e2e-c" + test: "", "tests/e2e-more/a/chainsaw-test.yml": "",
		}, "chainsaw tests/e2e; chainsaw tests/e2e-more"},
		"chainsaw beside Go":    {tree{"test/e2e/a_test.go": plainFile, "test/e2e/chainsaw/area/a" + test: ""}, "go ./test/e2e/...; chainsaw test/e2e/chainsaw"},
		"chainsaw in tests":     {tree{"tests/a" + test: "", "tests/area/b" + test: ""}, "chainsaw tests"},
		"single chainsaw tests": {tree{"test" + test: "", "tests/e2e" + test: ""}, "chainsaw test; chainsaw tests/e2e"},
		"chainsaw's file name":  {tree{chainsawSettings: "\ufeffspec:\r\n  discovery: {testFile: case}", "e2e/a/case.yml": "", "test/a" + test: ""}, "chainsaw e2e"},
		"older file name":       {tree{chainsawSettings: "spec: {testFile: case.yaml}", "e2e/a/case.yaml": ""}, "chainsaw e2e"},
		"chainsaw's steps":      {tree{chainsawSettings: "[", "e2e/a" + step: ""}, "chainsaw e2e"},
		"moved to chainsaw":     {tree{kuttlSettings: "testDirs: [./e2e/]", "e2e/a" + step: "", "e2e/a" + test: ""}, "chainsaw e2e"},
		"both tools": {tree{
			chainsawSettings: "", "testing/chainsaw/a" + test: "", "testing/kuttl/" + kuttlSettings: "testDirs: [e2e]", "testing/kuttl/e2e/a" + step: "",
		}, "chainsaw testing/chainsaw; kuttl testing/kuttl"},

		"kuttl's settings":     {tree{kuttlSettings: "testDirs: [cases, more]", "cases/a/00-a.yaml": "", "more/a" + step: "", "test/common" + step: ""}, "kuttl ."},
		"paths from the top":   {tree{"test/" + kuttlSettings: "testDirs: [test/cases]", "test/cases/a" + step: ""}, "kuttl test"},
		"kuttl's cases":        {tree{kuttlSettings: "testDirs: [absent]", "tests/e2e/a" + step: "", "tests/e2e/a/files" + step: "", "tests/e2e/b/1-errors.yaml": ""}, "kuttl tests/e2e"},
		"numbered Go fixtures": {tree{"test/e2e/data/00-cluster.yaml": ""}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := project(t, tt.files).Path
			same(t, summary(dir, detectScenarios(dir)), tt.want)
		})
	}
}

func TestDetectSuitesBehindALink(t *testing.T) {
	dir := project(t, tree{"qa/e2e/a_test.go": scenarioFile}).Path
	if err := os.Symlink("qa", filepath.Join(dir, "test")); err != nil {
		t.Fatal(err)
	}
	same(t, summary(dir, detectScenarios(dir)), "go ./test/e2e/...")
}

func TestEnvtestSuitesAreFoundOnlyOnRequest(t *testing.T) {
	root := project(t, scaffold(tree{
		"internal/controller/suite_test.go": envtestFile, "internal/unit/a_test.go": plainFile, "bin/a_test.go": envtestFile,
		"test/it/a_test.go": plainFile, "test/it/b_test.go": tagged("integration", importing("test/env")), "test/env/a.go": envtestFile,
		"api/go.mod": "module example.com/api", "api/v1/a_test.go": "package a\nimport \"example.com/api/env\"", "api/env/a.go": envtestFile,
	}))
	const want = "envtest ./api/v1; envtest ./internal/controller; envtest ./test/it integration"
	same(t, summary(root.Path, DetectEnvtest(root.Path)), want)

	text := initialFile(root.Path, root.Path, "", nil, nil)
	write(t, root.Path, tree{FileName: text})
	same(t, load(t, root).Scenarios, nil)

	_, examples, _ := strings.Cut(text, "they are named.")
	write(t, root.Path, tree{FileName: "scenarios:" + strings.ReplaceAll(examples, "\n# ", "\n")})
	same(t, summary(root.Path, load(t, root).Scenarios), want)
}
