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

// revisit returns the project's existing cluster, or nil if it has another sort or none.
func (a *app) revisit(ctx context.Context, o loop.Options) (*cluster.Visit, error) {
	options := loop.ClusterOptions(o, nil)
	if info, recorded := cluster.Recorded(options.StateDir); recorded && !info.Shared() {
		return nil, nil
	}
	// The record is enough, so faulty settings do not stand in the way.
	if project, err := config.Load(o.Root, o.Overrides); err == nil {
		options.Config = project.Cluster
	}
	return cluster.Revisit(ctx, options)
}

// withdraw is down for an existing cluster.
func (a *app) withdraw(ctx context.Context, root config.Root, visit *cluster.Visit) error {
	w, err := deploy.NewWithdrawal(visit.Kubeconfig, root.ID, keep.Selector(root.ID), func(step string) { a.progressf("%s", step) })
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
		err = visit.End(ctx)
	}
	if err != nil {
		return fmt.Errorf("the loop has stopped, but the cluster %s still has some of devloop's objects: %w\n`devloop down` carries on from here", visit.Name, err)
	}
	a.resultf("Removed what devloop made in the cluster %s.", visit.Name)
	if visit.Registry != "" {
		a.resultf("Its images stay below %s.", visit.Registry)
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
