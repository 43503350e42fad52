package controller

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// The annotations of a StatefulSet.
const (
	// sizeKey is the number of members, which the replicas do not tell during hibernation.
	sizeKey = "etcd.devloop.dev/size"
	// foundersKey is the number of members that the cluster began with.
	foundersKey = "etcd.devloop.dev/founders"
	// templateKey is a digest of the pod template, before the API server's defaults.
	templateKey = "etcd.devloop.dev/template"
)

// apply takes one step towards the spec. It returns nil once there is none left.
func (r *EtcdReconciler) apply(ctx context.Context, c *cluster) error {
	if err := r.ensureService(ctx, c.Etcd); err != nil {
		return err
	}
	if c.set == nil {
		return r.found(ctx, c)
	}
	if err := r.updateTemplate(ctx, c); err != nil {
		return err
	}
	switch replicas := *c.set.Spec.Replicas; {
	case c.Spec.Replicas == 0 && replicas > 0:
		return r.scale(ctx, c.set, 0)
	case c.Spec.Replicas == 0 && !rolledOut(c.set):
		return waiting("the members are stopping")
	case c.Spec.Replicas == 0:
		return nil
	case replicas == 0:
		return r.scale(ctx, c.set, number(c.set, sizeKey))
	case c.etcd == nil:
		return waiting("%v", c.connectErr)
	}
	return r.changeMembers(ctx, c)
}

func (r *EtcdReconciler) ensureService(ctx context.Context, e *v1alpha1.Etcd) error {
	if err := r.Get(ctx, client.ObjectKeyFromObject(e), &corev1.Service{}); !apierrors.IsNotFound(err) {
		return err
	}
	return create(ctx, r.Client, e, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: e.Name},
		Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone,
			Selector:  labelsOf(e),
			Ports:     []corev1.ServicePort{{Name: "client", Port: v1alpha1.ClientPort}},
			// Members have to find each other before any is ready.
			PublishNotReadyAddresses: true,
		},
	})
}

// found creates the StatefulSet of a new cluster, with its founding members.
func (r *EtcdReconciler) found(ctx context.Context, c *cluster) error {
	founders := c.Spec.Replicas
	if founders == 0 {
		return nil
	} else if c.Spec.RestoreFrom != nil {
		// Only the first member restores the snapshot. The others join as learners, and get the data from it.
		founders = 1
	}
	template, size := memberPod(c.Etcd, r.Image, founders), fmt.Sprint(founders)
	err := create(ctx, r.Client, c.Etcd, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name, Annotations: map[string]string{sizeKey: size, foundersKey: size, templateKey: digest(template)}},
		Spec: appsv1.StatefulSetSpec{
			Replicas:    &founders,
			ServiceName: c.Name,
			Selector:    &metav1.LabelSelector{MatchLabels: labelsOf(c.Etcd)},
			Template:    template,
			// No member is ready until most of them run.
			PodManagementPolicy: appsv1.ParallelPodManagement,
			PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
				WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
			},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
				ObjectMeta: metav1.ObjectMeta{Name: dataVolume},
				Spec: corev1.PersistentVolumeClaimSpec{
					AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("4Gi")}},
				},
			}},
		},
	})
	if err != nil {
		return err
	}
	return waiting("the members are starting")
}

// updateTemplate has the StatefulSet replace its pods, one at a time, if they should be different.
func (r *EtcdReconciler) updateTemplate(ctx context.Context, c *cluster) error {
	template := memberPod(c.Etcd, r.Image, number(c.set, foundersKey))
	if c.set.Annotations[templateKey] == digest(template) {
		return nil
	}
	if wasPlain := secretOf(c.set.Spec.Template.Spec, peerTLS) == ""; wasPlain != (c.Spec.TLS.Peer == "") && number(c.set, sizeKey) > 1 {
		return stuck("switching peer TLS would split the cluster; undo that, and scale to one member first")
	}
	patch := client.MergeFrom(c.set.DeepCopy())
	c.set.Spec.Template, c.set.Annotations[templateKey] = template, digest(template)
	return r.Patch(ctx, c.set, patch)
}

// scale sets the replicas. It never returns nil, since the pods have yet to follow.
func (r *EtcdReconciler) scale(ctx context.Context, set *appsv1.StatefulSet, replicas int32) error {
	patch := client.MergeFrom(set.DeepCopy())
	set.Spec.Replicas = &replicas
	if replicas > 0 {
		set.Annotations[sizeKey] = fmt.Sprint(replicas)
	}
	if err := r.Patch(ctx, set, patch); err != nil {
		return err
	}
	return waiting("scaling to %d", replicas)
}

// rolledOut reports whether the pods are just those that the StatefulSet asks for, and are ready.
func rolledOut(set *appsv1.StatefulSet) bool {
	status, replicas := set.Status, *set.Spec.Replicas
	return status.ObservedGeneration == set.Generation && status.Replicas == replicas && status.UpdatedReplicas == replicas && status.ReadyReplicas == replicas
}

// number reads an annotation that counts members.
func number(set *appsv1.StatefulSet, key string) int32 {
	n, _ := strconv.ParseInt(set.Annotations[key], 10, 32)
	return max(1, int32(n))
}

func digest(template corev1.PodTemplateSpec) string {
	data, _ := json.Marshal(template) // Nothing in a template can fail to encode.
	return fmt.Sprintf("%.8x", sha256.Sum256(data))
}
