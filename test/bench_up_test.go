package test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	kind "sigs.k8s.io/kind/pkg/cluster"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var warmCaches = flag.Bool("warm", false, "let BenchmarkFirstUp use the usual caches, which tries it out in a fraction of the time")

// BenchmarkKeptUp measures `up --detach` with nothing changed and no loop, after each way of
// ending one that keeps the cluster.
func BenchmarkKeptUp(b *testing.B) {
	rounds, e, build := eachRound(b), newContender(b), plainBuild(b)
	e.up()
	upAgain := func(took *samples) {
		if e.status().Running {
			b.Fatal("a loop is still running")
		}
		awaitQuietMachine(b)
		took.time(func() { e.devloop("up", "--detach") })
		e.wantRunning()
		e.awaitPrepared()
	}
	var builds, afterQuit, afterDown samples
	for range rounds {
		awaitQuietMachine(b)
		builds = append(builds, build())

		pid := e.status().PID
		must(b, syscall.Kill(pid, syscall.SIGTERM))
		awaitGone(b, pid)
		upAgain(&afterQuit)

		e.devloop("down", "--keep-cluster")
		upAgain(&afterDown)
	}
	compare(b, "up after quitting, which leaves the operator running", afterQuit, "go build", builds, 1)
	compare(b, "up after down --keep-cluster", afterDown, "go build", builds, 1)
}

func (e *contender) wantRunning() {
	if s := e.status(); !s.Running || s.Operator.State != api.Running || s.Operator.Stale {
		e.b.Fatalf("`up` returned with the operator %+v", s.Operator)
	}
}

// BenchmarkFirstUp measures `up --detach` with no cluster and empty caches. The modules, the node
// image and the generator are on the machine already, as they are after `kubebuilder create api`.
func BenchmarkFirstUp(b *testing.B) {
	testenv.RequireKind(b)
	must(b, closeArena())
	plain, e := newContender(b), newContender(b)
	caches := "warm caches"
	if !*warmCaches {
		caches = "empty caches"
		for _, side := range []*contender{plain, e} {
			side.env = append(side.env, "GOCACHE="+side.path("../go-cache"), "DEVLOOP_CACHE_DIR="+side.path("../devloop-cache"))
		}
	}
	var creation, build, up samples
	awaitQuietMachine(b)
	creation.timeKind(b, fmt.Sprint("devloop-bench-", os.Getpid()))
	awaitQuietMachine(b)
	build.time(plain.goBuild)
	awaitQuietMachine(b)
	up.time(func() { e.devloop("up", "--detach", "--cluster", "kind") })
	e.wantRunning()

	fmt.Printf("\nwith %s: kind create cluster %s; go build %s\n", caches, creation, build)
	compare(b, "first up", up, "the longer of those", samples{max(creation[0], build[0])}, 1.15)
}

// timeKind takes a sample of `kind create cluster`, and deletes the cluster.
func (s *samples) timeKind(b *testing.B, name string) {
	kubeconfig := filepath.Join(b.TempDir(), "kind")
	s.time(func() { must(b, createKind(name, kubeconfig)) })
	defer func() { must(b, kind.NewProvider().Delete(name, kubeconfig)) }()
	awaitSystemPods(b, kubeconfig)
}

// BenchmarkClusterStart compares the embedded cluster with what `kind create cluster` does.
func BenchmarkClusterStart(b *testing.B) {
	testenv.RequireKind(b)
	must(b, closeArena())
	cache, err := testenv.ControlPlane()
	must(b, err)
	var embedded, kinds samples
	for round := range 3 {
		name, dir := fmt.Sprintf("devloop-bench-%d-%d", os.Getpid(), round), b.TempDir()
		options := cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded, Name: name}, Checkout: dir, CheckoutID: name,
			StateDir: dir, CacheDir: cache, Env: os.Environ(), Progress: func(string) {}}
		c, err := cluster.Open(b.Context(), options)
		must(b, err)
		embedded.time(func() { err = c.Ensure(b.Context()) })
		_, deleteErr := cluster.Delete(b.Context(), options)
		must(b, err)
		must(b, deleteErr)

		kinds.timeKind(b, name)
	}
	compare(b, "embedded cluster ready", embedded, "kind create cluster", kinds, 0.5)
}
