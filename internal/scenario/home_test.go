package scenario

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

func TestAProcessCannotOpenTheUsersKubeconfig(t *testing.T) {
	own, given := module(t, "notes", "notes "), filepath.Join(module(t, "kubeconfig", "given "), "kubeconfig")
	env := append(os.Environ(), "HOME="+own, "GOPATH=", "GOENV=off", "XDG_CONFIG_HOME="+os.DevNull)
	wantSeen := func(source *config.Scenarios, kubeconfig, want string) {
		t.Helper()
		h, err := newHome(t.Context(), source, env, kubeconfig)
		must(t, err)
		cmd := exec.Command("sh", "-c", `cat ~/notes ~/.kube/config; printf %s "$GOPATH"`)
		cmd.Env = append(env, h.env...)
		seen, err := cmd.Output()
		h.remove()
		if err != nil || string(seen) != want || disk.Exists(h.dir) {
			t.Errorf("with %+v the process sees %q, %v; want %q", h, seen, err, want)
		}
	}
	wantSeen(&config.Scenarios{}, given, "notes ")
	must(t, os.Mkdir(filepath.Join(own, ".kube"), 0o700))
	must(t, os.WriteFile(filepath.Join(own, ".kube", "config"), []byte("own"), 0o600))
	wantSeen(&config.Scenarios{}, given, "notes given "+filepath.Join(own, "go"))
	wantSeen(&config.Scenarios{}, "", "notes "+filepath.Join(own, "go"))
	wantSeen(&config.Scenarios{Env: map[string]string{"HOME": own}}, given, "notes own")
}
