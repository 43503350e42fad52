package cluster_test

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// project is a checkout whose cluster is deleted when the test ends.
type project struct {
	cluster.Options
	t *testing.T

	mu    sync.Mutex
	steps []string
}

func newProject(t *testing.T, provider config.Provider) *project {
	t.Helper()
	root := config.Root{Path: filepath.Join(t.TempDir(), "my operator: ü"), ID: strings.ToLower(rand.Text()[:8])}
	p := &project{t: t}
	p.Options = cluster.Options{
		Config:     config.Cluster{Provider: provider, Name: root.ClusterName()},
		Checkout:   root.Path,
		CheckoutID: root.ID,
		StateDir:   filepath.Join(root.Path, config.StateDirName),
		CacheDir:   t.TempDir(),
		Env:        os.Environ(),
		Progress: func(step string) {
			p.mu.Lock()
			defer p.mu.Unlock()
			t.Log(step)
			p.steps = append(p.steps, step)
		},
	}
	must(t, os.MkdirAll(p.StateDir, 0o755))
	t.Cleanup(func() {
		if _, err := cluster.Delete(context.Background(), p.Options); err != nil {
			t.Error(err)
		}
	})
	return p
}

// takeProgress returns the progress since the last call.
func (p *project) takeProgress() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := strings.Join(p.steps, "\n")
	p.steps = nil
	return text
}

func (p *project) open() cluster.Cluster {
	p.t.Helper()
	c, err := cluster.Open(p.t.Context(), p.Options)
	must(p.t, err)
	return c
}

func (p *project) ensure() cluster.Cluster {
	p.t.Helper()
	c := p.open()
	must(p.t, c.Ensure(p.t.Context()))
	return c
}

func (p *project) loseState() {
	p.t.Helper()
	testenv.RemoveBusy(p.t, p.StateDir)
	must(p.t, os.Mkdir(p.StateDir, 0o755))
}

func (p *project) damageRecord() {
	p.t.Helper()
	must(p.t, os.WriteFile(filepath.Join(p.StateDir, "cluster.json"), []byte(`{"vers`), 0o600))
}

func (p *project) restConfig() *rest.Config {
	p.t.Helper()
	path := cluster.KubeconfigPath(p.StateDir)
	info, err := os.Stat(path)
	must(p.t, err)
	if info.Mode().Perm() != 0o600 {
		p.t.Errorf("the kubeconfig has mode %v", info.Mode())
	}
	content, err := os.ReadFile(path)
	must(p.t, err)
	cfg, err := clientcmd.RESTConfigFromKubeConfig(content)
	must(p.t, err)
	cfg.QPS = -1
	return cfg
}

func (p *project) client() kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(p.restConfig())
}

func (p *project) wantDeleted(want bool) {
	p.t.Helper()
	o := p.Options
	o.Config = config.Cluster{}
	name, err := cluster.Delete(p.t.Context(), o)
	must(p.t, err)
	if ok := name != ""; ok != want || ok && name != p.Config.Name {
		p.t.Fatalf("Delete = %q; want %v for %s", name, want, p.Config.Name)
	}
	if _, recorded := cluster.Recorded(p.StateDir); recorded {
		p.t.Error("the record is still there")
	}
	if _, err := os.Stat(cluster.KubeconfigPath(p.StateDir)); err == nil {
		p.t.Error("the kubeconfig is still there")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	wantText(t, err.Error(), parts...)
}
