package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// In a shared cluster devloop writes only to objects that it created, so its label always means that it may change
// and delete an object. It uses any other object as it is, or refuses to deploy.

// OwnName returns the name for one of devloop's own objects. In a shared cluster it ends with the checkout's ID.
func (a *Applier) OwnName(name string) string {
	if a.shared {
		return name + "-" + a.checkout
	}
	return name
}

// Foreign returns the metadata of the live object r if that belongs to somebody else, and otherwise nil.
func (a *Applier) Foreign(ctx context.Context, r Ref) (*metav1.PartialObjectMetadata, error) {
	if !a.shared {
		return nil, nil
	}
	mapping, err := a.kube.Mapping(r.GroupKind().WithVersion(""))
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	live, err := a.kube.Metadata.Resource(mapping.Resource).Namespace(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil || live.Labels[kube.LabelCheckout] == a.checkout {
		return nil, IgnoreNotFound(err)
	}
	if r.Kind == "ServiceAccount" && IsAutoCreated(r, live) {
		// A namespace's default ServiceAccount belongs to the owner of the namespace.
		if namespace, err := a.Foreign(ctx, NamespaceRef(r.Namespace)); namespace == nil {
			return nil, err
		}
	}
	return live, nil
}

// isBorrowed reports whether somebody else's object of the same name can be used instead of this one. It returns a
// ManifestError if such an object exists and differs.
func (a *Applier) isBorrowed(ctx context.Context, object manifest.Object) (bool, error) {
	r := RefOf(object.Unstructured)
	header, err := a.Foreign(ctx, r)
	if header == nil || IsKind(object, KindNamespace) {
		return header != nil, err
	}
	resource, err := a.kube.Resource(object.GroupVersionKind(), r.Namespace)
	if err != nil {
		return false, ObjectError(object, err)
	}
	desired, err := normalized(object)
	if err != nil {
		return false, ObjectError(object, err)
	}
	var live, applied *unstructured.Unstructured
	err = kube.Retry(ctx, SettleTimeout, apierrors.IsConflict, func() (err error) {
		live, err = resource.Get(ctx, r.Name, metav1.GetOptions{})
		if err == nil {
			applied, err = merge(map[string]any{}, desired, live)
		}
		if err == nil {
			// A dry run adds the defaults.
			applied, err = writer{resource: resource, dryRun: true}.update(ctx, live, applied)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil && !apierrors.IsInvalid(err) {
		return false, fmt.Errorf("%s: compare %s: %w", object.Source, r, err)
	} else if err == nil && reflect.DeepEqual(withoutMetadata(live), withoutMetadata(applied)) {
		return true, nil
	}
	return false, ObjectError(object, fmt.Errorf("the cluster has one that differs, %s; leave it out, rename it or delete it there, or %s",
		MadeBy(header), a.handOverHint(r)))
}

func withoutMetadata(object *unstructured.Unstructured) map[string]any {
	content := maps.Clone(object.Object)
	delete(content, "metadata")
	delete(content, "status")
	return content
}

// MadeBy returns a clause for a message that says who created a foreign object.
func MadeBy(live metav1.Object) string {
	if checkout := live.GetLabels()[kube.LabelCheckout]; checkout != "" {
		return "which belongs to another checkout (" + checkout + ")"
	}
	return "which devloop did not make"
}

func (a *Applier) handOverHint(r Ref) string {
	words := []string{"label", "--overwrite", strings.ToLower(r.GroupKind().String()), r.Name, kube.LabelCheckout + "=" + a.checkout}
	if r.Namespace != "" {
		words = append(words, "-n", r.Namespace)
	}
	return "let devloop change it and, at `devloop down`, delete it:\n  kubectl --kubeconfig \"$(devloop kubeconfig)\" " + shell.Command(words...)
}

// CheckForeign returns an error that names every object for which the cluster has a differing one of somebody else's.
func (a *Applier) CheckForeign(ctx context.Context, objects []manifest.Object) error {
	var refusals []error
	for _, object := range objects {
		_, err := a.isBorrowed(ctx, object)
		if _, isRefusal := errors.AsType[*ManifestError](err); isRefusal {
			refusals = append(refusals, err)
		} else if err != nil {
			return err
		}
	}
	return errors.Join(refusals...)
}

// isDevloopApply reports whether an entry stems from Applier, which applies server-side or writes kube.AnnotationApplied.
func isDevloopApply(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == kube.FieldManager && (entry.Operation == metav1.ManagedFieldsOperationApply || fieldsOf(entry).Has(historyPath))
}

// IsAppliedBy reports whether devloop applied an object for the checkout, or had Helm record a revision in it. The
// label alone is not enough, since people and controllers copy labels.
func IsAppliedBy(object metav1.Object, checkout string) bool {
	labels := object.GetLabels()
	isRevision := labels["owner"] == "helm" && strings.HasPrefix(object.GetName(), "sh.helm.release.")
	return labels[kube.LabelCheckout] == checkout && (isRevision || slices.ContainsFunc(object.GetManagedFields(), isDevloopApply))
}

// IsAutoCreated reports whether an object is a by-product that nobody would miss: an event, a lease, the Endpoints
// of devloop's Service, or what Kubernetes puts into every namespace.
func IsAutoCreated(r Ref, object metav1.Object) bool {
	switch r.GroupKind().String() {
	case "Event", "Event.events.k8s.io", "Lease.coordination.k8s.io":
		return true
	case "Endpoints":
		// Endpoints get the labels of their Service.
		return object.GetLabels()[kube.LabelCheckout] != ""
	}
	return r.Group == "" && kube.InEveryNamespace(r.Kind, r.Name)
}
