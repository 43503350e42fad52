// Package controller reconciles Appliances.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// greeting becomes status.message of every Appliance. Edit it to see a reload.
const greeting = "hello"

// finalizer holds an Appliance until its ClusterRole is gone. A namespaced
// object cannot own a cluster-scoped one, so garbage collection does not apply.
const finalizer = "demo.devloop.dev/cluster-role"

// ApplianceReconciler keeps the objects of each Appliance in line with its spec.
type ApplianceReconciler struct {
	client.Client
}

// +kubebuilder:rbac:groups=demo.devloop.dev,resources=appliances,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=demo.devloop.dev,resources=appliances/status;appliances/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps;secrets;services,verbs=list;watch;create;update;delete
// +kubebuilder:rbac:groups=rbac.authorization.k8s.io,resources=clusterroles,verbs=list;watch;create;update;delete

// SetupWithManager starts reconciling once mgr runs.
func (r *ApplianceReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.Appliance{}).
		Owns(&corev1.ConfigMap{}).
		Owns(&corev1.Secret{}).
		Owns(&corev1.Service{}).
		Watches(&rbacv1.ClusterRole{}, handler.EnqueueRequestsFromMapFunc(applianceOf)).
		Complete(r)
}

// Reconcile brings one Appliance's objects and status up to date.
func (r *ApplianceReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var appliance v1alpha1.Appliance
	if err := r.Get(ctx, req.NamespacedName, &appliance); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var err error
	if appliance.DeletionTimestamp.IsZero() {
		err = r.converge(ctx, &appliance)
	} else {
		err = r.finalize(ctx, &appliance)
	}
	if isStale(err) {
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return ctrl.Result{}, err
}

func (r *ApplianceReconciler) converge(ctx context.Context, appliance *v1alpha1.Appliance) error {
	// The finalizer comes first, so that no crash can leave a ClusterRole without one.
	if err := r.changeFinalizer(ctx, appliance, controllerutil.AddFinalizer); err != nil {
		return err
	}

	status := appliance.Status.DeepCopy()
	status.ObservedGeneration, status.Message = appliance.Generation, greeting
	failure := r.ensureClusterRole(ctx, appliance)
	for _, c := range components(appliance) {
		err := r.syncComponent(ctx, appliance, c)
		setCondition(status, c.condition, c.enabled, err)
		failure = errors.Join(failure, err)
	}
	if isStale(failure) {
		return failure
	}
	setCondition(status, v1alpha1.ConditionReady, true, failure)

	if equality.Semantic.DeepEqual(*status, appliance.Status) {
		return failure
	}
	appliance.Status = *status
	if err := r.Status().Update(ctx, appliance); err != nil {
		return errors.Join(failure, fmt.Errorf("update the status: %w", err))
	}
	ctrl.LoggerFrom(ctx).Info("Updated the status", "message", status.Message, "ready", failure == nil)
	return failure
}

func (r *ApplianceReconciler) finalize(ctx context.Context, appliance *v1alpha1.Appliance) error {
	if !controllerutil.ContainsFinalizer(appliance, finalizer) {
		return nil
	}
	if err := r.deleteClusterRole(ctx, appliance); err != nil {
		return err
	}
	// gofail: var AfterRoleDeleted struct{}

	return client.IgnoreNotFound(r.changeFinalizer(ctx, appliance, controllerutil.RemoveFinalizer))
}

func (r *ApplianceReconciler) changeFinalizer(ctx context.Context, appliance *v1alpha1.Appliance, change func(client.Object, string) bool) error {
	// A merge patch replaces the whole list of finalizers, so it must fail if the Appliance has changed since it
	// was read.
	patch := client.MergeFromWithOptions(appliance.DeepCopy(), client.MergeFromWithOptimisticLock{})
	if !change(appliance, finalizer) {
		return nil
	}
	if err := r.Patch(ctx, appliance, patch); err != nil {
		return fmt.Errorf("change the finalizer: %w", err)
	}
	return nil
}

func setCondition(status *v1alpha1.ApplianceStatus, conditionType string, enabled bool, err error) {
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, ObservedGeneration: status.ObservedGeneration}
	switch {
	case err != nil:
		condition.Reason, condition.Message = "Failed", err.Error()
	case enabled:
		condition.Status, condition.Reason = metav1.ConditionTrue, "Reconciled"
	default:
		condition.Reason = "Disabled"
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}

// isStale reports whether a write failed only because the cache was behind,
// which calls for another try and not for a failed condition.
func isStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}
