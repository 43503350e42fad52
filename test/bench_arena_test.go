package test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	kind "sigs.k8s.io/kind/pkg/cluster"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var keptScaffold = flag.String("scaffold", "", "a folder in which the benchmarks keep kubebuilder's project for their next run")

// arena is the one kind cluster in which all contenders run, since even an idle cluster takes a good
// part of a core. It outlasts the benchmark that made it.
var arena struct {
	name, kubeconfig string
	*kube.Client
}

func openArena(b *testing.B) {
	testenv.RequireKind(b)
	if arena.Client != nil {
		return
	}
	arena.name, arena.kubeconfig = fmt.Sprint("devloop-bench-", os.Getpid()), filepath.Join(binDir, "arena")
	must(b, createKind(arena.name, arena.kubeconfig))
	awaitSystemPods(b, arena.kubeconfig)
	var err error
	arena.Client, err = kube.Connect(arena.kubeconfig)
	must(b, err)
}

func closeArena() error {
	name := arena.name
	arena.name, arena.Client = "", nil
	if name == "" {
		return nil
	}
	return kind.NewProvider().Delete(name, arena.kubeconfig)
}

// createKind does what `kind create cluster` does.
func createKind(name, kubeconfig string) error {
	return kind.NewProvider().Create(name, kind.CreateWithKubeconfigPath(kubeconfig), kind.CreateWithNodeImage(testenv.NodeImage()))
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

// sharedScaffold returns the folder of the project that all contenders are copies of.
func sharedScaffold(b *testing.B) string {
	base, err := filepath.Abs(cmp.Or(*keptScaffold, binDir))
	must(b, err)
	// The scaffold's Makefile would install its generator again for each copy.
	b.Setenv("LOCALBIN", filepath.Join(base, "scaffold-tools"))
	dir := filepath.Join(base, "scaffold")
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	p := newScaffold(b)
	// The operator only ever raises a greeting. Otherwise an old pod would undo the writes of the pod that
	// replaces it.
	p.edit(widgetController, `== greeting`, ">= greeting")
	p.greetWidgets(firstGreeting)
	p.sh("make", "manifests", "generate")
	must(b, os.RemoveAll(dir+"~"))
	must(b, os.CopyFS(dir+"~", os.DirFS(p.dir)))
	must(b, os.Rename(dir+"~", dir))
	return dir
}

const (
	firstGreeting = "edit-0"
	kustomization = "config/default/kustomization.yaml"
)

// nextGreeting returns a greeting that no build has had, so that no build can come from the cache.
func nextGreeting() string { return fmt.Sprint("edit-", time.Now().UnixNano()) }

// contender is a copy of the scaffold with a module, an API group and a namespace of its own, so that
// it shares no compiled package of its own and no object with another.
type contender struct {
	*project
	b    *testing.B
	name string
	// imports counts those that addImport has added.
	imports int
}

var contenders int

func newContender(b *testing.B) *contender {
	failLast(b)
	contenders++
	e := &contender{b: b, name: fmt.Sprintf("entrant%02d", contenders)}
	source := os.DirFS(sharedScaffold(b))
	// This clean-up is registered before the project's own, so that it runs after the loop has ended.
	b.Cleanup(e.leave)
	e.project = newProject(b)
	rename := strings.NewReplacer("demo.example.com", e.group(), "example.com/widgets", "example.com/"+e.name,
		"operator-system", e.namespace(), "namePrefix: operator-", "namePrefix: "+e.name+"-")
	must(b, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(source, path)
		e.write(rename.Replace(path), rename.Replace(string(content)))
		return err
	}))
	return e
}

func (e *contender) group() string     { return e.name + ".example.com" }
func (e *contender) namespace() string { return e.name + "-system" }

func (e *contender) widgets() dynamic.ResourceInterface {
	return arena.Dynamic.Resource(schema.GroupVersionResource{Group: e.group(), Version: "v1", Resource: "widgets"}).Namespace("default")
}

// leave takes the operator out of the arena.
func (e *contender) leave() {
	if arena.Client == nil {
		return
	}
	if err := arena.CoreV1().Namespaces().Delete(context.Background(), e.namespace(), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		must(e.b, err)
	}
}

