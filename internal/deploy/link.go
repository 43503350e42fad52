package deploy

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// podTimeout leaves room for a node that has just started, or a sidecar's image being pulled.
	podTimeout = 3 * time.Minute
	// faultPatience is how long a pod may show a fault before it is reported: many clear by themselves.
	faultPatience = 15 * time.Second
)

// link is a connection to the supervisor in one pod.
type link struct {
	*supervisor.Client
	tunnel         *kube.Tunnel
	name, template string
	// node and uid lead to the pod's volumes.
	node, uid string
}

func (l *link) alive(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, err := l.Status(ctx)
	return err == nil
}

func (l *link) close() {
	l.Close()
	l.tunnel.Close()
}

func (d *Deployer) detach() {
	if d.link != nil {
		d.link.close()
		d.link = nil
	}
}

// connect returns nil if the pod's supervisor does not answer.
func (d *Deployer) connect(ctx context.Context, pod *corev1.Pod, token string) *link {
	if pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" {
		return nil
	}
	tunnel, err := d.kube.Tunnel(ctx, pod.Namespace, pod.Name)
	if err != nil {
		return nil
	}
	dial := func(context.Context) (net.Conn, error) { return tunnel.Dial(wire.PodPort) }
	l := &link{Client: supervisor.NewClient(dial, token), tunnel: tunnel, name: pod.Name, template: pod.Annotations[annotationTemplate],
		node: pod.Spec.NodeName, uid: string(pod.UID)}
	if !l.alive(ctx) {
		l.close()
		return nil
	}
	return l
}

func (d *Deployer) operatorPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := listOperatorPods(ctx, d.kube, d.Project.ID)
	for _, pod := range pods {
		d.holders[pod.Name] = true
	}
	return pods, err
}

func listOperatorPods(ctx context.Context, client *kube.Client, checkout string) ([]corev1.Pod, error) {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: operatorLabels(checkout).String()})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// relink keeps a link that works. Otherwise it links to the pod that is there, if there is one,
// and reports that the link is not the one that it was.
func (d *Deployer) relink(ctx context.Context) (fresh bool) {
	if d.link != nil && d.link.alive(ctx) {
		return false
	} else if d.link != nil {
		d.stopHost()
		d.unwatch()
		d.detach()
	}
	pods, _ := d.operatorPods(ctx)
	for i := range pods {
		if d.link = d.connect(ctx, &pods[i], d.readToken(ctx, pods[i].Namespace)); d.link != nil {
			break
		}
	}
	return true
}

// awaitPod links to a pod of the Deployment as soon as its supervisor answers, which is well
// before the kubelet reports it as running.
func (d *Deployer) awaitPod(ctx context.Context, deployment *appsv1.Deployment, container string) (*link, error) {
	var found *link
	var fault string
	sound := time.Now()
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, podTimeout, true, func(ctx context.Context) (bool, error) {
		pods, err := d.operatorPods(ctx)
		if err != nil {
			return false, err
		}
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed &&
				pod.Annotations[annotationTemplate] == deployment.Spec.Template.Annotations[annotationTemplate]
		})
		if i < 0 {
			fault = d.deploymentFault(ctx, deployment)
		} else if found = d.connect(ctx, &pods[i], d.token); found == nil {
			fault = d.podFault(ctx, &pods[i], container)
		}
		if fault == "" {
			sound = time.Now()
		}
		return found != nil || time.Since(sound) > faultPatience, nil
	})
	switch {
	case found != nil:
		return found, nil
	case err != nil && (ctx.Err() != nil || !wait.Interrupted(err)):
		return nil, err
	}
	return nil, fmt.Errorf("the operator's pod does not start: %s\nSee: kubectl --kubeconfig \"$(devloop kubeconfig)\" -n %s describe pods",
		cmp.Or(fault, "it did not answer within "+podTimeout.String()), deployment.Namespace)
}

func (d *Deployer) deploymentFault(ctx context.Context, deployment *appsv1.Deployment) string {
	live, err := d.kube.AppsV1().Deployments(deployment.Namespace).Get(ctx, deployment.Name, metav1.GetOptions{})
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

func (d *Deployer) podFault(ctx context.Context, pod *corev1.Pod, container string) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return c.Message
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		sidecar := c.Name != container && slices.ContainsFunc(pod.Spec.Containers, func(s corev1.Container) bool { return s.Name == c.Name })
		if w := c.State.Waiting; w != nil && w.Message != "" && !sidecar {
			return fmt.Sprintf("container %s: %s: %s", c.Name, w.Reason, w.Message)
		}
	}
	// A volume that cannot be mounted shows in events alone.
	events, err := d.kube.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedMount,involvedObject.uid=" + string(pod.UID)})
	if err == nil && len(events.Items) > 0 && pod.Status.PodIP == "" {
		return events.Items[len(events.Items)-1].Message
	}
	return ""
}
