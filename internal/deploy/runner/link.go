package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const podInterval = 100 * time.Millisecond

// podLinker finds the operator's pod, and keeps a link to the supervisor in it.
type podLinker struct {
	*Options
	life   context.Context
	secret *supervisorSecret
	leases *leases
	// link is nil while no pod is linked.
	link *link
	// mounted is the result of mountedVersions from before the pod was made. It is empty for an earlier loop's pod.
	mounted string
}

// link is a connection to the supervisor in one pod.
type link struct {
	*supervisor.Client
	// pod is as it was when the link was made.
	pod *corev1.Pod
	// end ends life, which closes the link's connections and stops its watch of the operator's pods.
	life context.Context
	end  context.CancelFunc
}

func (l *link) close() {
	l.end()
	l.Close()
}

// isLinkedTo reports whether the linked pod was made from the Deployment's template.
func (pl *podLinker) isLinkedTo(deployment *appsv1.Deployment) bool {
	return pl.link != nil && pl.link.pod.Annotations[annotationTemplate] == deployment.Spec.Template.Annotations[annotationTemplate]
}

func (pl *podLinker) detach() {
	if pl.link != nil {
		pl.link.close()
		pl.link = nil
	}
}

// connect returns a link to the pod's supervisor, once that has answered.
func (pl *podLinker) connect(ctx context.Context, pod *corev1.Pod, token string) (*link, error) {
	if pod.Spec.NodeName == "" {
		return nil, errors.New("it is on no node yet")
	}
	l := &link{pod: pod}
	l.life, l.end = context.WithCancel(pl.life)
	l.Client = supervisor.NewClient(func(ctx context.Context) (net.Conn, error) {
		conn, err := pl.Kube.DialPod(ctx, pod.Namespace, pod.Name, wire.PodPort)
		if err != nil {
			return nil, err
		}
		return boundConn{conn, context.AfterFunc(l.life, func() { _ = conn.Close() })}, nil
	}, token)
	if _, err := l.Status(ctx); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// boundConn is a connection that also closes when a context ends.
type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

// attach makes l the current link. It calls Reporter.Lost as soon as l's pod is no longer the operator's only one.
func (pl *podLinker) attach(l *link) {
	pl.link = l
	go watchReplicas(l.life, pl.Kube, selectOperator(pl.Checkout, pl.Name), l.pod.UID, pl.Report.Lost)
}

func (pl *podLinker) list(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := listPods(ctx, pl.Kube, selectOperator(pl.Checkout, pl.Name))
	for _, pod := range pods {
		pl.leases.note(pod.Name, true)
	}
	return pods, err
}

// stopOthers ends the operator in every pod but the linked one. A pod that is being deleted would
// otherwise run an older build for as long as its preStop hook lasts. It reports false if the kubelet
// may yet start the operator in one of them.
func (pl *podLinker) stopOthers(ctx context.Context, pods []corev1.Pod) (stopped bool) {
	stopped = true
	for _, pod := range pods {
		container := supervisorStatus(&pod)
		ended := container.State.Terminated != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		if pod.UID == pl.link.pod.UID || pod.Spec.NodeName == "" || ended {
			continue
		}
		// The kubelet has killed a pod whose grace period is over, unless its node cannot be reached at all.
		if deadline := pod.DeletionTimestamp; deadline != nil && time.Since(deadline.Time) > time.Minute {
			continue
		}
		if other, err := pl.connect(ctx, &pod, pl.secret.readToken(ctx, pod.Namespace)); err == nil {
			_ = other.Stop(ctx, wire.Stop{})
			other.close()
		} else if container.State.Running == nil && container.RestartCount == 0 {
			// The kubelet finishes starting a pod before it acts on its deletion.
			stopped = false
		}
	}
	return stopped
}

// awaitOnlyPod returns once only the linked pod runs the operator. The Deployment must already have been applied
// with one replica. kept is false if scaling down removed the linked pod itself.
func (pl *podLinker) awaitOnlyPod(ctx context.Context, deployment *appsv1.Deployment) (kept bool, err error) {
	var live []corev1.Pod
	for first, limit := true, time.Now().Add(apply.SettleTimeout); time.Now().Before(limit); first = false {
		pods, err := pl.list(ctx)
		if err != nil {
			return false, err
		}
		live = livePods(pods)
		if !slices.ContainsFunc(live, func(pod corev1.Pod) bool { return pod.UID == pl.link.pod.UID }) {
			return false, nil
		}
		if len(live) == 1 && pl.stopOthers(ctx, pods) {
			return true, ctx.Err()
		}
		if first {
			defer pl.Report.Stage("pod")()
		}
		if first && len(live) > 1 {
			if err := pl.scaleToOne(ctx, deployment); err != nil {
				return false, err
			}
		}
		if err := sleep.For(ctx, podInterval); err != nil {
			return false, err
		}
	}
	if len(live) == 1 {
		// A deleted pod that has not started by now is stuck, as on a volume that cannot be mounted.
		return true, nil
	}
	return false, fmt.Errorf("%d pods run the operator, and only one may, since devloop turns leader election off; "+
		"remove whatever scales or copies the Deployment %s/%s", len(live), deployment.Namespace, deployment.Name)
}

// scaleToOne undoes another client's scaling. Apply would not, since it skips an unchanged Deployment.
func (pl *podLinker) scaleToOne(ctx context.Context, deployment *appsv1.Deployment) error {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: deployment.Name}, Spec: autoscalingv1.ScaleSpec{Replicas: 1}}
	deployments := pl.Kube.AppsV1().Deployments(deployment.Namespace)
	_, err := deployments.UpdateScale(ctx, deployment.Name, scale, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	return err
}

