package cli

import (
	"context"
	"fmt"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// reopen returns the project's existing cluster, or nil if it has another sort or none.
func (a *app) reopen(ctx context.Context, o loop.Options) (*cluster.Reopened, error) {
	options := loop.ClusterOptions(o, nil)
	if info, recorded := cluster.Recorded(options.StateDir); recorded && !info.Shared() {
		return nil, nil
	}
	// The record is enough, so faulty settings do not stand in the way.
	if project, err := config.Load(o.Root, o.Overrides); err == nil {
		options.Config = project.Cluster
	}
	return cluster.Reopen(ctx, options)
}

// withdraw is down for an existing cluster.
func (a *app) withdraw(ctx context.Context, root config.Root, existing *cluster.Reopened) error {
	w, err := deploy.NewWithdrawal(existing.Kubeconfig, root.ID, keep.Selector(root.ID), func(step string) { a.progressf("%s", step) })
	if err != nil {
		return err
	}
	status, err := loop.NewClient(root).Status(ctx)
	w.Finalize(ctx, err == nil && status.Operator.State == deploy.Running)
	release, err := loop.Exclude(ctx, root)
	if err != nil {
		return err
	}
	defer release()

	kept, err := w.Finish(ctx)
	for _, sentence := range kept {
		a.resultf("%s", sentence)
	}
	if err == nil {
		err = loop.Namespaces(root).RemoveKubeconfigs()
	}
	if err == nil {
		err = existing.End(ctx)
	}
	if err != nil {
		return fmt.Errorf("the loop has stopped, but the cluster %s still has some of devloop's objects: %w\n`devloop down` carries on from here", existing.Name, err)
	}
	a.resultf("Removed what devloop made in the cluster %s.", existing.Name)
	if existing.Registry != "" {
		a.resultf("Its images stay below %s.", existing.Registry)
	}
	return nil
}

// downDoes ends a sentence that starts with `devloop down`, and is about the cluster.
func downDoes(info cluster.Info) string {
	if info.Shared() {
		return "removes what devloop made there"
	}
	return "removes it"
}
