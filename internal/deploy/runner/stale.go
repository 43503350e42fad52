package runner

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// DeleteStalePod deletes the pod of an operator that has crashed, if a Secret or a ConfigMap that the pod mounts has
// changed since the pod was made, and reports whether it did. The caller then calls Run. Such an operator may only
// have lacked a certificate that was just written, which the kubelet takes up to a minute to show in the old pod.
func (r *Runner) DeleteStalePod(ctx context.Context) bool {
	if !r.spec.Settings.InPod() || r.pods.link == nil || r.pods.mounted == "" || !r.Crashed() {
		return false
	}
	pod, now := r.pods.link.pod, r.pods.mountedVersions(ctx, r.spec.Workload)
	if now == r.pods.mounted {
		return false
	}
	r.watcher.unwatch()
	r.pods.detach()
	r.pods.mounted = now
	// After an error, Run finds the same pod again and restarts the operator in it.
	_ = r.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
	return true
}

// mountedVersions returns a digest of the resource versions of the Secrets and ConfigMaps in an operator's volumes.
// It leaves out one that cannot be read.
func (pl *podLinker) mountedVersions(ctx context.Context, operator manifest.Operator) string {
	versions := map[string]string{}
	note := func(resource, name string) {
		objects := pl.Kube.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(operator.Deployment.Namespace)
		if object, err := objects.Get(ctx, name, metav1.GetOptions{}); err == nil {
			versions[resource+"/"+name] = object.ResourceVersion
		}
	}
	for _, volume := range operator.Deployment.Spec.Template.Spec.Volumes {
		for _, source := range manifest.Projections(volume) {
			if source.Secret != nil {
				note("secrets", source.Secret.Name)
			} else if source.ConfigMap != nil {
				note("configmaps", source.ConfigMap.Name)
			}
		}
	}
	return apply.Digest(versions)
}
