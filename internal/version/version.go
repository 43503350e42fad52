// Package version says which release of devloop this program is.
package version

import (
	"cmp"
	"runtime/debug"
)

// Devel is the version of a program that was built with no release number and no commit.
const Devel = "(devel)"

// stamp is the version that `make dist` has the linker set.
var stamp string

// String returns the release number, or else the module version that the go command recorded, or else Devel.
func String() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return cmp.Or(stamp, recorded, Devel)
}
