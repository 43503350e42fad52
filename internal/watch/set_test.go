package watch

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestMembers(t *testing.T) {
	p := newProject(t, nil)
	for _, name := range strings.Fields(`main.go main_test.go api/v1/types.go api/v1/types_test.go api/v1/.#types.go
		bin/tool.go vendor/x/x.go web/node_modules/y.go .git/hook.go .devloop/z.go
		config/a.yaml config/.env config/a.yaml~ config/.a.yaml.swp config/4913 config/#a.yaml# config/a.yaml___jb_tmp___
		config/bin/b.yaml config/.git/HEAD config/.devloop/state`) {
		p.write(name, "")
	}
	tests := []struct {
		name string
		set  Set
		want string
	}{
		{"zero", Set{}, ""},
		{"unset paths", Union(Trees(""), Files(""), Globs(p.dir, "")), ""},
		{"files", Files(p.path("main_test.go"), p.path("missing"), p.path("config")), "main_test.go"},
		{"tree", Trees(p.path("config"), p.path("missing")), "config/.env config/a.yaml config/bin/b.yaml"},
		{"tree that is a file", Trees(p.path("main.go")), "main.go"},
		{"all Go files", Globs(p.dir, "**/*.go"), "api/v1/types.go main.go"},
		{"one level", Globs(p.dir, "./*.go", "*/*/*.yaml"), "main.go"},
		{"named tests", Globs(p.dir, "**/*_test.go"), "api/v1/types_test.go main_test.go"},
		{"named folders", Globs(p.dir, "vendor/**", "**/bin/*.go"), "bin/tool.go vendor/x/x.go"},
		{"alternatives", Globs(p.dir, "{api/{v1,v2},bin}/*.go"), "api/v1/types.go bin/tool.go"},
		{"literals", Globs(p.dir, "api", "main_test.go"), "api/v1/types.go main_test.go"},
		{"outside the folder", Globs(p.path("api"), "../*.go", p.path("config/*.yaml")), "config/a.yaml main.go"},
		{"malformed", Globs(p.dir, "[", "{*.go"), ""},
		{"union", Union(Files(p.path("main.go")), Globs(p.dir, "*.go", "api/**")), "api/v1/types.go main.go"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			project{t, p.dir}.expect(scan(tt.set).Paths(), strings.Fields(tt.want)...)
		})
	}
}

func TestLinksAndSpecialFiles(t *testing.T) {
	p := newProject(t, map[string]string{"data/a": "", "shared/b": "", "outside": ""})
	p.link("data/file", "../outside")
	p.link("data/folder", p.path("shared"))
	p.link("shared/back", "../data")
	p.link("data/broken", "nowhere")
	p.link("data/self", "self")
	p.link("data/up", "..")
	p.link("data/root", "/")
	p.must(syscall.Mkfifo(p.path("data/fifo"), 0o600))
	p.link("alias", "data")

	p.expect(scan(Trees(p.path("alias"))).Paths(), "alias/a", "alias/file", "alias/folder/b")
}

func TestEqualIgnoresOrderAndRepeats(t *testing.T) {
	if !Union(Files("/a", "/b"), Trees("/c")).Equal(Union(Trees("/c/"), Files("/b", "/a", "/b"))) {
		t.Error("the same description in another order is not equal")
	}
	if Files("/a").Equal(Trees("/a")) {
		t.Error("a file equals a tree")
	}
}

func TestLibraryDigestNoticesAnEditOfALibrary(t *testing.T) {
	dir := t.TempDir()
	set, seen := Set{libraryDirs: []string{dir}}, map[string]bool{}
	for _, content := range []string{"package lib", "package lib // edited"} {
		if err := os.WriteFile(filepath.Join(dir, "lib.go"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if first, again := set.LibraryDigest(), set.LibraryDigest(); seen[first] || first != again {
			t.Errorf("with %q the digests are %s and %s, after %v", content, first, again, seen)
		}
		seen[set.LibraryDigest()] = true
	}
}
