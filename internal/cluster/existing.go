package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// existing is a cluster that the user names by a kubeconfig context. devloop neither creates nor deletes it.
type existing struct {
	o        Options
	info     Info
	recorded existingRecord
	// notice is a message that the first Ensure shows.
	notice string
}

// existingRecord records which existing cluster a checkout works in.
type existingRecord struct {
	source
	// UID identifies the cluster. It is the UID of the namespace kube-system.
	UID string `json:"uid"`
	// Token is a random ID that is also in the checkout's claim, a ConfigMap that says whose the checkout's objects are.
	Token string `json:"token"`
}

// openExisting connects to the configured context. rec is the checkout's record, or zero if there is none.
func openExisting(ctx context.Context, o Options, rec record) (Cluster, error) {
	s, err := o.source()
	if err != nil {
		return nil, err
	}
	c, err := s.reconnect(ctx, o, rec.Existing)
	if err != nil {
		return nil, err
	}
	recorded := existingRecord{source: s, UID: c.uid, Token: cmp.Or(rec.Existing.Token, rand.Text())}
	e := &existing{o: o, recorded: recorded, info: existingInfo(o, s)}
	e.info.Registry = o.Config.Registry
	if e.info.Registry == "" {
		return e, nil
	}
	nodes, err := c.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, fmt.Errorf("find the architecture of the nodes of %s: %w", s.Context, err)
	}
	e.info.Arch, e.notice = chooseArch(nodes.Items, rec.Arch, runtime.GOARCH)
	// The engine is optional here: it only supplies base images that no registry has.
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

// Ensure writes the checkout's claim, its record and devloop's copy of the kubeconfig. It reads the user's kubeconfig
// again, whose credentials may have been renewed.
func (e *existing) Ensure(ctx context.Context) error {
	unlock, err := lockState(ctx, e.o)
	if err != nil {
		return err
	}
	defer unlock()
	c, err := e.recorded.reconnect(ctx, e.o, e.recorded)
	if err != nil {
		return err
	}
	if err := c.claim(ctx, e.o, e.recorded.Token); err != nil {
		return err
	}
	if err := writeRecord(e.o.StateDir, record{Info: e.info, Existing: e.recorded}); err != nil {
		return err
	}
	e.o.progressf(ctx, "using %s", e.recorded.source)
	if e.notice != "" {
		e.o.progressf(ctx, "%s", e.notice)
		e.notice = ""
	}
	return disk.WritePrivate(e.info.Kubeconfig, c.kubeconfig)
}

// chooseArch returns the first preferred architecture that a schedulable node has, or else the most common one.
func chooseArch(nodes []corev1.Node, preferred ...string) (arch, notice string) {
	blocksPods := func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	all, schedulable := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		if info := n.Status.NodeInfo; info.OperatingSystem == "linux" {
			all[info.Architecture]++
			if !n.Spec.Unschedulable && !slices.ContainsFunc(n.Spec.Taints, blocksPods) {
				schedulable[info.Architecture]++
			}
		}
	}
	if len(all) == 0 {
		return "amd64", "the cluster has no Linux node yet, so images are built for amd64"
	} else if len(schedulable) == 0 {
		schedulable = all
	}
	arch = slices.MaxFunc(slices.Sorted(maps.Keys(schedulable)), func(a, b string) int { return cmp.Compare(schedulable[a], schedulable[b]) })
	if i := slices.IndexFunc(preferred, func(a string) bool { return schedulable[a] > 0 }); i >= 0 {
		arch = preferred[i]
	}
	if len(all) > 1 {
		notice = fmt.Sprintf("the nodes have several architectures; images are built for %s, and the operator runs only on nodes of that one", arch)
	}
	return arch, notice
}

// Reopened is a connection to an existing cluster, through which `devloop down` removes the checkout's objects.
type Reopened struct {
	Info
	o    Options
	conn *connection
}

// Reopen connects to the recorded existing cluster or, if the record is lost, to the one that o.Config names. It rewrites
// the private kubeconfig. It returns nil if the checkout does not use an existing cluster.
func Reopen(ctx context.Context, o Options) (*Reopened, error) {
	rec, err := readRecord(o.StateDir)
	var sources []source
	if rec.Provider == config.ProviderExisting {
		sources = append(sources, rec.Existing.source)
	} else if !errors.Is(err, errNoRecord) || newEmbedded(o).exists() {
		// The checkout has a kind or embedded cluster, or a damaged record, which Delete deals with.
		return nil, nil
	}
	// The recorded context may have been renamed.
	if s, err := o.source(); err == nil && o.Config.Provider == config.ProviderExisting && s != rec.Existing.source {
		sources = append(sources, s)
	}
	var first error
	for _, s := range sources {
		c, err := s.reconnect(ctx, o, rec.Existing)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		if err := c.checkClaim(ctx, o, rec.Existing.Token); err != nil {
			return nil, err
		}
		// The folder may have been deleted, and git must not see the credentials.
		if err := disk.MakeIgnored(o.StateDir); err != nil {
			return nil, err
		}
		info := existingInfo(o, s)
		info.Registry = cmp.Or(rec.Registry, o.Config.Registry)
		return &Reopened{Info: info, o: o, conn: c}, disk.WritePrivate(info.Kubeconfig, c.kubeconfig)
	}
	return nil, first
}

// Release deletes the checkout's claim ConfigMap and its record of the cluster.
func (c *Reopened) Release(ctx context.Context) error {
	err := c.conn.ConfigMaps(metav1.NamespaceSystem).Delete(ctx, claimName(c.o), metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return removeRecord(c.o.StateDir)
}
