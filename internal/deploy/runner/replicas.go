package runner

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// ListOperatorPods returns the pods of all of a checkout's operators.
func ListOperatorPods(ctx context.Context, client *kube.Client, checkout string) ([]corev1.Pod, error) {
	return listPods(ctx, client, selectAll(checkout))
}

// listPods returns the pods that match a label selector and have a supervisor. The labels alone would
// also find the pods of an operator that copies its own labels to those that it makes.
func listPods(ctx context.Context, client *kube.Client, selector string) ([]corev1.Pod, error) {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return supervisorContainer(&pod) == "" }), nil
}

// supervisorContainer names the container that runs the supervisor, if the pod has one.
func supervisorContainer(pod *corev1.Pod) string {
	for _, c := range pod.Spec.Containers {
		if len(c.Command) > 0 && c.Command[0] == wire.PodExecutable {
			return c.Name
		}
	}
	return ""
}

func supervisorStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == supervisorContainer(pod) {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// isLive reports whether a pod runs the operator, or is going to.
func isLive(pod *corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	return supervisorContainer(pod) != "" && pod.DeletionTimestamp == nil && !ended
}

func livePods(pods []corev1.Pod) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !isLive(&pod) })
}

// watchReplicas calls changed when the pod with that UID is being deleted, and once for each other
// live pod that matches the label selector. It returns when ctx ends.
func watchReplicas(ctx context.Context, client *kube.Client, selector string, only types.UID, changed func()) {
	pods := cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, func(o *metav1.ListOptions) {
		o.LabelSelector = selector
	})
	reported := map[types.UID]bool{}
	_, _ = watchtools.UntilWithSync(ctx, pods, &corev1.Pod{}, nil, func(e watch.Event) (bool, error) {
		pod, ok := e.Object.(*corev1.Pod)
		if !ok || reported[pod.UID] || ctx.Err() != nil {
			return false, nil
		}
		if live, wanted := e.Type != watch.Deleted && isLive(pod), pod.UID == only; live != wanted {
			reported[pod.UID] = true
			changed()
		}
		return false, nil
	})
}

// containerStatusTimeout is how long the kubelet may take to report that a container has ended.
const containerStatusTimeout = 15 * time.Second

// containerEnd says why the operator's container ended, after the connection to its supervisor broke. It is empty
// if the container still runs, the pod was deleted, or the cluster does not say.
func (l *link) containerEnd(ctx context.Context, client *kube.Client, last wire.Status) string {
	ctx, cancel := context.WithTimeout(ctx, containerStatusTimeout)
	defer cancel()
	for {
		pod, err := client.CoreV1().Pods(l.pod.Namespace).Get(ctx, l.pod.Name, metav1.GetOptions{})
		if err != nil || pod.DeletionTimestamp != nil {
			return ""
		}
		if now, err := l.Status(ctx); err == nil && now.Supervisor == last.Supervisor {
			return ""
		}
		if reason := terminationOf(pod, supervisorStatus(l.pod).RestartCount); reason != "" {
			return reason
		}
		if sleep.For(ctx, podInterval) != nil {
			return ""
		}
	}
}

// terminationOf describes how the operator's container ended, if it has since its restart count was restarts.
func terminationOf(pod *corev1.Pod, restarts int32) string {
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return fmt.Sprintf("%s: %s", pod.Status.Reason, pod.Status.Message)
	}
	status := supervisorStatus(pod)
	ended := status.State.Terminated
	if ended == nil && (status.RestartCount > restarts || status.State.Waiting != nil) {
		ended = status.LastTerminationState.Terminated
	}
	switch {
	case ended == nil:
		return ""
	case ended.ExitCode == 0:
		return "the kubelet stopped it, as it does when a liveness probe fails"
	}
	return fmt.Sprintf("%s, exit status %d", ended.Reason, ended.ExitCode)
}

// StopOperator suspends the checkout's webhooks and APIServices, stops its operators' Deployments and waits until no pod is
// left. Call it only while no loop runs.
func StopOperator(ctx context.Context, kubeconfig, checkout string) error {
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return err
	}
	if err := suspendRoutes(ctx, client, checkout); err != nil {
		return err
	}
	return stopPods(ctx, client, checkout, selectAll(checkout))
}

// StopPod stops the Deployment of one operator, and waits until its pod has gone.
func StopPod(ctx context.Context, client *kube.Client, checkout, operator string) error {
	return stopPods(ctx, client, checkout, selectOperator(checkout, operator))
}

func stopPods(ctx context.Context, client *kube.Client, checkout, selector string) error {
	if err := apply.StopDeployments(ctx, client, checkout, selector); err != nil {
		return err
	}
	err := wait.PollUntilContextTimeout(ctx, podInterval, apply.PodTimeout, true, func(ctx context.Context) (bool, error) {
		pods, err := listPods(ctx, client, selector)
		return len(pods) == 0, err
	})
	if err != nil {
		return fmt.Errorf("wait for the operator's pod to go: %w", err)
	}
	return nil
}

// PodLogs calls show for each line of the log of an operator's pod. It needs no loop. If only other operators have
// pods, the error is a *config.Error.
func PodLogs(ctx context.Context, kubeconfig, checkout, operator string, follow bool, show func(line string)) error {
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return err
	}
	pods, err := ListOperatorPods(ctx, client, checkout)
	if err != nil {
		return err
	}
	names := []string{config.FirstOperator}
	for _, pod := range pods {
		if name := NameOf(&pod); !slices.Contains(names, name) {
			names = append(names, name)
		}
		if pod.DeletionTimestamp != nil || NameOf(&pod) != operator {
			continue
		}
		options := &corev1.PodLogOptions{Container: supervisorContainer(&pod), Follow: follow}
		log, err := client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
		if err != nil {
			return err
		}
		lines := bufio.NewScanner(log)
		lines.Buffer(nil, 16<<20)
		for lines.Scan() {
			show(lines.Text())
		}
		return errors.Join(lines.Err(), log.Close())
	}
	if err := config.CheckOperator(operator, names); err != nil && len(pods) > 0 {
		return err
	}
	return errors.New("the operator has no pod")
}
