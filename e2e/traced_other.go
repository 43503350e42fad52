//go:build !darwin

package e2e

import (
	"os"
	"regexp"
)

var tracerPid = regexp.MustCompile(`(?m)^TracerPid:\s*[1-9]`)

func traced() bool {
	status, err := os.ReadFile("/proc/self/status")
	return err == nil && tracerPid.Match(status)
}
