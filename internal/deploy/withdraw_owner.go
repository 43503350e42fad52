package deploy

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// whose says who an object belongs to. With several owners, the greatest counts.
type whose int

const (
	// garbage has lost its owners, so Kubernetes is about to collect it.
	garbage whose = iota
	ours
	theirs
)

// made reports whether devloop applied an object. The label alone is not enough, since people and
// controllers copy labels.
func made(object metav1.Object, checkout string) bool {
	return object.GetLabels()[kube.LabelCheckout] == checkout && slices.ContainsFunc(object.GetManagedFields(), func(f metav1.ManagedFieldsEntry) bool {
		return f.Manager == kube.FieldManager && f.Operation == metav1.ManagedFieldsOperationApply
	})
}

// furniture reports whether an object is no reason to keep its namespace: every namespace gets
// it, or it only speaks of other objects.
func furniture(r ref, object metav1.Object) bool {
	switch r.kind().String() {
	case "Event", "Event.events.k8s.io", "Lease.coordination.k8s.io":
		return true
	case "Endpoints":
		// They get the labels of their Service.
		return object.GetLabels()[kube.LabelCheckout] != ""
	}
	return r.Group == "" && kube.InEveryNamespace(r.Kind, r.Name)
}

// owner finds whose an object is, by way of its owners if need be. In doubt, it is theirs.
func (w *Withdrawal) owner(ctx context.Context, object metav1.Object) whose {
	if known, ok := w.owners[object.GetUID()]; ok {
		return known
	}
	// Entered first, since owners can form a circle.
	w.owners[object.GetUID()] = theirs
	verdict := garbage
	switch certificate := object.GetAnnotations()["cert-manager.io/certificate-name"]; {
	case made(object, w.checkout), w.scenarios[object.GetNamespace()]:
		verdict = ours
	case w.made[ref{Group: kindCertificate.Group, Kind: kindCertificate.Kind, Namespace: object.GetNamespace(), Name: certificate}]:
		// cert-manager gives a Certificate's Secret no owner.
		verdict = ours
	case len(object.GetOwnerReferences()) == 0:
		verdict = theirs
	default:
		for _, reference := range object.GetOwnerReferences() {
			verdict = max(verdict, w.ownerOf(ctx, reference, object.GetNamespace()))
		}
	}
	w.owners[object.GetUID()] = verdict
	return verdict
}

// bereaved returns what the checkout's custom resources owned. The garbage collector may not know
// their kind yet, and once its CRD has gone it never will.
func (w *Withdrawal) bereaved(ctx context.Context) []found {
	custom := func(owner metav1.OwnerReference) bool {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		return w.owners[owner.UID] == ours && slices.ContainsFunc(w.definitions, func(d definition) bool { return d.Group == kind.Group && d.Kind == kind.Kind })
	}
	objects, _ := w.list(ctx, w.resources, metav1.NamespaceAll, "")
	return slices.DeleteFunc(objects, func(f found) bool { return !slices.ContainsFunc(f.OwnerReferences, custom) || w.owner(ctx, &f) != ours })
}

func (w *Withdrawal) ownerOf(ctx context.Context, reference metav1.OwnerReference, namespace string) whose {
	if known, ok := w.owners[reference.UID]; ok {
		return known
	}
	resource, err := w.kube.Resource(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind), namespace)
	if err != nil {
		return theirs
	}
	parent, err := resource.Get(ctx, reference.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && parent.GetUID() != reference.UID:
		return garbage
	case err != nil:
		return theirs
	}
	return w.owner(ctx, parent)
}
