package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("the error is %v; want one with %q", err, part)
	}
}

func fixture(t *testing.T) string {
	t.Helper()
	dir, err := filepath.Abs("testdata/project")
	must(t, err)
	return dir
}

func TestFind(t *testing.T) {
	project := &config.Project{Dir: fixture(t), Scenarios: []config.Scenarios{
		{Go: "./twin", Tags: []string{"extra"}, Labels: []string{"slow"}},
		{Name: "smoke", Command: []string{"false"}},
		{Go: "./..."},
	}}
	all, err := Find(t.Context(), project, os.Environ())
	must(t, err)
	var got []string
	for _, s := range all {
		got = append(got, fmt.Sprint(s.Name, " ", s.ID, " ", s.Kind, " ", s.Labels))
	}
	want := []string{
		"tagged twin:TestTagged go [slow]", "twin:pass twin:TestPass go [backup slow]", "smoke smoke command []",
		"suite:pass suite:TestPass go []", "waits suite:TestWaits go []", "table suite:TestTable go []", "panic suite:TestPanic go []",
		"stray suite:TestStray go []", "exit suite:TestExit go []", "last suite:TestLast go []", "wrapped wrapped:TestWrapped library []",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	project.Scenarios = []config.Scenarios{{Go: "./twin"}}
	if all, err := Find(t.Context(), project, os.Environ()); err != nil || len(all) != 1 || all[0].Name != "pass" {
		t.Errorf("without the tag it finds %+v, %v", all, err)
	}
}

func TestFindHidesNoTests(t *testing.T) {
	for _, c := range []struct{ pattern, source, want string }{
		{".", "package p\nfunc TestA(t *testing.T) {\n", "p_test.go:2"},
		{".", "//go:build e2e\n\npackage p\n", "check `go` and `tags`"},
		{"./...", "//go:build e2e\n\npackage p\n", "check `go` and `tags`"},
	} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module p\n"), 0o600))
		must(t, os.WriteFile(filepath.Join(dir, "p_test.go"), []byte(c.source), 0o600))
		_, err := Find(t.Context(), &config.Project{Dir: dir, Scenarios: []config.Scenarios{{Go: c.pattern}}}, os.Environ())
		wantError(t, err, c.want)
	}
}

func TestTagsAreAdded(t *testing.T) {
	for _, c := range []struct{ flags, goflags, want string }{
		{"", "", "-tags=e2e"},
		{"", "-mod=mod -tags=a,b", "-tags=a,b,e2e"},
		{"-tags netgo", "-tags=a", "-tags=netgo,e2e"},
	} {
		if got := withTags(strings.Fields(c.flags), []string{"e2e"}, []string{"GOFLAGS=" + c.goflags}); got[len(got)-1] != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
