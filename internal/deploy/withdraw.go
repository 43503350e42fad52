package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/remove"
)

const (
	// operatorFinalizerTimeout is how long a running operator gets before Force removes its finalizers.
	// otherFinalizerTimeout is how long any other controller gets.
	operatorFinalizerTimeout = 20 * time.Second
	otherFinalizerTimeout    = 2 * time.Second
	// deletionTimeout is how long deleted objects may take to go. Pods and volumes are slow.
	deletionTimeout = 2 * time.Minute
)

// Withdrawal removes from a shared cluster what devloop created for a checkout, and nothing else. If it is
// interrupted, a new Withdrawal continues the work.
type Withdrawal struct {
	// Force removes the finalizers of the checkout's custom resources if they do not finish. Without Force, such a
	// finalizer stops the withdrawal.
	Force bool
	// Timeout bounds the wait for a running operator's finalizers.
	Timeout time.Duration

	ownership
	kubeconfig string
	remover    remove.Remover
	// selector picks the scenarios' namespaces.
	selector string
	progress func(string)

	resources []kube.Listable
	// crds are the project's CRDs, and customKinds the kinds that they define, in the same order.
	crds        []*unstructured.Unstructured
	customKinds []kube.Listable
	inventory   []apply.Ref
}

// NewWithdrawal returns a Withdrawal for a checkout. selector is a label selector for the namespaces of its scenarios.
func NewWithdrawal(kubeconfig, checkout, selector string, progress func(string)) (*Withdrawal, error) {
	client, err := kube.Connect(kubeconfig)
	onForce := func(o remove.Object) {
		progress(fmt.Sprintf("removed the finalizer %s of %s, because no controller ran it; what it would have cleaned up may remain",
			strings.Join(o.Finalizers, " and "), o))
	}
	return &Withdrawal{
		Timeout: deletionTimeout, ownership: newOwnership(client, checkout), kubeconfig: kubeconfig, selector: selector, progress: progress,
		// The API server keeps calling a webhook for a moment after its configuration is deleted.
		remover: remove.Remover{Client: client, WebhookTimeout: otherFinalizerTimeout, OnForce: onForce},
	}, err
}

// Finalize deletes the custom resources, and then the scenarios' namespaces, while the operator
// can still run its finalizers. Call it before the loop is stopped. After an error the operator
// still has work to do, so it must be left running.
func (w *Withdrawal) Finalize(ctx context.Context, loopRunsOperator bool) error {
	pods, _ := runner.ListOperatorPods(ctx, w.kube, w.checkout)
	if !loopRunsOperator && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		return nil
	}
	if !w.Force {
		return w.finalize(ctx, w.Timeout)
	}
	// Ignore the error: Finish removes the finalizers of whatever is left.
	_ = w.finalize(ctx, min(w.Timeout, operatorFinalizerTimeout))
	return ctx.Err()
}

func (w *Withdrawal) finalize(ctx context.Context, timeout time.Duration) error {
	namespaces, err := w.scenarioNamespaces(ctx)
	if err != nil {
		return err
	}
	if err := w.findCRDs(ctx); err != nil {
		return err
	}
	w.progress(fmt.Sprintf("deleting devloop's custom resources while the operator runs; its finalizers get %s", timeout))
	left, err := w.deleteResources(ctx, timeout, false)
	if err != nil {
		return errors.Join(err, errors.New("remove the cause, or run `devloop down --force`"))
	} else if len(left) > 0 {
		return unfinalized(left)
	}
	if err := w.remover.Delete(ctx, namespaces, false); err != nil {
		return err
	}
	if left := w.remover.Await(ctx, timeout, namespaces); len(left) > 0 {
		return stillThere(left)
	}
	return nil
}

