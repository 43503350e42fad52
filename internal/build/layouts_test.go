package build

import (
	"maps"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Each layout goes through the same steps as in the loop: recipe, inputs, failpoints, compile and image.
func TestLayouts(t *testing.T) {
	t.Parallel()
	const (
		tagged   = "//go:build operator\n\n"
		main     = tagged + "package main\n\nimport \"example.test/lib\"\n\nvar version string\n\nfunc main() { println(lib.Word(), version) }\n"
		module   = "module example.test/op\n\ngo 1.24\n"
		requires = module + "\nrequire example.test/lib v1.0.0\n\nreplace example.test/lib => ../lib\n"
		vendored = "# example.test/lib v1.0.0 => ../lib\n## explicit; go 1.24\nexample.test/lib\n# example.test/lib => ../lib\n"
		work     = "go 1.24\n\nuse (\n\t./op\n\t./lib\n)\n"
	)
	// The module is op, below the repository's root. lib is where the build finds its one dependency.
	for name, test := range map[string]struct {
		files map[string]string
		lib   string
	}{
		"replace": {map[string]string{"op/go.mod": requires}, "lib"},
		"vendor":  {map[string]string{"op/go.mod": requires, "op/vendor/modules.txt": vendored}, "op/vendor/example.test/lib"},
		"go.work, with .ko.yaml": {map[string]string{
			"op/go.mod": module, "go.work": work, "op/.ko.yaml": "builds: [{main: ./cmd, ldflags: ['-X main.version=ko']}]"}, "lib"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files := map[string]string{
				"op/cmd/main.go": main, "op/cmd/kodata/a": "data",
				"lib/go.mod": "module example.test/lib\n\ngo 1.24\n", test.lib + "/lib.go": tagged + markedLib,
			}
			maps.Copy(files, test.files)
			root := t.TempDir()
			write(t, root, files)
			o := project(t, nil).opts
			o.Dir = filepath.Join(root, "op")
			b := New(o)

			recipe := must(b.Recipe(t.Context(), "cmd", config.Build{Tags: []string{"operator"}, Ldflags: []string{"-X 'main.version=in dev'"}}))(t)
			query := watch.GoQuery{Dir: recipe.Dir, Package: recipe.Package, Env: b.GoEnv(recipe, node), Flags: recipe.Flags}
			inputs := must(watch.GoInputs(t.Context(), query))(t)
			sources := watch.NewScanner().Scan(inputs).Paths()
			if !slices.Contains(sources, filepath.Join(root, test.lib, "lib.go")) {
				t.Errorf("the dependency is not among the inputs %v", sources)
			}
			wantOutput(t, must(b.Compile(t.Context(), Request{Recipe: recipe, Platform: host, Sources: sources}))(t), "plain in dev")
			binary := must(b.Compile(t.Context(), Request{Recipe: recipe, Platform: node, Sources: sources}))(t)
			if binary.Failpoints["Word"] != "string" {
				t.Errorf("the failpoints are %v", binary.Failpoints)
			}
			image := must(b.Package(t.Context(), ImageRequest{Recipe: recipe, Binary: binary, Repository: "devloop.local/op"}))(t)
			_, packed := unpack(t, image.Archive, image.Ref)
			if len(packed["/ko-app/cmd"].data) == 0 || string(packed["/var/run/ko/a"].data) != "data" {
				t.Error("the image lacks the binary or kodata")
			}
		})
	}
}

func TestMainBehindATagThatIsNotSet(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{"cmd/main.go": "//go:build operator\n\n" + program("one")})
	_, err := b.Compile(t.Context(), request(t, b))
	wantError(t, err, "build constraints exclude", "build: {tags:")
}

func TestDependencyThatNeedsCgo(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{
		"go.mod":      "module example.test/op\n\ngo 1.24\n\nrequire github.com/mattn/go-sqlite3 v1.0.0\n\nreplace github.com/mattn/go-sqlite3 => ./db\n",
		"db/go.mod":   "module github.com/mattn/go-sqlite3\n\ngo 1.24\n",
		"db/c.go":     "package sqlite3\n\n// static int answer() { return 42; }\nimport \"C\"\n\nfunc Answer() int { return int(C.answer()) }\n",
		"db/go.go":    "package sqlite3\n\nfunc Open() {}\n",
		"cmd/main.go": "package main\n\nimport \"github.com/mattn/go-sqlite3\"\n\nfunc main() { sqlite3.Open() }\n",
	})
	if notice := compile(t, b).Notice; notice != "github.com/mattn/go-sqlite3 will fail when it is used: it "+turnOnCgo {
		t.Errorf("the notice is %q", notice)
	}
	write(t, b.opts.Dir, map[string]string{"cmd/main.go": "package main\n\nimport \"github.com/mattn/go-sqlite3\"\n\nfunc main() { println(sqlite3.Answer()) }\n"})
	_, err := b.Compile(t.Context(), request(t, b))
	wantError(t, err, "undefined: sqlite3.Answer", "github.com/mattn/go-sqlite3 needs cgo", "build: {env: {CGO_ENABLED: 1}, base: ")

	if _, err := exec.LookPath("gcc"); err != nil || runtime.GOOS != "linux" {
		t.Skip("the rest needs a C compiler for Linux")
	}
	withCgo := func(ldflags ...string) error {
		recipe := must(b.Recipe(t.Context(), "cmd", config.Build{Env: map[string]string{"CGO_ENABLED": "1"}, Ldflags: ldflags}))(t)
		binary := must(b.Compile(t.Context(), Request{Recipe: recipe, Platform: host}))(t)
		wantOutput(t, binary, "42")
		_, err := b.Package(t.Context(), ImageRequest{Recipe: recipe, Binary: binary, Repository: "devloop.local/op"})
		return err
	}
	wantError(t, withCgo(), "needs a C library (because of github.com/mattn/go-sqlite3)", "build: {base: ", "[-linkmode=external, -extldflags=-static]")
	if err := withCgo("-linkmode=external", "-extldflags=-static"); err != nil {
		t.Errorf("linked statically: %v", err)
	}
}
