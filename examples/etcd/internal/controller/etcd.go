// Package controller runs etcd clusters, and the tasks that copy their backups.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// Kubernetes watches show nothing of etcd's own state, so the operator polls: often while it waits for etcd, and
// rarely otherwise.
const (
	soon       = time.Second
	nowAndThen = 30 * time.Second
)

var startupSeconds = prometheus.NewGaugeVec(prometheus.GaugeOpts{
	Name: "etcd_operator_startup_seconds",
	Help: "How long a cluster took to be ready for the first time.",
}, []string{"namespace", "name"})

// +kubebuilder:rbac:groups=etcd.devloop.dev,resources=etcds,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=etcd.devloop.dev,resources=etcds/status,verbs=update
// +kubebuilder:rbac:groups=apps,resources=statefulsets,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;create
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list;watch;create
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get

// EtcdReconciler keeps each Etcd's status up to date, and applies its spec when asked to.
type EtcdReconciler struct {
	client.Client
	// Image is the image of cmd/member.
	Image string
	// Auto applies specs without being asked.
	Auto bool
	// Repair makes the StatefulSet follow etcd's member list where the two differ.
	Repair bool
}

// SetupWithManager registers the controller and its metric.
func (r *EtcdReconciler) SetupWithManager(mgr ctrl.Manager) error {
	metrics.Registry.MustRegister(startupSeconds)
	return ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Etcd{}).
		Owns(&appsv1.StatefulSet{}).Owns(&corev1.Service{}).Owns(&batchv1.Job{}).
		// A member that is slow to answer must not hold up the other clusters.
		WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
		Complete(r)
}

// cluster holds the state that one reconcile has read.
type cluster struct {
	*v1alpha1.Etcd
	// set is nil before the first reconcile.
	set *appsv1.StatefulSet
	// etcd is nil if the cluster did not answer, and connectErr then says why.
	etcd       *connection
	connectErr error
}

// pending is an error that says why a spec has not been applied yet. It does not mean that the reconcile failed.
type pending struct{ reason, message string }

func (p *pending) Error() string { return p.message }

func waiting(format string, args ...any) error {
	return &pending{"Waiting", fmt.Sprintf(format, args...)}
}

func stuck(format string, args ...any) error {
	return &pending{v1alpha1.ReasonStuck, fmt.Sprintf(format, args...)}
}

// Reconcile updates the status, and takes at most one step towards the spec.
func (r *EtcdReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	c := &cluster{Etcd: &v1alpha1.Etcd{}, set: &appsv1.StatefulSet{}}
	if err := r.Get(ctx, req.NamespacedName, c.Etcd); err != nil || c.DeletionTimestamp != nil {
		startupSeconds.DeleteLabelValues(req.Namespace, req.Name)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.Get(ctx, req.NamespacedName, c.set); apierrors.IsNotFound(err) {
		c.set = nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	c.etcd, c.connectErr = r.connect(ctx, c.Etcd)
	if c.etcd != nil {
		defer c.etcd.close()
	}

	before := c.DeepCopy()
	asked := r.Auto || metav1.HasAnnotation(c.ObjectMeta, v1alpha1.ReconcileAnnotation)
	var err error
	if asked {
		err = r.apply(ctx, c)
	} else if c.Status.AppliedGeneration != c.Generation {
		err = &pending{v1alpha1.ReasonNotAsked, "waiting for the annotation " + v1alpha1.ReconcileAnnotation}
	}
	unfinished, ok := errors.AsType[*pending](err)
	if err != nil && !ok {
		unfinished = &pending{"Failed", err.Error()}
	} else {
		err = nil
	}
	ready := r.describe(c, unfinished)
	if ready && unfinished == nil {
		err = r.compact(ctx, c)
	}

	result := ctrl.Result{RequeueAfter: nowAndThen}
	if asked && unfinished != nil || c.Spec.Replicas > 0 && c.set != nil && (!ready || c.Spec.CompactAfter > 0) {
		result.RequeueAfter = soon
	}
	if err := errors.Join(err, r.save(ctx, before, c.Etcd, unfinished == nil)); err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

// describe fills in the status, and reports whether the cluster is ready.
func (r *EtcdReconciler) describe(c *cluster, unfinished *pending) (ready bool) {
	status := &c.Status
	set := func(condition string, is metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: condition, Status: is, Reason: reason, Message: message, ObservedGeneration: c.Generation,
		})
	}
	if unfinished == nil {
		status.AppliedGeneration = c.Generation
		set(v1alpha1.Reconciled, metav1.ConditionTrue, "Applied", "applied")
	} else {
		set(v1alpha1.Reconciled, metav1.ConditionFalse, unfinished.reason, unfinished.message)
	}
	status.AvailableImage = r.Image
	if c.set != nil {
		status.Image = c.set.Spec.Template.Spec.Containers[0].Image
	}
	if c.etcd != nil {
		status.Members, status.Revision = int32(len(c.etcd.members)), c.etcd.revision
	}
	switch {
	case c.set == nil || *c.set.Spec.Replicas == 0:
		set(v1alpha1.Ready, metav1.ConditionFalse, "NotRunning", "no member runs")
	case c.etcd == nil:
		set(v1alpha1.Ready, metav1.ConditionFalse, "NoAnswer", c.connectErr.Error())
	case !rolledOut(c.set) || status.Members != *c.set.Spec.Replicas:
		set(v1alpha1.Ready, metav1.ConditionFalse, "Changing", "not every member serves")
	default:
		set(v1alpha1.Ready, metav1.ConditionTrue, "Serving", "every member serves")
		ready = true
		if status.Startup == nil {
			status.Startup = &metav1.Duration{Duration: time.Since(c.set.CreationTimestamp.Time).Round(time.Millisecond)}
		}
	}
	return ready
}

// save writes the status, and takes the annotation off once its request is done. A conflict is no
// error, since the change that caused it brings another reconcile.
func (r *EtcdReconciler) save(ctx context.Context, before, e *v1alpha1.Etcd, done bool) (err error) {
	if !equality.Semantic.DeepEqual(before.Status, e.Status) {
		err = r.Status().Update(ctx, e)
	}
	if err == nil && e.Status.Startup != nil {
		startupSeconds.WithLabelValues(e.Namespace, e.Name).Set(e.Status.Startup.Seconds())
	}
	if err == nil && done && metav1.HasAnnotation(e.ObjectMeta, v1alpha1.ReconcileAnnotation) {
		patch := client.MergeFromWithOptions(e.DeepCopy(), client.MergeFromWithOptimisticLock{})
		delete(e.Annotations, v1alpha1.ReconcileAnnotation)
		err = r.Patch(ctx, e, patch)
	}
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// create creates an object that is garbage-collected with its owner. It is no error if the object exists
// already.
func create(ctx context.Context, c client.Client, owner, object client.Object) error {
	object.SetNamespace(owner.GetNamespace())
	if err := ctrl.SetControllerReference(owner, object, c.Scheme()); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(c.Create(ctx, object))
}
