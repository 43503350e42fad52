package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// uids returns the UID of each object, or "" for one that is gone.
func (c *checkout) uids(documents ...string) []types.UID {
	c.t.Helper()
	uids := make([]types.UID, len(documents))
	for i, document := range documents {
		if live := c.get(document); live != nil {
			uids[i] = live.GetUID()
		}
	}
	return uids
}

func (c *checkout) wantGone(documents ...string) {
	c.t.Helper()
	for _, document := range documents {
		if live := c.get(document); live != nil {
			c.t.Errorf("%s is still there", apply.RefOf(live))
		}
	}
}

func TestPruningLeavesWhatCannotBeMadeAgain(t *testing.T) {
	c := newCheckout(t)
	filled, state := coreObject("Secret", "filled", "", ""), coreObject("ConfigMap", "state", "", "data: {a: b}")
	owner := coreObject("ServiceAccount", "owner", "", "")
	protected := []string{thing("db", "{}"), filled, state, owner,
		coreObject("ConfigMap", "finalized", "finalizers: [example.test/clean]", ""),
		coreObject("ServiceAccount", "marked", "annotations: {helm.sh/resource-policy: keep}", "")}
	disposable := []string{coreObject("Secret", "plain", "", "stringData: {a: b}"), coreObject("ConfigMap", "labelled", "", "data: {a: b}")}
	all := slices.Concat([]string{openThings}, protected, disposable)
	c.mustReload(all...)
	c.patch("manager", filled, `{"stringData": {"key": "made once"}}`)
	c.patch("manager", state, `{"data": {"last": "17"}}`)
	c.patch("manager", disposable[1], `{"metadata": {"labels": {"seen": "yes"}}}`)
	between := c.create(coreObject("ServiceAccount", "between", ownedBy(c.get(owner)), ""))
	c.create(coreObject("Secret", "grandchild", ownedBy(between), "stringData: {a: b}"))
	before := c.uids(protected...)
	wantKept := func(after string) {
		t.Helper()
		if now := c.uids(protected...); !slices.Equal(now, before) {
			t.Fatalf("after %s, %v became %v", after, before, now)
		}
	}

	c.mustReload()
	wantKept("empty manifests")
	c.wantGone(disposable...)
	c.wantText(c.notices.take(), "Thing $ID/db left the manifests but stays, because it is a custom resource", "owns Secret $ID/grandchild", "reload --confirm")
	if c.deployer.Unfinished() {
		t.Error("the loop would try to prune them again and again")
	}
	c.mustReload(all...)
	wantKept("their return")

	version, profile := c.release(), c.release()
	version.Version, profile.Profile.Values = "v1.0", []config.Values{{}}
	for _, r := range []*release.Release{version, profile} {
		noError(t, c.converge(r, ConvergeOptions{Confirm: true}))
		wantKept("a scenario's switch")
	}

	c.endLoop()
	c.confirm()
	c.wantGone(protected...)
	if c.get(openThings) == nil {
		t.Error("the CRD was deleted")
	}
}

func TestConfirmingACRDChangeDeletesNothing(t *testing.T) {
	c := newCheckout(t)
	sample := thing("sample", "{}")
	c.mustReload(openThings, sample)
	c.create(thing("mine", "{colour: red}"))
	narrow := thingCRD(thingVersion("v1", true, stringFields("size")))
	c.confirm(narrow)
	if c.get(sample) == nil {
		t.Fatal("the sample was deleted")
	}
	c.confirm(narrow)
	c.wantGone(sample)
}

