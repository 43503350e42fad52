package deploy

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func namespaceWith(name, labels string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}", name, labels)
}

func inNamespace(namespace, document string) string {
	return strings.Replace(document, "namespace: $ID", "namespace: "+namespace, 1)
}

var dialCRD = strings.NewReplacer("Thing", "Dial", "things", "dials", "Namespaced", "Cluster").Replace(openThings)

func TestWebhooksLeaveColleaguesAlone(t *testing.T) {
	c := newCheckoutOnExisting(t)
	c.create(namespaceWith("$ID-team", ""))
	c.create(namespaceWith("$ID-scenario", kube.LabelNamespaceOf+": $ID"))
	c.create(namespaceWith("$ID-elsewhere", kube.LabelNamespaceOf+": another"))
	c.mustReload(openThings, dialCRD, vetting(deadWebhook(t)), inNamespace("$ID-team", thing("sample", "{}")))

	const vetted, applied = "labels: {vetted: $ID}", "labels: {vetted: $ID, devloop.dev/checkout: $ID}"
	settings := coreObject("ConfigMap", "a", vetted, "")
	c.awaitVetted(settings, true)
	for document, want := range map[string]bool{
		inNamespace("$ID-scenario", settings):                                                                 true,
		inNamespace("$ID-team", settings):                                                                     false,
		inNamespace("$ID-elsewhere", settings):                                                                false,
		inNamespace("$ID-team", thing("a, "+vetted, "{}")):                                                    false,
		inNamespace("$ID-team", thing("a, "+applied, "{}")):                                                   true,
		namespaceWith("$ID-new", "vetted: $ID"):                                                               false,
		"{apiVersion: $ID.test/v1, kind: Dial, metadata: {name: a, " + vetted + "}}":                          true,
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a, " + vetted + "}}":  false,
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a, " + applied + "}}": true,
	} {
		if got := c.vetted(document); got != want {
			t.Errorf("the webhook is called for %s: got %t", document, got)
		}
	}

	colleague := *c
	settingsOfColleague := *c.kube.Config
	settingsOfColleague.Impersonate = rest.ImpersonationConfig{UserName: "colleague", Groups: []string{"system:masters"}}
	client := *c.kube
	client.Dynamic = dynamic.NewForConfigOrDie(&settingsOfColleague)
	colleague.kube = &client
	if colleague.vetted("{apiVersion: $ID.test/v1, kind: Dial, metadata: {name: a, " + vetted + "}}") {
		t.Error("the webhook is called for a colleague's cluster-scoped object")
	}
}

func TestAdmissionPoliciesLeaveColleaguesAlone(t *testing.T) {
	c := newCheckoutOnExisting(t)
	c.create(namespaceWith("$ID-team", ""))
	c.mustReload(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $ID}, spec: {validations: [{expression: "false"}],
  matchConstraints: {objectSelector: {matchLabels: {vetted: $ID}}, resourceRules: [{operations: [CREATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]}}}`,
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $ID}, spec: {policyName: $ID, validationActions: [Deny]}}`)
	try := func(document string) error {
		resource, object := c.locate(document)
		_, err := resource.Create(t.Context(), object.Unstructured, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	settings := coreObject("ConfigMap", "a", "labels: {vetted: $ID}", "")
	testenv.Eventually(t, "the policy to deny a request in devloop's namespace", func() error {
		if err := try(settings); err == nil || !strings.Contains(err.Error(), "failed expression: false") {
			return errors.Join(errors.New("it does not"), err)
		}
		return nil
	})
	noError(t, try(inNamespace("$ID-team", settings)))
	noError(t, try("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a, labels: {vetted: $ID}}}"))
}

func TestOperatorDoesNotStartOnColleaguesObjects(t *testing.T) {
	c := newCheckoutOnExisting(t)
	c.create(namespaceWith("$ID-team", ""))
	c.create(namespaceWith("$ID-scenario", kube.LabelScenarioOf+": $ID"))
	sample := inNamespace("$ID-team", thing("sample", "{}"))
	manifests := []string{openThings, dialCRD, sample}
	c.mustReload(manifests...)
	c.create(thing("beside-the-operator", "{}"))
	c.create(inNamespace("$ID-scenario", thing("of-a-scenario", "{}")))
	c.create("{apiVersion: $ID.test/v1, kind: Dial, metadata: {name: for-$ID-scenario}}")
	c.create(inNamespace("$ID-team", thing("child, "+ownedBy(c.get(sample)), "{}")))
	c.mustReload(manifests...)

	c.create(inNamespace("$ID-team", thing("theirs", "{}")))
	c.create("{apiVersion: $ID.test/v1, kind: Dial, metadata: {name: theirs}}")
	c.endLoop()
	late := coreObject("ConfigMap", "late", "", "")
	r := c.release(append(manifests, late)...)
	c.wantText(c.converge(r, ConvergeOptions{}), "did not make: Thing $ID-team/theirs, Dial theirs\n", "cluster.allowForeignObjects")
	c.wantGone(late)
	r.AllowForeignObjects = true
	noError(t, c.converge(r, ConvergeOptions{}))
}

func TestWithdrawalRemovesFinalizersOnlyByForce(t *testing.T) {
	c := newCheckoutOnExisting(t)
	finalized := func(name string) string { return thing(name+", finalizers: [example.test/bucket]", "{}") }
	account := coreObject("ServiceAccount", "operator", "", "")
	// Create the namespace as somebody else, so that the withdrawal keeps it: deleting a namespace is slow.
	c.create(namespaceWith("$ID", ""))
	c.mustReload(openThings, account, finalized("slow"), finalized("stuck"))
	c.endLoop()
	withdrawal := func() *Withdrawal {
		w, err := NewWithdrawal(c.options.Cluster.Info().Kubeconfig, c.id, kube.LabelScenarioOf+"="+c.id, c.notices.Notice)
		noError(t, err)
		return w
	}
	const both = "Thing $ID/slow (finalizer example.test/bucket), Thing $ID/stuck (finalizer example.test/bucket)"

	w := withdrawal()
	w.Timeout = time.Millisecond
	c.wantText(w.Finalize(t.Context(), true), both, "down --force")
	_, err := withdrawal().Finish(t.Context())
	c.wantText(err, both, "down --force")
	if c.get(account) == nil {
		t.Fatal("what the operator needs for its finalizers was deleted")
	}

	c.patch("manager", finalized("slow"), `{"metadata": {"finalizers": null}}`)
	w = withdrawal()
	w.Force = true
	_, err = w.Finish(t.Context())
	noError(t, err)
	c.wantText(c.notices.take(), "finalizer example.test/bucket of Thing $ID/stuck")
	c.wantGone(account, openThings)
}

func TestPublishedBuildOfTheOperatorIsRefused(t *testing.T) {
	c := newCheckoutOnExisting(t)
	job := func(command string) string {
		return `{apiVersion: batch/v1, kind: Job, metadata: {name: upgrade, namespace: $ID},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: controller, command: [` + command + `]}]}}}}`
	}
	c.wantText(c.reload(job("/webhook")), "container job of Job upgrade runs /webhook", "images: [{main: ./cmd/webhook, image: controller}]")
	c.wantText(c.reload(job("/manager, upgrade")), "cluster.registry")
	c.mustReload(job("kubectl, version"))
}
