package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

func (a *app) kubeconfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print the path of the cluster's private kubeconfig",
		Example: `  export KUBECONFIG="$(devloop kubeconfig)"`,
		Args:    cobra.NoArgs,
		RunE: a.inProject(func(_ context.Context, root config.Root, _ []string) error {
			// Printed even on failure: given an empty path, kubectl would turn to the user's own cluster.
			path := cluster.KubeconfigPath(loop.StateDir(root))
			a.resultf("%s", path)
			if _, err := os.Stat(path); err != nil {
				return errors.New("this project has no cluster yet; run `devloop up`")
			}
			return nil
		}),
	}
}
