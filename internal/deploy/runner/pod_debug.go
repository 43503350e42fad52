package runner

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/poddelve"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// podDelve provides the Delve for the operator's pod, and the memory that it needs there.
type podDelve struct {
	*Options
	// path and sum are empty until it has been compiled.
	path, sum string
	// resources are those that the namespace's rules last allowed a container with Delve, or nil for those as written.
	resources *corev1.ResourceRequirements
}

// prepare returns the Delve that runs the spec's operator. That is the zero value unless it is debugged in its pod.
func (d *podDelve) prepare(ctx context.Context, spec *Spec) (wire.Delve, error) {
	if !spec.Settings.DebugInPod {
		return wire.Delve{}, nil
	}
	endStage := func() {}
	path, err := poddelve.Compile(ctx, d.CacheDir, d.Env, d.Cluster.Info().Arch, func() {
		d.Report.Notice("compiling Delve for the node; this happens once, and may take a minute")
		endStage = d.Report.Stage("delve")
	})
	endStage()
	if err != nil {
		return wire.Delve{}, err
	}
	if path != d.path {
		content, err := os.ReadFile(path)
		if err != nil {
			return wire.Delve{}, err
		}
		d.path, d.sum = path, fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return wire.Delve{Sum: d.sum, CheckGoVersion: !spec.Settings.Debug.SkipGoVersionCheck}, nil
}

// deliver makes sure that the pod has the Delve that prepare returned.
func (d *podDelve) deliver(ctx context.Context, l *link, delve wire.Delve) error {
	if delve.Sum == "" || l.Has(ctx, wire.Delves+delve.Sum) {
		return nil
	}
	return l.Upload(ctx, d.path, wire.Delves+delve.Sum)
}

// askForMemory sets resources to the most that the namespace's quotas and limit ranges allow the Deployment's container.
func (d *podDelve) askForMemory(ctx context.Context, deployment *appsv1.Deployment, container string) {
	admit := func(resources corev1.ResourceRequirements) (corev1.ResourceRequirements, error) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: deployment.Name + "-"}, Spec: *deployment.Spec.Template.Spec.DeepCopy()}
		pod.Labels, pod.Annotations = deployment.Spec.Template.Labels, deployment.Spec.Template.Annotations
		*resourcesOf(&pod.Spec, container) = resources
		pod, err := d.Kube.CoreV1().Pods(deployment.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return resources, err
		}
		return *resourcesOf(&pod.Spec, container), nil
	}
	var refusal error
	d.resources, refusal = roomForDelve(*resourcesOf(&deployment.Spec.Template.Spec, container), admit)
	if refusal != nil {
		d.Report.Notice(fmt.Sprintf("the operator's container gets no more memory for Delve, and may be killed for lack of it (%v); "+
			"raise the limit of the namespace and of the container, or leave --pod out", refusal))
	}
}

func resourcesOf(pod *corev1.PodSpec, container string) *corev1.ResourceRequirements {
	for i := range pod.Containers {
		if pod.Containers[i].Name == container {
			return &pod.Containers[i].Resources
		}
	}
	return &corev1.ResourceRequirements{}
}

// roomForDelve returns a container's resources with the highest memory limit that admit accepts, or nil if it has no
// such limit. admit returns resources with the namespace's defaults.
func roomForDelve(written corev1.ResourceRequirements, admit func(corev1.ResourceRequirements) (corev1.ResourceRequirements, error)) (*corev1.ResourceRequirements, error) {
	// The defaults include a request, which would otherwise rise with the limit.
	usual, err := admit(written)
	if err != nil || usual.Limits.Memory().IsZero() {
		return nil, err
	}
	for _, extra := range []string{"2Gi", "1Gi", "512Mi", "256Mi"} {
		raised, limit := usual.DeepCopy(), resource.MustParse(extra)
		limit.Add(*usual.Limits.Memory())
		raised.Limits[corev1.ResourceMemory] = limit
		_, err = admit(*raised)
		if err == nil {
			return raised, nil
		}
	}
	return nil, err
}
