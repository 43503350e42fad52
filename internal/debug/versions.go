package debug

import (
	"fmt"

	"github.com/go-delve/delve/pkg/goversion"
)

// GoRange returns the oldest and the newest Go release that the built-in Delve debugs, as "go1.25".
func GoRange() (oldest, newest string) {
	return fmt.Sprintf("go%d.%d", goversion.MinSupportedVersionOfGoMajor, goversion.MinSupportedVersionOfGoMinor),
		fmt.Sprintf("go%d.%d", goversion.MaxSupportedVersionOfGoMajor, goversion.MaxSupportedVersionOfGoMinor)
}
