// Package testenv tells tests what the machine offers, and waits on conditions for them.
package testenv

import (
	"cmp"
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/cluster"
)

var probeEngine = sync.OnceValue(func() error {
	_, err := cluster.ProbeEngine(context.Background(), os.Environ())
	return err
})

// RequireKind skips the test where no container engine answers. With DEVLOOP_REQUIRE_KIND=1 it
// fails the test instead, so that CI cannot pass by skipping.
func RequireKind(t testing.TB) {
	t.Helper()
	err := probeEngine()
	if err == nil {
		return
	}
	if os.Getenv("DEVLOOP_REQUIRE_KIND") == "1" {
		t.Fatalf("DEVLOOP_REQUIRE_KIND is set, but %v", err)
	}
	t.Skipf("no container engine for kind (%v)", err)
}

// NodeImage returns the node image for tests; empty means kind's own.
func NodeImage() string { return os.Getenv("DEVLOOP_NODE_IMAGE") }

// Image returns a busybox image that the nodes have or can pull.
func Image() string { return cmp.Or(os.Getenv("DEVLOOP_TEST_IMAGE"), "busybox:1.37") }

// Eventually calls check until it returns nil, and fails the test with its last error after a
// time that even a busy machine does not need.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	const patience = 8 * time.Minute
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}

// RemoveBusy removes a folder in which running programs may be creating files.
func RemoveBusy(t testing.TB, dir string) {
	t.Helper()
	Eventually(t, "the removal of "+dir, func() error { return os.RemoveAll(dir) })
}
