package cli

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
)

// withStoppedCluster records an embedded cluster that is not running, and returns a check of
// whether it is still there.
func (p project) withStoppedCluster() (exists func() bool) {
	state := filepath.Join(p.dir, config.StateDirName)
	quoted, err := json.Marshal(state)
	must(p.t, err)
	p.write(".devloop/cluster.json", `{"version": 1, "name": "stopped", "provider": "embedded", "stateDir": `+string(quoted)+`}`)
	p.write(".devloop/embedded/data/objects", "")
	return func() bool {
		_, recorded := cluster.Recorded(state)
		_, err := os.Stat(filepath.Join(state, "embedded/data/objects"))
		return recorded && err == nil
	}
}

func TestDownAsksAboutAClusterThatDoesNotAnswer(t *testing.T) {
	for answer, wantCode := range map[string]int{"\n": 1, "y\n": 0} {
		p := newProject(t)
		exists := p.withStoppedCluster()
		keyboard, terminal, err := pty.Open()
		must(t, err)
		_, err = keyboard.WriteString(answer)
		must(t, err)
		shown := make(chan []byte)
		go func() {
			text, _ := io.ReadAll(keyboard)
			shown <- text
		}()
		// Standard output is redirected, as by `devloop down | tee log`.
		code := Main([]string{"down", "-C", p.dir}, p.env, Streams{In: terminal, Out: io.Discard, Err: terminal})
		must(t, terminal.Close())
		if text := string(<-shown); code != wantCode || exists() != (code != 0) || !strings.Contains(text, "does not answer") {
			t.Errorf("after the answer %q: exit %d, and the cluster exists: %t\n%s", answer, code, exists(), text)
		}
		must(t, keyboard.Close())
	}
}

func TestARefusedCommandLineDeletesNothing(t *testing.T) {
	p := newProject(t)
	exists := p.withStoppedCluster()
	for _, line := range []string{
		"down keep-cluster", "down --keep-clutser", "down --force --keep-cluster", "down --keep-cluster=maybe", "down -C missing", "clean --froce",
	} {
		p.run(2, strings.Fields(line)...)
		if !exists() {
			t.Fatalf("`devloop %s` has deleted the cluster", line)
		}
	}
	p.run(0, "down")
	if exists() {
		t.Error("a script's `devloop down` has left the cluster")
	}
}

func TestDownOfADeletedWorktreeSparesTheProjectAroundIt(t *testing.T) {
	p := newProject(t)
	exists := p.withStoppedCluster()
	worktree := p
	worktree.dir = filepath.Join(p.dir, ".worktrees", "deleted")
	leftOver := worktree.withStoppedCluster()
	worktree.run(0, "down")
	if !exists() || leftOver() {
		t.Errorf("the project's cluster exists: %t; the deleted worktree's: %t", exists(), leftOver())
	}
}
