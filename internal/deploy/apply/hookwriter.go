package apply

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// HookWriter creates, awaits and deletes hooks for one install or upgrade, in which Helm decides when. Each method may be
// called again after a cancellation.
type HookWriter struct {
	installer *Installer
	// spared holds the hooks that Delete has left in place.
	spared map[Ref]bool
	// created holds the resource version of each hook that Create has written.
	created map[Ref]string
}

// NewHookWriter returns a HookWriter for one install or upgrade.
func NewHookWriter(in *Installer) *HookWriter {
	return &HookWriter{in, map[Ref]bool{}, map[Ref]string{}}
}

// runsToCompletion reports whether a hook is one that Helm waits for: a Job or a Pod.
func runsToCompletion(hook manifest.Object) bool {
	return slices.Contains([]string{"Job.batch", "Pod"}, hook.GroupVersionKind().GroupKind().String())
}

// Create creates a hook, or updates one that is still there.
func (w *HookWriter) Create(ctx context.Context, hook manifest.Object) error {
	a, r := w.installer.applier, RefOf(hook.Unstructured)
	if runsToCompletion(hook) && !w.installer.runsPods {
		a.report.Notice(fmt.Sprintf("skipping the hook %s, since this cluster runs no pods", r))
		return nil
	}
	a.applied.Delete(r)
	result, err := a.send(ctx, hook, false)
	if err == nil && IsKind(hook, KindCRD) {
		err = a.awaitEstablished(ctx, hook)
	}
	if err == nil && result.object != nil {
		w.created[r] = result.object.GetResourceVersion()
	}
	return waitingOr(err)
}

// Await returns once a hook that runs to completion has succeeded, and at once for any other.
func (w *HookWriter) Await(ctx context.Context, hook manifest.Object) error {
	if !runsToCompletion(hook) {
		return nil
	}
	// The resource version lets AwaitWorkload find out how a Job ended that has been deleted meanwhile.
	hook.Unstructured = hook.DeepCopy()
	hook.SetResourceVersion(w.created[RefOf(hook.Unstructured)])
	return w.installer.AwaitWorkload(ctx, hook)
}

// Delete deletes a hook, and waits until it is gone. Unlike Helm, it leaves what an earlier revision created and cannot be
// made again, so that Create updates that in place. In a shared cluster it also leaves what is not the checkout's.
func (w *HookWriter) Delete(ctx context.Context, hook manifest.Object) error {
	a, r := w.installer.applier, RefOf(hook.Unstructured)
	resource, err := a.kube.Resource(hook.GroupVersionKind(), r.Namespace)
	if meta.IsNoMatchError(err) {
		return nil
	} else if err != nil {
		return err
	}
	live, err := resource.Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil || a.shared && live.GetLabels()[kube.LabelCheckout] != a.checkout {
		return waitingOr(IgnoreNotFound(err))
	}
	isNew := w.created[r] != "" && !w.spared[r] && !slices.Contains(neverPruned, r.GroupKind())
	if !isNew && !runsToCompletion(hook) {
		p, err := newDeletionGuard(a.kube, a.checkout, false).check(ctx, r.GroupKind(), live)
		if err != nil {
			return err
		} else if p.reason != "" {
			a.report.NoticeOnce(fmt.Sprintf("the hook %s stays although Helm would delete it, because it %s", r, p.reason))
			w.spared[r] = true
			return nil
		}
	}
	a.applied.Delete(r)
	a.histories.Delete(r)
	return waitingOr(deleteAndWait(ctx, resource, r.Name))
}

// DeleteEarlierRun deletes a hook if it is a Job or a Pod, since Create would not make that run again.
func (w *HookWriter) DeleteEarlierRun(ctx context.Context, hook manifest.Object) error {
	if !runsToCompletion(hook) {
		return nil
	}
	return w.Delete(ctx, hook)
}

// waitingOr returns a WaitingError if err says that something has yet to appear, and otherwise err.
func waitingOr(err error) error {
	if mustWait(err) {
		return &WaitingError{[]string{err.Error()}}
	}
	return err
}
