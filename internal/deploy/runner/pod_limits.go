package runner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// chooseDeployment returns the Deployment to apply. A swap lifts the container's limits, unless the namespace has
// rules that could refuse the pod for that. It reads those rules only if a new pod is needed, so a save costs no request.
func (r *Runner) chooseDeployment(ctx context.Context, image string, swapping bool) (*appsv1.Deployment, error) {
	lifted := r.supervisedDeployment(image, swapping, false)
	if !swapping || r.pods.isLinkedTo(lifted) {
		return lifted, nil
	}
	if kept := r.supervisedDeployment(image, swapping, true); r.pods.isLinkedTo(kept) {
		return kept, nil
	}
	restricted, err := restrictsResources(ctx, r.Kube, lifted.Namespace)
	if err != nil {
		return nil, fmt.Errorf("read the quotas and limit ranges of namespace %s: %w", lifted.Namespace, err)
	} else if !restricted {
		return lifted, nil
	}
	if r.spec.Settings.DebugInPod {
		r.delve.resources = nil
		r.delve.askForMemory(ctx, r.supervisedDeployment(image, swapping, true), r.spec.Workload.Container().Name)
	}
	return r.supervisedDeployment(image, swapping, true), nil
}

// restrictsResources reports whether a ResourceQuota or a LimitRange governs the CPU, memory or storage of a
// namespace's pods. It also reports true for a user who may not read those, since the limits as written are then the safe choice.
func restrictsResources(ctx context.Context, client kubernetes.Interface, namespace string) (bool, error) {
	quotas, err := client.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	ranges := &corev1.LimitRangeList{}
	if err == nil {
		ranges, err = client.CoreV1().LimitRanges(namespace).List(ctx, metav1.ListOptions{})
	}
	if apierrors.IsForbidden(err) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return slices.ContainsFunc(quotas.Items, quotaGovernsPods) || slices.ContainsFunc(ranges.Items, rangeGovernsPods), nil
}

func quotaGovernsPods(quota corev1.ResourceQuota) bool {
	for name := range quota.Spec.Hard {
		switch corev1.ResourceName(strings.TrimPrefix(strings.TrimPrefix(string(name), "limits."), "requests.")) {
		case corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
			return true
		}
	}
	return false
}

func rangeGovernsPods(limitRange corev1.LimitRange) bool {
	return slices.ContainsFunc(limitRange.Spec.Limits, func(item corev1.LimitRangeItem) bool {
		return item.Type == corev1.LimitTypeContainer || item.Type == corev1.LimitTypePod
	})
}
