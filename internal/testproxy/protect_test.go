package testproxy

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// manifests are the operator's, as its own suite deploys them.
const manifests = `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}, data: {level: theirs}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: shop}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: manager, namespace: shop}, spec: {selector: {matchLabels: {app: shop}},
  template: {metadata: {labels: {app: shop}}, spec: {containers: [{name: manager, image: theirs}]}}}}
`

func testProtection(p *project) {
	t, ctx := p.t, p.t.Context()
	const operator, role, settings = "deployments.apps shop/manager", "clusterroles.rbac.authorization.k8s.io shop", "configmaps shop/settings"
	label := kube.LabelCheckout + ": " + p.cluster.Checkout
	// The namespace and the CRD have no label, as if they were on an existing cluster before devloop.
	p.namespace("shop")
	p.crd("shop.test")
	p.create("configmaps kube-system/devloop-inventory-"+p.cluster.Checkout, "ConfigMap", `data: {objects.v1: '[
		{"group":"apiextensions.k8s.io","kind":"CustomResourceDefinition","name":"widgets.shop.test"},
		{"kind":"ConfigMap","namespace":"shop","name":"settings"}]'}`)
	p.create(settings, "ConfigMap", "metadata: {labels: {"+label+"}}, data: {level: ours}")
	p.create(role, "ClusterRole", "metadata: {labels: {"+label+"}}")
	p.create("widgets.shop.test shop/sample", "Widget", "metadata: {labels: {"+label+"}}")
	p.create(operator, "Deployment", fmt.Sprintf(`metadata: {labels: {%s, %s: operator}}, spec: {selector: {matchLabels: {app: shop}},
		template: {metadata: {labels: {app: shop, %[1]s, %[2]s: operator}}, spec: {containers: [{name: manager, image: ours}]}}}`, label, kube.LabelRole))
	var pod string
	awaitPod := func() {
		testenv.Eventually(t, "the operator's pod", func() error {
			pods, err := p.api.CoreV1().Pods("shop").List(ctx, metav1.ListOptions{})
			if err != nil || len(pods.Items) != 1 || pod == "pods shop/"+pods.Items[0].Name {
				return fmt.Errorf("found %v: %w", pods, err)
			}
			pod = "pods shop/" + pods.Items[0].Name
			return nil
		})
	}
	awaitPod()
	suite := p.begin("suite")
	test := p.start(suite, "test")

	test.kubectl(manifests, "create --validate=false -f -")
	test.wantNotes("skipped creating ")
	test.kubectl(manifests, "apply --validate=false -f -")
	test.kubectl(strings.Replace(manifests, "theirs", "applied", 1), "apply --validate=false --server-side -f -")
	test.kubectl("", "scale deployment manager -n shop --replicas=0")
	test.wantNotes("the test's change to the operator, deployments/manager, was not applied", "the test's change to clusterroles/shop was not")
	deployment, err := test.typed.AppsV1().Deployments("shop").Get(ctx, "manager", metav1.GetOptions{})
	must(t, err)
	deployment.ResourceVersion, deployment.Spec.Paused = "", true
	_, err = test.typed.AppsV1().Deployments("shop").Update(ctx, deployment, metav1.UpdateOptions{})
	must(t, err)
	test.wantNotes()
	if got := kube.Text(p.get(settings).Object, "data", "level"); got != "applied" {
		t.Errorf("the edited ConfigMap has %q", got)
	}

	// What a test may do takes effect.
	test.delete(pod, "widgets.shop.test shop/sample")
	p.lacks(pod, "widgets.shop.test shop/sample")
	awaitPod()
	test.patch("namespaces shop", `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"baseline"}}}`)
	if len(p.get("namespaces shop").GetLabels()) != 2 {
		t.Error("the namespace did not get its label")
	}
	test.create("configmaps shop/own", "ConfigMap")
	must(t, test.typed.CoreV1().ConfigMaps("shop").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	p.lacks("configmaps shop/own")
	test.lacks(settings)
	_, err = test.typed.CoreV1().ConfigMaps("shop").Create(ctx,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"level": "again"}}, metav1.CreateOptions{})
	must(t, err)
	if got := kube.Text(test.get(settings).Object, "data", "level"); got != "again" {
		t.Errorf("the recreated ConfigMap has %q", got)
	}
	must(t, test.typed.AppsV1().Deployments("shop").Delete(ctx, "manager", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
	test.sees(operator)

	first := test.create("secrets shop/own", "Secret")
	test.kubectl(manifests, "delete -f -")
	test.delete(crds + "widgets.shop.test")
	test.wantNotes("skipped deleting ")
	test.lacks("namespaces shop", operator, role, settings, pod, crds+"widgets.shop.test")
	if _, err := test.try("secrets shop/late", "Secret", ""); !apierrors.IsNotFound(err) {
		t.Errorf("a create in the deleted namespace gave %v", err)
	}
	p.start(suite, "other").sees("namespaces shop", operator, role, settings, pod, crds+"widgets.shop.test")
	test.namespace("shop")
	test.lacks(operator, pod, "secrets shop/own")
	if test.create("secrets shop/own", "Secret") == first {
		t.Error("the test's own Secret came back with the namespace")
	}
	test.deploys.Add(1)
	test.sees(operator, pod)

	if p.get(operator).GetGeneration() != 1 || p.get(role).Object["rules"] != nil {
		t.Errorf("the operator has changed: %v %v", p.get(operator), p.get(role))
	}
	test.wantUsed(map[string]bool{"shop": false})
}

func testKindPods(p *project) {
	t := p.t
	for notKind, want := range map[bool]int{false: 0, true: 3} {
		suite := p.begin("e2e")
		suite.NotKind = notKind
		pods := p.start(suite, "").typed.CoreV1().Pods("")
		for selector, want := range map[string]int{"k8s-app in (kindnet,kube-dns,kube-proxy)": want, "k8s-app=kube-dns": 0} {
			if list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: selector}); err != nil || len(list.Items) != want {
				t.Errorf("%s gives %v, %v; want %d pods", selector, list, err, want)
			}
		}
	}
}
