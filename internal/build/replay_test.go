package build

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/watch"
)

// TestAReplayIsWhatGoBuildMakes edits a program in ways that a recording covers and in ways that it
// does not, and compares every result, byte for byte, with the go command's.
func TestAReplayIsWhatGoBuildMakes(t *testing.T) {
	t.Parallel()
	low := func(body string) map[string]string {
		return map[string]string{"low/low.go": "package low\n\n" + body + "\n"}
	}
	const hidden = "//go:noinline\nfunc Word() string { return %q }"
	const failing = "//go:noinline\nfunc Word() string {\n// gofail: var Here struct{}\nreturn %q\n}"
	tools := t.TempDir()
	const countingGo = "#!/bin/sh\n[ \"$1\" != build ] || echo >>\"$0.builds\"\nexec %q \"$@\"\n"
	write(t, tools, map[string]string{"go": fmt.Sprintf(countingGo, must(exec.LookPath("go"))(t))})
	files := low(fmt.Sprintf(hidden, "a"))
	files["mid/mid.go"] = "package mid\n\nimport \"example.test/op/low\"\n\nfunc Word() string { return low.Word() }\n"
	files["side/side.go"] = "package side\n\nconst Word = \"1\"\n"
	files["cmd/main.go"] = "package main\n\nimport (\n\"example.test/op/mid\"\n\"example.test/op/side\"\n)\n\nfunc main() { println(mid.Word() + side.Word) }\n"
	files[".ko.yaml"] = "defaultLdflags: [-buildid=same]"
	b := project(t, files, "PATH="+tools+":"+os.Getenv("PATH"))
	plain := b.opts
	plain.StateDir = t.TempDir()
	// Fill the build cache first, because a build that compiles the standard library is not recorded.
	compile(t, New(plain))

	goBuilds := func() int {
		builds, _ := os.ReadFile(filepath.Join(tools, "go.builds"))
		return len(builds)
	}
	r := request(t, b)
	scanned := func() Request {
		set := must(watch.GoInputs(t.Context(), watch.GoQuery{Dir: r.Recipe.Dir, Package: r.Recipe.Package, Env: b.GoEnv(r.Recipe, host)}))(t)
		seen := watch.NewScanner().Scan(set)
		unchanged := func() bool { return len(watch.NewScanner().Scan(set).Changed(seen)) == 0 }
		r.Sources, r.Inputs = seen.Paths(), &Inputs{Set: set, Seen: seen, Unchanged: unchanged}
		return r
	}
	embedding := "package side\n\nimport _ \"embed\"\n\n//go:embed word.go\nvar source string\n\nvar Word = source[len(source)-2:]\n"
	for _, step := range []struct {
		what     string
		files    map[string]string
		replayed bool
		want     string
	}{
		{"a first edit", low(fmt.Sprintf(hidden, "b")), false, "b1"},
		{"a function body", low(fmt.Sprintf(hidden, "c")), true, "c1"},
		{"a body that is inlined into a package that was not recorded", low(`func Word() string { return "x" }`), false, "x1"},
		{"an inlined body, once its importers are recorded", low(`func Word() string { return "d" }`), true, "d1"},
		{"a compile error", low(`func Word() string { return 1 }`), false, "low/low.go:3"},
		{"the fix of the compile error", low(`func Word() string { return "e" }`), true, "e1"},
		{"another package", map[string]string{"side/side.go": "package side\n\nconst Word = \"2\"\n"}, false, "e2"},
		{"the other package again", map[string]string{"side/side.go": "package side\n\nconst Word = \"3\"\n"}, true, "e3"},
		{"a new import", low("import \"strings\"\n\nfunc Word() string { return strings.ToLower(\"F\") }"), false, "f3"},
		{"a failpoint", low(fmt.Sprintf(failing, "g")), false, "g3"},
		{"an edit beside the failpoint", low(fmt.Sprintf(failing, "i")), true, "i3"},
		{"a runtime setting", map[string]string{"cmd/main.go": "//go:debug panicnil=1\n\n" + files["cmd/main.go"]}, false, "i3"},
		{"a function beside the setting", map[string]string{"cmd/main.go": "//go:debug panicnil=1\n\n" + files["cmd/main.go"] + "func f() {}\n"}, true, "i3"},
		{"the setting where it has no effect", map[string]string{"cmd/main.go": files["cmd/main.go"] + "\n//go:debug panicnil=1\n"}, false, "i3"},
		{"a flag from go env -w", map[string]string{"goenv": "GOFLAGS=-tags=mine\n"}, false, "i3"},
		{"an embedded Go file", map[string]string{"side/side.go": embedding, "side/word.go": "package side //44"}, false, "i44"},
		{"an edit of the embedded file", map[string]string{"side/word.go": "package side //55"}, false, "i55"},
	} {
		write(t, b.opts.Dir, step.files)
		before := goBuilds()
		got, err := b.Compile(t.Context(), scanned())
		if replayed := goBuilds() == before; replayed != step.replayed {
			t.Fatalf("%s: replayed = %t", step.what, replayed)
		} else if strings.Contains(step.want, ".go") {
			wantError(t, err, step.want)
			continue
		}
		wantOutput(t, must(got, err)(t), step.want)
		// Run the plain build second: it fills the build cache, after which there would be no compile to record.
		r.Inputs = nil
		if want := must(New(plain).Compile(t.Context(), r))(t); got.Sum != want.Sum {
			t.Fatalf("%s: the binary is not the go command's", step.what)
		}
	}

	before := goBuilds()
	b.Close()
	wantNoScratch(t, b)
	wantOutput(t, must(New(b.opts).Compile(t.Context(), scanned()))(t), "i55")
	if goBuilds() != before {
		t.Error("a new Builder built an unchanged program again")
	}
	r.Recipe.Env = []string{"GOFLAGS=-tags=other"}
	must(b.Compile(t.Context(), scanned()))(t)
	if goBuilds() == before {
		t.Error("a change in the environment went unnoticed")
	}
	b.Close()
}
