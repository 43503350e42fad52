// Package apply applies, prunes and removes a cluster's objects without losing data.
//
// Applier writes objects as `kubectl apply` does, Inventory prunes those that leave the manifests,
// LossCheck refuses CRD changes that would strip stored objects, and HookWriter writes a chart's hooks for Helm.
package apply

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

const (
	// PollInterval is short because these waits stand between a save and its effect.
	PollInterval = 20 * time.Millisecond
	// SettleTimeout limits a wait for something that the API server does by itself.
	SettleTimeout = 30 * time.Second
	// PodTimeout limits a wait for a pod. It leaves time for a node that has just started, or for an image pull.
	PodTimeout = 3 * time.Minute
)

// Progress receives messages for the user. Its methods are called from any goroutine, and must not block.
type Progress interface {
	// Stage announces a step, and returns the function that ends it.
	Stage(name string) (end func())
	// Notice shows a message.
	Notice(text string)
	// NoticeOnce shows a message unless it is empty or has been shown before.
	NoticeOnce(text string)
}

// Applier applies objects as kubectl does, and remembers them so that it can skip unchanged ones.
type Applier struct {
	// Consent is what the user has confirmed for the current reload.
	Consent Consent

	kube     *kube.Client
	checkout string
	report   Progress
	// shared is set if the cluster also holds other people's objects.
	shared bool
	// applied maps a ref to the digest of what was last applied. The operator's probes use it from other goroutines.
	applied sync.Map
	// histories maps a ref to its last kube.AnnotationApplied, since a client that replaces the object drops the annotation.
	histories sync.Map
}

// NewApplier returns an Applier that labels objects with the checkout's ID. Set shared for a cluster that other people use.
func NewApplier(client *kube.Client, checkout string, shared bool, report Progress) *Applier {
	return &Applier{kube: client, checkout: checkout, report: report, shared: shared}
}

// IsCurrent reports whether the object was last applied with this very content.
func (a *Applier) IsCurrent(object manifest.Object) bool {
	last, _ := a.applied.Load(RefOf(object.Unstructured))
	return last == Digest(object.Object)
}

// Forget makes the next Apply of each object compare it with the cluster's, even if it has not changed. The objects
// may have a namespace although their kind has none.
func (a *Applier) Forget(objects []manifest.Object) {
	for _, r := range RefsOf(objects) {
		a.applied.Delete(r)
		r.Namespace = ""
		a.applied.Delete(r)
	}
}

// rank orders objects for applying. Namespaces, CRDs and ServiceAccounts come first, since other objects need
// them. Webhook configurations come last, since their server may not run yet.
func rank(object manifest.Object) int {
	switch {
	case IsKind(object, KindNamespace):
		return 0
	case IsKind(object, KindCRD):
		return 1
	case object.GetKind() == "ServiceAccount":
		return 2
	case IsWebhookConfiguration(object):
		return 4
	}
	return 3
}

// Apply applies one object unless it is unchanged.
func (a *Applier) Apply(ctx context.Context, object manifest.Object) error {
	_, err := a.apply(ctx, object)
	return err
}

// apply is like Apply, and also reports whether the cluster's object has changed.
func (a *Applier) apply(ctx context.Context, object manifest.Object) (changed bool, err error) {
	if a.IsCurrent(object) {
		return false, nil
	}
	// Forget the old digest first: a request that is cancelled may still take effect.
	a.applied.Delete(RefOf(object.Unstructured))
	result, err := a.send(ctx, object, false)
	if err != nil {
		return false, err
	}
	a.applied.Store(RefOf(object.Unstructured), Digest(object.Object))
	return result.changed, nil
}

// DryRun returns the error that Apply would, and changes nothing.
func (a *Applier) DryRun(ctx context.Context, object manifest.Object) error {
	if a.IsCurrent(object) {
		return nil
	}
	_, err := a.send(ctx, object, true)
	return err
}

