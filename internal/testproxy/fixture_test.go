package testproxy

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestOnACluster tests this package and package leftover on one API server.
func TestOnACluster(t *testing.T) {
	cache, err := testenv.ControlPlane()
	must(t, err)
	dir := t.TempDir()
	o := cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded}, Checkout: dir, CheckoutID: testenv.CheckoutID(),
		StateDir: dir, CacheDir: cache, Env: os.Environ()}
	c, err := cluster.Open(t.Context(), o)
	must(t, err)
	t.Cleanup(func() {
		_, err := cluster.Delete(context.Background(), o)
		must(t, err)
	})
	must(t, c.Ensure(t.Context()))
	// The subtests mostly wait for namespaces, so they all run at once, whatever -parallel says.
	var running sync.WaitGroup
	for name, test := range map[string]func(*project){
		"identities": testIdentities, "streams": testStreams, "gateway": testGateway, "runner": testRunner,
		"protection": testProtection, "failure": testFailure, "only namespaces": testOnlyNamespaces,
		"foreign namespace": testForeignNamespace, "same name": testSameName, "stuck": testStuck,
		"TestMain": testTestMain, "second run": testSecondRun, "spared": testSpared, "kind's pods": testKindPods,
		"claims": testClaims,
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				p := &project{cluster: &namespace.Cluster{StateDir: t.TempDir(), Kubeconfig: c.Info().Kubeconfig, Checkout: testenv.CheckoutID()}}
				client, err := p.cluster.Client()
				must(t, err)
				p.user = user{t, client}
				test(p)
			})
		})
	}
	running.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// user reads and writes objects that are written as "resource.group namespace/name", or as YAML.
type user struct {
	t   *testing.T
	api *kube.Client
}

func (u user) locate(object string) (_ dynamic.ResourceInterface, name string) {
	resource, name, _ := strings.Cut(object, " ")
	dir, name := filepath.Split(name)
	return u.api.Dynamic.Resource(schema.ParseGroupResource(resource).WithVersion("v1")).Namespace(strings.TrimSuffix(dir, "/")), name
}

// try creates an object, whose YAML needs only the fields beside its type and name.
func (u user) try(object, kind, fields string) (*unstructured.Unstructured, error) {
	o := &unstructured.Unstructured{Object: map[string]any{}}
	must(u.t, yaml.Unmarshal([]byte("{"+fields+"}"), &o.Object))
	resource, name := u.locate(object)
	o.SetName(name)
	o.SetGroupVersionKind(schema.ParseGroupResource(strings.Fields(object)[0]).WithVersion("v1").GroupVersion().WithKind(kind))
	return resource.Create(u.t.Context(), o, metav1.CreateOptions{})
}

func (u user) create(object, kind string, fields ...string) types.UID {
	u.t.Helper()
	o, err := u.try(object, kind, strings.Join(fields, ", "))
	must(u.t, err)
	return o.GetUID()
}

func (u user) namespace(name string) types.UID {
	u.t.Helper()
	return u.create("namespaces "+name, "Namespace")
}

const crds = "customresourcedefinitions.apiextensions.k8s.io "

