package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	kindcluster "sigs.k8s.io/kind/pkg/cluster"
)

// finishCreation returns the nodes of a cluster whose creation has finished: these, or new ones.
func (k *kindCluster) finishCreation(ctx context.Context, nodes []node) ([]node, origin, error) {
	if len(nodes) > 0 {
		from, finished, err := k.engine.finished(ctx, nodes)
		if err != nil || finished {
			return nodes, from, err
		}
		k.o.progressf(ctx, "the creation of the kind cluster %s was interrupted; removing what it left", k.o.Config.Name)
		if err := removeKind(k.engine, k.o.Config.Name); err != nil {
			return nil, origin{}, err
		}
	}
	nodes, err := k.create(ctx)
	return nodes, k.origin, err
}

func (k *kindCluster) create(ctx context.Context) ([]node, error) {
	name := k.o.Config.Name
	if err := errors.Join(ctx.Err(), forget(k.o.StateDir)); err != nil {
		return nil, err
	}
	if err := writeRecord(k.o.StateDir, record{Info: k.Info()}); err != nil {
		return nil, err
	}
	// kind insists on merging into a kubeconfig, and a lock that it leaves there blocks the next run.
	scratch := filepath.Join(k.o.StateDir, "kind-create")
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	k.o.progressf(ctx, "creating the kind cluster %s on %s", name, k.engine.name)
	logger := stepLogger{step: func(step string) { k.o.progressf(ctx, "%s", step) }}
	failure := k.engine.kind(logger).Create(name,
		kindcluster.CreateWithV1Alpha4Config(k.config.DeepCopy()),
		kindcluster.CreateWithKubeconfigPath(filepath.Join(scratch, "kubeconfig")),
		// kind's own clean-up goes by name, and would delete a cluster that won a race for it.
		kindcluster.CreateWithRetain(true))

	settle := context.WithoutCancel(ctx)
	nodes, err := k.engine.nodes(settle, name)
	if failure == nil {
		if err != nil {
			return nil, err
		}
		return nodes, k.engine.markFinished(settle, nodes, k.origin)
	}
	if err == nil && madeFor(k.o.Checkout, nodes...) {
		nodes, err = nil, removeKind(k.engine, name)
	}
	if err == nil && len(nodes) == 0 {
		err = forget(k.o.StateDir)
	}
	what := name
	if k.o.Config.KindConfig != "" {
		what += " from " + k.o.Config.KindConfig
	}
	return nil, errors.Join(fmt.Errorf("create the kind cluster %s: %w", what, withOutput(failure)), err)
}

func (k *kindCluster) noticeChange(ctx context.Context, from origin) {
	if k.noticed || from == k.origin {
		return
	}
	k.noticed = true
	what := "kind config"
	if from.Image != k.origin.Image {
		what = "node image"
	}
	k.o.progressf(ctx, "the %s has changed since the cluster %s was created; to apply it, run `devloop down`, which deletes the cluster", what, k.o.Config.Name)
}