// Finish removes everything that Finalize left. Call it only after the loop has stopped. It returns a message for
// each CRD or namespace that it keeps.
func (w *Withdrawal) Finish(ctx context.Context) (kept []string, err error) {
	// The webhooks of the stopped operator would refuse the deletions.
	if err := apply.SuspendAdmission(ctx, w.kube, w.checkout); err != nil {
		return nil, err
	}
	scenarios, err := w.scenarioNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	objects, err := w.findApplied(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.finishResources(ctx); err != nil {
		return nil, err
	}
	objects = append(objects, w.orphans(ctx)...)
	w.progress("deleting the operator and the rest of what devloop applied")
	take := func(chosen func(remove.Object) bool) (taken []remove.Object) {
		objects = slices.DeleteFunc(objects, func(f remove.Object) bool {
			if chosen(f) {
				taken = append(taken, f)
			}
			return chosen(f)
		})
		return taken
	}
	namespaces := take(func(f remove.Object) bool { return f.GroupKind() == apply.KindNamespace })
	crds := take(func(f remove.Object) bool { return f.GroupKind() == apply.KindCRD })
	// Delete the inventory last, since another attempt needs it.
	inventory := take(func(f remove.Object) bool {
		return f.Namespace == apply.InventoryNamespace && f.Name == apply.InventoryName(w.checkout)
	})
	// Delete the webhook configurations first, so that a dependency's webhooks are not called for the other deletions.
	objects = append(take(func(f remove.Object) bool { return apply.BlocksOperator(apply.RefOfListed(f)) && f.Namespace == "" }), objects...)
	if err := w.remover.Delete(ctx, objects, false); err != nil {
		return nil, err
	}

	// Look for other people's objects in the CRDs and namespaces only now, when the operator can no longer create any.
	going := slices.Concat(objects, scenarios)
	for _, holder := range slices.Concat(crds, namespaces) {
		if why := w.inUse(ctx, holder); why != "" {
			kept = append(kept, fmt.Sprintf("Kept %s: %s.", holder, why))
		} else {
			going = append(going, holder)
		}
	}
	if err := w.remover.Delete(ctx, going[len(objects):], false); err != nil {
		return kept, err
	}
	if left := w.remover.Await(ctx, deletionTimeout, going); len(left) > 0 {
		return kept, stillThere(left)
	}
	return kept, w.remover.Delete(ctx, inventory, false)
}

func (w *Withdrawal) scenarioNamespaces(ctx context.Context) ([]remove.Object, error) {
	namespaces, unlisted := remove.List(ctx, w.kube, []kube.Listable{remove.Namespaces}, metav1.NamespaceAll, w.selector)
	for _, namespace := range namespaces {
		w.namespaces[namespace.Name] = true
	}
	return namespaces, unlisted[apply.KindNamespace]
}

// deleteResources deletes the checkout's custom resources, and returns those that are left after
// timeout. With force, it removes their finalizers.
func (w *Withdrawal) deleteResources(ctx context.Context, timeout time.Duration, force bool) ([]remove.Object, error) {
	return w.remover.Drain(ctx, timeout, force, func() []remove.Object {
		// If a kind cannot be listed, inUse keeps its CRD.
		objects, _ := remove.List(ctx, w.kube, w.customKinds, metav1.NamespaceAll, "")
		return slices.DeleteFunc(objects, func(f remove.Object) bool { return w.classify(ctx, &f) != ours })
	})
}

// finishResources deletes the custom resources that Finalize left, or all of them if no operator was running.
func (w *Withdrawal) finishResources(ctx context.Context) error {
	left, err := w.deleteResources(ctx, otherFinalizerTimeout, false)
	if len(left) == 0 {
		return ctx.Err()
	} else if !w.Force {
		return errors.Join(unfinalized(left), err)
	}
	// Stop the operator first, or it would add its finalizers again.
	if err := runner.StopOperator(ctx, w.kubeconfig, w.checkout); err != nil {
		return err
	}
	left, err = w.deleteResources(ctx, apply.SettleTimeout, true)
	if err == nil && len(left) > 0 {
		return stillThere(left)
	}
	return err
}

// inUse says why a CRD or a namespace must stay. It is empty if the object may be deleted.
func (w *Withdrawal) inUse(ctx context.Context, holder remove.Object) string {
	resources, namespace, warning := w.resources, holder.Name, ""
	if holder.GroupKind() == apply.KindCRD {
		i := slices.IndexFunc(w.crds, func(crd *unstructured.Unstructured) bool { return crd.GetUID() == holder.UID })
		if i < 0 || w.customKinds[i].Version == "" {
			return "its objects cannot be listed, so it may hold other people's"
		}
		resources, namespace = w.customKinds[i:i+1], metav1.NamespaceAll
		if kube.Text(w.crds[i].Object, "spec", "conversion", "strategy") == "Webhook" {
			warning = "; its conversion webhook is gone, so only " + resources[0].Version + " can be read"
		}
	}
	objects, unlisted := remove.List(ctx, w.kube, resources, namespace, "")
	var others []string
	for _, f := range objects {
		if !apply.IsAutoCreated(apply.RefOfListed(f), &f) && w.classify(ctx, &f) == theirs {
			others = append(others, f.String())
		}
	}
	if len(others) > 0 {
		return "it holds " + strings.Join(phrase.Few(others, 3), ", ") + ", which devloop did not make" + warning
	}
	for kind, err := range unlisted {
		return fmt.Sprintf("it may hold other people's objects, as no %s can be listed: %v", kind, err)
	}
	return ""
}

func stillThere(left []remove.Object) error {
	return fmt.Errorf("deleted, but still there: %s\n`kubectl describe` shows what each waits for, and `devloop clean --force` frees a scenario's namespace",
		strings.Join(phrase.Few(remove.Describe(left), apply.MaxListed), ", "))
}

func unfinalized(left []remove.Object) error {
	return fmt.Errorf("finalizers have not finished: %s\nrun `devloop down` again with the operator running, "+
		"or `devloop down --force` to remove them, which skips their clean-up",
		strings.Join(phrase.Few(remove.Describe(left), apply.MaxListed), ", "))
}

// orphans returns the objects that the checkout's deleted custom resources owned. The garbage collector may not
// have discovered the owners' kind yet, and once the CRD is gone it never will.
func (w *Withdrawal) orphans(ctx context.Context) []remove.Object {
	custom := func(owner metav1.OwnerReference) bool {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		return w.owners[owner.UID] == ours && slices.ContainsFunc(w.customKinds, func(own kube.Listable) bool { return own.GroupKind() == kind })
	}
	objects, _ := remove.List(ctx, w.kube, w.resources, metav1.NamespaceAll, "")
	return slices.DeleteFunc(objects, func(f remove.Object) bool {
		return !slices.ContainsFunc(f.OwnerReferences, custom) || w.classify(ctx, &f) != ours
	})
}

// definedKind returns the kind of a CRD in the version in which objects are stored, which needs no conversion webhook.
func definedKind(crd *unstructured.Unstructured) kube.Listable {
	spec := apply.Nested[map[string]any](crd.Object, "spec")
	return kube.Listable{GroupVersionResource: kube.Stored(crd), Kind: kube.Text(spec, "names", "kind"), Namespaced: spec["scope"] == "Namespaced"}
}

// findApplied returns every object that devloop applied. It also sets w.resources, and calls findCRDs.
func (w *Withdrawal) findApplied(ctx context.Context) ([]remove.Object, error) {
	if err := w.findCRDs(ctx); err != nil {
		return nil, err
	}
	// Listables skips a group that does not answer. Such a group belongs to an aggregated API, which stores its objects elsewhere.
	kinds, err := w.kube.Listables(ctx)
	if err != nil {
		return nil, err
	}
	w.resources = slices.DeleteFunc(kinds, func(kind kube.Listable) bool { return kind.Kind == "Event" })
	objects, unlisted := remove.List(ctx, w.kube, w.resources, metav1.NamespaceAll, kube.LabelCheckout+"="+w.checkout)
	objects = slices.DeleteFunc(objects, func(f remove.Object) bool { return !apply.IsAppliedBy(&f, w.checkout) })
	for _, object := range objects {
		w.applied[apply.RefOfListed(object)], w.owners[object.UID] = true, ours
	}
	for kind, err := range unlisted {
		// Fail only for a kind that devloop applied: somebody else's broken kind must not block the withdrawal.
		if slices.ContainsFunc(w.inventory, func(r apply.Ref) bool { return r.GroupKind() == kind }) {
			return nil, fmt.Errorf("list every %s: %w", kind, err)
		}
	}
	return objects, ctx.Err()
}

// findCRDs finds the CRDs that devloop created, and those in the manifests that the cluster already had.
func (w *Withdrawal) findCRDs(ctx context.Context) error {
	stored, err := w.kube.CoreV1().ConfigMaps(apply.InventoryNamespace).Get(ctx, apply.InventoryName(w.checkout), metav1.GetOptions{})
	if apply.IgnoreNotFound(err) != nil {
		return err
	}
	// Ignore a damaged inventory: the labels still tell what to remove.
	_ = json.Unmarshal([]byte(stored.Data[apply.InventoryKey]), &w.inventory)
	headers, err := w.kube.Metadata.Resource(kube.CRDs).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	w.crds, w.customKinds = nil, nil
	for _, header := range headers.Items {
		ref := apply.Ref{Group: apply.KindCRD.Group, Kind: apply.KindCRD.Kind, Name: header.Name}
		if !apply.IsAppliedBy(&header, w.checkout) && !slices.Contains(w.inventory, ref) {
			continue
		}
		if crd, err := apply.LiveCRD(ctx, w.kube, header.Name); err != nil {
			return err
		} else if crd != nil {
			w.crds, w.customKinds = append(w.crds, crd), append(w.customKinds, definedKind(crd))
		}
	}
	return nil
}
