package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kind "sigs.k8s.io/kind/pkg/cluster"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// The benchmarks are for `make bench`. Each takes its own samples, in turns with those of what it
// is compared to, and fails if the ratio of the medians is above its target.

type samples []time.Duration

func (s *samples) time(work func()) {
	began := time.Now()
	work()
	*s = append(*s, time.Since(began))
}

func (s samples) median() time.Duration { return slices.Sorted(slices.Values(s))[len(s)/2] }

func (s samples) String() string {
	return fmt.Sprintf("%.2fs (%.2f to %.2f, n=%d)", s.median().Seconds(), slices.Min(s).Seconds(), slices.Max(s).Seconds(), len(s))
}

// compare prints a ratio. A target of 0 is none.
func compare(b *testing.B, what string, measured samples, with string, base samples, target float64) {
	b.Helper()
	ratio := measured.median().Seconds() / base.median().Seconds()
	line := fmt.Sprintf("%s: %s = %.2f x %s %s", what, measured, ratio, with, base)
	if target > 0 {
		line += fmt.Sprintf("; target %.2f", target)
	}
	if fmt.Println(line); target > 0 && ratio > target {
		b.Errorf("%s missed its target", what)
	}
}

// calmDown lets background work end, so that it is charged to neither side.
func calmDown() { <-time.After(4 * time.Second) }

// BenchmarkSave measures from writing a controller file to the new code's first write arriving
// at the API server, on a project fresh from kubebuilder.
func BenchmarkSave(b *testing.B) {
	testenv.RequireKind(b)
	p := newScaffold(b)
	p.write(config.LocalFileName, fmt.Sprintf("operator: {debug: {port: %d}}\n", freePort(b)))
	p.devloop("up", "--detach")
	p.mustApply(widget("sample", "{}"))
	widgets := p.resource(widgetVersion, "Widget", "default")

	// The plain build has a copy to itself, which the loop does not see.
	plain := newProject(b)
	p.sh("cp", "-R", "go.mod", "go.sum", "api", "cmd", "internal", plain.dir)
	unique := func() string { return fmt.Sprint("edit-", time.Now().UnixNano()) }
	build := func() {
		plain.greetWidgets(unique())
		plain.sh("go", "build", "-o", "manager", "./cmd")
	}
	build()

	saveBy := func(name string, target float64, rounds int) {
		var saves, builds samples
		for range rounds {
			calmDown()
			builds.time(build)
			greeting := unique()
			watch, err := widgets.Watch(b.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(300))})
			must(b, err)
			saves.time(func() {
				p.greetWidgets(greeting)
				for event := range watch.ResultChan() {
					if event.Object.(*unstructured.Unstructured).GetAnnotations()["greeting"] == greeting {
						return
					}
				}
				b.Fatal("the edit never took effect")
			})
			watch.Stop()
			p.devloop("up", "--detach")
		}
		compare(b, "save to first write, "+name, saves, "go build", builds, target)
	}
	saveBy("swap", 1.1, 7)

	var builds, first samples
	for range 3 {
		calmDown()
		builds.time(build)
	}
	first.time(func() { p.devloop("mode", "debug") })
	compare(b, "first switch to debug", first, "go build", builds, 3)
	saveBy("debug", 0, 3)
	p.devloop("mode", "host")
	saveBy("host", 0, 5)
	p.devloop("up", "--detach", "--mode", "pod", "--reload", "image")
	saveBy("image", 0, 3)
}

// BenchmarkClusterStart compares the embedded cluster with what `kind create cluster` does.
func BenchmarkClusterStart(b *testing.B) {
	testenv.RequireKind(b)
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
		_, _, deleteErr := cluster.Delete(b.Context(), options)
		must(b, err)
		must(b, deleteErr)

		provider, kubeconfig := kind.NewProvider(), filepath.Join(dir, "kind")
		kinds.time(func() {
			err = provider.Create(name, kind.CreateWithKubeconfigPath(kubeconfig), kind.CreateWithNodeImage(testenv.NodeImage()))
		})
		must(b, err)
		awaitSystemPods(b, kubeconfig)
		must(b, provider.Delete(name, kubeconfig))
	}
	compare(b, "embedded cluster ready", embedded, "kind create cluster", kinds, 0.5)
}

// awaitSystemPods makes a new cluster safe for kind to delete: on cgroup v1, a node that is killed
// while it starts a container cannot be removed.
func awaitSystemPods(b *testing.B, kubeconfig string) {
	client, err := kube.Connect(kubeconfig)
	must(b, err)
	testenv.Eventually(b, "the system's pods", func() error {
		pods, err := client.CoreV1().Pods("").List(b.Context(), metav1.ListOptions{})
		if err == nil && (!slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return strings.HasPrefix(p.Name, "coredns") }) ||
			slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })) {
			return errors.New("some have yet to start")
		}
		return err
	})
}

// BenchmarkScenarios measures what `devloop test` adds to trivial scenarios on a running loop.
func BenchmarkScenarios(b *testing.B) {
	p := newAppliance(b)
	var suite strings.Builder
	suite.WriteString("package trivial\n\nimport (\n\"testing\"\n\n\"github.com/devloop-k8s/devloop/e2e\"\n)\n")
	for i := range 200 {
		fmt.Fprintf(&suite, "\nfunc TestN%03d(t *testing.T) { e2e.New(t) }\n", i)
	}
	p.write("test/trivial/trivial_test.go", suite.String())
	p.write(config.FileName, "scenarios: [{go: ./test/trivial}]\n")
	p.devloop("up", "--detach")
	one := func() { p.devloop("test", "TestN000") }
	goTest := func() { p.sh("go", "test", "-count=1", "-run", "TestN000", "./test/trivial") }
	one()
	goTest()

	var ours, theirs, twenty, all samples
	for range 5 {
		ours.time(one)
		theirs.time(goTest)
	}
	compare(b, "one trivial scenario", ours, "go test -count=1", theirs, 1.3)
	for range 3 {
		twenty.time(func() { p.devloop("test", "TestN00?", "TestN01?") })
		all.time(func() { p.devloop("test") })
		p.devloop("clean")
	}
	compare(b, "200 trivial scenarios", all, "20", twenty, 10)
}
