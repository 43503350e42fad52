package git

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestResolveAndCheckout(t *testing.T) {
	top, cache := t.TempDir(), t.TempDir()
	env := append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull,
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com")
	git := func(args ...string) string {
		t.Helper()
		out, err := Repository{Dir: top, Env: env}.run(t.Context(), args...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	write := func(name, content string) {
		t.Helper()
		_ = os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755)
		if err := os.WriteFile(filepath.Join(top, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	git("init", "--initial-branch", "main")
	write(".gitattributes", "* export-ignore\n")
	for i := range keptCheckouts + 3 {
		git("add", "--all")
		git("commit", "--message", "work")
		git("tag", fmt.Sprint("v", i))
		write("operator/word", fmt.Sprint(i+1))
	}
	git("add", "--all")
	write("operator/word", "unstaged")
	before := git("status", "--porcelain") + git("diff") + git("worktree", "list")

	repository := Repository{Dir: filepath.Join(top, "operator"), Env: env}
	for i := range keptCheckouts + 3 {
		commit, err := repository.Resolve(t.Context(), fmt.Sprint("v", i))
		if err != nil {
			t.Fatal(err)
		}
		root, err := repository.Checkout(t.Context(), commit, cache)
		word, _ := os.ReadFile(filepath.Join(root, "word"))
		if i > 0 && string(word) != fmt.Sprint(i) || i == 0 && !strings.Contains(fmt.Sprint(err), "from before this project") {
			t.Errorf("v%d has the word %q: %v", i, word, err)
		}
	}
	if after := git("status", "--porcelain") + git("diff") + git("worktree", "list"); after != before {
		t.Errorf("the repository went from\n%s\nto\n%s", before, after)
	}
	if kept, _ := os.ReadDir(cache); len(kept) != keptCheckouts {
		t.Errorf("the cache has %d checkouts", len(kept))
	}

	shallow := filepath.Join(t.TempDir(), "shallow")
	git("clone", "--depth", "1", "file://"+top, shallow)
	git("-C", shallow, "checkout", "--detach")
	git("-C", shallow, "branch", "--delete", "main")
	for _, c := range []struct{ dir, ref, want string }{
		{top, "nonesuch", "neither a git ref"}, {top, "--all", "neither a git ref"},
		{shallow, "v1", "shallow clone"}, {shallow, "main", "<nil>"}, {cache, "main", "cannot be looked up"},
	} {
		if _, err := (Repository{Dir: c.dir, Env: env}).Resolve(t.Context(), c.ref); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %s", c.ref, err, c.want)
		}
	}
}
