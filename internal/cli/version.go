package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// stamp is the version that `make dist` has the linker set.
var stamp string

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print devloop's version",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			version := "(devel)"
			if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
				version = info.Main.Version
			}
			a.resultf("devloop %s, %s, %s/%s", cmp.Or(stamp, version), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
