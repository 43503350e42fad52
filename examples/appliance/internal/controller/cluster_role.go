package controller

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// Every object of an Appliance carries these labels. The ClusterRole cannot have an owner reference to a
// namespaced object, so only the labels lead from it to its Appliance.
const (
	namespaceLabel = "demo.devloop.dev/namespace"
	nameLabel      = "demo.devloop.dev/name"
)

func setLabels(object client.Object, appliance *v1alpha1.Appliance) {
	object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{namespaceLabel: appliance.Namespace, nameLabel: appliance.Name}))
}

func applianceOf(_ context.Context, object client.Object) []ctrl.Request {
	key := client.ObjectKey{Namespace: object.GetLabels()[namespaceLabel], Name: object.GetLabels()[nameLabel]}
	if key.Namespace == "" || key.Name == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: key}}
}

// clusterRole joins the names with colons, which neither can contain, so no two
// Appliances share a role.
func clusterRole(appliance *v1alpha1.Appliance) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "appliance:" + appliance.Namespace + ":" + appliance.Name}}
}

// ensureClusterRole keeps a role that may read the Appliance. The API server lets
// the operator grant only what it may do itself.
func (r *ApplianceReconciler) ensureClusterRole(ctx context.Context, appliance *v1alpha1.Appliance) error {
	role := clusterRole(appliance)
	_, err := controllerutil.CreateOrUpdate(ctx, r.Client, role, func() error {
		setLabels(role, appliance)
		role.Rules = []rbacv1.PolicyRule{{
			APIGroups:     []string{v1alpha1.GroupVersion.Group},
			Resources:     []string{"appliances"},
			ResourceNames: []string{appliance.Name},
			Verbs:         []string{"get"},
		}}
		return nil
	})
	if err != nil {
		return fmt.Errorf("ClusterRole %s: %w", role.Name, err)
	}
	return nil
}

// deleteClusterRole does not ask the cache first, which may not have the role yet.
func (r *ApplianceReconciler) deleteClusterRole(ctx context.Context, appliance *v1alpha1.Appliance) error {
	role := clusterRole(appliance)
	if err := r.Delete(ctx, role); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete ClusterRole %s: %w", role.Name, err)
	}
	return nil
}
