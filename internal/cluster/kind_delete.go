package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	kindlog "sigs.k8s.io/kind/pkg/log"
)

func deleteRecordedKind(ctx context.Context, o Options, rec record) (Info, bool, error) {
	if rec.ByHand {
		o.progressf(ctx, "leaving the kind cluster %s in place: it was made by hand", rec.Name)
		return Info{}, false, nil
	}
	e, err := findEngine(ctx, o.Env, rec.Engine)
	if err != nil {
		return Info{}, false, stoppedEngine(o, rec.Name, rec.Engine, err)
	}
	nodes, err := e.nodes(ctx, rec.Name)
	if err != nil || len(nodes) == 0 {
		return Info{}, false, err
	}
	onlyBalancer := rec.ControlPlane == "" && len(kubernetesNodes(nodes)) == 0
	if !madeFor(o.Checkout, nodes...) && !onlyBalancer {
		o.progressf(ctx, "leaving the kind cluster %s in place: it was not made for this checkout", rec.Name)
		return Info{}, false, nil
	}
	return deleteKind(ctx, o, e, rec.Name)
}

// deleteUnrecordedKind insists on an engine only where a damaged record shows that there was a cluster.
func deleteUnrecordedKind(ctx context.Context, o Options, damaged bool) (Info, bool, error) {
	e, err := findEngine(ctx, o.Env, "")
	var none *noEngineError
	if errors.As(err, &none) {
		if none.installed && damaged {
			return Info{}, false, fmt.Errorf("%w\nstart it and try again, or, if it is gone for good, remove %s", err, recordPath(o.StateDir))
		}
		if none.installed {
			o.progressf(ctx, "not looking for a kind cluster, as %v", err)
		}
		return Info{}, false, nil
	}
	if err != nil {
		return Info{}, false, err
	}
	name, err := e.ownedCluster(ctx, o.Checkout)
	if name == "" {
		return Info{}, false, err
	}
	return deleteKind(ctx, o, e, name)
}

func deleteKind(ctx context.Context, o Options, e engine, name string) (Info, bool, error) {
	o.progressf(ctx, "deleting the kind cluster %s", name)
	if err := removeKind(e, name); err != nil {
		return Info{}, false, err
	}
	return kindInfo(o, e, name), true, nil
}

// thaw is for cgroup v1, on which runc freezes a container while it sets it up. If the node is
// killed just then, the frozen process cannot die, and the engine cannot remove the node.
const thaw = `[ -d /sys/fs/cgroup/freezer ] || exit 0
systemctl stop --no-block kubelet containerd
pkill -KILL 'kubelet|containerd|runc'
find /sys/fs/cgroup/freezer/kubelet* -name freezer.state | while read -r state; do echo THAWED >"$state"; done`

// quiesce makes a cluster's nodes safe to kill. A node that is stopped refuses, and is safe already.
func quiesce(e engine, name string) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	nodes, _ := e.nodes(ctx, name)
	for _, n := range kubernetesNodes(nodes) {
		_, _ = e.exec(ctx, n, strings.NewReader(thaw), "sh")
	}
}

// removeKind deletes by name, so the caller must have checked whose the cluster is.
func removeKind(e engine, name string) error {
	quiesce(e, name)
	// kind edits the user's kubeconfig unless it is given another.
	scratch, err := os.MkdirTemp("", "devloop-kind-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := e.kind(kindlog.NoopLogger{}).Delete(name, filepath.Join(scratch, "kubeconfig")); err != nil {
		return fmt.Errorf("delete the kind cluster %s: %w", name, withOutput(err))
	}
	return nil
}
