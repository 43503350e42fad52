package deploy

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// StopOperator removes the operator's Deployment, and the admission webhooks that would refuse
// writes without it. It is for when no loop runs.
func StopOperator(ctx context.Context, kubeconfig, checkout string) error {
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return err
	}
	return stopOperator(ctx, client, checkout)
}

func stopOperator(ctx context.Context, client *kube.Client, checkout string) error {
	if err := removeAdmission(ctx, client, checkout); err != nil {
		return err
	}
	deployments, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: operatorLabels(checkout).String()})
	if err != nil {
		return err
	}
	for _, d := range deployments.Items {
		if err := client.AppsV1().Deployments(d.Namespace).Delete(ctx, d.Name, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
			return err
		}
	}
	err = wait.PollUntilContextTimeout(ctx, 5*pollInterval, podTimeout, true, func(ctx context.Context) (bool, error) {
		pods, err := listOperatorPods(ctx, client, checkout)
		return len(pods) == 0, err
	})
	if err != nil {
		return fmt.Errorf("wait for the operator's pod to go: %w", err)
	}
	return nil
}

// removeAdmission deletes the admission webhooks that devloop applied, but for those of dependencies.
func removeAdmission(ctx context.Context, client *kube.Client, checkout string) error {
	ours := metav1.ListOptions{LabelSelector: labels.Set{kube.LabelCheckout: checkout}.String() + "," + kube.LabelRole + "!=" + kube.RoleDependency}
	admission := client.AdmissionregistrationV1()
	if err := admission.MutatingWebhookConfigurations().DeleteCollection(ctx, metav1.DeleteOptions{}, ours); err != nil {
		return err
	}
	return admission.ValidatingWebhookConfigurations().DeleteCollection(ctx, metav1.DeleteOptions{}, ours)
}

// PodLogs passes each line of the log of the operator's pod to show. It is for when no loop runs.
func PodLogs(ctx context.Context, kubeconfig, checkout string, follow bool, show func(line string)) error {
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return err
	}
	pods, err := listOperatorPods(ctx, client, checkout)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		for _, c := range pod.Spec.Containers {
			if pod.DeletionTimestamp != nil || len(c.Command) == 0 || c.Command[0] != wire.PodExecutable {
				continue
			}
			log, err := client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: c.Name, Follow: follow}).Stream(ctx)
			if err != nil {
				return err
			}
			lines := bufio.NewScanner(log)
			for lines.Buffer(nil, 16<<20); lines.Scan(); {
				show(lines.Text())
			}
			return errors.Join(lines.Err(), log.Close())
		}
	}
	return errors.New("the operator has no pod")
}
