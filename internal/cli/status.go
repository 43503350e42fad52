package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func (a *app) statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the loop, the cluster and the operator",
		Args:  cobra.NoArgs,
		RunE: a.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			status, err := loop.NewClient(root).Status(ctx)
			if errors.Is(err, loop.ErrNotRunning) {
				status = loop.Idle(root)
				status.Kept = loop.KeptNow(ctx, root)
			} else if err != nil {
				return err
			}
			if asJSON {
				return writeIndented(a.Out, status)
			}
			_, err = io.WriteString(a.Out, ui.Status(status))
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
