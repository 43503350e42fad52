package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of .devloop.yaml, for editors",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := io.WriteString(a.Out, config.Schema)
			return err
		},
	}
}
