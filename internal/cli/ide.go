package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

func (a *app) ideCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ide",
		Short: "Add attach configurations for VS Code and GoLand",
		Long:  "Add attach configurations to .vscode/launch.json and .run/, keeping whatever is there.",
		Args:  cobra.NoArgs,
		RunE: a.inProject(func(_ context.Context, root config.Root, _ []string) error {
			project, err := config.Load(root, config.Overrides{})
			if err != nil {
				return err
			}
			written, err := debug.WriteIDE(root.Path, project.Operator.Debug.Address(), scenario.DebugAddress(project))
			for _, path := range written {
				a.resultf("Wrote %s", path)
			}
			if err == nil {
				a.progressf("Run `devloop mode debug`, then start the devloop configuration in your editor.")
			}
			return err
		}),
	}
}
