package leftover

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// Deployed tells the objects that devloop deployed from those of tests. It holds the checkout's inventory, because on
// an existing cluster devloop uses some objects as they are, with no label.
type Deployed map[ref]bool

type ref struct {
	resource        schema.GroupResource
	namespace, name string
}

func refOf(o remove.Object) ref { return ref{o.GroupResource(), o.Namespace, o.Name} }

func namespaceRef(name string) ref {
	return ref{resource: remove.Namespaces.GroupResource(), name: name}
}

// readDeployed reads the inventory that package deploy/apply stores.
func readDeployed(ctx context.Context, client *kube.Client, checkout string) (Deployed, error) {
	inventory, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "devloop-inventory-"+checkout, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read the list of applied objects: %w", err)
	}
	var listed []struct{ Group, Kind, Namespace, Name string }
	// The loop reports a damaged inventory. The labels still apply.
	_ = json.Unmarshal([]byte(inventory.Data["objects.v1"]), &listed)
	d := Deployed{}
	for _, o := range listed {
		resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: o.Group, Kind: o.Kind})
		d[ref{resource.GroupResource(), o.Namespace, o.Name}] = true
		if o.Namespace != metav1.NamespaceDefault && o.Namespace != metav1.NamespaceSystem {
			d[namespaceRef(o.Namespace)] = true
		}
	}
	return d, nil
}

// Has reports whether devloop deployed an object, or deployed into it if it is a namespace.
func (d Deployed) Has(o remove.Object) bool {
	// Controllers copy the checkout's label, as to the operator's pod, so devloop must also have written the object.
	// The API server records no writer of an object that was created empty, and Helm writes a release's Secret itself.
	written := len(o.ManagedFields) == 0 || strings.HasPrefix(o.Name, "sh.helm.release.") ||
		slices.ContainsFunc(o.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == kube.FieldManager })
	labelled := o.Labels[kube.LabelCheckout] != "" && written && metav1.GetControllerOf(&o) == nil
	return d[refOf(o)] || labelled || o.Labels[kube.LabelRole] == kube.RoleRecord
}
