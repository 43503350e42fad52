package watch

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/disk"
)

const appMod = "module example.test/app\n\ngo 1.24\n"

func importing(pkg string, paths ...string) string {
	src := "package " + pkg + "\n"
	for _, path := range paths {
		src += "import _ \"" + path + "\"\n"
	}
	return src
}

func (p project) goInputs(q GoQuery) Set {
	p.t.Helper()
	q.Dir = p.path("app")
	q.Env = slices.Concat(os.Environ(), []string{"GOPROXY=off", "GOFLAGS=", "GOWORK=", "GOENV=" + p.path("goenv")}, q.Env)
	set, err := GoInputs(context.Background(), q)
	p.must(err)
	return set
}

// own returns paths without the files that configure the toolchain.
func (p project) own(paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool {
		return !within(p.dir, path) && slices.Contains([]string{"VERSION", "go.env"}, filepath.Base(path))
	})
}

func TestGoInputs(t *testing.T) {
	const requireLib = appMod + "require example.test/lib v0.0.0\n"
	common := map[string]string{
		"app/go.mod": appMod, "app/README.md": "", "app/unused/u.go": "package unused",
		"lib/go.mod": "module example.test/lib\n", "lib/lib.go": "package lib", "lib/unused/u.go": "package unused",
	}
	workspace := map[string]string{"go.work": "go 1.24\nuse ./app\nuse ./lib\n", "app/main.go": importing("main", "example.test/lib")}
	tests := []struct {
		name  string
		files map[string]string
		query GoQuery
		// later lists files that are created after GoInputs has returned.
		later, want string
	}{{
		name: "import graph",
		files: map[string]string{
			"app/cmd/main.go": importing("main", "errors", "example.test/app/a"), "app/cmd/main_test.go": importing("main", "example.test/app/unused"),
			"app/a/a.go": "package a", "app/a/_old.go": "", "app/a/notes.txt": "",
		},
		query: GoQuery{Package: "./cmd"},
		later: "app/a/new.go app/a/new_test.go app/a/x.s app/a/sub/s.go app/go.sum go.work app/vendor/modules.txt",
		want:  "app/a/a.go app/a/new.go app/a/x.s app/cmd/main.go app/go.mod app/go.sum app/vendor/modules.txt go.work",
	}, {
		name:  "build tags",
		files: map[string]string{"app/main.go": "package main", "app/dev.go": "//go:build dev\n\n" + importing("main", "example.test/app/unused")},
		query: GoQuery{Flags: []string{"-tags=dev"}},
		want:  "app/dev.go app/go.mod app/main.go app/unused/u.go",
	}, {
		name: "tags from go env -w",
		files: map[string]string{"goenv": "GOFLAGS=-tags=dev\n", "app/main.go": "package main",
			"app/dev.go": "//go:build dev\n\n" + importing("main", "example.test/app/unused")},
		want: "app/dev.go app/go.mod app/main.go app/unused/u.go goenv",
	}, {
		name: "an overlay and a profile",
		files: map[string]string{
			"goenv": "GOFLAGS=-overlay=../overlay.json\n", "overlay.json": `{"Replace": {"main.go": "../main.txt"}}`, "cpu.prof": "",
			"app/main.go": "package main", "main.txt": importing("main", "example.test/app/unused"),
		},
		query: GoQuery{Flags: []string{"-pgo", "../cpu.prof"}},
		want:  "app/go.mod app/main.go app/unused/u.go cpu.prof goenv main.txt overlay.json",
	}, {
		name: "another module file",
		files: map[string]string{
			"goenv": "GOFLAGS=-modfile=dev.mod\n", "app/dev.mod": requireLib + "replace example.test/lib => ../lib\n",
			"app/main.go": importing("main", "example.test/lib"),
		},
		later: "app/dev.sum",
		want:  "app/dev.mod app/dev.sum app/go.mod app/main.go goenv lib/go.mod lib/lib.go",
	}, {
		name:  "a package that becomes a module",
		files: map[string]string{"app/main.go": importing("main", "example.test/app/a/b"), "app/a/b/b.go": "package b"},
		later: "app/a/go.mod",
		want:  "app/a/b/b.go app/a/go.mod app/go.mod app/main.go",
	}, {
		name:  "an embedded file that is named like an editor's",
		files: map[string]string{"app/main.go": "package main\nimport \"embed\"\n//go:embed ports\nvar f embed.FS", "app/ports/4913": ""},
		want:  "app/go.mod app/main.go app/ports/4913",
	}, {
		name:  "embedded files",
		files: map[string]string{"app/main.go": "package main\nimport \"embed\"\n//go:embed static all:every t/*.txt\nvar f embed.FS"},
		later: "app/static/d/a app/static/.hidden app/static/_d/a app/every/.hidden app/t/a.txt app/t/a.md",
		want:  "app/every/.hidden app/go.mod app/main.go app/static/d/a app/t/a.txt",
	}, {
		name:  "local replacement",
		files: map[string]string{"app/go.mod": requireLib + "replace example.test/lib => ../lib\n", "app/main.go": importing("main", "example.test/lib")},
		want:  "app/go.mod app/main.go lib/go.mod lib/lib.go",
	}, {
		name:  "workspace",
		files: workspace,
		later: "go.work.sum",
		want:  "app/go.mod app/main.go go.work go.work.sum lib/go.mod lib/lib.go",
	}, {
		name:  "workspace off",
		files: workspace,
		query: GoQuery{Env: []string{"GOWORK=off"}},
		want:  "app/go.mod app/main.go",
	}, {
		name: "vendor",
		files: map[string]string{
			"app/go.mod": requireLib, "app/main.go": importing("main", "example.test/lib"),
			"app/vendor/modules.txt":             "# example.test/lib v0.0.0\n## explicit\nexample.test/lib\n",
			"app/vendor/example.test/lib/lib.go": "package lib",
		},
		want: "app/go.mod app/main.go app/vendor/example.test/lib/lib.go app/vendor/modules.txt",
	}, {
		name: "tests",
		files: map[string]string{
			"app/e2e/a_test.go": importing("e2e_test", "example.test/app/a"),
			"app/a/a.go":        "package a", "app/a/a_test.go": importing("a", "example.test/app/unused"),
		},
		query: GoQuery{Package: "./e2e/...", Tests: true},
		later: "app/e2e/new/b_test.go app/e2e/testdata/c.go",
		want:  "app/a/a.go app/e2e/a_test.go app/e2e/new/b_test.go app/go.mod",
	}, {
		name:  "syntax error",
		files: map[string]string{"app/main.go": importing("main", "example.test/app/a") + "func {", "app/a/a.go": "pack"},
		want:  "app/a/a.go app/go.mod app/main.go",
	}, {
		name:  "missing package",
		files: map[string]string{"app/main.go": importing("main", "example.test/app/x/y")},
		later: "app/x/y/y.go",
		want:  "app/go.mod app/main.go app/x/y/y.go",
	}, {
		name:  "missing main package",
		query: GoQuery{Package: "./cmd/op"},
		later: "app/cmd/op/main.go",
		want:  "app/cmd/op/main.go app/go.mod",
	}, {
		name:  "missing main package by import path",
		query: GoQuery{Package: "example.test/app/cmd"},
		later: "app/cmd/main.go",
		want:  "app/cmd/main.go app/go.mod",
	}, {
		name:  "missing replacement",
		files: map[string]string{"app/go.mod": requireLib + "replace example.test/lib => ../gone\n", "app/main.go": importing("main", "example.test/lib")},
		later: "gone/go.mod gone/lib.go",
		want:  "app/go.mod app/main.go gone/go.mod gone/lib.go",
	}, {
		name:  "broken go.mod",
		files: map[string]string{"app/go.mod": "<<<<<<< HEAD", "app/main.go": "package main"},
		want:  "app/go.mod app/main.go app/unused/u.go",
	}}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			files := maps.Clone(common)
			maps.Copy(files, tt.files)
			p := newProject(t, files)
			set := p.goInputs(tt.query)
			for _, name := range strings.Fields(tt.later) {
				p.write(name, "")
			}
			p.expect(p.own(scan(set).Paths()), strings.Fields(tt.want)...)
		})
	}
}

func TestGoInputsLeavesOutTheModuleCache(t *testing.T) {
	set, err := GoInputs(t.Context(), GoQuery{Dir: "."})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range scan(set).Paths() {
		if strings.HasSuffix(path, ".go") && !within(disk.Absolute(".."), path) {
			t.Errorf("%s is an input, but is not in this module", path)
		}
	}
	if !slices.Contains(scan(set).Paths(), disk.Absolute("goinputs.go")) {
		t.Error("goinputs.go is not an input")
	}
}

func TestGoInputsOfAMissingFolder(t *testing.T) {
	p := newProject(t, nil)
	set := p.goInputs(GoQuery{})
	p.write("app/go.mod", appMod)
	p.write("app/main.go", "package main")
	p.expect(p.own(scan(set).Paths()), "app/go.mod", "app/main.go")
}

func TestGoInputsErrors(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := GoInputs(ctx, GoQuery{Dir: t.TempDir()}); !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context: %v", err)
	}
	t.Setenv("PATH", t.TempDir())
	if _, err := GoInputs(t.Context(), GoQuery{Dir: t.TempDir()}); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("with no go command: %v", err)
	}
}
