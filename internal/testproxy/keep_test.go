package testproxy

import (
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/devloop-k8s/devloop/internal/leftover"
)

const (
	clusterRoles = "clusterroles.rbac.authorization.k8s.io "
	rbacV1       = "rbac.authorization.k8s.io/v1"
)

func (u user) wantEvent(w watch.Interface, kind watch.EventType, name string) {
	u.t.Helper()
	e := <-w.ResultChan()
	if o, ok := e.Object.(metav1.Object); !ok || e.Type != kind || o.GetName() != name {
		u.t.Fatalf("got the event %v, want %s of %s", e, kind, name)
	}
}

func testFailure(p *project) {
	t, ctx := p.t, p.t.Context()
	test := p.start(p.begin("suite"), "")
	test.namespace("failed")
	test.crd("failed.test")
	test.create("secrets failed/fixture", "Secret")
	test.create("configmaps failed/consumed", "ConfigMap")

	test.become(State{Scenario: "fails"})
	test.create(clusterRoles+"failed-other", "ClusterRole")
	owner := test.create(clusterRoles+"failed-owner", "ClusterRole")
	test.create("secrets failed/owned", "Secret", ownedBy(rbacV1, "ClusterRole", "failed-owner", owner))
	widget := test.create("widgets.failed.test failed/one", "Widget")
	child := p.create("configmaps failed/child", "ConfigMap", ownedBy("failed.test/v1", "Widget", "one", widget))
	p.create("secrets failed/grandchild", "Secret", ownedBy("v1", "ConfigMap", "child", child))
	only := metav1.ListOptions{FieldSelector: "metadata.name=grandchild"}
	typed, err := test.typed.CoreV1().Secrets("failed").Watch(ctx, only)
	must(t, err)
	partial, err := metadata.NewForConfigOrDie(test.config).Resource(metav1.Unversioned.WithResource("secrets")).Watch(ctx, only)
	must(t, err)
	test.wantEvent(typed, watch.Added, "grandchild")
	test.wantEvent(partial, watch.Added, "grandchild")

	test.fail("failed")
	test.kubectl("", "delete widgets.failed.test --all -n failed --cascade=foreground")
	test.wantEvent(typed, watch.Deleted, "grandchild")
	test.wantEvent(partial, watch.Deleted, "grandchild")
	test.create("secrets failed/helper", "Secret")
	test.delete("secrets failed/helper", clusterRoles+"failed-other", clusterRoles+"failed-owner")
	p.lacks("secrets failed/helper", clusterRoles+"failed-other")
	test.lacks("widgets.failed.test failed/one", "configmaps failed/child", "secrets failed/grandchild", "secrets failed/owned", clusterRoles+"failed-owner")
	if table := test.kubectl("", "get secrets -n failed --no-headers"); strings.Count(table, "\n") != 1 || !strings.HasPrefix(table, "fixture ") {
		t.Errorf("kubectl listed:\n%s", table)
	}

	test.become(State{Scenario: "passes", KeepObjects: true})
	test.delete("configmaps failed/consumed")
	p.lacks("configmaps failed/consumed")
	all, err := test.typed.CoreV1().Secrets("failed").Watch(ctx, metav1.ListOptions{})
	must(t, err)
	test.wantEvent(all, watch.Added, "fixture")
	test.create("secrets failed/later", "Secret")
	test.delete("secrets failed/later")
	test.wantEvent(all, watch.Added, "later")
	test.wantEvent(all, watch.Deleted, "later")
	p.lacks("secrets failed/later")

	test.become(State{})
	must(t, test.typed.CoreV1().Secrets("failed").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	test.delete(crds + "widgets.failed.test")
	test.kubectl("", "delete namespace failed")
	test.lacks("namespaces failed", crds+"widgets.failed.test", "serviceaccounts failed/default")
	p.sees("namespaces failed", crds+"widgets.failed.test", clusterRoles+"failed-owner", "widgets.failed.test failed/one",
		"secrets failed/fixture", "secrets failed/owned", "secrets failed/grandchild")
	test.wantNotes()
}

func testOnlyNamespaces(p *project) {
	test := p.start(p.begin("suite"), "parallel")
	test.namespace("unsure")
	test.namespace("unsure-not")
	test.create("secrets unsure/one", "Secret")
	test.become(State{Scenario: "parallel", Keep: []string{"unsure"}})
	test.delete("secrets unsure/one", "namespaces unsure", "namespaces unsure-not")
	test.lacks("namespaces unsure")
	p.sees("namespaces unsure")
	p.lacks("secrets unsure/one")
	if o := p.get("namespaces unsure-not"); o != nil && o.GetDeletionTimestamp() == nil {
		p.t.Error("the other namespace was not deleted")
	}
}

func testForeignNamespace(p *project) {
	const one, two, theirs = "secrets foreign/one", "secrets foreign/two", "secrets foreign/theirs"
	p.namespace("foreign")
	p.create(theirs, "Secret")
	test := p.start(p.begin("suite"), "fails")
	test.create(one, "Secret")
	test.create(two, "Secret")
	test.fail("foreign")
	test.delete(one, theirs)
	p.sees(one)
	p.lacks(theirs)
	p.end(test)

	test = p.start(p.begin("another suite", "fails"), "fails")
	test.lacks(one, two)
	test.sees("namespaces foreign")
	p.end(test)

	test = p.start(p.begin("suite", "other"), "other")
	p.sees(one, two)
	old := p.get(two).GetUID()
	test.kubectl("{apiVersion: v1, kind: Secret, metadata: {name: two, namespace: foreign}}", "apply --validate=false --server-side -f -")
	if test.get(two).GetUID() == old {
		p.t.Error("the apply changed the kept Secret")
	}
	test.wantNotes("removed secrets/two, kept from an earlier test")
	p.end(test)

	p.begin("suite", "fails")
	p.lacks(one, two)
	p.sees("namespaces foreign")
}

func testSameName(p *project) {
	t := p.t
	const widget, crd, borrowed = "widgets.same.test same/one", crds + "widgets.same.test", crds + "widgets.borrowed.test"
	p.crd("borrowed.test")
	test := p.start(p.begin("suite"), "fails")
	test.crd("same.test")
	old := test.namespace("same")
	test.create(widget, "Widget")
	test.create("widgets.borrowed.test same/one", "Widget")
	p.labelKept("same")
	p.end(test)

	test = p.start(p.begin("suite", "fails"), "fails")
	test.delete(borrowed)
	p.sees("namespaces same", crd, borrowed, widget)
	test.lacks("namespaces same", crd, borrowed, widget)
	test.crd("same.test", "metadata: {labels: {edition: second}}")
	if test.get(crd).GetLabels()["edition"] != "second" {
		t.Error("the test did not get its new CRD")
	}
	must(t, test.proxy.RemoveCreated(t.Context()))
	p.sees(widget)
	if test.namespace("same") == old {
		t.Error("the test got the kept namespace")
	}
	test.wantNotes("removed namespaces/same, kept from an earlier test")
	test.wantUsed(map[string]bool{"same": true})
	p.lacks(widget)
	test.create("secrets same/new", "Secret")
	test.sees("namespaces same", "secrets same/new")
	if _, err := test.try("namespaces same", "Namespace", ""); !apierrors.IsAlreadyExists(err) {
		t.Errorf("a second create gave %v", err)
	}
}

func testStuck(p *project) {
	t := p.t
	const stuck = "secrets default/stuck"
	test := p.start(p.begin("suite"), "leaves")
	test.create(stuck, "Secret", "metadata: {finalizers: [example.com/never]}")
	test.delete(stuck)
	p.end(test)

	suite := p.begin("suite")
	suite.remover.Timeout = 100 * time.Millisecond
	test = p.start(suite, "leaves")
	test.lacks(stuck)
	_, err := test.try(stuck, "Secret", "")
	if err == nil || !strings.Contains(err.Error(), "(finalizer example.com/never)") || !strings.Contains(err.Error(), "devloop clean --force") {
		t.Errorf("the create gave %v", err)
	}
	p.end(test)

	outcome, err := leftover.Clean(t.Context(), p.cluster, true, func(string) bool { return true })
	must(t, err)
	must(t, outcome.Stuck)
	p.lacks(stuck)
}

// testTestMain runs the processes of a package whose TestMain creates a namespace and a role, and deletes only the namespace.
func testTestMain(p *project) {
	t, suite := p.t, p.begin("suite")
	first := p.start(suite, "")
	role, deleted := first.create(clusterRoles+"main", "ClusterRole"), first.namespace("main")
	if _, err := first.try(clusterRoles+"main", "ClusterRole", ""); !apierrors.IsAlreadyExists(err) {
		t.Errorf("a second create by one process gave %v", err)
	}
	first.delete("namespaces main")
	first.proxy.Close()

	second := p.start(suite, "")
	second.lacks("namespaces main")
	kept := second.namespace("main")
	if second.create(clusterRoles+"main", "ClusterRole") != role || kept == deleted {
		t.Error("the second process did not get the first one's role and a new namespace")
	}
	second.become(State{Scenario: "fails"})
	second.create("secrets main/clue", "Secret")
	second.fail("main")
	must(t, second.proxy.Keep(t.Context(), State{Scenario: "fails", Keep: []string{"main"}, KeepObjects: true}))
	second.become(State{})
	second.delete("namespaces main")
	second.proxy.Close()
	second.wantNotes()

	third := p.start(suite, "")
	if third.namespace("main") != kept {
		t.Error("the third process replaced the kept namespace")
	}
	third.become(State{Scenario: "passes"})
	if _, err := third.try(clusterRoles+"main", "ClusterRole", ""); !apierrors.IsAlreadyExists(err) {
		t.Errorf("a create in a test gave %v", err)
	}
	third.lacks("secrets main/clue")
	third.create("secrets main/own", "Secret")
	third.wantUsed(map[string]bool{"main": true})
	third.become(State{})
	third.delete("namespaces main")
	p.sees("namespaces main", "secrets main/clue")
}
