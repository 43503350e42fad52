//go:build !linux

package mountns

import (
	"errors"
	"os/exec"
)

func unshare(*exec.Cmd) {}

// Enter fails, since this system has no mount namespaces.
func Enter([]string) error { return errors.New("only Linux has mount namespaces") }
