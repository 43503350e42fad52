package build

import (
	"context"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

func TestCompileStoresEachBuildAndSkipsAnUnchangedLink(t *testing.T) {
	t.Parallel()
	b := project(t, nil, "GOOS=plan9", "GOARCH=386", "CGO_ENABLED=1")
	first := compile(t, b)

	// If the go command did not link, its last output is still a hard link to the stored binary.
	again := compile(t, New(b.opts))
	last := must(filepath.Glob(b.store.path(lastDir, request(t, b).key())))(t)
	if again.Path != first.Path || len(last) != 1 || !os.SameFile(must(os.Stat(last[0]))(t), must(os.Stat(first.Path))(t)) {
		t.Errorf("an unchanged program was linked again: %+v, then %+v", first, again)
	}

	write(t, b.opts.Dir, map[string]string{"cmd/main.go": program("two")})
	second := compile(t, b)
	wantOutput(t, first, "one")
	wantOutput(t, second, "two")
	if sum := must(fileSum(first.Path))(t); sum != first.Sum || first.Path != b.store.path("bin", sum, "cmd") {
		t.Errorf("%+v has the sum %s", first, sum)
	}
	wantNoScratch(t, b)

	live := must(b.store.newScratchDir())(t)
	defer live.remove()
	write(t, b.store.path(workDir), map[string]string{"killed/out": ""})
	b.Prune([]string{second.Sum})
	for path, want := range map[string]bool{first.Path: false, second.Path: true, live.dir: true, b.store.path(workDir, "killed"): false} {
		if disk.Exists(path) != want {
			t.Errorf("after Prune, %s exists = %t", path, !want)
		}
	}
}

func TestCompileErrors(t *testing.T) {
	t.Parallel()
	const cgoFile = "package native\n\nimport \"C\"\n\nfunc open() {}\n"
	const useNative = "package main\n\nimport _ \"example.test/op/native\"\n\nfunc main() {}\n"
	const broken = "package main\n\nfunc main() { missing() }\n"
	for name, test := range map[string]struct {
		files map[string]string
		want  string
	}{
		"position":                  {map[string]string{"cmd/main.go": broken}, "\ncmd/main.go:3:15: undefined: missing"},
		"position under builds.dir": {map[string]string{"cmd/main.go": broken, ".ko.yaml": "builds: [{dir: cmd}]"}, "\ncmd/main.go:3:15: undefined: missing"},
		"library":                   {map[string]string{"cmd/main.go": "package lib\n"}, "example.test/op/cmd is not a main package"},
		"only cgo":                  {map[string]string{"cmd/main.go": useNative, "native/c.go": cgoFile}, "native/c.go needs cgo"},
		"partly cgo": {
			map[string]string{"cmd/main.go": useNative, "native/c.go": cgoFile, "native/go.go": "package native\n\nvar _ = open\n"},
			"native/c.go needs cgo",
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := project(t, test.files)
			_, err := b.Compile(t.Context(), request(t, b))
			if _, ok := errors.AsType[*Error](err); !ok {
				t.Errorf("got a %T, want an *Error", err)
			}
			wantError(t, err, test.want)
			wantNoScratch(t, b)
		})
	}
}

func TestCancelKillsTheWholeBuild(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{"stall": "#!/bin/sh\nexec sleep 600 >\"$FIFO\"\n"})
	fifo := filepath.Join(b.opts.Dir, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	r := request(t, b)
	r.Recipe.Flags, r.Recipe.Env = []string{"-toolexec=" + filepath.Join(b.opts.Dir, "stall")}, []string{"FIFO=" + fifo}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		_, err := b.Compile(ctx, r)
		result <- err
	}()
	tool := must(os.Open(fifo))(t)
	defer func() { _ = tool.Close() }()
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	// The pipe ends only when the go command's children have died too.
	must(io.ReadAll(tool))(t)
	wantNoScratch(t, b)
}

