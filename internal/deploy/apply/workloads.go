package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

const (
	// workloadTimeout is Helm's default, which leaves time for image pulls.
	workloadTimeout = 5 * time.Minute
	// problemGrace is how long a pod may show a problem before devloop reports it, since many clear by themselves.
	problemGrace = 15 * time.Second
	// shownLogLines is how much of a failed workload's log an error shows.
	shownLogLines = 25
)

// AwaitPods calls check until it is done or fails. A problem that check names becomes the error once it has lasted
// for problemGrace. After timeout, wait.Interrupted accepts the error.
func AwaitPods(ctx context.Context, timeout time.Duration, check func(context.Context) (done bool, problem string, err error)) error {
	lastHealthy := time.Now()
	return wait.PollUntilContextTimeout(ctx, 5*PollInterval, timeout, true, func(ctx context.Context) (bool, error) {
		done, problem, err := check(ctx)
		if done || err != nil || problem == "" {
			lastHealthy = time.Now()
		} else if time.Since(lastHealthy) > problemGrace {
			err = errors.New(problem)
		}
		return done, err
	})
}

// workload holds the fields that show the progress of a Deployment, StatefulSet, DaemonSet, Job or Pod.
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

// done reports whether a workload is ready. A Job, and a Pod that is a hook, must have succeeded.
func (w workload) done(kind string, hook bool) (bool, error) {
	status := w.Status
	is := func(condition corev1.PodConditionType) bool {
		return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
	}
	switch {
	case is("Failed") || status.Phase == corev1.PodFailed:
		return false, errors.New("it failed")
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

// AwaitWorkload waits until a workload is ready or has succeeded. It returns at once for any other object.
func (in *Installer) AwaitWorkload(ctx context.Context, object manifest.Object) error {
	kinds := []string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "Pod"}
	if !in.runsPods || !slices.Contains(kinds, object.GroupVersionKind().GroupKind().String()) {
		return nil
	}
	resource, err := in.applier.kube.Resource(object.GroupVersionKind(), object.GetNamespace())
	if err != nil {
		return err
	}
	var pod *corev1.Pod
	var last *unstructured.Unstructured
	err = AwaitPods(ctx, workloadTimeout, func(ctx context.Context) (bool, string, error) {
		var w workload
		live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
		// A Job with ttlSecondsAfterFinished is deleted when it ends. It counts as done unless it had failed.
		gone := apierrors.IsNotFound(err) && object.GetKind() == "Job"
		if gone {
			live, err = finalState(ctx, resource, cmp.Or(last, object.Unstructured)), ctx.Err()
		}
		last = live
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &w)
		}
		if err != nil {
			return false, "", err
		}
		pod = in.podOf(ctx, live, w.Spec.Selector)
		done, err := w.done(object.GetKind(), object.Hook)
		return done || gone, pullProblem(pod), err
	})
	if err == nil || ctx.Err() != nil {
		return err
	} else if wait.Interrupted(err) {
		err = fmt.Errorf("it is not ready after %s", workloadTimeout)
	}
	// Return a ManifestError so that the loop does not retry: a hook may not be safe to run twice.
	return ObjectError(object, fmt.Errorf("%w\n%sSee: kubectl --kubeconfig \"$(devloop kubeconfig)\" -n %s describe %s %s",
		err, in.lastLines(ctx, pod), object.GetNamespace(), strings.ToLower(object.GetKind()), object.GetName()))
}

// finalState returns a deleted object as it was at its deletion, or last if the API server no longer knows.
func finalState(ctx context.Context, resource dynamic.ResourceInterface, last *unstructured.Unstructured) *unstructured.Unstructured {
	if last.GetResourceVersion() == "" {
		return last
	}
	changes, err := resource.Watch(ctx, metav1.ListOptions{
		FieldSelector: "metadata.name=" + last.GetName(), ResourceVersion: last.GetResourceVersion(), TimeoutSeconds: new(int64(5))})
	if err != nil {
		return last
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		if final, ok := change.Object.(*unstructured.Unstructured); ok && change.Type == watch.Deleted {
			return final
		}
	}
	return last
}