func (e *contender) render() resmap.ResMap {
	options := krusty.MakeDefaultOptions()
	// As kustomize's command does, which puts the namespace first.
	options.Reorder = krusty.ReorderOptionLegacy
	objects, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), e.path(filepath.Dir(kustomization)))
	must(e.b, err)
	return objects
}

// up starts a loop in the arena, and returns once that is idle.
func (e *contender) up(flags ...string) {
	openArena(e.b)
	// A loop that is still pruning images could take this one's before its pod uses it.
	awaitQuietMachine(e.b)
	e.write(config.LocalFileName, fmt.Sprintf("cluster: {provider: kind, name: %s}\noperator: {debug: {port: %d}}\n", arena.name, freePort(e.b)))
	e.devloop(append([]string{"up", "--detach"}, flags...)...)
	e.giveWork()
	e.awaitPrepared()
}

// giveWork creates the Widget, and returns once the operator has reconciled it.
func (e *contender) giveWork() {
	sample := &unstructured.Unstructured{}
	must(e.b, sample.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "%s/v1", "kind": "Widget", "metadata": {"name": "sample"}, "spec": {}}`, e.group())))
	testenv.Eventually(e.b, "the CRD of "+e.name, func() error {
		_, err := e.widgets().Create(e.b.Context(), sample, metav1.CreateOptions{})
		return err
	})
	e.awaitField(e.widgets(), "sample", "metadata.annotations.greeting", firstGreeting)
}

// effectTimeout is how long a save may take to have its effect.
const effectTimeout = 3 * time.Minute

// save makes an edit and runs deliver, which is whatever a user must do next. It returns when
// the edit began, and when the API server had a write that only the new code can have made.
func (e *contender) save(kind editKind, deliver func()) (saved, written time.Time) {
	ctx, cancel := context.WithTimeout(e.b.Context(), effectTimeout)
	defer cancel()
	greeting := nextGreeting()
	watch, err := e.widgets().Watch(ctx, metav1.ListOptions{})
	must(e.b, err)
	defer watch.Stop()
	saved = time.Now()
	kind(e, greeting)
	if deliver != nil {
		deliver()
	}
	for event := range watch.ResultChan() {
		if widget, ok := event.Object.(*unstructured.Unstructured); ok && widget.GetAnnotations()["greeting"] == greeting {
			return saved, time.Now()
		}
	}
	// A change of the CRD ends the watch. A new one could be told to wait a second for the API server's cache.
	for sleep.For(ctx, 20*time.Millisecond) == nil {
		if widget, err := e.widgets().Get(ctx, "sample", metav1.GetOptions{}); err == nil && widget.GetAnnotations()["greeting"] == greeting {
			return saved, time.Now()
		}
	}
	e.b.Fatalf("the edit of %s never took effect", e.name)
	return
}

// onlyPod returns the operator's pod once no other is left, not even one that is terminating.
func (e *contender) onlyPod() (pod corev1.Pod) {
	testenv.Eventually(e.b, "one running pod of "+e.name, func() error {
		pods, err := arena.CoreV1().Pods(e.namespace()).List(e.b.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(pods.Items) != 1 {
			return fmt.Errorf("there are %d", len(pods.Items))
		}
		pod = pods.Items[0]
		if pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("it is %s", pod.Status.Phase)
		}
		return nil
	})
	return pod
}

// plainBuild returns a function that times the baseline: a plain `go build` of one edit, with all else cached.
func plainBuild(b *testing.B) (sample func() time.Duration) {
	e := newContender(b)
	e.goBuild()
	return func() time.Duration { return e.timeBuild(changeConstant) }
}

// timeBuild times an edit, and the `go build` that follows.
func (e *contender) timeBuild(kind editKind) time.Duration {
	greeting, began := nextGreeting(), time.Now()
	kind(e, greeting)
	e.goBuild()
	took := time.Since(began)
	if !strings.Contains(e.read("manager"), greeting) {
		e.b.Fatal("the binary lacks the edit")
	}
	return took
}

func (e *contender) goBuild() { e.sh("go", "build", "-o", "manager", "./cmd") }

// script puts a program of testdata/bench beside the project, under another name, and returns its path.
func (e *contender) script(fixture, name string) string {
	name = filepath.Join("..", "scripts", name)
	e.install(filepath.Join("bench", fixture), name)
	must(e.b, os.Chmod(e.path(name), 0o755))
	return e.path(name)
}
