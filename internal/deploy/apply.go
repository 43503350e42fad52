package deploy

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

const (
	// pollInterval is short because these waits stand between a save and its effect.
	pollInterval = 20 * time.Millisecond
	// settleTimeout bounds a wait for something that the API server does by itself.
	settleTimeout = 30 * time.Second
)

// ref identifies an object whatever its version.
type ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func refOf(o *unstructured.Unstructured) ref {
	return ref{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (r ref) kind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

func (r ref) String() string {
	return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

func refused(object manifest.Object, err error) error {
	return &ManifestError{fmt.Errorf("%s: %s: %w", object.Source, refOf(object.Unstructured), err)}
}

// applier applies objects server-side, and remembers them so as to skip the unchanged.
type applier struct {
	kube     *kube.Client
	checkout string
	report   Reporter
	// shared is set where the cluster holds other people's objects.
	shared bool
	// applied maps a ref to its digest. The webhook probe uses it from another goroutine.
	applied sync.Map
	// inventory is what the cluster records as applied; nil until it is read.
	inventory []ref
}

func newApplier(client *kube.Client, o Options) *applier {
	return &applier{kube: client, checkout: o.Project.ID, report: o.Report, shared: o.Cluster.Info().Shared()}
}

func (a *applier) forget() {
	a.applied.Clear()
	a.inventory = nil
}

func (a *applier) current(object manifest.Object) bool {
	last, _ := a.applied.Load(refOf(object.Unstructured))
	return last == digest(object.Object)
}

// applyAll applies objects in an order that works. all lists them and the rest of their release.
func (a *applier) applyAll(ctx context.Context, objects []manifest.Object, all []ref) error {
	if err := a.enlist(ctx, all); err != nil {
		return err
	}
	objects = slices.DeleteFunc(slices.Clone(objects), a.current)
	if len(objects) == 0 {
		return nil
	}
	defer a.report.Stage("apply")()
	slices.SortStableFunc(objects, func(x, y manifest.Object) int { return cmp.Compare(rank(x), rank(y)) })
	var crds []manifest.Object
	for _, object := range objects {
		if !is(object, kindCRD) {
			if err := a.awaitEstablished(ctx, crds); err != nil {
				return err
			}
			crds = nil
		}
		if err := a.apply(ctx, object); err != nil {
			return err
		}
		if is(object, kindCRD) {
			crds = append(crds, object)
		}
	}
	return a.awaitEstablished(ctx, crds)
}

// rank puts what others live in first, and webhooks, which would stand in their way, last.
func rank(object manifest.Object) int {
	switch {
	case is(object, kindNamespace):
		return 0
	case is(object, kindCRD):
		return 1
	case object.GetKind() == "ServiceAccount":
		return 2
	case isWebhookConfiguration(object):
		return 4
	}
	return 3
}

// apply applies one object unless it is unchanged.
func (a *applier) apply(ctx context.Context, object manifest.Object) error {
	if a.current(object) {
		return nil
	}
	// Forgotten first: a request that is cancelled may still take effect.
	a.applied.Delete(refOf(object.Unstructured))
	if err := a.send(ctx, object, nil); err != nil {
		return err
	}
	a.applied.Store(refOf(object.Unstructured), digest(object.Object))
	return nil
}

// check reports whether apply would be refused, and changes nothing.
func (a *applier) check(ctx context.Context, object manifest.Object) error {
	if a.current(object) {
		return nil
	}
	return a.send(ctx, object, []string{metav1.DryRunAll})
}

func (a *applier) send(ctx context.Context, object manifest.Object, dryRun []string) error {
	resource, err := a.kube.Resource(object.GroupVersionKind(), object.GetNamespace())
	if err != nil {
		return refused(object, err)
	}
	if borrowed, err := a.borrowed(ctx, object); err != nil {
		return err
	} else if borrowed {
		a.report.NoticeOnce(fmt.Sprintf("%s was there already; devloop uses it as it is, and never changes or deletes it", refOf(object.Unstructured)))
		return nil
	}
	labelled := object.DeepCopy()
	if is(object, kindCRD) {
		if err := a.keepStoredVersions(ctx, resource, labelled); err != nil {
			return err
		}
	}
	labelled.SetLabels(labels.Merge(labelled.GetLabels(), labels.Set{kube.LabelCheckout: a.checkout}))
	body, err := labelled.MarshalJSON()
	if err != nil {
		return refused(object, err)
	}
	patch := func() error {
		_, err := resource.Patch(ctx, object.GetName(), types.ApplyPatchType, body,
			metav1.PatchOptions{FieldManager: kube.FieldManager, Force: new(true), DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
		return err
	}
	if err = patch(); apierrors.IsInvalid(err) && immutable.MatchString(err.Error()) {
		if !a.disposable(ctx, resource, object) {
			return refused(object, fmt.Errorf("%w; devloop does not recreate an object that may hold data: undo the change, or delete the object yourself", err))
		}
		// A dry run of its creation fails for the name alone if the new object is valid.
		if _, err = resource.Create(ctx, labelled, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); apierrors.IsAlreadyExists(err) {
			if dryRun != nil {
				return nil
			}
			a.report.Notice(fmt.Sprintf("recreating %s, because an immutable field changed", refOf(labelled)))
			if err = deleteAndWait(ctx, resource, object.GetName()); err == nil {
				err = patch()
			}
		}
	}
	// An apply that does not fit the schema is answered as an internal error.
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || err != nil && strings.Contains(err.Error(), "typed patch object") {
		return refused(object, err)
	} else if err != nil {
		return fmt.Errorf("%s: apply %s: %w", object.Source, refOf(labelled), err)
	}
	return nil
}

// immutable matches the API server's ways of saying that a field cannot be changed.
var immutable = regexp.MustCompile(`immutable|cannot change|may not change|may not be changed|updates to .* are forbidden`)

// stateless lists the kinds that can be deleted and made again with nothing lost.
var stateless = []string{
	"ConfigMap", "Secret", "Service", "Pod", "Deployment.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch", "CronJob.batch",
	"RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io", "PriorityClass.scheduling.k8s.io",
	"StorageClass.storage.k8s.io", "IngressClass.networking.k8s.io", "RuntimeClass.node.k8s.io",
}

// disposable reports whether an object is known to be of a stateless kind, and to own nothing that is never pruned.
func (a *applier) disposable(ctx context.Context, resource dynamic.ResourceInterface, object manifest.Object) bool {
	if !slices.Contains(stateless, object.GroupVersionKind().GroupKind().String()) {
		return false
	}
	live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
	if err != nil {
		return false
	}
	owners, err := a.guardedOwners(ctx)
	return err == nil && !owners[live.GetUID()]
}

func deleteAndWait(ctx context.Context, resource dynamic.ResourceInterface, name string) error {
	if err := resource.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}); err != nil {
		return ignoreNotFound(err)
	}
	return wait.PollUntilContextTimeout(ctx, pollInterval, settleTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := resource.Get(ctx, name, metav1.GetOptions{})
		return err != nil, ignoreNotFound(err)
	})
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
