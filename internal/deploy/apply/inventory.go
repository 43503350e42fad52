package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// The inventory is a ConfigMap, so that it lasts exactly as long as the objects that it lists.
const (
	InventoryNamespace = metav1.NamespaceSystem
	// InventoryKey carries the version of the format: a JSON list of refs.
	InventoryKey = "objects.v1"
)

// InventoryName returns the name of the ConfigMap that holds a checkout's inventory.
func InventoryName(checkout string) string { return "devloop-inventory-" + checkout }

// Inventory records in the cluster which objects devloop applied, and prunes those that leave the manifests.
type Inventory struct {
	applier *Applier
	// name is that of the ConfigMap.
	name string
	// ofDependency is set if no confirmation lets Prune delete a protected object.
	ofDependency bool
	// refs is the stored list. It is nil until it has been read.
	refs []Ref
	// retained holds the objects that left the manifests but are protected from pruning.
	retained map[Ref]bool
}

// NewInventory returns the inventory of the Applier's checkout.
func NewInventory(a *Applier) *Inventory {
	return &Inventory{applier: a, name: InventoryName(a.checkout), retained: map[Ref]bool{}}
}

// NewDependencyInventory returns a separate inventory for the dependency of that name. It never prunes a protected
// object, since `reload --confirm` is about the operator's manifests.
func NewDependencyInventory(a *Applier, name string) *Inventory {
	return &Inventory{applier: a, name: InventoryName(a.checkout) + "-" + Digest(name), ofDependency: true, retained: map[Ref]bool{}}
}

// Forget clears the caches of the inventory and its Applier, so that every object is applied and examined again.
func (inv *Inventory) Forget() {
	inv.applier.applied.Clear()
	inv.refs = nil
	inv.ForgetRetained()
}

// ForgetRetained makes the next Prune examine the protected objects again.
func (inv *Inventory) ForgetRetained() { clear(inv.retained) }

// Add adds refs to the inventory. Call it before applying their objects, so that an interruption leaves no object unrecorded.
func (inv *Inventory) Add(ctx context.Context, refs []Ref) error {
	if inv.refs == nil {
		stored, err := inv.applier.kube.CoreV1().ConfigMaps(InventoryNamespace).Get(ctx, inv.name, metav1.GetOptions{})
		if IgnoreNotFound(err) != nil {
			return fmt.Errorf("read the list of applied objects: %w", err)
		}
		if err == nil && json.Unmarshal([]byte(stored.Data[InventoryKey]), &inv.refs) != nil {
			inv.applier.report.Notice("the cluster's list of applied objects is damaged, so objects from earlier manifests will stay")
		}
	}
	return inv.store(ctx, slices.Concat(inv.refs, Without(refs, inv.refs)))
}

// Drop takes refs out of the inventory, so that their objects are never pruned.
func (inv *Inventory) Drop(ctx context.Context, refs []Ref) error {
	if len(refs) == 0 {
		return nil
	} else if err := inv.Add(ctx, nil); err != nil {
		return err
	}
	return inv.store(ctx, Without(inv.refs, refs))
}

// TakeOver treats the objects of a revision that the user's own Helm has deployed as if devloop had applied them. So
// whichever of them or of their fields the manifests lack is then removed, as by Helm's next upgrade.
func (inv *Inventory) TakeOver(ctx context.Context, release string, objects []manifest.Object) error {
	for _, object := range objects {
		// Skip an object that is gone, or that needs a webhook of the operator that is yet to start.
		if err := inv.takeOver(ctx, release, object); err != nil && !mustWait(err) {
			return fmt.Errorf("take over %s from Helm: %w", RefOf(object.Unstructured), err)
		}
	}
	return nil
}

