package cli

import (
	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/doctor"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and the configuration",
		Long: "Check the configuration, Go, the container engine, inotify, ports, the debugger and disk space, and say how to\n" +
			"mend what is wrong. It changes nothing. It exits with 1 if a check fails, but not for a warning.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := config.FindRoot(a.dir)
			if err != nil && cmd.Flags().Changed("dir") {
				return err
			}
			o, err := a.loopOptions(root)
			if err != nil {
				return err
			}
			report := doctor.Examine(cmd.Context(), doctor.Options{Root: root, Overrides: o.Overrides, Env: o.Env, CacheDir: o.CacheDir})
			if err = cmd.Context().Err(); err == nil && asJSON {
				err = writeIndented(a.Out, report)
			} else if err == nil {
				ui.Doctor(a.Out, report)
			}
			if err == nil && !report.OK {
				return shown(exitFailed)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
