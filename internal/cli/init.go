package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
)

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write what was detected to .devloop.yaml",
		Args:  cobra.NoArgs,
		RunE: a.inProject(func(_ context.Context, root config.Root, _ []string) error {
			path, err := config.Init(root)
			if err == nil {
				a.resultf("Wrote %s", path)
			}
			return err
		}),
	}
}
