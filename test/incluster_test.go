package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
)

// TestTheHostIsThePod runs an operator that knows only a pod's paths, with and without user namespaces.
func TestTheHostIsThePod(t *testing.T) {
	t.Parallel()
	const colourFile = "/etc/devloop-incluster/colour"
	p := newProject(t)
	p.write("go.mod", "module example.com/incluster\n\ngo 1.24\n")
	p.install("incluster/main.go.txt", "main.go")
	p.install("incluster/operator.yaml", "deploy/operator.yaml")
	p.moveDebugPorts()
	paint := func(p *project, colour string) {
		patch := fmt.Appendf(nil, `{"data": {"colour": %q}}`, colour)
		_, err := p.kube().CoreV1().ConfigMaps("inside").Patch(p.t.Context(), "settings", types.MergePatchType, patch, metav1.PatchOptions{})
		must(p.t, err)
	}

	up := []string{devloopPath(), "up", "--detach", "--cluster", "embedded"}
	unshare := []string{"unshare", "--user", "--map-current-user", "--keep-caps", "--mount"}
	allowed := p.exec("sh", "-c", strings.Join(unshare, " ")+" true").code == 0

	t.Run("with namespaces", func(t *testing.T) {
		if !allowed {
			t.Skip("this system refuses user namespaces")
		}
		p := p.in(t)
		defer p.devloop("down", "--keep-cluster")
		p.devloop(up[1:]...)
		p.awaitLog("devloop-tap answers 200 in inside; for vault: true")
		p.awaitLog("it is called incluster-host and incluster-host")
		p.awaitLog(" " + colourFile + " is red")
		if _, err := os.Lstat(colourFile); err == nil {
			t.Errorf("%s is there for other processes too", colourFile)
		}

		p.devloop("mode", "debug")
		editor, line := debugtest.DAP(t, p.status().Debug.Address), p.lineOf("main.go", "// The breakpoint.")
		editor.Break(p.path("main.go"), line)
		editor.Continue()
		paint(p, "blue")
		if stop := editor.WaitStopped(); stop.File != p.path("main.go") || stop.Line != line || editor.Local("colour") != "blue" {
			t.Errorf("stopped at %+v; want line %d, with the new colour", stop, line)
		}
		editor.Detach()
	})

	t.Run("without namespaces", func(t *testing.T) {
		p, command := p.in(t), up
		if allowed {
			// The limit belongs to the new namespace, so only this loop is refused further ones.
			command = slices.Concat(unshare, []string{"sh", "-c", `echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"`, "sh"}, up)
		}
		root := p.path(".devloop/host/root")
		contains(t, p.exec(command[0], command[1:]...).String(), "exit 1", "is at "+root+"/var/run/secrets/kubernetes.io/serviceaccount/ca.crt", "operator.host")

		p.write(config.FileName, "operator: {host: {env: {REWRITTEN: 'yes'}}}\n")
		p.sh(command[0], command[1:]...)
		paint(p, "green")
		p.awaitLog(root + colourFile + " is green")
	})
}
