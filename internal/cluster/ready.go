package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	pollInterval   = 50 * time.Millisecond
	requestTimeout = 5 * time.Second
)

// permanentError wraps an error on which poll stops at once.
type permanentError struct{ error }

// poll calls check until it returns nil. After the timeout it returns check's last error.
func poll(ctx context.Context, timeout, interval time.Duration, check func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	for {
		err := check(ctx)
		stop, permanent := errors.AsType[permanentError](err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case permanent:
			return stop.error
		case time.Now().After(deadline):
			return fmt.Errorf("after %v: %w", timeout, err)
		}
		if err := sleep.For(ctx, interval); err != nil {
			return err
		}
	}
}

func connect(kubeconfig []byte, timeout time.Duration) (*coreclient.CoreV1Client, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS, config.Timeout, config.WarningHandler = -1, timeout, rest.NoWarnings{}
	return coreclient.NewForConfig(config)
}

func checkPath(ctx context.Context, client *coreclient.CoreV1Client, path string) error {
	return client.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error()
}

// checkReady returns nil if the cluster can admit a pod and run it on the nodes, or else the reason why not.
func checkReady(ctx context.Context, kubeconfig []byte, nodes []node) error {
	client, err := connect(kubeconfig, requestTimeout)
	if err != nil {
		return err
	}
	if err := checkPath(ctx, client, "/readyz"); err != nil {
		return fmt.Errorf("API server: %w", err)
	}
	for _, n := range kubernetesNodes(nodes) {
		object, err := client.Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		// If the engine gives no start time, the zero time makes checkNode accept any heartbeat.
		started, _ := time.Parse(time.RFC3339Nano, n.State.StartedAt)
		if err := checkNode(object, started); err != nil {
			return err
		}
	}
	if _, err := client.ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{}); err != nil {
		return err
	}
	// Pods cannot reach the API server's Service until kube-proxy runs, and not every operator retries.
	proxies, err := client.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-proxy"})
	if err == nil && slices.ContainsFunc(proxies.Items, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning }) {
		return errors.New("kube-proxy has not started")
	}
	return err
}

// checkNode returns nil if the node is Ready. It ignores a heartbeat from before the node's container started, because a
// stopped node keeps its Ready condition.
func checkNode(n *corev1.Node, started time.Time) error {
	for _, c := range n.Status.Conditions {
		if c.Type != corev1.NodeReady {
			continue
		}
		if c.Status != corev1.ConditionTrue {
			return fmt.Errorf("node %s: %s", n.Name, c.Message)
		}
		if c.LastHeartbeatTime.Time.Before(started.Truncate(time.Second)) {
			break
		}
		for _, taint := range n.Spec.Taints {
			if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
				return fmt.Errorf("node %s has the taint %s", n.Name, taint.Key)
			}
		}
		return nil
	}
	return fmt.Errorf("node %s has not reported since it started", n.Name)
}
