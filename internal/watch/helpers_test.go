package watch

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestMain(m *testing.M) {
	// Defaults for the property tests, which the command line overrides.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A project is a temporary folder. Its methods take relative paths.
type project struct {
	t   failer
	dir string
}

func newProject(t *testing.T, files map[string]string) project {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	p := project{t: t, dir: dir}
	p.must(err)
	for name, content := range files {
		p.write(name, content)
	}
	return p
}

func (p project) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("%v", err)
	}
}

func (p project) path(name string) string { return filepath.Join(p.dir, name) }

func (p project) mkdir(name string) {
	p.t.Helper()
	p.must(os.MkdirAll(p.path(name), 0o755))
}

func (p project) write(name, content string) {
	p.t.Helper()
	p.mkdir(filepath.Dir(name))
	p.must(os.WriteFile(p.path(name), []byte(content), 0o644))
}

func (p project) remove(name string) {
	p.t.Helper()
	p.must(os.RemoveAll(p.path(name)))
}

func (p project) rename(from, to string) {
	p.t.Helper()
	p.must(os.Rename(p.path(from), p.path(to)))
}

func (p project) link(name, target string) {
	p.t.Helper()
	p.mkdir(filepath.Dir(name))
	p.must(os.Symlink(target, p.path(name)))
}

// expect compares absolute paths with relative ones.
func (p project) expect(paths []string, want ...string) {
	p.t.Helper()
	var got []string
	for _, path := range paths {
		got = append(got, strings.TrimPrefix(path, p.dir+"/"))
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		p.t.Fatalf("paths (-want +got):\n%s", diff)
	}
}

func scan(set Set) Snapshot { return NewScanner().Scan(set) }
