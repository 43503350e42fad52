package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
)

// ControlPlane returns devloop's cache, once the embedded cluster's programs are there or in
// KUBEBUILDER_ASSETS. On a new machine that takes minutes, which no test's own patience would cover.
var ControlPlane = sync.OnceValues(func() (cacheDir string, err error) {
	if cacheDir = os.Getenv("DEVLOOP_CACHE_DIR"); cacheDir == "" {
		if cacheDir, err = os.UserCacheDir(); err != nil {
			return "", err
		}
		cacheDir = filepath.Join(cacheDir, "devloop")
	}
	if !slices.ContainsFunc([]string{"etcd", "kube-apiserver", "kube-controller-manager"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), name))
		return err != nil
	}) {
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
	_, _, deleteErr := cluster.Delete(ctx, o)
	return cacheDir, errors.Join(err, deleteErr)
})

// CheckoutID returns a new one. Embedded clusters that share a cache and an ID end each other's
// processes, and the tests of several packages run at once.
func CheckoutID() string { return strings.ToLower(rand.Text()[:8]) }