func (inv *Inventory) takeOver(ctx context.Context, release string, object manifest.Object) error {
	resource, err := inv.applier.kube.Resource(object.GroupVersionKind(), object.GetNamespace())
	if err != nil {
		return err
	}
	live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
	// The history of an operator's Deployment must keep the fields that devloop has added.
	if err != nil || live.GetAnnotations()[manifest.AnnotationReleaseName] != release || live.GetLabels()[kube.LabelRole] == kube.RoleOperator {
		return err
	}
	applied, err := normalized(object)
	if err != nil {
		return err
	} else if err := inv.Add(ctx, []Ref{RefOf(live)}); err != nil {
		return err
	}
	// This cannot fail: the maps hold only strings.
	patch, _ := json.Marshal(map[string]map[string]map[string]string{"metadata": {
		"labels":      {kube.LabelCheckout: inv.applier.checkout},
		"annotations": {kube.AnnotationApplied: encodeHistory(applied, hashFields(applied.Object))},
	}})
	_, err = resource.Patch(ctx, live.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}

func (inv *Inventory) store(ctx context.Context, refs []Ref) error {
	list, err := json.Marshal(refs)
	if err != nil {
		return err
	}
	err = inv.applier.Apply(ctx, record(inv.name, map[string]string{InventoryKey: string(list)}))
	if err == nil {
		inv.refs = refs
	}
	return err
}

// record returns one of the ConfigMaps in which devloop keeps its own state.
func record(name string, data map[string]string) manifest.Object {
	header := metav1.ObjectMeta{Namespace: InventoryNamespace, Name: name, Labels: map[string]string{kube.LabelRole: kube.RoleRecord}}
	return manifest.FromTyped(&corev1.ConfigMap{ObjectMeta: header, Data: data}, "devloop")
}

// BlocksOperator reports whether an outdated object must be deleted before a new operator starts: a Deployment or
// an admission webhook. Other objects are deleted afterwards, since their deletion may need the operator's
// webhooks.
func BlocksOperator(r Ref) bool {
	return r.GroupKind() == schema.GroupKind{Group: "apps", Kind: "Deployment"} || r.Group == admissionv1.GroupName
}

// Leftovers lists the objects that devloop applied earlier, that are not in wanted, and that are not known to be protected.
func (inv *Inventory) Leftovers(wanted []Ref) []Ref {
	return slices.DeleteFunc(Without(inv.refs, wanted), func(r Ref) bool { return inv.retained[r] })
}

// Prune deletes the objects that devloop applied earlier and that are not in wanted. A protected object
// stays in the cluster and in the inventory, until a confirmed reload deletes it.
func (inv *Inventory) Prune(ctx context.Context, wanted []Ref) error {
	return inv.pruneMatching(ctx, wanted, func(Ref) bool { return true })
}

// PruneBlocking is like Prune, but deletes only the objects that would block a new operator.
func (inv *Inventory) PruneBlocking(ctx context.Context, wanted []Ref) error {
	return inv.pruneMatching(ctx, wanted, BlocksOperator)
}

func (inv *Inventory) pruneMatching(ctx context.Context, wanted []Ref, chosen func(Ref) bool) error {
	for _, r := range wanted {
		delete(inv.retained, r)
	}
	left := slices.DeleteFunc(inv.Leftovers(wanted), func(r Ref) bool { return !chosen(r) })
	if len(left) == 0 {
		return nil
	}
	defer inv.applier.report.Stage("prune")()
	guard := newDeletionGuard(inv.applier.kube, inv.applier.checkout, inv.applier.Consent.toDelete() && !inv.ofDependency)
	for _, r := range slices.Backward(left) {
		inv.applier.applied.Delete(r)
		p, err := inv.remove(ctx, r, guard)
		if err != nil {
			return fmt.Errorf("remove %s, which left the manifests: %w", r, err)
		} else if p.reason != "" {
			p.absolute = p.absolute || inv.ofDependency
			inv.applier.report.Notice(fmt.Sprintf("%s left the manifests but stays, because it %s; %s", r, p.reason, p.remedy()))
			inv.retained[r] = !slices.Contains(neverPruned, r.GroupKind())
		}
	}
	return inv.store(ctx, Without(inv.refs, slices.DeleteFunc(left, func(r Ref) bool { return inv.retained[r] })))
}

// remove deletes an object, or returns what protects it.
func (inv *Inventory) remove(ctx context.Context, r Ref, guard deletionGuard) (protection, error) {
	resource, live, err := inv.getOwned(ctx, r)
	if live == nil {
		return protection{}, err
	}
	p, err := guard.check(ctx, r.GroupKind(), live)
	switch {
	case err != nil:
		return p, err
	case p.reason == "":
		inv.applier.report.Notice(fmt.Sprintf("removing %s, which left the manifests", r))
		inv.applier.histories.Delete(r)
		return p, deleteExactly(ctx, resource, live)
	case live.GetLabels()[kube.LabelRole] == kube.RoleOperator:
		return p, scaleToZero(ctx, resource, r.Name)
	}
	return p, nil
}

// getOwned returns the live object, or nil if it is gone, is being deleted or belongs to somebody else.
func (inv *Inventory) getOwned(ctx context.Context, r Ref) (dynamic.ResourceInterface, *unstructured.Unstructured, error) {
	mapping, err := inv.applier.kube.Mapping(r.GroupKind().WithVersion(""))
	if meta.IsNoMatchError(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	version := mapping.Resource
	if isCustom(r.GroupKind()) {
		// Read the storage version: another one could need a conversion webhook that is not running.
		if crd, _ := LiveCRD(ctx, inv.applier.kube, version.GroupResource().String()); crd != nil {
			version = kube.Stored(crd)
		}
	}
	resource := inv.applier.kube.Dynamic.Resource(version).Namespace(r.Namespace)
	live, err := resource.Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil || live.GetLabels()[kube.LabelCheckout] != inv.applier.checkout || live.GetDeletionTimestamp() != nil {
		return nil, nil, IgnoreNotFound(err)
	}
	return resource, live, nil
}

// RemoveScalers deletes the autoscalers of the operator that were applied earlier, protected or not. Call it after Add.
func (inv *Inventory) RemoveScalers(ctx context.Context, operator manifest.Operator, wanted []Ref) error {
	for _, r := range inv.Leftovers(wanted) {
		if r.Namespace != operator.Deployment.Namespace || !isCustom(r.GroupKind()) && r.Group != autoscalingv2.GroupName {
			continue
		}
		// Ignore errors: reading may need the operator's conversion webhook. Prune reports them later.
		resource, live, _ := inv.getOwned(ctx, r)
		if live == nil || !operator.ScaledBy(live) {
			continue
		}
		inv.applier.applied.Delete(r)
		inv.applier.report.Notice(fmt.Sprintf("removing %s, so that one copy of the operator runs", r))
		if err := deleteExactly(ctx, resource, live); err != nil {
			return fmt.Errorf("remove %s: %w", r, err)
		}
	}
	return nil
}

// deleteExactly deletes an object by UID, and so never a newer object of the same name.
func deleteExactly(ctx context.Context, resource dynamic.ResourceInterface, live metav1.Object) error {
	return IgnoreNotFound(resource.Delete(ctx, live.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(live.GetUID())}, PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}

// scaleToZero stops an operator whose Deployment has to stay.
func scaleToZero(ctx context.Context, deployments dynamic.ResourceInterface, name string) error {
	patch := []byte(`{"spec":{"replicas":0}}`)
	_, err := deployments.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return IgnoreNotFound(err)
}

// StopDeployments deletes the checkout's Deployments that match a label selector. It scales a protected one to zero instead.
func StopDeployments(ctx context.Context, client *kube.Client, checkout, selector string) error {
	resource := client.Dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("deployments"))
	deployments, err := resource.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	guard := newDeletionGuard(client, checkout, false)
	for _, d := range deployments.Items {
		// An operator may copy its own labels to the Deployments that it makes and controls.
		if metav1.GetControllerOf(&d) != nil {
			continue
		}
		// An operator may make its Deployment the owner of what it creates.
		p, err := guard.check(ctx, RefOf(&d).GroupKind(), &d)
		if err != nil || p.reason != "" {
			err = scaleToZero(ctx, resource.Namespace(d.GetNamespace()), d.GetName())
		} else {
			err = deleteExactly(ctx, resource.Namespace(d.GetNamespace()), &d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
