package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/loop"
)

func (a *app) downCommand() *cobra.Command {
	var keepCluster bool
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop the loop and the operator, and delete the cluster",
		Long:  "Stop the loop and the operator, and delete the cluster. Of an existing cluster, remove only what devloop made there.",
		Args:  cobra.NoArgs,
		RunE: a.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			if !keepCluster {
				if err := a.confirmDown(ctx, root); err != nil {
					return err
				}
			}
			return a.down(ctx, root, keepCluster)
		}),
	}
	cmd.Flags().BoolVar(&keepCluster, "keep-cluster", false, "leave the cluster, with its CRDs and objects")
	return cmd
}

func (a *app) down(ctx context.Context, root config.Root, keepCluster bool) error {
	o, err := a.loopOptions(root)
	if err != nil {
		return err
	}
	existing, unreachable := a.reopen(ctx, o)
	if existing != nil && unreachable == nil && !keepCluster {
		defer func() { _ = os.RemoveAll(loop.VersionsDir(o)) }()
		return a.withdraw(ctx, root, existing)
	}
	release, err := loop.Exclude(ctx, root)
	if err != nil {
		return err
	}
	defer release()

	info, recorded := cluster.Recorded(loop.StateDir(root))
	if unreachable != nil {
		return fmt.Errorf("no loop runs now, but nothing was removed from the cluster: %w", unreachable)
	} else if existing != nil {
		info, recorded = existing.Info, true
	}
	if keepCluster && recorded {
		if err := deploy.StopOperator(ctx, info.Kubeconfig, root.ID); err != nil {
			return fmt.Errorf("the loop has stopped, but the operator could not be removed from the cluster %s: %w", info.Name, err)
		}
		a.resultf("Stopped the operator. The cluster %s is kept; `devloop down` %s.", info.Name, downDoes(info))
		return nil
	} else if keepCluster {
		a.resultf("This project has no cluster.")
		return nil
	}
	_ = os.RemoveAll(loop.VersionsDir(o))
	// Seen through, since the engine goes on deleting whether or not anyone waits for it.
	switch info, deleted, err := cluster.Delete(context.WithoutCancel(ctx), loop.ClusterOptions(o, func(step string) { a.progressf("%s", step) })); {
	case err != nil:
		return err
	case deleted:
		a.resultf("Deleted the cluster %s.", info.Name)
	default:
		a.resultf("This project has no cluster of its own to delete.")
	}
	return nil
}