// send applies an object. The result has no object if the cluster's own copy is used instead, or if a dry run would
// recreate the object.
func (a *Applier) send(ctx context.Context, object manifest.Object, dryRun bool) (written, error) {
	r := RefOf(object.Unstructured)
	failed := func(err error) error { return fmt.Errorf("%s: apply %s: %w", object.Source, r, err) }
	resource, err := a.kube.Resource(object.GroupVersionKind(), r.Namespace)
	if meta.IsNoMatchError(err) {
		// If the cluster has the kind in another version, waiting will not help.
		if other, _ := a.kube.Mapping(r.GroupKind().WithVersion("")); other != nil && other.GroupVersionKind != object.GroupVersionKind() {
			return written{}, ObjectError(object, err)
		}
	}
	if err != nil {
		return written{}, failed(err)
	}
	if borrowed, err := a.isBorrowed(ctx, object); err != nil {
		return written{}, err
	} else if borrowed {
		a.report.NoticeOnce(fmt.Sprintf("%s was there already; devloop uses it as it is, and never changes or deletes it", r))
		return written{}, nil
	}
	desired, err := normalized(object)
	if err != nil {
		return written{}, ObjectError(object, err)
	}
	put(desired.Object, fieldpath.MakePathOrDie("metadata", "labels", kube.LabelCheckout), a.checkout, true)
	var kept []string
	switch {
	case IsKind(object, KindCRD):
		kept, err = keepStoredVersions(ctx, resource, desired)
	case IsWebhookConfiguration(object) && !dryRun:
		err = resume(ctx, resource, r.Name)
	}
	if err != nil {
		return written{}, failed(err)
	}

	w := writer{resource: resource, dryRun: dryRun}
	remembered, _ := a.histories.Load(r)
	earlier, _ := remembered.(string)
	result, err := w.write(ctx, desired, earlier)
	if apierrors.IsInvalid(err) && immutable.MatchString(err.Error()) {
		result, err = a.recreate(ctx, w, desired, err)
	}
	if isRejected(err) {
		return written{}, ObjectError(object, err)
	} else if err != nil {
		return written{}, failed(err)
	} else if dryRun {
		return result, nil
	}
	a.histories.Store(r, result.object.GetAnnotations()[kube.AnnotationApplied])
	for _, version := range kept {
		a.report.Notice(fmt.Sprintf("CRD %s keeps its version %s, in which objects may be stored", r.Name, version))
	}
	for _, field := range result.left {
		if !field.placeholder {
			a.report.NoticeOnce(fmt.Sprintf("%s keeps the %s that %s wrote, until the manifests change that field", r, field.path, field.manager))
		}
	}
	return result, nil
}

// normalized returns a copy of an object in the form in which it is applied.
func normalized(object manifest.Object) (*unstructured.Unstructured, error) {
	desired := object.DeepCopy()
	// A chart, or `kubectl get`, may have copied these from a live object.
	desired.SetResourceVersion("")
	desired.SetUID("")
	desired.SetManagedFields(nil)
	unstructured.RemoveNestedField(desired.Object, "metadata", "annotations", kube.AnnotationApplied)
	if IsKind(object, kindSecret) {
		return desired, foldStringData(desired)
	}
	// The API server does not establish a CRD whose bundle is a placeholder, such as kubebuilder's old Cg==.
	if config := Nested[map[string]any](desired.Object, "spec", "conversion", "webhook", "clientConfig"); IsKind(object, KindCRD) && isBlank(config["caBundle"]) {
		delete(config, "caBundle")
	}
	return desired, nil
}

// isRejected reports whether the API server rejected an object because of its content.
func isRejected(err error) bool {
	// The API server answers with an internal error if a server-side apply does not fit the schema.
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || err != nil && strings.Contains(err.Error(), "typed patch object")
}

// immutable matches the API server's ways of saying that a field cannot be changed.
var immutable = regexp.MustCompile(`immutable|cannot change|may not change|may not be changed|updates to .* are forbidden`)

// stateless lists the kinds whose objects can be deleted and made again, unless they are protected.
var stateless = []string{
	"ConfigMap", "Secret", "Service", "Pod", "Deployment.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch", "CronJob.batch",
	"RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io", "PriorityClass.scheduling.k8s.io",
	"StorageClass.storage.k8s.io", "IngressClass.networking.k8s.io", "RuntimeClass.node.k8s.io",
}

// recreate replaces an object whose immutable field changed, unless something could be lost by that.
// refusal is the API server's answer to the change.
func (a *Applier) recreate(ctx context.Context, w writer, desired *unstructured.Unstructured, refusal error) (written, error) {
	r, resource := RefOf(desired), w.resource
	if !slices.Contains(stateless, r.GroupKind().String()) {
		return written{}, fmt.Errorf("%w; devloop does not recreate an object that may hold data: undo the change, or delete the object yourself", refusal)
	}
	live, err := resource.Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return written{}, refusal
	} else if err != nil {
		return written{}, err
	}
	p, err := newDeletionGuard(a.kube, a.checkout, a.Consent.toDelete()).check(ctx, r.GroupKind(), live)
	if err != nil {
		return written{}, err
	} else if p.reason != "" {
		return written{}, fmt.Errorf("%w; devloop does not recreate it, because it %s: undo the change, or %s", refusal, p.reason, p.remedy())
	}
	// If the new object is valid, a dry run of its creation fails only because the name is taken.
	_, err = resource.Create(ctx, desired, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return written{}, err
	} else if w.dryRun {
		return written{}, nil
	}
	a.report.Notice(fmt.Sprintf("recreating %s, because an immutable field changed", r))
	if err := deleteAndWait(ctx, resource, r.Name); err != nil {
		return written{}, err
	}
	return w.write(ctx, desired, "")
}

func deleteAndWait(ctx context.Context, resource dynamic.ResourceInterface, name string) error {
	if err := resource.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}); err != nil {
		return IgnoreNotFound(err)
	}
	return wait.PollUntilContextTimeout(ctx, PollInterval, SettleTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := resource.Get(ctx, name, metav1.GetOptions{})
		return err != nil, IgnoreNotFound(err)
	})
}
