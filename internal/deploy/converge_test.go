package deploy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// runScript makes the operator a shell script that runs commands before it becomes ready. k is kubectl.
func (c *checkout) runScript(commands string) {
	dir := c.options.Project.Dir
	script := fmt.Appendf(nil, "#!/bin/sh\nk() { %q --kubeconfig %q --cache-dir %q \"$@\"; }\n%s\necho Starting workers controller=idle\nexec sleep 3600\n",
		testenv.Kubectl(c.t), c.options.Cluster.Info().Kubeconfig, filepath.Join(dir, "cache"), c.expand(commands))
	c.operator.Binary.Sum = fmt.Sprintf("%x", sha256.Sum256(script))
	noError(c.t, os.WriteFile(c.operator.Binary.Path, script, 0o700))
}

func TestInstanceFollowsAKindThatAppearsLater(t *testing.T) {
	c := newCheckout(t)
	sample := inNamespace("$ID-other", thing("sample", "{}"))
	c.mustReload(sample)
	c.wantText(c.notices.take(), "skipping every Thing")
	c.create(openThings)
	found := false
	testenv.Eventually(t, "the kind to be found", func() error {
		found = found || c.deployer.FindNewKinds(t.Context())
		if !found {
			return errors.New("it is not")
		}
		_, err := c.kube.Mapping(decode(t, c.expand(sample))[0].GroupVersionKind())
		return err
	})
	noError(t, c.converge(c.release(sample), ConvergeOptions{}))
	if c.get(sample) == nil {
		t.Error("the instance is missing")
	}
}

func TestOperatorThatRegistersACRDAndNeedsItsInstance(t *testing.T) {
	c := newCheckout(t)
	c.runScript("echo 'Starting EventSource controller=idle'\nk create --validate=false -f - <<'END'\n---\n" + openThings +
		"\nEND\nuntil k get --raw /apis/$ID.test/v1/namespaces/$ID/things/sample; do sleep 0.3; done")
	c.mustReload(thing("sample", "{}"))
	if c.get(thing("sample", "{}")) == nil {
		t.Error("the instance is missing")
	}
}

func TestOperatorThatRegistersAFurtherCRDOfItsOwnGroup(t *testing.T) {
	c := newCheckout(t)
	knobs := strings.NewReplacer("things", "knobs", "Thing", "Knob")
	c.runScript("(sleep 1; k create --validate=false -f - <<'END'\n---\n" + knobs.Replace(openThings) + "\nEND\n) &")
	sample := knobs.Replace(thing("sample", "{}"))
	c.mustReload(openThings, sample)
	if c.get(sample) == nil {
		t.Error("the instance is missing")
	}
	p := c.deployer.plan
	p.absent = decode(t, c.expand(strings.Replace(sample, "Knob", "Forgotten", 1)))
	_, err := p.missingOwnKind()
	c.wantText(err, "Forgotten", "no such kind")
}

func TestObjectsAfterARefusedOneAreApplied(t *testing.T) {
	c := newCheckout(t)
	// The policy refuses a labelled ConfigMap until the ConfigMap "needed" exists.
	c.mustReload(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $ID}, spec: {
  paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "true"}], matchConstraints: {objectSelector: {matchLabels: {vetted: $ID}},
    resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]}}}`,
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $ID}, spec: {
  policyName: $ID, validationActions: [Deny], paramRef: {name: needed, namespace: $ID, parameterNotFoundAction: Deny}}}`)
	needy, needed := coreObject("ConfigMap", "needy", "labels: {vetted: $ID}", ""), coreObject("ConfigMap", "needed", "", "")
	resource, object := c.locate(needy)
	testenv.Eventually(t, "the policy to take effect", func() error {
		_, err := resource.Create(t.Context(), object.Unstructured, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if !strings.Contains(fmt.Sprint(err), "no params found") {
			return errors.New(fmt.Sprint("a dry run gives ", err))
		}
		return nil
	})
	objects := decode(t, c.expand(needy+"\n---\n"+needed))
	// The policy may see the new ConfigMap only a moment later.
	testenv.Eventually(t, "both to be applied", func() error { return c.deployer.applier.ApplyAll(t.Context(), objects) })
	if c.get(needy) == nil || c.get(needed) == nil {
		t.Error("an object is missing")
	}
}