// awaitPod returns a link to the Deployment's one pod as soon as its supervisor answers, which is
// well before the kubelet reports it as running.
func (pl *podLinker) awaitPod(ctx context.Context, deployment *appsv1.Deployment, container string) (*link, error) {
	var found *link
	dialErr := errors.New("there is no pod")
	err := apply.AwaitPods(ctx, apply.PodTimeout, func(ctx context.Context) (done bool, problem string, err error) {
		pods, err := pl.list(ctx)
		if err != nil {
			return false, "", err
		}
		for _, pod := range livePods(pods) {
			if pod.Annotations[annotationTemplate] != deployment.Spec.Template.Annotations[annotationTemplate] {
				continue
			}
			found, err = pl.connect(ctx, &pod, pl.secret.token)
			if err != nil && ctx.Err() == nil {
				dialErr, problem = err, pl.podProblem(ctx, &pod, container)
			}
			return err == nil, problem, nil
		}
		return false, pl.deploymentProblem(ctx, deployment), nil
	})
	if err == nil || ctx.Err() != nil {
		return found, err
	} else if wait.Interrupted(err) {
		err = fmt.Errorf("it did not answer within %s: %w", apply.PodTimeout, dialErr)
	}
	return nil, fmt.Errorf("the operator's pod does not start: %w\nSee: kubectl --kubeconfig \"$(devloop kubeconfig)\" -n %s describe pods",
		err, deployment.Namespace)
}

func (pl *podLinker) deploymentProblem(ctx context.Context, deployment *appsv1.Deployment) string {
	live, err := pl.Kube.AppsV1().Deployments(deployment.Namespace).Get(ctx, deployment.Name, metav1.GetOptions{})
	if err != nil {
		return err.Error()
	}
	for _, c := range live.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return c.Message
		}
	}
	return ""
}

func (pl *podLinker) podProblem(ctx context.Context, pod *corev1.Pod, container string) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return c.Message
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		sidecar := c.Name != container && slices.ContainsFunc(pod.Spec.Containers, func(s corev1.Container) bool { return s.Name == c.Name })
		if w := c.State.Waiting; w != nil && w.Message != "" && !sidecar && !clearsByItself(ctx, pl.Kube, pod.Namespace, w.Message) {
			return fmt.Sprintf("container %s: %s: %s", c.Name, w.Reason, w.Message)
		}
	}
	// Only events show that a volume cannot be mounted.
	failedMounts := metav1.ListOptions{FieldSelector: "reason=FailedMount,involvedObject.uid=" + string(pod.UID)}
	events, err := pl.Kube.CoreV1().Events(pod.Namespace).List(ctx, failedMounts)
	if err != nil || pod.Status.PodIP != "" {
		return ""
	}
	for _, event := range slices.Backward(events.Items) {
		if !clearsByItself(ctx, pl.Kube, pod.Namespace, event.Message) {
			return event.Message
		}
	}
	return ""
}

var missingObject = regexp.MustCompile(`(secret|configmap)s? "([^"]+)" not found`)

// LacksObject reports whether Run failed because a Secret or a ConfigMap that the operator reads does not exist.
func LacksObject(err error) bool { return err != nil && missingObject.MatchString(err.Error()) }

// clearsByItself reports whether a message of the kubelet is about a timeout, as on a busy machine, or about a missing
// Secret or ConfigMap that now exists. The message stays until the kubelet tries again, which it does with a doubling delay.
func clearsByItself(ctx context.Context, client kubernetes.Interface, namespace, message string) bool {
	var err error
	switch match := missingObject.FindStringSubmatch(message); {
	case match == nil:
		return strings.Contains(message, "timed out waiting for the condition") || strings.Contains(message, "context deadline exceeded")
	case match[1] == "secret":
		_, err = client.CoreV1().Secrets(namespace).Get(ctx, match[2], metav1.GetOptions{})
	default:
		_, err = client.CoreV1().ConfigMaps(namespace).Get(ctx, match[2], metav1.GetOptions{})
	}
	return err == nil
}

// deliver makes sure that the pod has a binary. It copies the file through the node if it can, and otherwise
// uploads it. The supervisor verifies the checksum in both cases.
func (pl *podLinker) deliver(ctx context.Context, binary build.Binary) error {
	if pl.link.Has(ctx, binary.Sum) {
		return nil
	}
	if local, ok := pl.Cluster.(cluster.Placer); ok {
		// Use a new name each time, since a cancelled copy may still be writing.
		file := cluster.PodFile{Node: pl.link.pod.Spec.NodeName, PodUID: string(pl.link.pod.UID), Volume: wire.PodVolume, Name: rand.Text()}
		// Place fails if the kubelet has a non-default root folder.
		if local.Place(ctx, binary.Path, file) == nil && pl.link.Adopt(ctx, file.Name, binary.Sum) == nil {
			return nil
		}
	}
	return pl.link.Upload(ctx, binary.Path, binary.Sum)
}
