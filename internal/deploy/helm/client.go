package helm

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	helmkube "helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/kube/fake"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// annotationHookIndex tells the client which of the planned hooks Helm means. devloop does not apply it.
const annotationHookIndex = kube.LabelPrefix + "hook-index"

var hookIndex = regexp.MustCompile(`(?m)^\s+` + regexp.QuoteMeta(annotationHookIndex) + `: "(\d+)"$`)

// client is the Kubernetes client that Helm gets. It turns Helm's requests into the steps of an operation. The
// embedded client does nothing; it is the one that Helm uses for `helm template`.
type client struct {
	helmkube.Interface
	operation *operation
	writer    *apply.HookWriter
	// salt makes the generated names of hooks differ from those of other operations.
	salt string
}

func newClient(o *operation, writer *apply.HookWriter) client {
	return client{&fake.PrintingKubeClient{Out: io.Discard, LogOutput: io.Discard}, o, writer, rand.Text()}
}

// Build gives one resource for a hook, whose name is the hook's index. It gives none for the ordinary objects.
func (client) Build(reader io.Reader, _ bool) (helmkube.ResourceList, error) {
	text, err := io.ReadAll(reader)
	if match := hookIndex.FindSubmatch(text); match != nil {
		return helmkube.ResourceList{&resource.Info{Name: string(match[1])}}, err
	}
	return nil, err
}

// ask has do called for the hook that Build has given.
func (c client) ask(built helmkube.ResourceList, do func(context.Context, manifest.Object) error) error {
	return c.operation.ask(func(ctx context.Context) error {
		index, _ := strconv.Atoi(built[0].Name)
		hook := c.operation.hooks[index]
		if hook.GeneratesName() {
			// The API server adds 5 characters too, to at most 58.
			hook.Unstructured = hook.DeepCopy()
			hook.SetName(fmt.Sprintf("%.58s%.5s", hook.GetGenerateName(), apply.Digest(c.salt+built[0].Name)))
		}
		return do(ctx, hook)
	})
}

// Create creates a hook. It first deletes a Job or Pod that a failed revision has left, whatever its delete policy.
func (c client) Create(built helmkube.ResourceList, _ ...helmkube.ClientCreateOption) (*helmkube.Result, error) {
	if err := c.ask(built, c.writer.DeleteEarlierRun); err != nil {
		return nil, err
	}
	return &helmkube.Result{Created: built}, c.ask(built, c.writer.Create)
}

// Delete deletes a hook, and waits until it is gone.
func (c client) Delete(built helmkube.ResourceList, _ metav1.DeletionPropagation) (*helmkube.Result, []error) {
	if err := c.ask(built, c.writer.Delete); err != nil {
		return nil, []error{err}
	}
	return &helmkube.Result{Deleted: built}, nil
}

func (c client) GetWaiter(helmkube.WaitStrategy) (helmkube.Waiter, error) {
	return waiter{&fake.PrintingKubeWaiter{Out: io.Discard, LogOutput: io.Discard}, c}, nil
}

// waiter is the client's part for Helm's waits.
type waiter struct {
	helmkube.Waiter
	client client
}

// Wait lasts until the ordinary objects have been applied. Helm calls it between the earlier and the later hooks.
func (w waiter) Wait(helmkube.ResourceList, time.Duration) error { return w.client.operation.ask(nil) }

// WatchUntilReady waits for a hook.
func (w waiter) WatchUntilReady(built helmkube.ResourceList, _ time.Duration) error {
	return w.client.ask(built, w.client.writer.Await)
}