func TestDebugLeavesOnlyOwnPackagesUnoptimised(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{
		"go.mod":      "module example.test/op\n\ngo 1.24\n\nrequire example.test/lib v0.0.0\n\nreplace example.test/lib => ./lib\n",
		"lib/go.mod":  "module example.test/lib\n\ngo 1.24\n",
		"lib/lib.go":  "package lib\n\nfunc Name() string { return \"lib\" }\n",
		"cmd/main.go": "package main\n\nimport \"example.test/lib\"\n\nfunc main() { println(lib.Name()) }\n",
	})
	r := request(t, b)
	r.Variant.Debug, r.Platform.OS = true, "linux"
	r.Recipe.Flags, r.Recipe.Ldflags = []string{"-trimpath"}, []string{"-s", "-w"}
	file := must(elf.Open(must(b.Compile(t.Context(), r))(t).Path))(t)
	defer func() { _ = file.Close() }()
	data := must(file.DWARF())(t)

	unoptimised := map[string]bool{}
	for units := data.Reader(); ; units.SkipChildren() {
		unit := must(units.Next())(t)
		if unit == nil {
			break
		}
		if producer, _ := unit.Val(dwarf.AttrProducer).(string); strings.Contains(producer, "-N") {
			unoptimised[unit.Val(dwarf.AttrName).(string)] = true
			files := must(data.LineReader(unit))(t).Files()
			if !slices.ContainsFunc(files, func(f *dwarf.LineFile) bool { return f != nil && strings.HasPrefix(f.Name, b.opts.Dir) }) {
				t.Errorf("%s does not record its real source path", unit.Val(dwarf.AttrName))
			}
		}
	}
	if diff := cmp.Diff(map[string]bool{"main": true, "example.test/lib": true}, unoptimised); diff != "" {
		t.Error(diff)
	}
}

func TestDebugFlagsFollowWorkspacesAndKeepNestedDependenciesOptimised(t *testing.T) {
	b := project(t, map[string]string{
		"go.mod":       "module example.test/op\n\nrequire (\n\texample.test/op/api v1.0.0\n\texample.test/far v1.0.0\n)\n",
		"go.work":      "go 1.24\n\nuse (\n\t.\n\t./tools\n)\n",
		"tools/go.mod": "module example.test/tools\n",
	})
	want := []string{"-gcflags=example.test/op/...=-N -l", "-gcflags=example.test/op/api/...=", "-gcflags=example.test/tools/...=-N -l"}
	for goWork, want := range map[string][]string{"": want, "off": want[:2]} {
		b.opts.Env = append(b.opts.Env, "GOWORK="+goWork)
		if diff := cmp.Diff(want, debugGcflags(request(t, b).Recipe.Modules.Ownership())); diff != "" {
			t.Errorf("GOWORK=%s: %s", goWork, diff)
		}
	}
}

func TestProgressCountsPackagesOfLongBuildsOnly(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{
		"a/a.go":      "package a\n",
		"cmd/main.go": "package main\n\nimport _ \"example.test/op/a\"\n\nfunc main() {}\n",
	})
	r := request(t, b)
	plan := child.Group(t.Context(), r.Recipe.Dir, b.GoEnv(r.Recipe, host), "go", "build", "-n", "-o", "out", r.Recipe.Package)
	script := must(plan.CombinedOutput())(t)
	reports := make(chan [2]int, 2)
	p := newProgress(t.Context(), threshold{}, func(done, total int) { reports <- [2]int{done, total} },
		func(context.Context) ([]byte, error) { return script, nil })
	must(io.WriteString(p, "go: downloading example.test/x v1.0.0\nexample.test/op/a\n# a message\n"))(t)
	// The standard library is part of the total only where the build cache lacks it.
	if first, second := <-reports, <-reports; first != [2]int{1, 0} || second[0] != 1 || second[1] < 2 {
		t.Errorf("got the reports %v and %v", first, second)
	}
	if got := p.finish(); got != "# a message" {
		t.Errorf("got the messages %q", got)
	}

	done := 0
	r.Progress = func(n, _ int) { done = n }
	b.longBuild = threshold{packages: 2}
	must(b.Compile(t.Context(), r))(t)
	if done < 2 {
		t.Errorf("%d packages were reported, want at least 2", done)
	}
	write(t, b.opts.Dir, map[string]string{"cmd/main.go": program("two")})
	r.Progress = func(int, int) { t.Error("a build of one package was reported") }
	must(b.Compile(t.Context(), r))(t)
}
