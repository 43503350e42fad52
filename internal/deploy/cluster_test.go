package deploy

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// controlPlane describes the embedded cluster that the package's tests share, once one has asked for it.
var controlPlane cluster.Options

var startControlPlane = sync.OnceValues(func() (cluster.Cluster, error) {
	cacheDir, err := testenv.ControlPlane()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "deploy-")
	if err != nil {
		return nil, err
	}
	controlPlane = cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded, Name: "deploy"},
		Checkout: dir, CheckoutID: testenv.CheckoutID(), StateDir: dir, CacheDir: cacheDir, Env: os.Environ()}
	c, err := cluster.Open(context.Background(), controlPlane)
	if err != nil {
		return nil, err
	}
	return c, c.Ensure(context.Background())
})

func TestMain(m *testing.M) {
	// Defaults for the property tests, which the command line overrides.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	code := m.Run()
	if controlPlane.StateDir != "" {
		_, err := cluster.Delete(context.Background(), controlPlane)
		if err := errors.Join(err, os.RemoveAll(controlPlane.StateDir)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// asExisting presents a cluster as one that other people use too.
type asExisting struct{ cluster.Cluster }

func (c asExisting) Info() cluster.Info {
	info := c.Cluster.Info()
	info.Provider = config.ProviderExisting
	return info
}

// noticeLog is a Reporter that keeps the notices.
type noticeLog struct {
	mu   sync.Mutex
	text string
}

func (l *noticeLog) Notice(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text += text + "\n"
}

// take returns the notices since the last call.
func (l *noticeLog) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := l.text
	l.text = ""
	return text
}

func (l *noticeLog) NoticeOnce(text string)     { l.Notice(text) }
func (*noticeLog) Stage(string) func()          { return func() {} }
func (*noticeLog) Operators([]config.Operator)  {}
func (*noticeLog) Started(config.Operator)      {}
func (*noticeLog) Log(string, runner.LogLine)   {}
func (*noticeLog) Health(string, runner.Health) {}
func (*noticeLog) Lost()                        {}

// checkout is one project on the shared cluster, with an operator that does nothing. In the
// documents that its methods take, $ID is a name that is its own, and the operator's namespace.
type checkout struct {
	t        *testing.T
	id       string
	options  Options
	kube     *kube.Client
	deployer *Deployer
	notices  *noticeLog
	operator release.Program
}

// newCheckout makes the test parallel.
func newCheckout(t *testing.T) *checkout {
	t.Helper()
	t.Parallel()
	return newSerialCheckout(t)
}

// newSerialCheckout is for a test that would disturb others on the cluster.
func newSerialCheckout(t *testing.T) *checkout {
	t.Helper()
	shared, err := startControlPlane()
	noError(t, err)
	c := &checkout{t: t, id: "c" + testenv.CheckoutID(), notices: &noticeLog{}}
	c.kube, err = kube.Connect(shared.Info().Kubeconfig)
	noError(t, err)
	dir := t.TempDir()
	c.options = Options{Project: &config.Project{Dir: dir}, Cluster: shared, Report: c.notices, Taps: tap.NewSet(c.notices.Notice), Transient: "transient=" + c.id,
		Crashes: &runner.CrashLogs{}, StateDir: dir, CacheDir: controlPlane.CacheDir, RunDir: controlPlane.StateDir, Env: os.Environ()}
	c.options.Project.ID = c.id
	script := []byte("#!/bin/sh\necho Starting workers controller=idle\nexec sleep 3600\n")
	c.operator = release.Program{Recipe: build.Recipe{Package: "idle"}, Binary: build.Binary{Path: filepath.Join(dir, "idle"), Sum: fmt.Sprintf("%x", sha256.Sum256(script))}}
	noError(t, os.WriteFile(c.operator.Binary.Path, script, 0o700))
	t.Cleanup(c.endLoop)
	return c
}

func newCheckoutOnExisting(t *testing.T) *checkout {
	t.Helper()
	c := newCheckout(t)
	c.options.Cluster = asExisting{c.options.Cluster}
	return c
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// endLoop closes the Deployer, so that the next reload starts without its caches.
func (c *checkout) endLoop() {
	if c.deployer != nil {
		c.deployer.Close()
		c.deployer = nil
	}
}

func (c *checkout) expand(text string) string { return strings.ReplaceAll(text, "$ID", c.id) }

func (c *checkout) release(documents ...string) *release.Release {
	c.t.Helper()
	const operator = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator, namespace: $ID}, spec: {selector: {matchLabels: {app: operator}},
  template: {metadata: {labels: {app: operator}}, spec: {containers: [{name: manager, image: controller}]}}}}`
	settings := config.Operator{Name: config.FirstOperator, Mode: config.ModeHost, NoTap: true, Deployment: "operator"}
	return &release.Release{Operators: []release.Operator{{Settings: settings, Program: c.operator}},
		Objects: decode(c.t, c.expand(strings.Join(append([]string{operator}, documents...), "\n---\n")))}
}

func (c *checkout) converge(r *release.Release, effort ConvergeOptions) error {
	c.t.Helper()
	if c.deployer == nil {
		var err error
		c.deployer, err = New(c.options)
		noError(c.t, err)
	}
	_, err := c.deployer.Converge(c.t.Context(), r, effort)
	return err
}

// reload does what `devloop reload` does with these manifests.
func (c *checkout) reload(documents ...string) error {
	c.t.Helper()
	return c.converge(c.release(documents...), ConvergeOptions{Reapply: true})
}

func (c *checkout) mustReload(documents ...string) {
	c.t.Helper()
	noError(c.t, c.reload(documents...))
}

func (c *checkout) confirm(documents ...string) {
	c.t.Helper()
	noError(c.t, c.converge(c.release(documents...), ConvergeOptions{Reapply: true, Confirm: true}))
}

// locate returns the client and the object for a document, which needs at least a kind and a name.
func (c *checkout) locate(document string) (dynamic.ResourceInterface, manifest.Object) {
	c.t.Helper()
	object := decode(c.t, c.expand(document))[0]
	resource, err := c.kube.Resource(object.GroupVersionKind(), object.GetNamespace())
	noError(c.t, err)
	return resource, object
}

// get returns nil for an object that is gone or is being deleted.
func (c *checkout) get(document string) *unstructured.Unstructured {
	c.t.Helper()
	resource, object := c.locate(document)
	live, err := resource.Get(c.t.Context(), object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.GetDeletionTimestamp() != nil {
		return nil
	}
	noError(c.t, err)
	return live
}

// create creates an object with another field manager than devloop's.
func (c *checkout) create(document string) *unstructured.Unstructured {
	c.t.Helper()
	resource, object := c.locate(document)
	live, err := resource.Create(c.t.Context(), object.Unstructured, metav1.CreateOptions{FieldManager: "somebody"})
	noError(c.t, err)
	return live
}

// patch applies a JSON patch or a merge patch as the given field manager.
func (c *checkout) patch(manager, document, patch string) {
	c.t.Helper()
	resource, object := c.locate(document)
	kind := types.MergePatchType
	if strings.HasPrefix(patch, "[") {
		kind = types.JSONPatchType
	}
	_, err := resource.Patch(c.t.Context(), object.GetName(), kind, []byte(c.expand(patch)), metav1.PatchOptions{FieldManager: manager})
	noError(c.t, err)
}

// wantText fails the test unless the printed value contains every part.
func (c *checkout) wantText(printed any, parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(printed), c.expand(part)) {
			c.t.Errorf("%q is missing from: %v", c.expand(part), printed)
		}
	}
}

// thingCRD defines Thing in the group $ID.test.
func thingCRD(versions ...string) string {
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.$ID.test},
  spec: {group: $ID.test, scope: Namespaced, names: {kind: Thing, plural: things}, versions: [` + strings.Join(versions, ", ") + "]}}"
}

func thingVersion(name string, storage bool, spec string) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, %s}}}}}", name, storage, spec)
}

const openSchema = "x-kubernetes-preserve-unknown-fields: true"

// openThings is a CRD whose objects may have any spec.
var openThings = thingCRD(thingVersion("v1", true, openSchema))

func thing(name, spec string) string {
	return fmt.Sprintf("{apiVersion: $ID.test/v1, kind: Thing, metadata: {name: %s, namespace: $ID}, spec: %s}", name, spec)
}

// coreObject is an object of the core group in the operator's namespace. metadata and rest are further YAML fields.
func coreObject(kind, name, metadata, rest string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, namespace: $ID, %s}, %s}", kind, name, metadata, rest)
}

func ownedBy(owner *unstructured.Unstructured) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q}]", owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

func decode(t *testing.T, documents string) []manifest.Object {
	t.Helper()
	objects, err := manifest.Decode("m.yaml", []byte(documents))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}