// crd defines the kind Widget in a group.
func (u user) crd(group string, fields ...string) types.UID {
	u.t.Helper()
	uid := u.create(crds+"widgets."+group, "CustomResourceDefinition", append(fields, `spec: {group: `+group+`, scope: Namespaced,
		names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}`)...)
	testenv.Eventually(u.t, "the CRD", func() error {
		_, err := u.api.Mapping(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Widget"})
		return err
	})
	return uid
}

func (u user) delete(objects ...string) {
	u.t.Helper()
	for _, object := range objects {
		resource, name := u.locate(object)
		must(u.t, resource.Delete(u.t.Context(), name, metav1.DeleteOptions{}))
	}
}

func (u user) patch(object, patch string) {
	u.t.Helper()
	resource, name := u.locate(object)
	_, err := resource.Patch(u.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(u.t, err)
}

// get returns nil if the object does not exist.
func (u user) get(object string) *unstructured.Unstructured {
	u.t.Helper()
	resource, name := u.locate(object)
	o, err := resource.Get(u.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(u.t, err)
	return o
}

func (u user) sees(objects ...string) {
	u.t.Helper()
	for _, object := range objects {
		if o := u.get(object); o == nil || o.GetDeletionTimestamp() != nil {
			u.t.Errorf("%s is missing or terminating", object)
		}
	}
}

// lacks checks a get and a list.
func (u user) lacks(objects ...string) {
	u.t.Helper()
	for _, object := range objects {
		resource, name := u.locate(object)
		list, err := resource.List(u.t.Context(), metav1.ListOptions{})
		must(u.t, err)
		if u.get(object) != nil || slices.ContainsFunc(list.Items, func(o unstructured.Unstructured) bool { return o.GetName() == name }) {
			u.t.Errorf("%s is there", object)
		}
	}
}

func ownedBy(apiVersion, kind, name string, uid types.UID) string {
	return fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}", apiVersion, kind, name, uid)
}

// project is a checkout of its own. Its user talks to the API server directly, as devloop.
type project struct {
	user
	cluster *namespace.Cluster
}

// begin starts a run of a suite, in which the given scenarios are to run.
func (p *project) begin(suite string, scenarios ...string) *Suite {
	p.t.Helper()
	record, err := leftover.Begin(p.t.Context(), p.cluster, suite, func(name string) bool { return slices.Contains(scenarios, name) })
	must(p.t, err)
	must(p.t, record.Stuck)
	p.t.Cleanup(func() { _ = record.Close() })
	s, err := NewSuite(p.cluster, record)
	must(p.t, err)
	return s
}

// end closes the last process of a run, and the run.
func (p *project) end(last *process) {
	last.proxy.Close()
	must(p.t, last.proxy.suite.record.Close())
}

// labelKept does what the loop does to the namespace of a failed scenario.
func (p *project) labelKept(name string) {
	p.patch("namespaces "+name, fmt.Sprintf(`{"metadata":{"labels":{%q:%q,"devloop.dev/state":"kept"}}}`, kube.LabelScenarioOf, p.cluster.Checkout))
}

// process is a test process and its Runner. Its user speaks JSON, and typed speaks protobuf.
type process struct {
	deploys atomic.Int32
	user
	typed      kubernetes.Interface
	config     *rest.Config
	proxy      *Proxy
	kubeconfig string

	mu    sync.Mutex
	state State
	// hold, if set, is called before each write.
	hold  func()
	used  map[string]bool
	notes []string
}

func (p *project) start(s *Suite, scenario string) *process {
	p.t.Helper()
	test := &process{kubeconfig: filepath.Join(p.t.TempDir(), "kubeconfig"), state: State{Scenario: scenario}, used: map[string]bool{}}
	var err error
	test.proxy, err = s.Start(test, test.kubeconfig, "default")
	must(p.t, err)
	p.t.Cleanup(test.proxy.Close)
	client, err := kube.Connect(test.kubeconfig)
	must(p.t, err)
	test.config, err = clientcmd.BuildConfigFromFlags("", test.kubeconfig)
	must(p.t, err)
	test.config.QPS, test.config.ContentType, test.config.AcceptContentTypes = -1, runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	client.Dynamic = dynamic.NewForConfigOrDie(test.config)
	test.user, test.typed = user{p.t, client}, kubernetes.NewForConfigOrDie(test.config)
	return test
}

func (p *process) locked(use func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	use()
}

func (p *process) BeforeWrite(context.Context, bool) (state State, _ error) {
	var hold func()
	p.locked(func() { state, hold = p.state, p.hold })
	if hold != nil {
		hold()
	}
	return state, nil
}

// Uses labels a new namespace, as the loop does on an existing cluster.
func (p *process) Uses(ctx context.Context, namespace string, made bool) {
	p.locked(func() { p.used[namespace] = made })
	if made {
		label := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"id"}}}`, kube.LabelNamespaceOf)
		_, _ = p.proxy.suite.client.CoreV1().Namespaces().Patch(ctx, namespace, types.MergePatchType, label, metav1.PatchOptions{})
	}
}

func (p *process) Deploys() int { return int(p.deploys.Load()) }

func (p *process) Note(_, text string) { p.locked(func() { p.notes = append(p.notes, text) }) }

func (p *process) become(state State) { p.locked(func() { p.state = state }) }

func (p *process) fail(namespaces ...string) {
	p.locked(func() { p.state.Keep, p.state.KeepObjects = namespaces, true })
}

func (p *process) wantUsed(want map[string]bool) {
	p.t.Helper()
	p.locked(func() {
		if !maps.Equal(p.used, want) {
			p.t.Errorf("the namespaces were %v, want %v", p.used, want)
		}
	})
}

// wantNotes checks that each note since the last call starts in one of the given ways, and that each way occurs.
func (p *process) wantNotes(starts ...string) {
	p.t.Helper()
	p.proxy.Flush()
	p.locked(func() {
		seen := map[string]bool{}
		for _, note := range p.notes {
			if i := slices.IndexFunc(starts, func(start string) bool { return strings.HasPrefix(note, start) }); i < 0 {
				p.t.Errorf("unexpected note: %s", note)
			} else {
				seen[starts[i]] = true
			}
		}
		if len(seen) != len(starts) {
			p.t.Errorf("got the notes %q, want %q", p.notes, starts)
		}
		p.notes = nil
	})
}

// kubectl runs the real program with a standard input, and returns what it printed.
func (p *process) kubectl(input, args string) string {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), testenv.Kubectl(p.t), strings.Fields(args)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+p.kubeconfig, "KUBECACHEDIR="+filepath.Dir(p.kubeconfig))
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("kubectl %s: %v\n%s", args, err, out)
	}
	return string(out)
}
