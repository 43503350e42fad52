package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/manifest"
)

// workloadTimeout is Helm's, and leaves room for images to be pulled.
const workloadTimeout = 5 * time.Minute

// workload is what tells how far a Deployment, StatefulSet, DaemonSet, Job or Pod has come.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int64                 `json:"replicas"`
		Selector *metav1.LabelSelector `json:"selector"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration     int64                 `json:"observedGeneration"`
		Replicas               int64                 `json:"replicas"`
		UpdatedReplicas        int64                 `json:"updatedReplicas"`
		AvailableReplicas      int64                 `json:"availableReplicas"`
		DesiredNumberScheduled int64                 `json:"desiredNumberScheduled"`
		NumberAvailable        int64                 `json:"numberAvailable"`
		Phase                  corev1.PodPhase       `json:"phase"`
		Conditions             []corev1.PodCondition `json:"conditions"`
	} `json:"status"`
}

var errWorkloadFailed = errors.New("it failed")

// done reports whether a workload is ready or, if it is one that ends, has succeeded.
func (w workload) done(kind string, hook bool) (bool, error) {
	status := w.Status
	is := func(condition corev1.PodConditionType) bool {
		return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
	}
	switch {
	case is("Failed") || status.Phase == corev1.PodFailed:
		return false, errWorkloadFailed
	case kind == "Job":
		return is("Complete") || is("SuccessCriteriaMet"), nil
	case kind == "Pod":
		return status.Phase == corev1.PodSucceeded || !hook && is(corev1.PodReady), nil
	case status.ObservedGeneration < w.Generation:
		return false, nil
	case kind == "DaemonSet":
		return status.NumberAvailable >= status.DesiredNumberScheduled, nil
	}
	return status.AvailableReplicas >= w.Spec.Replicas && (kind == "StatefulSet" || status.UpdatedReplicas == status.Replicas), nil
}

// awaitWorkload waits until an object that runs pods is done. Any other object is done at once.
func (d *Deployer) awaitWorkload(ctx context.Context, object manifest.Object) error {
	kinds := []string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "Pod"}
	if !d.Cluster.Info().RunsPods() || !slices.Contains(kinds, object.GroupVersionKind().GroupKind().String()) {
		return nil
	}
	resource, err := d.kube.Resource(object.GroupVersionKind(), object.GetNamespace())
	if err != nil {
		return err
	}
	var pod *corev1.Pod
	sound := time.Now()
	err = wait.PollUntilContextTimeout(ctx, 10*pollInterval, workloadTimeout, true, func(ctx context.Context) (bool, error) {
		var w workload
		live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &w)
		}
		if err != nil {
			return false, err
		}
		pod = d.podOf(ctx, live, w.Spec.Selector)
		if fault := stuck(pod); fault == "" {
			sound = time.Now()
		} else if time.Since(sound) > faultPatience {
			return false, errors.New(fault)
		}
		return w.done(object.GetKind(), object.Hook != nil)
	})
	if err == nil || ctx.Err() != nil {
		return err
	} else if wait.Interrupted(err) {
		err = fmt.Errorf("it is not ready after %s", workloadTimeout)
	}
	// Not tried again by itself: a hook may do what must not be done twice.
	return refused(object, fmt.Errorf("%w\n%sSee: kubectl --kubeconfig \"$(devloop kubeconfig)\" -n %s describe %s %s",
		err, d.lastLines(ctx, pod), object.GetNamespace(), strings.ToLower(object.GetKind()), object.GetName()))
}

// podOf returns the newest pod of a workload, or nil.
func (d *Deployer) podOf(ctx context.Context, live *unstructured.Unstructured, selector *metav1.LabelSelector) *corev1.Pod {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + live.GetName()}
	if selector != nil {
		options = metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)}
	}
	pods, err := d.kube.CoreV1().Pods(live.GetNamespace()).List(ctx, options)
	if err != nil || len(pods.Items) == 0 {
		return nil
	}
	return new(slices.MaxFunc(pods.Items, func(x, y corev1.Pod) int { return x.CreationTimestamp.Compare(y.CreationTimestamp.Time) }))
}

// stuck says why a pod cannot get its image.
func stuck(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && strings.Contains(w.Reason, "Image") {
			return fmt.Sprintf("the nodes cannot pull %s; list it in cluster.preload to have it loaded from your container engine\n%s", c.Image, cmp.Or(w.Message, w.Reason))
		}
	}
	return ""
}

func (d *Deployer) lastLines(ctx context.Context, pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	options := &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name, TailLines: new(int64(outputLines))}
	log, err := d.kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	if err != nil || len(log) == 0 {
		return ""
	}
	return strings.TrimSpace(string(log)) + "\n"
}
