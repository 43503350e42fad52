package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestOperatorOnTheHost checks what the operator sees on this machine, and what becomes of it when
// its surroundings fail.
func TestOperatorOnTheHost(t *testing.T) {
	t.Parallel()
	a := newAnswering(t)
	// Go and devloop keep their caches, although the user's home is another.
	home := t.TempDir()
	cache, err := testenv.ControlPlane()
	must(t, err)
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOENV"} {
		a.env = append(a.env, name+"="+strings.TrimSpace(a.sh("go", "env", name)))
	}
	a.env = append(a.env, "HOME="+home, "DEVLOOP_CACHE_DIR="+cache)
	for _, name := range []string{".kube/config", ".aws/credentials"} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(home, name), []byte("the user's own"), 0o600))
	}
	a.write("settings.txt", "committed")
	a.sh("git", "init", "--quiet")
	a.commit()
	a.write("settings.txt", "edited")
	a.devloop("up", "--detach", "--cluster", "embedded")

	t.Run("its home holds its own kubeconfig, and nothing of the user's", func(t *testing.T) {
		a := a.in(t)
		if got := a.sees("~/.kube/config"); got != a.read(".devloop/host/kubeconfig") {
			t.Errorf("its default kubeconfig is %q", got)
		}
		if got := a.sees("~/.aws/credentials"); got != "" {
			t.Errorf("it reads the cloud credentials %q", got)
		}
	})

	t.Run("a restart gives the pod's grace period", func(t *testing.T) { wantCleanShutdown(a.in(t)) })

	t.Run("another version runs in its own checkout", func(t *testing.T) {
		a := a.in(t)
		scenario := a.holdAlone()
		defer scenario.end()
		for _, c := range []struct{ version, want string }{{"HEAD", "committed"}, {"", "edited"}} {
			scenario.ask(api.PathSwitch, fmt.Sprintf(`{"version": %q}`, c.version))
			if got := a.sees("settings.txt"); got != c.want {
				t.Errorf("the version %q reads %q, want %q", c.version, got, c.want)
			}
		}
	})

	t.Run("a held build outlasts its binary and the kubeconfig", func(t *testing.T) {
		a := a.in(t)
		scenario := a.holdAlone()
		a.say("second")
		last := a.awaitStatus("the save to be seen", func(s api.Status) bool { return s.Operator.Stale && s.Round == nil }).Last.Number
		must(t, errors.Join(os.RemoveAll(a.path(".devloop/bin")), os.Remove(a.path(".devloop/kubeconfig"))))
		a.awaitStatus("the repair", func(s api.Status) bool { return s.Round == nil && s.Last.Number > last })
		scenario.ask(api.PathRestart, "{}")
		a.wantAnswer("first")
		scenario.end()
		a.devloop("up", "--detach")
		a.wantAnswer("second")
	})

	t.Run("a cluster that does not answer delays no build, and the wait shows", func(t *testing.T) {
		a := a.in(t)
		var server int
		_, err := fmt.Sscan(a.read(".devloop/embedded/kube-apiserver.pid"), &server)
		must(t, err)
		must(t, syscall.Kill(server, syscall.SIGSTOP))
		defer func() { _ = syscall.Kill(server, syscall.SIGCONT) }()
		a.say("third")
		a.awaitStatus("a wait for the API server", func(s api.Status) bool {
			built, waiting := false, false
			for i := 0; s.Round != nil && i < len(s.Round.Stages); i++ {
				stage := s.Round.Stages[i]
				built = built || stage.Name == "build" && stage.Ended
				waiting = waiting || !stage.Ended && stage.Detail == "waiting for the API server"
			}
			return built && waiting
		})
		must(t, syscall.Kill(server, syscall.SIGCONT))
		a.devloop("reload")
		a.wantAnswer("third")
	})

	t.Run("the loop and its cluster end with the checkout", func(t *testing.T) {
		a := a.in(t)
		family := a.family(a.status().PID)
		all, _ := a.processes()
		for pid, args := range all {
			if strings.Contains(args, a.path(".devloop/embedded")) {
				family[pid] = args
			}
		}
		contains(t, family.String(), "kube-apiserver", "host/bin/answering")
		testenv.RemoveBusy(t, a.dir)
		a.awaitAllGone(family)
		if _, err := os.Stat(a.dir); err == nil {
			t.Errorf("%s was made again", a.dir)
		}
	})
}
