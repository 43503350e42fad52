package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	kindlog "sigs.k8s.io/kind/pkg/log"
)

func deleteRecordedKind(ctx context.Context, o Options, rec record) (deleted string, err error) {
	if rec.ByHand {
		o.progressf(ctx, "leaving the kind cluster %s in place: it was made by hand", rec.Name)
		return "", nil
	}
	e, err := findEngine(ctx, o.Env, rec.Engine)
	if err != nil {
		return "", stoppedEngineError(o, rec.Name, rec.Engine, err)
	}
	nodes, err := e.nodes(ctx, rec.Name)
	if err != nil || len(nodes) == 0 {
		return "", err
	}
	onlyBalancer := rec.ControlPlane == "" && len(kubernetesNodes(nodes)) == 0
	if !madeFor(o.Checkout, nodes...) && !onlyBalancer {
		o.progressf(ctx, "leaving the kind cluster %s in place: it was not made for this checkout", rec.Name)
		return "", nil
	}
	return deleteKind(ctx, o, e, rec.Name)
}

// deleteUnrecordedKind looks for the checkout's cluster by its owner mount. A stopped engine is an error only if a damaged
// record shows that there was a cluster.
func deleteUnrecordedKind(ctx context.Context, o Options, damaged bool) (deleted string, err error) {
	e, err := findEngine(ctx, o.Env, "")
	switch noAnswer, installed := EngineAbsence(err); {
	case installed && damaged:
		return "", fmt.Errorf("%w\nstart it and try again, or, if it is gone for good, remove %s", err, recordPath(o.StateDir))
	case installed:
		o.progressf(ctx, "not looking for a kind cluster, as %v", err)
		return "", nil
	case noAnswer:
		return "", nil
	case err != nil:
		return "", err
	}
	name, err := e.ownedCluster(ctx, o.Checkout)
	if name == "" {
		return "", err
	}
	return deleteKind(ctx, o, e, name)
}

func deleteKind(ctx context.Context, o Options, e engine, name string) (deleted string, err error) {
	o.progressf(ctx, "deleting the kind cluster %s", name)
	return name, removeKind(e, name)
}

// thawScript unfreezes a node's containers. On cgroup v1, runc freezes a container while it sets it up. If the node is
// killed just then, the frozen process cannot die, and the engine cannot remove the node.
const thawScript = `[ -d /sys/fs/cgroup/freezer ] || exit 0
systemctl stop --no-block kubelet containerd
pkill -KILL 'kubelet|containerd|runc'
find /sys/fs/cgroup/freezer/kubelet* -name freezer.state | while read -r state; do echo THAWED >"$state"; done`

// removeKind deletes a cluster by name. The caller must have checked that the checkout owns it.
func removeKind(e engine, name string) error {
	thawing, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	nodes, _ := e.nodes(thawing, name)
	for _, n := range kubernetesNodes(nodes) {
		// A stopped node fails, and needs no thawing.
		_, _ = e.exec(thawing, n, strings.NewReader(thawScript), "sh")
	}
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
