package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

func (a *app) modeCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "mode pod|host|debug",
		Short: "Move the operator into its pod, onto this machine, or under Delve",
		Long:  "Move the operator into its pod, onto this machine, or under Delve, and return when it is reconciling there.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("name one mode: pod, host or debug")
			}
			return nil
		},
		ValidArgs: []string{string(config.ModePod), string(config.ModeHost), string(config.ModeDebug)},
		RunE: a.inProject(func(ctx context.Context, root config.Root, args []string) error {
			mode, err := config.ParseMode(args[0])
			if err != nil {
				return usageError{err}
			} else if wait && mode != config.ModeDebug {
				return usagef("--wait is for debug mode")
			}
			return a.request(ctx, root, loop.Request{Mode: mode, Wait: wait})
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "in debug mode, hold the operator until an editor attaches")
	return cmd
}