func TestStatefulSetThatOwnsItsClaimsIsNeverPruned(t *testing.T) {
	c := newCheckout(t)
	const set = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: $ID}, spec: {selector: {matchLabels: {app: db}},
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]}}`
	c.mustReload(set)
	testenv.Eventually(t, "the StatefulSet to own its claim", func() error {
		if claim := c.get(coreObject("PersistentVolumeClaim", "data-db-0", "", "")); claim == nil || len(claim.GetOwnerReferences()) == 0 {
			return fmt.Errorf("the claim is %v", claim)
		}
		return nil
	})
	c.confirm()
	if c.get(set) == nil {
		t.Error("the StatefulSet was deleted, and its claim goes with it")
	}
}

func TestRecreatingLosesNothing(t *testing.T) {
	c := newCheckout(t)
	secret := func(name, kind string) string {
		return coreObject("Secret", name, "", "stringData: {a: b}, type: example.test/"+kind)
	}
	c.mustReload(secret("plain", "one"), secret("filled", "one"))
	c.patch("manager", secret("filled", "one"), `{"stringData": {"key": "made once"}}`)
	changed := []string{secret("plain", "two"), secret("filled", "two")}
	c.wantText(c.reload(changed...), "Secret $ID/filled", "has data from another writer", "reload --confirm")
	if kube.Text(c.get(changed[0]).Object, "type") != "example.test/two" || kube.Text(c.get(changed[1]).Object, "data", "key") == "" {
		t.Errorf("got %v and %v; want only the first recreated", c.get(changed[0]), c.get(changed[1]))
	}
	c.confirm(changed...)
	c.wantText(c.get(changed[1]), "example.test/two")
}

func TestStoppedOperatorKeepsWhatItsDeploymentOwns(t *testing.T) {
	c := newCheckout(t)
	c.mustReload()
	const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator, namespace: $ID, labels: {devloop.dev/checkout: $ID, devloop.dev/role: operator}},
  spec: {selector: {matchLabels: {app: operator}}, template: {metadata: {labels: {app: operator}}, spec: {containers: [{name: manager, image: controller}]}}}}`
	c.create(coreObject("Secret", "pki", ownedBy(c.create(deployment)), "stringData: {key: made once}"))
	noError(t, runner.StopOperator(t.Context(), c.options.Cluster.Info().Kubeconfig, c.id))
	if live := c.get(deployment); live == nil || apply.Nested[map[string]any](live.Object, "spec")["replicas"] != int64(0) {
		t.Errorf("the Deployment is %v; want it there, with no replica", live)
	}
}

func TestAutoscalersOfTheOperatorDoNotAct(t *testing.T) {
	c := newCheckout(t)
	scaledObjects := strings.NewReplacer("Thing", "ScaledObject", "things", "scaledobjects").Replace(openThings)
	scalers := func(name, target string) []string {
		return []string{
			fmt.Sprintf(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: %s, namespace: $ID},
  spec: {minReplicas: 2, maxReplicas: 4, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %s}}}`, name, target),
			fmt.Sprintf(`{apiVersion: $ID.test/v1, kind: ScaledObject, metadata: {name: %s, namespace: $ID, annotations: {helm.sh/resource-policy: keep}},
  spec: {scaleTargetRef: {name: %s}}}`, name, target),
		}
	}
	others := scalers("others", "web")
	c.mustReload(slices.Concat([]string{scaledObjects}, others, scalers("earlier", "web"))...)
	// As if an older devloop had applied them.
	earlier, added := scalers("earlier", "operator"), scalers("added", "operator")
	for _, scaler := range earlier {
		c.patch(kube.FieldManager, scaler, `{"spec": {"scaleTargetRef": {"name": "operator"}}}`)
	}
	c.endLoop()
	c.mustReload(slices.Concat([]string{scaledObjects}, others, earlier, added)...)
	c.wantGone(slices.Concat(earlier, added)...)
	if slices.Contains(c.uids(others...), "") {
		t.Error("the autoscalers of another workload are missing")
	}
}

// cancelAfterStage cancels a reload when its first stage of that name ends.
type cancelAfterStage struct {
	Reporter
	stage  string
	cancel func()
}

func (r *cancelAfterStage) Stage(name string) func() {
	if name == r.stage {
		return r.cancel
	}
	return func() {}
}

func TestConfirmationThatASaveInterruptsDeletesNothing(t *testing.T) {
	c := newCheckout(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	report := &cancelAfterStage{Reporter: c.notices, stage: "apply", cancel: func() {}}
	c.options.Report = report
	sample := thing("sample", "{}")
	c.mustReload(openThings, sample)
	c.create(thing("mine", "{colour: red}"))
	narrow := thingCRD(thingVersion("v1", true, stringFields("size")))
	report.cancel = cancel
	if _, err := c.deployer.Converge(ctx, c.release(narrow), ConvergeOptions{Confirm: true}); err == nil {
		t.Fatal("the reload was not interrupted")
	}
	// The loop repeats the request with the newer files.
	c.confirm(narrow)
	if c.get(sample) == nil {
		t.Fatal("the sample was deleted")
	}
	c.confirm(narrow)
	c.wantGone(sample)
}
