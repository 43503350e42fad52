package build

import (
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	markedMain = `package main

import (
	"runtime"

	"example.test/op/lib"
)

// These would clash with a runtime that used plain names.
var http, json, time, os, fmt = 1, 2, 3, 4, 5

const prose = ` + "`\n// gofail: this is no marker\n`" + `

func main() {
	// gofail: Outer:
	for range "a" {
		// gofail: var Skip bool
		// if Skip {
		// 	continue Outer
		// }
		println("not skipped")
	}
	// gofail: var Print struct{}
	_, file, line, _ := runtime.Caller(0)
	println(lib.Word(), file[len(file)-11:], line)
}
`
	markedLib = "package lib\n\nfunc Word() string {\n\t// gofail: var Word string\n\t// return Word\n\treturn \"plain\"\n}\n"
)

func withSources(t *testing.T, b *Builder) Request {
	t.Helper()
	r := request(t, b)
	if err := filepath.WalkDir(b.opts.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			r.Sources = append(r.Sources, path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestFailpoints(t *testing.T) {
	t.Parallel()
	supervisor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = w.Write([]byte(map[string]string{
			"/Skip": `{"kind":"return","bool":true}`, "/Print": `{"kind":"print","int":7}`, "/Word": `{"kind":"return","string":"armed"}`,
		}[req.URL.Path]))
	}))
	t.Cleanup(supervisor.Close)

	const requires = "module example.test/op\n\ngo 1.24\n\nrequire (\n\texample.test/op/lib v1.0.0\n\texample.test/other v1.0.0\n)\n\n" +
		"replace example.test/op/lib => ./elsewhere\n"
	for name, files := range map[string]map[string]string{
		"plain": {"lib/lib.go": markedLib, "lib/lib_plan9.go": markedLib, "lib/tagged.go": "//go:build other\n\n" + markedLib, "lib/lib_test.go": markedLib},
		"go.work": {
			"go.work": "go 1.24\n\nuse (\n\t.\n\t./lib\n)\n", "lib/go.mod": "module example.test/op/lib\n\ngo 1.12\n", "lib/lib.go": markedLib,
		},
		"vendor": {
			"go.mod": requires, "vendor/example.test/op/lib/lib.go": markedLib, "vendor/example.test/other/lib.go": markedLib,
			"vendor/modules.txt": "# example.test/op/lib v1.0.0 => ./elsewhere\n## explicit; go 1.24\nexample.test/op/lib\n" +
				"# example.test/other v1.0.0\n## explicit; go 1.24\nexample.test/other\n# example.test/op/lib => ./elsewhere\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files["cmd/main.go"] = markedMain
			b := project(t, files)
			binary := must(b.Compile(t.Context(), withSources(t, b)))(t)
			if want := map[string]string{"Skip": "bool", "Print": "struct{}", "Word": "string"}; !maps.Equal(binary.Failpoints, want) {
				t.Errorf("the failpoints are %v, want %v", binary.Failpoints, want)
			}
			wantOutput(t, binary, "not skipped\nplain cmd/main.go 26")
			armed := exec.Command(binary.Path)
			armed.Env = []string{wire.EnvFailpoints + "=" + supervisor.URL + "/"}
			if got := string(must(armed.CombinedOutput())(t)); got != "failpoint Print: 7\narmed cmd/main.go 26\n" {
				t.Errorf("armed, it printed %q", got)
			}
			if again := must(b.Compile(t.Context(), withSources(t, b)))(t); again.Sum != binary.Sum {
				t.Error("the same source gave another binary")
			}
			for name, want := range files {
				if string(must(os.ReadFile(filepath.Join(b.opts.Dir, name)))(t)) != want {
					t.Errorf("%s was changed", name)
				}
			}
		})
	}
}

func TestNoMarkerNoOverlay(t *testing.T) {
	t.Parallel()
	b := project(t, nil)
	if looked := must(b.Compile(t.Context(), withSources(t, b)))(t); looked.Sum != compile(t, b).Sum || len(looked.Failpoints) > 0 {
		t.Errorf("the search for markers changed the binary: %+v", looked)
	}
}

func TestBadMarkers(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ body, place, want string }{
		{"// gofail: var A", "cmd/main.go:4: ", "var Name Type"},
		{"// gofail: var A-b int", "cmd/main.go:4: ", "var Name Type"},
		{"// gofail: var A struct{}\n// This is prose.", "cmd/main.go:4: ", "blank line before prose"},
		{"// gofail: var A struct{}\n// return // early", "cmd/main.go:4: ", "end in no comment"},
		{"// gofail: var A struct{}\n// gofail: var B struct{}", "cmd/main.go:5: ", "blank line between"},
		{"// gofail: var A struct{}\n\n// gofail: var A int", "cmd/main.go:6: ", "also at cmd/main.go:4"},
		{"}\n// gofail: var A struct{}\nfunc f() {", "cmd/main.go:5: ", "statements of a function"},
		{"// gofail: var A struct{}\n// missing()", "cmd/main.go:5:", "undefined: missing"},
		{"// gofail: var A struct{}\nif {", "cmd/main.go:5:", "syntax error"},
	} {
		b := project(t, map[string]string{"cmd/main.go": "package main\n\nfunc main() {\n" + test.body + "\n}\n"})
		_, err := b.Compile(t.Context(), withSources(t, b))
		wantError(t, err, test.place, test.want)
		if err != nil && strings.Contains(err.Error(), workDir) {
			t.Errorf("the message names a temporary file: %v", err)
		}
	}
}
