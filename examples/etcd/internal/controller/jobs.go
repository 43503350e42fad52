package controller

import (
	"context"
	"fmt"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// revisionKey annotates a compaction Job with the revision up to which it compacts.
const revisionKey = "etcd.devloop.dev/revision"

func newJob(name string, p *pod) *batchv1.Job {
	p.Spec.RestartPolicy = corev1.RestartPolicyNever
	// A failed compaction is tried again once its Job has gone.
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: p.PodTemplateSpec, TTLSecondsAfterFinished: new(int32(3600))}}
}

// outcome is True for a Job that succeeded, False for one that failed, and Unknown until it ends.
func outcome(job *batchv1.Job) (status metav1.ConditionStatus, message string) {
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobComplete {
			return metav1.ConditionTrue, c.Message
		} else if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobFailed {
			return metav1.ConditionFalse, c.Message
		}
	}
	return metav1.ConditionUnknown, ""
}

// compact starts a Job once enough has been written, and notes its end. The Job is named after
// the compaction before it, so only one runs at a time.
func (r *EtcdReconciler) compact(ctx context.Context, c *cluster) error {
	if c.Spec.CompactAfter == 0 || c.Status.Revision-c.Status.CompactedRevision < c.Spec.CompactAfter {
		return nil
	}
	name, job := fmt.Sprintf("%s-compact-%d", c.Name, c.Status.CompactedRevision), &batchv1.Job{}
	err := r.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, job)
	if apierrors.IsNotFound(err) {
		p, revision := newPod(r.Image, "compact"), fmt.Sprint(c.Status.Revision)
		p.flag("revision", revision)
		p.addSecret(clientTLS, c.Spec.TLS.Client)
		for i := range c.Spec.Replicas {
			p.flag("endpoint", c.URL(i, v1alpha1.ClientPort, c.Spec.TLS.Client))
		}
		job = newJob(name, p)
		job.Annotations = map[string]string{revisionKey: revision}
		return create(ctx, r.Client, c.Etcd, job)
	}
	if status, _ := outcome(job); status == metav1.ConditionTrue {
		c.Status.CompactedRevision, err = strconv.ParseInt(job.Annotations[revisionKey], 10, 64)
	}
	return err
}

// +kubebuilder:rbac:groups=etcd.devloop.dev,resources=copybackupstasks,verbs=get;list;watch
// +kubebuilder:rbac:groups=etcd.devloop.dev,resources=copybackupstasks/status,verbs=patch

// CopyReconciler runs a Job for each CopyBackupsTask.
type CopyReconciler struct {
	client.Client
	// Image is the image of cmd/member.
	Image string
}

// SetupWithManager registers the controller.
func (r *CopyReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.CopyBackupsTask{}).Owns(&batchv1.Job{}).Complete(r)
}

// Reconcile starts a task's Job, or notes its end.
func (r *CopyReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	task, job := &v1alpha1.CopyBackupsTask{}, &batchv1.Job{}
	if err := r.Get(ctx, req.NamespacedName, task); err != nil || len(task.Status.Conditions) > 0 {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	err := r.Get(ctx, req.NamespacedName, job)
	if apierrors.IsNotFound(err) {
		p := newPod(r.Image, "copy")
		p.addStore("source", task.Spec.Source)
		p.addStore("target", task.Spec.Target)
		return ctrl.Result{}, create(ctx, r.Client, task, newJob(task.Name, p))
	}
	if status, message := outcome(job); status != metav1.ConditionUnknown {
		patch := client.MergeFrom(task.DeepCopy())
		meta.SetStatusCondition(&task.Status.Conditions, metav1.Condition{Type: v1alpha1.Succeeded, Status: status, Reason: "JobEnded", Message: message})
		err = r.Status().Patch(ctx, task, patch)
	}
	return ctrl.Result{}, err
}
