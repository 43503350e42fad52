package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// loginTimeout leaves a credential plugin the time to ask someone.
const loginTimeout = 2 * time.Minute

// existing is somebody's cluster, which devloop neither creates nor deletes.
type existing struct {
	o    Options
	info Info
	stay stay
	// notice is for the first Ensure to give.
	notice string
}

// stay is the record of a checkout's use of an existing cluster.
type stay struct {
	source
	// UID is that of kube-system, which lasts as long as the cluster.
	UID string `json:"uid"`
	// Token is in the checkout's claim.
	Token string `json:"token"`
}

// visit is a connection to whichever cluster a source leads to at present.
type visit struct {
	*coreclient.CoreV1Client
	source
	kubeconfig []byte
	uid        string
}

func (s source) visit(ctx context.Context) (*visit, error) {
	kubeconfig, err := s.extract()
	if err != nil {
		return nil, err
	}
	client, err := connectWithin(kubeconfig, loginTimeout)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	system, err := client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w\ncheck that the cluster answers, and that you are logged in as one of its administrators", s, err)
	}
	return &visit{CoreV1Client: client, source: s, kubeconfig: kubeconfig, uid: string(system.UID)}, nil
}

// revisit refuses any cluster but that of the stay.
func (s source) revisit(ctx context.Context, o Options, was stay) (*visit, error) {
	v, err := s.visit(ctx)
	switch {
	case err != nil, was.UID == "", v.uid == was.UID:
		return v, err
	case s != was.source:
		return nil, fmt.Errorf("this checkout already uses the cluster of %s; to change to %s, run `devloop down` first", was.source, s)
	}
	return nil, fmt.Errorf("%s now leads to another cluster than the one that devloop has used, and devloop leaves it alone\n"+
		"point the context back and run `devloop down`, or, if that cluster is gone for good, remove %s", s, recordPath(o.StateDir))
}

// openExisting takes the checkout's record, which is zero where there is none.
func openExisting(ctx context.Context, o Options, rec record) (Cluster, error) {
	s, err := o.source()
	if err != nil {
		return nil, err
	}
	v, err := s.revisit(ctx, o, rec.Stay)
	if err != nil {
		return nil, err
	}
	e := &existing{o: o, stay: stay{source: s, UID: v.uid, Token: cmp.Or(rec.Stay.Token, rand.Text())}, info: existingInfo(o, s)}
	if e.info.Registry = o.Config.Registry; e.info.Registry == "" {
		return e, nil
	}
	nodes, err := v.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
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

// chooseArch takes the first of the preferred architectures that a node can run, else the commonest.
func chooseArch(nodes []corev1.Node, preferred ...string) (arch, notice string) {
	repels := func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	all, open := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		if info := n.Status.NodeInfo; info.OperatingSystem == "linux" {
			if all[info.Architecture]++; !n.Spec.Unschedulable && !slices.ContainsFunc(n.Spec.Taints, repels) {
				open[info.Architecture]++
			}
		}
	}
	if len(all) == 0 {
		return "amd64", "the cluster has no Linux node yet, so images are built for amd64"
	} else if len(open) == 0 {
		open = all
	}
	arch = slices.MaxFunc(slices.Sorted(maps.Keys(open)), func(a, b string) int { return cmp.Compare(open[a], open[b]) })
	if i := slices.IndexFunc(preferred, func(a string) bool { return open[a] > 0 }); i >= 0 {
		arch = preferred[i]
	}
	if len(all) > 1 {
		notice = fmt.Sprintf("the nodes have several architectures; images are built for %s, and the operator's pod keeps to those nodes", arch)
	}
	return arch, notice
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
	v, err := e.stay.revisit(ctx, e.o, e.stay)
	if err != nil {
		return err
	}
	if err := v.claim(ctx, e.o, e.stay.Token); err != nil {
		return err
	}
	if err := writeRecord(e.o.StateDir, record{Info: e.info, Stay: e.stay}); err != nil {
		return err
	}
	e.o.progressf(ctx, "using %s", e.stay.source)
	if e.notice != "" {
		e.o.progressf(ctx, "%s", e.notice)
		e.notice = ""
	}
	return disk.WritePrivate(e.info.Kubeconfig, v.kubeconfig)
}

// Visit is a checkout's connection to an existing cluster, for taking its objects out again.
type Visit struct {
	Info
	o Options
	v *visit
}

// Revisit returns the recorded existing cluster or, with the record lost, the one that o.Config
// names, and brings the private kubeconfig up to date. It returns nil for any other cluster.
func Revisit(ctx context.Context, o Options) (*Visit, error) {
	rec, err := readRecord(o.StateDir)
	lost := errors.Is(err, errNoRecord) || errors.Is(err, errDamagedRecord)
	var sources []source
	if rec.Provider == config.ProviderExisting {
		sources = append(sources, rec.Stay.source)
	} else if !lost || newEmbedded(o).present() {
		return nil, nil
	}
	// The recorded context may have been renamed.
	if s, err := o.source(); err == nil && o.Config.Provider == config.ProviderExisting && s != rec.Stay.source {
		sources = append(sources, s)
	}
	var first error
	for _, s := range sources {
		v, err := s.revisit(ctx, o, rec.Stay)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		if err := v.checkClaim(ctx, o, rec.Stay.Token); err != nil {
			return nil, err
		}
		// The folder may have been deleted, and git must not see the credentials.
		if err := disk.MakeIgnored(o.StateDir); err != nil {
			return nil, err
		}
		info := existingInfo(o, s)
		info.Registry = cmp.Or(rec.Registry, o.Config.Registry)
		return &Visit{Info: info, o: o, v: v}, disk.WritePrivate(info.Kubeconfig, v.kubeconfig)
	}
	return nil, first
}

// End gives up the checkout's claim, and forgets the cluster.
func (v *Visit) End(ctx context.Context) error {
	if err := v.v.unclaim(ctx, v.o); err != nil {
		return err
	}
	return forget(v.o.StateDir)
}