func TestLateObjectsAreAppliedPastTheWebhooksOfAStalledOperator(t *testing.T) {
	c := newCheckout(t)
	settings := thing("settings, labels: {vetted: $ID}", "{}")
	c.mustReload(openThings, vetting(deadWebhook(t)))
	c.awaitVetted(settings, true)
	p := c.deployer.plan
	p.late, p.forcedLate = decode(t, c.expand(settings)), false
	noError(t, c.deployer.catchUp(t.Context(), p, true))
	if c.get(settings) == nil || !p.backlog.Changed || !c.deployer.Unfinished() {
		t.Fatalf("the object is %v; want it applied, and still to be checked", c.get(settings))
	}
	c.awaitVetted(thing("other, labels: {vetted: $ID}", "{}"), true)
	noError(t, c.deployer.applier.ApplyAll(t.Context(), p.late))
	wantEqual(t, "the mark", c.get(settings).GetAnnotations()[annotationUnchecked], "")
}

func TestBacklogKeepsOnlyWhatMustWait(t *testing.T) {
	c := newCheckout(t)
	webhook := vetting(deadWebhook(t))
	vetted, homeless := coreObject("ConfigMap", "vetted", "labels: {vetted: $ID}", ""), inNamespace("$ID-late", coreObject("ConfigMap", "homeless", "", ""))
	plain := coreObject("ConfigMap", "plain", "", "")
	c.mustReload(webhook)
	c.awaitVetted(vetted, true)
	try := func(b *apply.Backlog) error { return c.deployer.applier.Try(t.Context(), b) }
	backlogOf := func(documents ...string) *apply.Backlog {
		return &apply.Backlog{Objects: decode(t, c.expand(strings.Join(documents, "\n---\n")))}
	}
	b := backlogOf(vetted, homeless, thing("sample", "{}"), plain)
	c.wantText(try(b), "ConfigMap $ID/vetted", "failed calling webhook", `"$ID-late" not found`, "Thing $ID/sample")
	if c.get(plain) == nil || len(b.Objects) != 3 {
		t.Fatalf("the backlog has %v", apply.RefsOf(b.Objects))
	}
	c.create(namespaceWith("$ID-late", ""))
	c.mustReload(openThings)
	noError(t, c.deployer.applier.Drain(t.Context(), b, apply.SettleTimeout))

	for _, invalid := range []string{coreObject("ConfigMap", "plain", "", "dada: {}"), strings.Replace(thing("a", "{}"), "/v1", "/v9", 1)} {
		if err := try(backlogOf(invalid)); !errors.As(err, new(*apply.ManifestError)) {
			t.Errorf("%s: got %v, want a ManifestError", invalid, err)
		}
	}
}

func TestCRDWithAPlaceholderBundle(t *testing.T) {
	c := newCheckout(t)
	converting := func(crd, bundle string) string {
		return strings.Replace(crd, "scope:", "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], "+
			"clientConfig: {"+deadWebhook(t)+", caBundle: "+bundle+"}}}, scope:", 1)
	}
	c.mustReload(converting(openThings, "Cg=="))
	err := c.deployer.applier.ApplyAll(t.Context(), decode(t, c.expand(converting(dialCRD, inBase64("to be injected")))))
	if !apply.IsWaiting(err) {
		t.Errorf("got %v, want the CRD to wait", err)
	}
	c.wantText(err, "is not established", "caBundle")
}

func TestHookJobThatIsDeletedWhenItEnds(t *testing.T) {
	c := newCheckout(t)
	c.mustReload()
	job := decode(t, c.expand(`{apiVersion: batch/v1, kind: Job, metadata: {name: step, namespace: $ID},
  spec: {completions: 0, ttlSecondsAfterFinished: 0, template: {spec: {restartPolicy: Never, containers: [{name: step, image: step}]}}}}`))[0]
	job.Hook = true
	noError(t, c.deployer.applier.Apply(t.Context(), job))
	background := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	noError(t, apply.IgnoreNotFound(c.kube.BatchV1().Jobs(c.id).Delete(t.Context(), "step", background)))
	noError(t, apply.NewInstaller(c.deployer.applier, true).AwaitWorkload(t.Context(), job))
}
