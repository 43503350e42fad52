package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// The inventory is a ConfigMap, so that it lasts exactly as long as the objects that it lists.
const (
	inventoryNamespace = metav1.NamespaceSystem
	// inventoryKey carries the version of the format: a JSON list of refs.
	inventoryKey = "objects.v1"
)

// neverPruned are the kinds whose deletion takes other objects, or data, with it.
var neverPruned = []schema.GroupKind{kindCRD, kindNamespace, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}

func inventoryName(checkout string) string { return "devloop-inventory-" + checkout }

// enlist adds refs to the inventory. That comes before applying them, so that none is ever unlisted.
func (a *applier) enlist(ctx context.Context, refs []ref) error {
	if a.inventory == nil {
		stored, err := a.kube.CoreV1().ConfigMaps(inventoryNamespace).Get(ctx, inventoryName(a.checkout), metav1.GetOptions{})
		if ignoreNotFound(err) != nil {
			return fmt.Errorf("read the list of applied objects: %w", err)
		}
		if err == nil && json.Unmarshal([]byte(stored.Data[inventoryKey]), &a.inventory) != nil {
			a.report.Notice("the cluster's list of applied objects is damaged, so objects from earlier manifests will stay")
		}
	}
	return a.record(ctx, slices.Concat(a.inventory, without(refs, a.inventory)))
}

// disown takes refs out of the inventory, so that their objects stay.
func (a *applier) disown(ctx context.Context, refs []ref) error {
	if len(refs) == 0 {
		return nil
	} else if err := a.enlist(ctx, nil); err != nil {
		return err
	}
	return a.record(ctx, without(a.inventory, refs))
}

func without(refs, others []ref) []ref {
	drop := make(map[ref]bool, len(others))
	for _, r := range others {
		drop[r] = true
	}
	return slices.DeleteFunc(slices.Clone(refs), func(r ref) bool { return drop[r] })
}

func (a *applier) record(ctx context.Context, refs []ref) error {
	list, err := json.Marshal(refs)
	if err != nil {
		return err
	}
	err = a.apply(ctx, manifest.FromTyped(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: inventoryNamespace, Name: inventoryName(a.checkout), Labels: map[string]string{kube.LabelRole: kube.RoleRecord}},
		Data:       map[string]string{inventoryKey: string(list)},
	}, "devloop"))
	if err == nil {
		a.inventory = refs
	}
	return err
}

// obstructs picks what has to go before an operator starts: an earlier one's Deployment and
// webhooks. The rest goes afterwards, since deleting it may take the operator's webhooks.
func obstructs(r ref) bool {
	return r.kind() == schema.GroupKind{Group: "apps", Kind: "Deployment"} || r.Group == admissionv1.GroupName
}

func anything(ref) bool { return true }

// prune deletes those of the chosen objects that devloop applied earlier and are not among wanted.
func (a *applier) prune(ctx context.Context, wanted []ref, chosen func(ref) bool) error {
	left := slices.DeleteFunc(without(a.inventory, wanted), func(r ref) bool { return !chosen(r) })
	if len(left) == 0 {
		return nil
	}
	defer a.report.Stage("prune")()
	guarded, err := a.guardedOwners(ctx)
	if err != nil {
		return err
	}
	for _, r := range slices.Backward(left) {
		a.applied.Delete(r)
		if err := a.remove(ctx, r, guarded); err != nil {
			return fmt.Errorf("remove %s, which left the manifests: %w", r, err)
		}
	}
	return a.record(ctx, without(a.inventory, left))
}

func (a *applier) remove(ctx context.Context, r ref, guarded map[types.UID]bool) error {
	resource, err := a.kube.Resource(r.kind().WithVersion(""), r.Namespace)
	if meta.IsNoMatchError(err) {
		return nil
	} else if err != nil {
		return err
	}
	live, err := resource.Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.GetLabels()[kube.LabelCheckout] != a.checkout {
		return nil
	} else if err != nil {
		return err
	}
	if slices.Contains(neverPruned, r.kind()) || guarded[live.GetUID()] {
		a.report.Notice(fmt.Sprintf("%s left the manifests but stays, because deleting it could lose data", r))
		return nil
	}
	a.report.Notice(fmt.Sprintf("removing %s, which left the manifests", r))
	return ignoreNotFound(resource.Delete(ctx, r.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}

// guardedOwners finds the objects whose deletion would collect one that is never pruned: its owners, and theirs.
func (a *applier) guardedOwners(ctx context.Context) (map[types.UID]bool, error) {
	owners := map[types.UID]bool{}
	var climb func(metav1.Object)
	climb = func(object metav1.Object) {
		for _, owner := range object.GetOwnerReferences() {
			if owners[owner.UID] {
				continue
			}
			owners[owner.UID] = true
			if resource, err := a.kube.Resource(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind), object.GetNamespace()); err == nil {
				if parent, err := resource.Get(ctx, owner.Name, metav1.GetOptions{}); err == nil {
					climb(parent)
				}
			}
		}
	}
	for _, kind := range neverPruned {
		mapping, err := a.kube.Mapping(kind.WithVersion(""))
		if err != nil {
			return nil, err
		}
		list, err := a.kube.Metadata.Resource(mapping.Resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			climb(&list.Items[i])
		}
	}
	return owners, nil
}
