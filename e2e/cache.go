package e2e

import (
	"flag"
	"os"
)

// preventCaching keeps `go test` from caching the result of this process, which depends on an
// operator that the test does not import.
//
// The go command caches a result only if it can read the log of the files and variables that the
// test used, so the log is removed. Opening a recent file would not do: Go looks only at files inside
// the test's module, and judges their age when the last test has ended.
func preventCaching() {
	if log := flag.Lookup("test.testlogfile"); log != nil && log.Value.String() != "" {
		_ = os.Remove(log.Value.String()) // An earlier scenario may have removed it.
	}
}
