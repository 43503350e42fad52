package deploy

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestKeyThatLeavesStringDataLeavesTheSecret(t *testing.T) {
	c := newCheckout(t)
	knobs := func(fields string) string { return coreObject("Secret", "knobs", "", fields) }
	c.mustReload(knobs("data: {colour: " + inBase64("loses") + "}, stringData: {colour: red, dry: 'yes'}"))
	c.wantText(c.get(knobs("")).Object["data"], "colour:"+inBase64("red"))
	c.patch("manager", knobs(""), `{"stringData": {"theirs": "x"}}`)
	c.mustReload(knobs("stringData: {colour: blue}"))
	if got, want := fmt.Sprint(c.get(knobs("")).Object["data"]), fmt.Sprintf("map[colour:%s theirs:%s]", inBase64("blue"), inBase64("x")); got != want {
		t.Errorf("the data is %s, want %s", got, want)
	}
	c.wantText(c.reload(knobs("stringData: {colour: 7}")), "stringData.colour")
}

// deadWebhook returns the clientConfig of a webhook that fails every call, since nothing trusts its certificate.
func deadWebhook(t *testing.T) string {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return fmt.Sprintf("url: %q", server.URL)
}

// vetting is a webhook on the creation of anything with the label vetted=$ID.
func vetting(client string) string {
	return `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $ID}, webhooks: [{name: vet.example.test,
  sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Fail, objectSelector: {matchLabels: {vetted: $ID}}, clientConfig: {` + client + `},
  rules: [{operations: [CREATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]}]}`
}

// vetted reports whether the creation of an object reaches the webhook of vetting.
func (c *checkout) vetted(document string) bool {
	c.t.Helper()
	resource, object := c.locate(document)
	_, err := resource.Create(c.t.Context(), object.Unstructured, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if !kube.IsWebhookFailure(err) {
		noError(c.t, err)
	}
	return err != nil
}

func (c *checkout) awaitVetted(document string, want bool) {
	c.t.Helper()
	testenv.Eventually(c.t, "the API server to learn of the webhook's change", func() error {
		if c.vetted(document) != want {
			return errors.New("it has not")
		}
		return nil
	})
}

func TestApplyingAgainLeavesWhatWasFilledIn(t *testing.T) {
	c := newCheckout(t)
	ca, err := authority{dir: t.TempDir()}.root()
	noError(t, err)
	bundle, client := base64.StdEncoding.EncodeToString(ca.Cert), deadWebhook(t)
	secret := func(password, note string) string {
		return coreObject("Secret", "pki", "labels: {note: "+note+"}", "data: {tls.crt: ''}, stringData: {password: "+password+"}")
	}
	settings := coreObject("ConfigMap", "settings", "", "data: {phase: new, edited: original, blank: ''}")
	webhook := vetting(client + ", caBundle: " + inBase64(`\n`))
	converting := strings.Replace(openThings, "scope:", "conversion: {strategy: None}, scope:", 1)
	const api = `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.api.$ID.test}, spec: {group: api.$ID.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}`
	const aggregated = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID}, rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: $ID}}]}}`
	const part = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID-part, labels: {part-of: $ID}}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`
	rest := []string{settings, webhook, converting, api, aggregated, part}
	c.mustReload(append(rest, secret("changeme", "a"))...)

	c.patch("kubectl-patch", secret("x", "x"), `{"stringData": {"tls.crt": "issued", "password": "generated"}}`)
	c.patch("manager", settings, `{"data": {"phase": "migrated"}}`)
	c.patch("kubectl-edit", settings, `{"data": {"edited": "by hand", "blank": "filled"}}`)
	c.patch("kubectl-patch", webhook, `[{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "`+bundle+`"}]`)
	c.patch("manager", webhook, `[{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]`)
	c.patch("kubectl-patch", converting, `{"spec": {"conversion": {"strategy": "Webhook",
  "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "hook", "namespace": "$ID"}, "caBundle": "`+bundle+`"}}}}}`)
	c.patch("manager", api, `{"spec": {"versionPriority": 9}}`)
	testenv.Eventually(t, "the rules to be aggregated", func() error {
		if len(apply.Nested[[]any](c.get(aggregated).Object, "rules")) == 0 {
			return errors.New("there are none")
		}
		return nil
	})
	aggregatedAt := c.get(aggregated).GetResourceVersion()

	c.endLoop()
	c.mustReload(append(rest, secret("changeme", "b"))...)
	c.wantText(c.get(secret("x", "x")), "note:b", "tls.crt:"+inBase64("issued"), "password:"+inBase64("generated"))
	c.wantText(c.get(settings), "phase:migrated", "edited:original", "blank:filled")
	c.wantText(c.get(webhook), bundle, "failurePolicy:Ignore")
	c.wantText(c.get(converting), bundle, "strategy:Webhook")
	c.wantText(c.get(api), "versionPriority:9")
	c.wantText(c.notices.take(), "ConfigMap $ID/settings keeps the data.phase that manager wrote")
	if c.get(aggregated).GetResourceVersion() != aggregatedAt {
		t.Error("the aggregated rules were written again")
	}

	c.mustReload(append(rest, secret("chosen", "b"))...)
	c.wantText(c.get(secret("x", "x")), "tls.crt:"+inBase64("issued"), "password:"+inBase64("chosen"))
}

func TestWebhookKeepsItsBundleWhileNoOperatorRuns(t *testing.T) {
	c := newCheckout(t)
	webhook, probe := vetting(deadWebhook(t)), coreObject("ConfigMap", "probe", "labels: {vetted: $ID}", "")
	c.mustReload(webhook)
	c.patch("setup-job", webhook, `[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "`+inBase64("made once")+`"}]`)
	c.awaitVetted(probe, true)
	noError(t, c.deployer.Operators.Leave(t.Context()))
	c.endLoop()
	c.awaitVetted(probe, false)
	c.mustReload(webhook)
	c.awaitVetted(probe, true)
	if got := kube.Text(apply.ClientConfigs(manifest.Object{Unstructured: c.get(webhook)})[0], "caBundle"); got != inBase64("made once") {
		t.Errorf("the bundle is %q", got)
	}
}

func TestApplyingAgainLeavesASecretThatWasReplacedWhole(t *testing.T) {
	c := newCheckout(t)
	secret := func(password string) string {
		return coreObject("Secret", "login", "", "stringData: {password: "+password+"}")
	}
	replace := func() {
		resource, object := c.locate(secret("generated"))
		_, err := resource.Update(t.Context(), object.Unstructured, metav1.UpdateOptions{FieldManager: "manager"})
		noError(t, err)
	}
	c.mustReload(secret("changeme"))
	replace()
	c.mustReload(secret("changeme"))
	c.wantText(c.get(secret("x")), "password:"+inBase64("generated"))
	replace()
	c.mustReload(secret("chosen"))
	c.wantText(c.get(secret("x")), "password:"+inBase64("chosen"))
}
