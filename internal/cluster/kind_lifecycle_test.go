package cluster_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kind/pkg/apis/config/defaults"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const kindHeader = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n"

func TestKindLifecycle(t *testing.T) {
	testenv.RequireKind(t)
	ctx := t.Context()
	p := newProject(t, config.ProviderAuto)
	p.Config.Image = testenv.NodeImage()
	p.Config.KindConfig = filepath.Join(p.Checkout, "kind.yaml")
	must(t, os.WriteFile(p.Config.KindConfig, []byte(kindHeader+"nodes: [{role: control-plane}, {role: worker}]\n"), 0o644))
	nodes := []string{p.Config.Name + "-control-plane", p.Config.Name + "-worker"}
	c := p.open()
	program := buildSleeper(t, c.Info().Arch)
	guardUserKubeconfig(t, p, c.Info().Engine)

	t.Log("an interrupted creation is repaired, and a cancelled one is waited for")
	must(t, cluster.LeaveUnfinished(c, t.TempDir()))
	cancelled, cancel := context.WithCancel(ctx)
	defer cancel()
	impatient, returned := p.Options, make(chan struct{})
	impatient.Progress = func(step string) {
		p.Progress(step)
		if strings.HasPrefix(step, "preparing nodes") {
			// This blocks kind's Create, so Ensure has to return while Create is still running.
			cancel()
			<-returned
		}
	}
	first, err := cluster.Open(ctx, impatient)
	must(t, err)
	err = first.Ensure(cancelled)
	close(returned)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("Ensure = %v, want it cancelled", err)
	}
	wantText(t, p.takeProgress(), "was interrupted", "creating the kind cluster")
	c = p.ensure()
	if progress := p.takeProgress(); strings.Contains(progress, "creating") {
		t.Errorf("the cluster was created twice:\n%s", progress)
	}
	if info, _ := cluster.Recorded(p.StateDir); info != c.Info() || info.Provider != config.ProviderKind {
		t.Errorf("recorded %+v, want %+v", info, c.Info())
	}
	kept := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}
	_, err = p.client().CoreV1().ConfigMaps("default").Create(ctx, kept, metav1.CreateOptions{})
	must(t, err)

	t.Log("a running cluster is reused")
	c = p.ensure()
	if progress := p.takeProgress(); strings.Contains(progress, "kind cluster") {
		t.Errorf("reuse did some work:\n%s", progress)
	}

	testImages(t, p, c, nodes, program)
	testPreload(t, p, c, nodes[1], program)

	t.Log("another checkout is refused, and deletes nothing")
	other := newProject(t, config.ProviderKind)
	other.Config.Name = p.Config.Name
	wantError(t, other.open().Ensure(ctx), "belongs to the checkout "+p.Checkout)
	other.wantDeleted(false)

	t.Log("a damaged record does not let another name leave the cluster behind")
	p.damageRecord()
	renamed := p.Options
	renamed.Config.Name = "renamed"
	_, err = cluster.Open(ctx, renamed)
	wantError(t, err, p.Config.Name, "devloop down")

	t.Log("stopped nodes start again with their objects, even with the state lost and the config changed")
	// The nodes get no time to shut down, but what they wrote is in the host's cache.
	_, err = cluster.RunEngine(c, append([]string{"stop", "-t", "0"}, nodes...)...)
	must(t, err)
	p.loseState()
	must(t, os.WriteFile(p.Config.KindConfig, []byte(kindHeader), 0o644))
	c = p.ensure()
	wantText(t, p.takeProgress(), "starting the kind cluster", "kind config has changed")
	_, err = p.client().CoreV1().ConfigMaps("default").Get(ctx, kept.Name, metav1.GetOptions{})
	must(t, err)
	runPod(t, p, "after-restart", nodes[1], stableTag)

	t.Log("deleted nodes are created again")
	_, err = cluster.RunEngine(c, append([]string{"rm", "-f", "-v"}, nodes...)...)
	must(t, err)
	must(t, c.Ensure(ctx))
	wantText(t, p.takeProgress(), "creating the kind cluster")
	runLoad(t, c, program, "again", stableTag)

	t.Log("the cluster is deleted, even with the state folder gone")
	must(t, os.RemoveAll(p.StateDir))
	p.wantDeleted(true)
	left, err := cluster.RunEngine(c, "ps", "--all", "--quiet", "--filter", "label=io.x-k8s.kind.cluster="+p.Config.Name)
	if err != nil || left != "" {
		t.Errorf("left behind: %q, %v", left, err)
	}
	p.wantDeleted(false)
}

