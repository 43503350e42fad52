package runner

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// This file names the labels, objects and folders of which each operator has its own.

// The stems of the names of the folder on the host, of the supervisor's Secret, and of the account and roles that read the metrics.
const (
	hostName       = "host"
	supervisorName = "devloop-supervisor"
	metricsName    = "devloop-metrics"
)

func ownName(applier *apply.Applier, stem, operator string) string {
	return applier.OwnName(config.OwnName(stem, operator))
}

// probeName is that of the webhook configuration with which an operator's routes are checked.
func probeName(checkout, operator string) string {
	return config.OwnName("devloop-probe-"+checkout, operator)
}

// OwnObjects lists the objects that a Runner may add to the cluster for spec, other than its Deployment.
func OwnObjects(applier *apply.Applier, checkout string, spec *Spec) []apply.Ref {
	operator, namespace := spec.Settings.Name, spec.Workload.Deployment.Namespace
	metrics := ownName(applier, metricsName, operator)
	return []apply.Ref{
		{Kind: "Secret", Namespace: namespace, Name: ownName(applier, supervisorName, operator)},
		{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: metrics},
		{Group: rbacv1.GroupName, Kind: "ClusterRole", Name: metrics},
		{Group: rbacv1.GroupName, Kind: "ClusterRoleBinding", Name: metrics},
		{Group: admissionv1.GroupName, Kind: "ValidatingWebhookConfiguration", Name: probeName(checkout, operator)},
	}
}

// hostDir is the folder that holds an operator's binary, credentials and mounted files on this machine.
func hostDir(stateDir, operator string) string {
	return filepath.Join(stateDir, config.OwnName(hostName, operator))
}

// OwnerOfDir returns the further operator whose hostDir has this name, if it is such a name.
func OwnerOfDir(name string) (operator string, ok bool) { return strings.CutPrefix(name, hostName+"-") }

// operatorLabels are those of an operator's Deployment and pod.
func operatorLabels(checkout, operator string) labels.Set {
	set := labels.Set{kube.LabelCheckout: checkout, kube.LabelRole: kube.RoleOperator}
	if operator != config.FirstOperator {
		set[kube.LabelOperator] = operator
	}
	return set
}

// selectAll returns the label selector of the Deployments and pods of all of a checkout's operators.
func selectAll(checkout string) string {
	return operatorLabels(checkout, config.FirstOperator).String()
}

// selectOperator returns the label selector of one operator's Deployment and pods.
func selectOperator(checkout, operator string) string {
	if operator == config.FirstOperator {
		return selectAll(checkout) + ",!" + kube.LabelOperator
	}
	return operatorLabels(checkout, operator).String()
}

// NameOf returns the name of the operator that one of devloop's Deployments or pods runs.
func NameOf(object metav1.Object) string {
	return cmp.Or(object.GetLabels()[kube.LabelOperator], config.FirstOperator)
}

// ListDeployments returns the Deployments that devloop has changed to run a checkout's operators.
func ListDeployments(ctx context.Context, client *kube.Client, checkout string) ([]appsv1.Deployment, error) {
	list, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: selectAll(checkout)})
	// The labels alone would also find the Deployments of an operator that copies its own labels to those that it makes.
	unsupervised := func(d appsv1.Deployment) bool {
		return supervisorContainer(&corev1.Pod{Spec: d.Spec.Template.Spec}) == ""
	}
	return slices.DeleteFunc(list.Items, unsupervised), err
}
