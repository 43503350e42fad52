package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// debugged reports whether a debugger controls this process. __debug_bin is Delve's name for a
// binary that it has built.
func debugged() bool {
	return os.Getenv(envDebug) == "1" || strings.HasPrefix(filepath.Base(os.Args[0]), "__debug_bin") || traced()
}

// panicking reports whether the calling goroutine is unwinding from a panic. Package testing runs a test's
// clean-up before it marks a panic as a failure, and recovering would lose the panic's stack.
func panicking() bool {
	callers := make([]uintptr, 256)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if frame.Function == "runtime.gopanic" {
			return true
		}
		if !more {
			return false
		}
	}
}
