package deploy

import (
	"os"
	"path/filepath"
	"testing"

	"helm.sh/helm/v4/pkg/action"
	helmkube "helm.sh/helm/v4/pkg/kube"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

type chartUse func(*checkout, ...string) *release.Release

// inBothUses runs a test with its chart among the manifests, and with its chart as a dependency.
func inBothUses(t *testing.T, test func(*testing.T, *checkout, chartUse)) {
	t.Parallel()
	for name, use := range map[string]chartUse{"manifests": (*checkout).charted, "dependency": (*checkout).dependent} {
		t.Run(name, func(t *testing.T) { test(t, newCheckout(t), use) })
	}
}

func TestObjectsThatBecomeHooksEndAsWithHelm(t *testing.T) {
	inBothUses(t, func(t *testing.T, c *checkout, use chartUse) {
		theirs := c.id + "-helm"
		hooks := []string{hook("name: a", "pre-upgrade", ""), hook("name: b", "post-upgrade", ""), hook("name: c", "post-install", "")}
		for step, documents := range [][]string{{configMap("a"), configMap("b"), configMap("c")}, hooks, append(hooks, note("a"))} {
			c.deploy(use(c, documents...))
			noError(t, c.helmUpgradeInstall(theirs, false))
			for _, name := range []string{"a", "b", "c"} {
				if got, want := c.get(configMap(name)) != nil, c.get(inNamespace(theirs, configMap(name))) != nil; got != want {
					t.Errorf("step %d: %s exists: %t; with Helm: %t", step, name, got, want)
				}
			}
		}
	})
}

func TestUpgradeFollowsTheUsersOwnHelm(t *testing.T) {
	inBothUses(t, func(t *testing.T, c *checkout, use chartUse) {
		account, step := coreObject("ServiceAccount", "old", "", ""), hook("name: step", "pre-upgrade,pre-rollback", "")
		settings := func(data string) string { return coreObject("ConfigMap", "settings", "", "data: {"+data+"}") }
		c.deploy(use(c, step, settings("a: old, b: old"), account))
		c.deploy(use(c, step, settings("a: new"), configMap("added")))
		rollback := action.NewRollback(c.plainHelm(c.id))
		rollback.WaitStrategy, rollback.Timeout, rollback.ServerSideApply = helmkube.HookOnlyStrategy, apply.SettleTimeout, "auto"
		noError(t, rollback.Run("app"))
		c.wantGone(configMap("added"))

		edited := []string{step, settings("a: new"), configMap("added"), note("a")}
		c.deploy(use(c, edited...))
		c.wantListed("app 4 deployed")
		c.wantGone(account)
		wantEqual(t, "the data", apply.Nested[map[string]any](c.get(settings("")).Object, "data"), map[string]any{"a": "new"})
		if c.get(configMap("added")) == nil {
			t.Error("the upgrade has not restored what the rollback deleted")
		}

		uninstall := action.NewUninstall(c.plainHelm(c.id))
		uninstall.WaitStrategy, uninstall.Timeout = helmkube.HookOnlyStrategy, apply.SettleTimeout
		_, err := uninstall.Run("app")
		noError(t, err)
		noError(t, c.converge(use(c, edited...), ConvergeOptions{Reapply: true}))
		c.wantListed("app 1 deployed")
		c.wantText(c.get(configMap("note")), "text:a")
	})
}

func TestHookThatTheUsersHelmLeftRunsAgain(t *testing.T) {
	c := newCheckout(t)
	step := coreObject("ServiceAccount", "step", `annotations: {helm.sh/hook: "pre-install,pre-upgrade"}`, "")
	c.writeChart(step)
	noError(t, c.helmUpgradeInstall(c.id, true))
	first := c.uids(step)[0]
	c.deploy(c.charted(step))
	if now := c.uids(step)[0]; now == first || now == "" {
		t.Error("the hook was not created again")
	}
}

const needsThings = `{{ if not (.Capabilities.APIVersions.Has "$ID.test/v1/Thing") }}{{ fail "install Things first" }}{{ end }}` + "\n"

func TestChartMayDemandTheKindOfADependency(t *testing.T) {
	c := newCheckout(t)
	r := c.releaseWith(c.renderWith(manifest.Options{Incomplete: true}, nil, needsThings+thing("sample", "{}")))
	c.wantText(c.converge(r, ConvergeOptions{}), "all.yaml:2:", "install Things first")
	r.Dependencies = []release.Dependency{{Name: "things", Inputs: "1", Objects: decode(t, c.expand(openThings))}}
	c.deploy(r)
	c.wantListed("app 1 deployed")
	c.wantText(c.get(thing("sample", "{}")), "name:sample")
}

func TestChartSeesTheSourcesBeforeIt(t *testing.T) {
	c := newCheckout(t)
	file := filepath.Join(t.TempDir(), "earlier.yaml")
	noError(t, os.WriteFile(file, []byte(c.expand("---\n"+openThings+"\n---\n"+coreObject("ServiceAccount", "migrator", "", ""))), 0o600))
	r := c.releaseWith(c.renderWith(manifest.Options{}, []config.Manifest{{Files: file}}, needsThings+hook("name: migrate", "pre-install", ""), note("a")))
	c.deploy(r)
	if account, hook := c.get(coreObject("ServiceAccount", "migrator", "", "")), c.get(configMap("migrate")); writtenAt(*account) > writtenAt(*hook) {
		t.Error("the hook ran before the earlier source was applied")
	}
}

func TestLastDefinitionWinsInAChartToo(t *testing.T) {
	c := newCheckout(t)
	r := c.charted(note("a"), note("b"), namespaceWith("$ID", "from: chart"))
	r.Objects = append(decode(t, c.expand(namespaceWith("$ID", "from: file"))), r.Objects...)
	for range 2 {
		c.deploy(r)
		c.wantText(c.get(configMap("note")), "text:b")
		c.wantText(c.get(namespaceWith("$ID", "")), "from:chart")
	}
}

// Helm parses a chart's output with another YAML library if there is a post-renderer.
func TestOddOutputPassesThroughHelm(t *testing.T) {
	c := newCheckout(t)
	c.deploy(c.charted("# only a comment", "null",
		"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: twice\n  labels: {a: b}\n  labels: {a: c}\n  annotations:\n  annotations: {a: b}\ndata: {a: b, a: c}",
		"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: empty\n  annotations:\n  labels:\ndata:\n  text: |\n    a\n    ---\n    b\n",
		"apiVersion: v1\nkind: List\nitems:\n- "+configMap("listed"), "apiVersion: v1\nkind: List\nitems:", "apiVersion: v1\nkind: ConfigMapList\nitems: ["+configMap("typed")+"]"))
	c.wantListed("app 1 deployed")
	c.wantText(c.get(configMap("twice")), "data:map[a:c]")
}

func TestWebhookThatIsAHookIsSwitchedOnAgain(t *testing.T) {
	c := newCheckout(t)
	const configuration = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
  metadata: {name: $ID, annotations: {helm.sh/hook: post-install} },
  webhooks: [{name: none.example.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {name: none, namespace: $ID} } }]}`
	c.deploy(c.charted(configuration))
	noError(t, apply.SuspendAdmission(t.Context(), c.kube, c.id))
	c.endLoop()
	c.deploy(c.charted(configuration))
	c.wantListed("app 1 deployed")
	live, err := c.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), c.id, metav1.GetOptions{})
	noError(t, err)
	wantEqual(t, "the number of match conditions", len(live.Webhooks[0].MatchConditions), 0)
}

func TestFailedHookDoesNotHideTheFailedOperator(t *testing.T) {
	c := newCheckout(t)
	c.runScript("echo 'panic: no luck'; exit 2")
	broken := coreObject("ConfigMap", "wrong", "annotations: {helm.sh/hook: post-install}", "dada: {}")
	c.wantText(c.converge(c.charted(broken), ConvergeOptions{}), "ConfigMap $ID/wrong", "The operator had failed before that")
}

func TestFailedHookIsNotRepeatedForWhatItsErrorSays(t *testing.T) {
	c := newCheckout(t)
	broken := coreObject("ConfigMap", "wrong", "annotations: {helm.sh/hook: pre-install}", "failed calling webhook: 1")
	c.wantText(c.converge(c.charted(broken), ConvergeOptions{}), "ConfigMap $ID/wrong")
}
