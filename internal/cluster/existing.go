package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"runtime"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// existing is somebody's cluster, which devloop neither creates nor deletes.
type existing struct {
	o    Options
	info Info
	use  use
	// notice is for the first Ensure to give.
	notice string
}

// use records which existing cluster a checkout works in.
type use struct {
	source
	// UID is that of kube-system, which lasts as long as the cluster.
	UID string `json:"uid"`
	// Token is in the checkout's claim.
	Token string `json:"token"`
}

// openExisting takes the checkout's record, which is zero where there is none.
func openExisting(ctx context.Context, o Options, rec record) (Cluster, error) {
	s, err := o.source()
	if err != nil {
		return nil, err
	}
	c, err := s.reconnect(ctx, o, rec.Existing)
	if err != nil {
		return nil, err
	}
	e := &existing{o: o, use: use{source: s, UID: c.uid, Token: cmp.Or(rec.Existing.Token, rand.Text())}, info: existingInfo(o, s)}
	if e.info.Registry = o.Config.Registry; e.info.Registry == "" {
		return e, nil
	}
	nodes, err := c.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, fmt.Errorf("find the architecture of the nodes of %s: %w", s.Context, err)
	}
	e.info.Arch, e.notice = chooseArch(nodes.Items, rec.Arch, runtime.GOARCH)
	// It only serves base images that no registry has.
	e.info.Engine, _ = ProbeEngine(ctx, o.Env)
	return e, nil
}

func existingInfo(o Options, s source) Info {
	return Info{Name: s.Context, Provider: config.ProviderExisting, Arch: runtime.GOARCH, Kubeconfig: KubeconfigPath(o.StateDir)}
}

func (e *existing) Info() Info { return e.info }

func (e *existing) Images() ImageStore {
	if e.info.Registry == "" {
		return nil
	}
	return registryImages{repository: e.info.Registry + "/" + e.o.Config.Name}
}

// Ensure reads the user's kubeconfig again, whose credentials may have been renewed.
func (e *existing) Ensure(ctx context.Context) error {
	if err := os.MkdirAll(e.o.StateDir, 0o700); err != nil {
		return err
	}
	unlock, err := lockState(ctx, e.o)
	if err != nil {
		return err
	}
	defer unlock()
	c, err := e.use.reconnect(ctx, e.o, e.use)
	if err != nil {
		return err
	}
	if err := c.claim(ctx, e.o, e.use.Token); err != nil {
		return err
	}
	if err := writeRecord(e.o.StateDir, record{Info: e.info, Existing: e.use}); err != nil {
		return err
	}
	e.o.progressf(ctx, "using %s", e.use.source)
	if e.notice != "" {
		e.o.progressf(ctx, "%s", e.notice)
		e.notice = ""
	}
	return disk.WritePrivate(e.info.Kubeconfig, c.kubeconfig)
}