// podOf returns the newest pod of a workload, or nil.
func (in *Installer) podOf(ctx context.Context, live *unstructured.Unstructured, selector *metav1.LabelSelector) *corev1.Pod {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + live.GetName()}
	if selector != nil {
		options = metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)}
	}
	pods, err := in.applier.kube.CoreV1().Pods(live.GetNamespace()).List(ctx, options)
	if err != nil || len(pods.Items) == 0 {
		return nil
	}
	return new(slices.MaxFunc(pods.Items, func(x, y corev1.Pod) int { return x.CreationTimestamp.Compare(y.CreationTimestamp.Time) }))
}

// pullProblem says why a pod's image cannot be pulled. It is empty if there is no such problem.
func pullProblem(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && strings.Contains(w.Reason, "Image") {
			return fmt.Sprintf("the nodes cannot pull %s; list it in cluster.preload to have it loaded from your container engine\n%s",
				c.Image, cmp.Or(w.Message, w.Reason))
		}
	}
	return ""
}

func (in *Installer) lastLines(ctx context.Context, pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	options := &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name, TailLines: new(int64(shownLogLines))}
	log, err := in.applier.kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	if err != nil || len(log) == 0 {
		return ""
	}
	return strings.TrimSpace(string(log)) + "\n"
}

// Rollout is a Deployment, StatefulSet or DaemonSet, other than the operator's, that runs the project's code.
type Rollout struct {
	workload Ref
	// images holds the built image of each container that has one.
	images map[string]string
}

// RolloutsOf returns the workloads among objects that use one of the built images.
func RolloutsOf(objects []manifest.Object, built []string) []Rollout {
	var rollouts []Rollout
	for _, object := range objects {
		r := Rollout{RefOf(object.Unstructured), map[string]string{}}
		for _, c := range object.Containers() {
			if slices.Contains(built, c.Image) {
				r.images[c.Name] = c.Image
			}
		}
		if r.workload.Group == appsv1.GroupName && !object.Hook && len(r.images) > 0 {
			rollouts = append(rollouts, r)
		}
	}
	return rollouts
}

func (r Rollout) owns(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	if r.workload.Kind == "Deployment" {
		return owner != nil && owner.Name == r.workload.Name+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	}
	return owner != nil && owner.Kind == r.workload.Kind && owner.Name == r.workload.Name
}

// outdated reports whether a pod may still run an earlier build. It compares only tags, since an admission webhook
// may point images at a mirror.
func (r Rollout) outdated(pod corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed &&
		slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
			image, built := r.images[c.Name]
			return built && !strings.Contains(c.Image, strings.TrimPrefix(image, manifest.Repository(image)))
		})
}

// status names a pod of the workload with an earlier build, if there is one, and what keeps a new pod from starting.
func (r Rollout) status(pods []corev1.Pod) (old, problem string) {
	for _, pod := range pods {
		if !r.owns(pod) {
			continue
		} else if r.outdated(pod) {
			old = pod.Name
			continue
		}
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if w := c.State.Waiting; w != nil && w.Message != "" {
				problem = fmt.Sprintf("container %s of the new pod %s: %s: %s", c.Name, pod.Name, w.Reason, w.Message)
			}
		}
	}
	return old, problem
}

// Await returns once no pod of the workload runs an earlier build.
func (r Rollout) Await(ctx context.Context, client *kube.Client, report Progress) error {
	var old string
	var endStage func()
	err := AwaitPods(ctx, PodTimeout, func(ctx context.Context) (done bool, problem string, err error) {
		pods, err := client.CoreV1().Pods(r.workload.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, "", err
		}
		old, problem = r.status(pods.Items)
		if old != "" && endStage == nil {
			endStage = report.Stage("ready")
		}
		return old == "", problem, nil
	})
	if endStage != nil {
		endStage()
	}
	if err == nil || old == "" || ctx.Err() != nil {
		return err
	} else if wait.Interrupted(err) {
		err = fmt.Errorf("it was not replaced within %s", PodTimeout)
	}
	return fmt.Errorf("%s still runs an earlier build in the pod %s: %w\nSee: kubectl --kubeconfig \"$(devloop kubeconfig)\" -n %s describe pods",
		r.workload, old, err, r.workload.Namespace)
}
