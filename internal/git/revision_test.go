package git

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestRevision(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("no git")
	}
	ctx, dir := t.Context(), t.TempDir()
	r := Repository{Dir: dir, Env: []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}}
	write := func(text string) Revision {
		if err := os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return r.Revision(ctx)
	}
	if got := write("committed"); got != (Revision{}) {
		t.Errorf("outside a repository, got %+v", got)
	}
	for _, command := range []string{"init -b main", "add file", "-c user.name=a -c user.email=a@example.com commit -m first"} {
		if _, err := r.run(ctx, strings.Fields(command)...); err != nil {
			t.Fatal(err)
		}
	}
	commit, ok := r.Commit(ctx, "main")
	if one, two := write("one"), write("two"); !ok || !one.Dirty || one.Commit != commit || one == two {
		t.Errorf("at %q, two edits gave %+v and %+v", commit, one, two)
	}
	if got := write("committed"); got != (Revision{Commit: commit}) {
		t.Errorf("with the edit undone, got %+v", got)
	}
}
