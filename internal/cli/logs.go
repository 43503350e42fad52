package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/loop"
)

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs",
		Short: "Print the operator's output",
		Long:  "Print the operator's output, across reloads and modes. With no loop running, print its pod's log.",
		Args:  cobra.NoArgs,
		RunE: a.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			events, err := loop.NewClient(root).Events(ctx, loop.Span{History: true, Follow: follow})
			if info := loop.Idle(root).Cluster; errors.Is(err, loop.ErrNotRunning) && info.TakesImages() {
				if cause := deploy.PodLogs(ctx, info.Kubeconfig, root.ID, follow, func(line string) { a.resultf("%s", line) }); cause != nil {
					return fmt.Errorf("%w, and %w", cause, err)
				}
				return nil
			} else if err != nil {
				return err
			}
			for e := range events {
				if e.Type == loop.EventLog {
					a.resultf("%s", e.Text)
				}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new lines")
	return cmd
}
