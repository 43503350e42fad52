// Package testenv tells tests what the machine offers, and waits on conditions for them.
package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

var probeEngine = sync.OnceValue(func() error {
	_, err := cluster.ProbeEngine(context.Background(), os.Environ())
	return err
})

// RequireKind skips the test under -short, and where no container engine answers. With
// DEVLOOP_REQUIRE_KIND=1 a missing engine fails the test instead, so that CI cannot pass by skipping.
func RequireKind(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need kind")
	}
	err := probeEngine()
	if err == nil {
		return
	}
	if os.Getenv("DEVLOOP_REQUIRE_KIND") == "1" {
		t.Fatalf("DEVLOOP_REQUIRE_KIND is set, but %v", err)
	}
	t.Skipf("no container engine for kind (%v)", err)
}

// Kubectl returns the kubectl in KUBEBUILDER_ASSETS or on the PATH. It skips the test if there is none.
func Kubectl(t testing.TB) string {
	t.Helper()
	if path := filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"); disk.Exists(path) {
		return path
	}
	path, err := exec.LookPath("kubectl")
	if err != nil {
		t.Skip("no kubectl in KUBEBUILDER_ASSETS or on the PATH")
	}
	return path
}

// NodeImage returns the node image for tests; empty means kind's own.
func NodeImage() string { return os.Getenv("DEVLOOP_NODE_IMAGE") }

// Image returns a busybox image that the nodes have or can pull.
func Image() string { return cmp.Or(os.Getenv("DEVLOOP_TEST_IMAGE"), "busybox:1.37") }

// Eventually calls check until it returns nil. After a timeout that is long enough even for a busy machine, it
// fails the test with the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	const timeout = 8 * time.Minute
	deadline := time.Now().Add(timeout)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", timeout, what, err)
		}
		time.Sleep(pause)
	}
}

// RemoveBusy removes a folder in which running programs may be creating files.
func RemoveBusy(t testing.TB, dir string) {
	t.Helper()
	Eventually(t, "the removal of "+dir, func() error { return os.RemoveAll(dir) })
}

// ControlPlane returns devloop's cache folder, after making sure that the embedded cluster's programs are there
// or in KUBEBUILDER_ASSETS. On a new machine compiling them takes minutes, longer than a test's own timeouts.
var ControlPlane = sync.OnceValues(func() (cacheDir string, err error) {
	cacheDir = os.Getenv("DEVLOOP_CACHE_DIR")
	if cacheDir == "" {
		cacheDir, err = os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cacheDir = filepath.Join(cacheDir, "devloop")
	}
	missing := func(program string) bool {
		return !disk.Exists(filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), program))
	}
	if !slices.ContainsFunc([]string{"etcd", "kube-apiserver", "kube-controller-manager"}, missing) {
		return cacheDir, nil
	}
	dir, err := os.MkdirTemp("", "devloop-warm-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, o := context.Background(), cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded, Name: "warm"},
		Checkout: dir, CheckoutID: CheckoutID(), StateDir: dir, CacheDir: cacheDir, Env: os.Environ()}
	c, err := cluster.Open(ctx, o)
	if err != nil {
		return "", err
	}
	err = c.Ensure(ctx)
	_, deleteErr := cluster.Delete(ctx, o)
	return cacheDir, errors.Join(err, deleteErr)
})

// CheckoutID returns a random checkout ID. Embedded clusters that share a cache and an ID kill each other's
// processes, and the tests of several packages run at once.
func CheckoutID() string { return strings.ToLower(rand.Text()[:8]) }
