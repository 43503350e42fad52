package test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// newWordProject is a plain project whose operator logs the constant word.
func newWordProject(t testing.TB) *project {
	t.Helper()
	p := newPlainProject(t)
	p.edit("main.go", `"one", generated`, "word")
	p.write("word.go", "package main\n\nconst word = \"first\"\n")
	return p
}

func TestGoSettingsAreFollowed(t *testing.T) {
	t.Parallel()
	p := newWordProject(t)
	p.write("goenv", p.exec("cat", strings.TrimSpace(p.sh("go", "env", "GOENV"))).stdout)
	p.env = append(p.env, "GOENV="+p.path("goenv"), "GOFLAGS=")
	p.write(config.FileName, "build: {tags: [other]}\n")
	p.edit("word.go", "^", "//go:build !extra\n\n")
	p.write("extra.go", "//go:build extra\n\npackage main\n\nimport \"example.com/plain/extra\"\n\nconst word = extra.Word\n")
	p.write("extra/extra.go", "package extra\n\nconst Word = \"tagged\"\n")
	p.devloop("up", "--detach", "--cluster", "embedded")

	p.sh("go", "env", "-w", "GOFLAGS=-tags=extra")
	p.awaitLog("workers: tagged")
	p.edit("extra/extra.go", "tagged", "saved")
	p.awaitLog("workers: saved")

	p.edit("extra/extra.go", "saved", "renamed")
	p.edit("go.mod", "plain", "plain/v2")
	p.edit("extra.go", "plain", "plain/v2")
	p.awaitLog("workers: renamed")
	p.edit("extra/extra.go", "renamed", "again")
	p.awaitLog("workers: again")
}

func TestASaveThatIsUndoneDuringABuildDoesNotRun(t *testing.T) {
	t.Parallel()
	p := newWordProject(t)
	p.write(config.FileName, "build: {shortcuts: false}\n")
	p.write("tools/go", fmt.Sprintf(`#!/bin/sh
[ "$1" = build ] && [ -e undone.txt ] || exec %[1]q "$@"
mv word.go word.txt && mv undone.txt word.go && %[1]q "$@" && mv word.txt word.go
`, strings.TrimSpace(p.sh("sh", "-c", "command -v go"))))
	must(t, os.Chmod(p.path("tools/go"), 0o755))
	p.env = append(p.env, "PATH="+p.path("tools")+":"+os.Getenv("PATH"))
	p.devloop("up", "--detach", "--cluster", "embedded")
	want := p.status().Operator.Build

	// A paused loop does not cancel the build at the save.
	must(t, p.loop().Pause(t.Context(), true))
	p.write("undone.txt", "package main\n\nconst word = \"undone\"\n")
	p.devloop("reload")
	contains(t, p.read("word.go"), "first")
	if _, err := os.Stat(p.path("undone.txt")); err == nil {
		t.Fatal("the reload did not build")
	}
	if got := p.status().Operator.Build; got != want {
		t.Errorf("the build %s runs, want %s", got, want)
	}
}

func TestReloadRunsEveryCommand(t *testing.T) {
	t.Parallel()
	p := newWordProject(t)
	p.write("unlisted.txt", "first")
	p.write("object.sh", `echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: $1}, data: {value: $(cat unlisted.txt), random: r$$}}"`)
	p.write(config.FileName, `
generate: [{watch: [object.sh], run: [sh, -c, "sh object.sh generated >deploy/generated.yaml"]}]
dependencies: [{command: [sh, object.sh, dependency]}]
manifests: [{files: deploy}, {command: [sh, object.sh, rendered]}]
`)
	p.devloop("up", "--detach", "--cluster", "embedded")

	p.mustApply("{apiVersion: v1, kind: ConfigMap, metadata: {name: dependency}, data: {value: mine}}")
	p.devloop("reload")
	// Only what is random in its output has changed, so it is not applied again.
	p.wantValue("dependency", "mine")

	p.write("unlisted.txt", "second")
	p.devloop("reload")
	for _, name := range []string{"generated", "dependency", "rendered"} {
		p.wantValue(name, "second")
	}
}

// newGeneratedProject has a detected generator, which copies a type's name into a ConfigMap. The
// ConfigMap is committed with another name. The generator's tool is missing until installTool is called.
func newGeneratedProject(t testing.TB) (p *project, installTool func()) {
	t.Helper()
	p = newWordProject(t)
	p.write("api/api.go", "package api\n\nimport _ \"example.com/plain/shared\"\n")
	p.write("shared/shared.go", "package shared\n\ntype First int\n")
	p.write("deploy/schema.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: schema}, data: {value: Stale}}\n")
	p.write(config.FileName, "manifests: [{files: deploy/operator.yaml}, {files: deploy/schema.yaml}]\n")
	p.write("Makefile", "manifests:\n\tbin/tool >bin.out && mv bin.out deploy/schema.yaml\n")
	p.write(".gitignore", "bin*\n")
	p.sh("git", "init", "--quiet")
	p.commit()
	return p, func() {
		p.write("bin/tool", "#!/bin/sh\n"+`sed -n 's/^type \(.*\) int/{apiVersion: v1, kind: ConfigMap, metadata: {name: schema}, data: {value: \1}}/p' shared/shared.go`)
		must(t, os.Chmod(p.path("bin/tool"), 0o755))
	}
}

func TestDetectedGeneratorLeavesACommitAlone(t *testing.T) {
	t.Parallel()
	p, installTool := newGeneratedProject(t)
	p.devloop("up", "--detach", "--cluster", "embedded")
	p.edit("word.go", "first", "edited")
	contains(t, p.try("reload").String(), "exit 0", "not installed")
	p.awaitLog("workers: edited")

	p.commit()
	installTool()
	p.devloop("down", "--keep-cluster")
	p.devloop("up", "--detach")
	p.devloop("reload")
	p.wantValue("schema", "Stale")
	p.wantChanges("")

	p.roundOf(func() { p.edit("shared/shared.go", "First", "Second") })
	p.wantValue("schema", "Second")

	p.sh("git", "checkout", "--quiet", "deploy")
	contains(t, p.try("reload").String(), "exit 0", "changed tracked files: deploy/schema.yaml")
	p.wantValue("schema", "Second")
}

func TestDetectedGeneratorWritesWhatACommitLacks(t *testing.T) {
	t.Parallel()
	p, installTool := newGeneratedProject(t)
	installTool()
	p.write(config.LocalFileName, "scenarios: [{name: any, command: ['true']}]\n")
	p.sh("git", "rm", "--quiet", "deploy/schema.yaml")
	p.commit()

	contains(t, p.fails(1, "test", "--cluster", "embedded"), "schema.yaml", "`make manifests` did not run")
	p.wantChanges("")
	p.devloop("up", "--detach", "--cluster", "embedded")
	p.wantValue("schema", "First")
}