func TestKindLeavesAHandMadeClusterAlone(t *testing.T) {
	testenv.RequireKind(t)
	p := newProject(t, config.ProviderKind)
	c := p.open()
	name := p.Config.Name + "-control-plane"
	_, err := cluster.RunEngine(c, "create", "--name", name, "--label", "io.x-k8s.kind.cluster="+p.Config.Name,
		"--label", "io.x-k8s.kind.role=control-plane", cmp.Or(testenv.NodeImage(), defaults.Image))
	must(t, err)
	wantError(t, c.Ensure(t.Context()), "devloop did not make")
	p.wantDeleted(false)
	// This fails if the container is gone.
	_, err = cluster.RunEngine(c, "rm", "-v", name)
	must(t, err)
}

func TestKindFailedCreationShowsTheCauseAndLeavesNothing(t *testing.T) {
	testenv.RequireKind(t)
	p := newProject(t, config.ProviderKind)
	p.Config.Image = testenv.NodeImage()
	p.Config.KindConfig = filepath.Join(p.Checkout, "kind.yaml")
	must(t, os.WriteFile(p.Config.KindConfig, []byte(kindHeader+"networking: {podSubnet: nonsense}\n"), 0o644))
	wantError(t, p.open().Ensure(t.Context()), p.Config.KindConfig, "nonsense")
	if info, ok := cluster.Recorded(p.StateDir); ok {
		t.Errorf("recorded %+v", info)
	}
}

// guardUserKubeconfig puts text that cannot be parsed where the user's kubeconfig would be: kind
// fails if it reads that, and the test fails if it changes.
func guardUserKubeconfig(t *testing.T, p *project, engine string) {
	t.Helper()
	const sentinel = "{ not a kubeconfig"
	home := t.TempDir()
	path := filepath.Join(home, ".kube", "config")
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(sentinel), 0o600))
	t.Setenv("KUBECONFIG", path)
	if engine == "docker" {
		// The other engines keep their containers under HOME.
		t.Setenv("DOCKER_CONFIG", cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(os.Getenv("HOME"), ".docker")))
		t.Setenv("HOME", home)
	}
	p.Env = os.Environ()
	t.Cleanup(func() {
		content, _ := os.ReadFile(path)
		beside, _ := os.ReadDir(filepath.Dir(path))
		if string(content) != sentinel || len(beside) != 1 {
			t.Errorf("the user's kubeconfig was touched: %q, in %v", content, beside)
		}
	})
}

func buildSleeper(t *testing.T, arch string) []byte {
	t.Helper()
	dir := t.TempDir()
	source := "package main\n\nimport \"time\"\n\nfunc main() { time.Sleep(time.Hour) }\n"
	must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o644))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", filepath.Join(dir, "sleeper"), filepath.Join(dir, "main.go"))
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	program, err := os.ReadFile(filepath.Join(dir, "sleeper"))
	must(t, err)
	return program
}

func runPod(t *testing.T, p *project, name, node, image string) {
	t.Helper()
	pods := p.client().CoreV1().Pods("default")
	_, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: image, ImagePullPolicy: corev1.PullNever}}},
	}, metav1.CreateOptions{})
	must(t, err)
	testenv.Eventually(t, "the pod "+name+" to run", func() error {
		pod, err := pods.Get(t.Context(), name, metav1.GetOptions{})
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			err = fmt.Errorf("its status is %v", pod.Status.String())
		}
		return err
	})
}
