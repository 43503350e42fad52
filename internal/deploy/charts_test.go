package deploy

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func configMap(name string) string { return coreObject("ConfigMap", name, "", "") }

func note(text string) string { return coreObject("ConfigMap", "note", "", "data: {text: "+text+"}") }

func generatedSecret(name string) string {
	return coreObject("Secret", name, "", `data: {password: {{ randAlphaNum 16 | b64enc | quote }} }`)
}

func (c *checkout) secretValue(name, key string) string {
	c.t.Helper()
	value, err := base64.StdEncoding.DecodeString(kube.Text(c.get(coreObject("Secret", name, "", "")).Object, "data", key))
	noError(c.t, err)
	return string(value)
}

func TestOnlyAChangeOfTheChartMakesARevision(t *testing.T) {
	c := newCheckout(t)
	documents := append(draw(rand.New(rand.NewPCG(0, 0)), lifecycle), generatedSecret("login"),
		coreObject("ConfigMap", "seen", "", `data: {outside: "{{ len (lookup "v1" "ConfigMap" .Release.Namespace "outside") }}", at: "{{ now }}"}`))
	r := c.charted(documents...)
	c.deploy(r)
	watched := []string{configMap("b-weighted"), configMap("installed"), configMap("at-first")}
	first := c.uids(watched...)

	c.runScript("# another build")
	saved := c.release()
	saved.Objects, saved.Charts = r.Objects, r.Charts
	c.deploy(saved)
	noError(t, c.converge(c.charted(documents...), ConvergeOptions{Reapply: true}))
	c.endLoop()
	r = c.charted(documents...)
	c.deploy(r)
	c.create(configMap("outside"))
	// This is a repair, which reads no chart.
	noError(t, c.converge(r, ConvergeOptions{Reapply: true}))
	c.wantListed("app 1 deployed")
	wantEqual(t, "the objects", c.uids(watched...), first)

	noError(t, c.converge(c.charted(documents...), ConvergeOptions{Reapply: true}))
	c.wantListed("app 2 deployed")
	version := c.charted(documents...)
	version.Version = "v1"
	c.deploy(version)
	c.wantListed("app 3 deployed")

	c.deploy(c.release())
	c.wantListed("")
	c.wantGone(configMap("seen"))
}

func TestEditsKeepGeneratedValues(t *testing.T) {
	c := newCheckout(t)
	documents := func(host string, more ...string) []string {
		return append(more, generatedSecret("login"), `{{ $password := randAlphaNum 16 }}{{ $ca := genCA "ca" 1 }}`+"\n"+
			coreObject("Secret", "database", "annotations: {rollme: {{ randAlphaNum 5 | quote }} }",
				`stringData: {url: "postgres://app:{{ $password }}@`+host+`", password: "{{ $password }}", hashed: "{{ uuidv4 | sha256sum }}", ca: {{ quote $ca.Cert }} }`))
	}
	generated := func() []string {
		return []string{c.secretValue("login", "password"), c.secretValue("database", "password"), c.secretValue("database", "hashed"), c.secretValue("database", "ca")}
	}
	rollme := func() string { return c.get(coreObject("Secret", "database", "", "")).GetAnnotations()["rollme"] }
	c.deploy(c.charted(documents("one")...))
	first, firstRollme := generated(), rollme()

	c.endLoop()
	c.deploy(c.charted(documents("another", generatedSecret("added"))...))
	wantEqual(t, "the values after a call was added", generated(), first)
	wantEqual(t, "the URL", c.secretValue("database", "url"), "postgres://app:"+first[1]+"@another")
	if added := c.secretValue("added", "password"); slices.Contains(first, added) || rollme() == firstRollme {
		t.Errorf("the added password is %s, and the annotation %s; want both new", added, rollme())
	}
	c.deploy(c.charted(documents("third")...))
	wantEqual(t, "the values after a call was removed", generated(), first)
}

// keepAsOldDevloop puts a chart into the cluster as devloop did before it used Helm: the objects applied server-side
// and listed in the inventory, and the job marked as done.
func (c *checkout) keepAsOldDevloop(job string, documents ...string) {
	c.t.Helper()
	own := kube.LabelCheckout + ": $ID"
	noError(c.t, c.applyServerSide(namespaceWith("$ID", own)))
	var refs []string
	for _, object := range c.renderChart(documents...).Objects {
		object.SetLabels(labels.Set{kube.LabelCheckout: c.id})
		resource, err := c.kube.Resource(object.GroupVersionKind(), c.id)
		noError(c.t, err)
		_, err = resource.Apply(c.t.Context(), object.GetName(), object.Unstructured, metav1.ApplyOptions{FieldManager: kube.FieldManager})
		noError(c.t, err)
		if !object.Hook && job == "hooks-after" {
			refs = append(refs, fmt.Sprintf(`{"kind": %q, "namespace": "$ID", "name": %q}`, object.GetKind(), object.GetName()))
		}
	}
	for name, data := range map[string]string{"inventory": "objects.v1: '[" + strings.Join(refs, ",") + "]'", "done": job + ": 0123456789ab"} {
		header := "labels: {" + own + ", devloop.dev/role: record}"
		noError(c.t, c.applyServerSide(inNamespace("kube-system", coreObject("ConfigMap", "devloop-"+name+"-$ID", header, "data: {"+data+"}"))))
	}
}

func TestChartOfAnOlderDevloopIsAdopted(t *testing.T) {
	t.Parallel()
	for job, use := range map[string]func(*checkout, ...string) *release.Release{
		"hooks-after": (*checkout).charted, "dependency-" + apply.Digest("app"): (*checkout).dependent,
	} {
		t.Run(job, func(t *testing.T) {
			c := newCheckout(t)
			documents := []string{generatedSecret("login"), hook("name: installed", "pre-install,post-install", ""), hook("name: each", "pre-install,pre-upgrade", ""),
				coreObject("Secret", "file", "", `stringData: {config: "user={{ randAlpha 8 }} token={{ uuidv4 }}"}`)}
			c.keepAsOldDevloop(job, append(documents, note("a"))...)
			objects := []string{coreObject("Secret", "login", "", ""), configMap("installed"), configMap("note"), configMap("each")}
			generated := func() string { return c.secretValue("login", "password") + c.secretValue("file", "config") }
			uids, values := c.uids(objects...), generated()

			c.deploy(use(c, append(documents, note("a"))...))
			c.wantListed("app 1 deployed")
			wantEqual(t, "the objects", c.uids(objects...), uids)
			wantEqual(t, "the generated values", generated(), values)
			c.wantText(c.get(configMap("note")), "meta.helm.sh/release-name:app")

			c.endLoop()
			c.deploy(use(c, append(documents, note("b"))...))
			c.wantListed("app 2 deployed")
			wantEqual(t, "the objects after an edit", c.uids(objects[:3]...), uids[:3])
			wantEqual(t, "the generated values after an edit", generated(), values)
			c.wantText(c.get(configMap("each")), "revision:2")
		})
	}
}

// podHook is a hook that lasts until endPod is called.
func podHook(events string) string {
	return coreObject("Pod", "step", `annotations: {helm.sh/hook: "`+events+`"}`, "spec: {restartPolicy: Never, containers: [{name: step, image: step}]}")
}

// startUntilHook converges in the background, as if the cluster ran pods, and returns once the Pod of podHook is another
// than earlier. wait returns the result.
func (c *checkout) startUntilHook(ctx context.Context, r *release.Release, earlier types.UID) (pod types.UID, wait func() error) {
	c.t.Helper()
	if c.deployer == nil {
		var err error
		c.deployer, err = New(c.options)
		noError(c.t, err)
	}
	c.deployer.releases.Installer = apply.NewInstaller(c.deployer.applier, true)
	result := make(chan error, 1)
	go func() {
		_, err := c.deployer.Converge(ctx, r, ConvergeOptions{})
		result <- err
	}()
	testenv.Eventually(c.t, "the hook to begin", func() error {
		pod = c.uids(podHook(""))[0]
		if len(result) > 0 {
			c.t.Fatalf("the reload ended without waiting for the hook: %v", <-result)
		} else if pod == "" || pod == earlier {
			return errors.New("it has not")
		}
		return nil
	})
	return pod, func() error { return <-result }
}

func (c *checkout) endPod(phase corev1.PodPhase) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"status": {"phase": %q}}`, phase)
	_, err := c.kube.CoreV1().Pods(c.id).Patch(c.t.Context(), "step", types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	noError(c.t, err)
}

func TestInterruptedAndFailedRevisions(t *testing.T) {
	c := newCheckout(t)
	chart := func(text string) *release.Release {
		return c.charted(podHook("pre-install,pre-upgrade"), hook("name: welcomed", "post-install", ""), note(text))
	}
	interrupt := func(r *release.Release, earlier types.UID) types.UID {
		ctx, cancel := context.WithCancel(t.Context())
		pod, wait := c.startUntilHook(ctx, r, earlier)
		cancel()
		if err := wait(); !errors.Is(err, context.Canceled) {
			t.Fatalf("the cancelled reload gave %v", err)
		}
		return pod
	}

	pod, wait := c.startUntilHook(t.Context(), chart("a"), "")
	c.endPod(corev1.PodFailed)
	c.wantText(wait(), "all.yaml: Pod $ID/step: it failed")
	c.wantListed("app 1 failed")
	c.wantGone(configMap("note"))

	// The next save installs again. One that interrupts the hook, and leaves the chart as it is, waits for the same Pod.
	pod = interrupt(chart("a"), pod)
	c.endPod(corev1.PodSucceeded)
	c.deploy(chart("a"))
	c.wantListed("app 1 deployed")
	wantEqual(t, "the hook's Pod", c.uids(podHook(""))[0], pod)
	c.wantText(c.get(configMap("welcomed")), "revision:1")

	pod = interrupt(chart("c"), interrupt(chart("b"), pod))
	c.wantListed("app 3 pending-upgrade")
	pending, err := c.kube.CoreV1().Secrets(c.id).Get(t.Context(), "sh.helm.release.v1.app.v3", metav1.GetOptions{})
	noError(t, err)
	c.endLoop()
	c.wantListed("app 3 failed")

	// A loop that is killed leaves the revision pending.
	pending.ResourceVersion = ""
	_, err = c.kube.CoreV1().Secrets(c.id).Update(t.Context(), pending, metav1.UpdateOptions{})
	noError(t, err)
	_, wait = c.startUntilHook(t.Context(), chart("c"), pod)
	c.endPod(corev1.PodSucceeded)
	noError(t, wait())
	c.wantListed("app 4 deployed")
	c.wantText(c.get(configMap("note")), "text:c")
}

func TestRefusedObjectFailsTheRevision(t *testing.T) {
	inBothUses(t, func(_ *testing.T, c *checkout, use chartUse) {
		c.deploy(use(c, note("a")))
		c.wantText(c.converge(use(c, note("b"), coreObject("ConfigMap", "wrong", "", "dada: {}")), ConvergeOptions{}), "all.yaml: ConfigMap $ID/wrong")
		c.wantListed("app 2 failed")
		c.deploy(use(c, note("a")))
		c.wantListed("app 3 deployed")
		c.wantText(c.get(configMap("note")), "text:a")
	})
}

func TestPostInstallHooksAndTheOperatorMayNeedEachOther(t *testing.T) {
	const hookThing = "{apiVersion: $ID.test/v1, kind: Thing, metadata: {name: sample, namespace: $ID, annotations: {helm.sh/hook: post-install}}, spec: {}}"
	const starting, needed = "echo 'Starting EventSource controller=idle'\n", "k get --raw /api/v1/namespaces/$ID/configmaps/welcomed"
	t.Parallel()
	for name, test := range map[string]struct{ script, hook, made string }{
		"the hook needs a kind that the operator registers": {
			starting + "k create --validate=false -f - <<'END'\n---\n" + openThings + "\nEND\nuntil k get things.$ID.test; do sleep 0.3; done", hookThing, hookThing},
		"the operator waits for the hook":     {starting + "until " + needed + "; do sleep 1; done", hook("name: welcomed", "post-install", ""), configMap("welcomed")},
		"the operator fails without the hook": {starting + needed + " || exit 1", hook("name: welcomed", "post-install", ""), configMap("welcomed")},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCheckout(t)
			c.runScript(test.script)
			c.deploy(c.charted(test.hook))
			c.wantListed("app 1 deployed")
			if c.get(test.made) == nil {
				t.Error("the hook has not run")
			}
		})
	}
}

func TestOperatorMayReadWhatAPostInstallHookMakes(t *testing.T) {
	c := newCheckout(t)
	c.runScript(`[ "$revision" = 1 ] || exit 1`)
	r := c.charted(hook("name: welcomed", "post-install", ""))
	container := apply.Nested[[]any](r.Objects[0].Object, "spec", "template", "spec", "containers")[0].(map[string]any)
	container["envFrom"] = []any{map[string]any{"configMapRef": map[string]any{"name": "welcomed"}}}
	c.deploy(r)
	c.wantListed("app 1 deployed")
}

func TestUpgradeLosesNoData(t *testing.T) {
	c := newCheckout(t)
	const asHook = `annotations: {helm.sh/hook: "post-install,post-upgrade"}`
	sample, filled := thing("sample", "{}"), coreObject("Secret", "filled", "", "")
	hooks := []string{thing("hooked, "+asHook, "{}"), coreObject("Secret", "hooked", asHook, "")}
	c.deploy(c.charted(append(hooks, openThings, sample, filled)...))
	c.create(thing("mine", "{colour: red}"))
	for _, secret := range []string{filled, hooks[1]} {
		c.patch("manager", secret, `{"stringData": {"key": "made once"}}`)
	}
	protected := append([]string{sample, filled}, hooks...)
	before := c.uids(protected...)

	c.wantUnconfirmed(c.converge(c.charted(thingCRD(thingVersion("v1", true, stringFields("size")))), ConvergeOptions{}), "Thing $ID/mine: spec.colour")
	c.wantListed("app 1 deployed")
	c.deploy(c.charted(append(hooks, openThings)...))
	c.wantListed("app 2 deployed")
	wantEqual(t, "the protected objects", c.uids(protected...), before)
	wantEqual(t, "the data of the hook", c.secretValue("hooked", "key"), "made once")
	noError(t, c.converge(c.charted(append(hooks, openThings)...), ConvergeOptions{Confirm: true}))
	c.wantGone(sample, filled)
}

func TestReleasesOnAnExistingCluster(t *testing.T) {
	c := newCheckoutOnExisting(t)
	documents := []string{note("a"), hook("name: each", "pre-install,pre-upgrade", "")}
	c.writeChart(documents...)
	noError(t, c.helmUpgradeInstall(c.id, true))
	theirs := c.uids(configMap("note"), configMap("each"))
	withdraw := func() {
		c.endLoop()
		w, err := NewWithdrawal(c.options.Cluster.Info().Kubeconfig, c.id, kube.LabelScenarioOf+"="+c.id, c.notices.Notice)
		noError(t, err)
		_, err = w.Finish(t.Context())
		noError(t, err)
	}

	c.wantText(c.converge(c.charted(documents...), ConvergeOptions{}), "somebody else has installed the Helm release $ID/app")
	c.deploy(c.dependent(documents...))
	c.wantText(c.converge(c.dependent(note("b")), ConvergeOptions{}), "ConfigMap $ID/note: the cluster has one that differs")
	own := c.charted(configMap("ours"), hook("name: our-hook", "pre-install", ""))
	own.Charts[0].Release = "ours"
	own.Objects = c.release().Objects
	c.deploy(own)
	c.wantListed("app 1 deployed\nours 1 deployed")

	withdraw()
	c.wantListed("app 1 deployed")
	c.wantGone(configMap("ours"), configMap("our-hook"))
	wantEqual(t, "the colleague's objects", c.uids(configMap("note"), configMap("each")), theirs)
	left, err := c.kube.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{LabelSelector: kube.LabelCheckout + "=" + c.id})
	noError(t, err)
	wantEqual(t, "the number of devloop's Secrets", len(left.Items), 0)
}

func TestTwoChartsCannotBeOneRelease(t *testing.T) {
	c := newCheckout(t)
	r := c.dependent(note("a"))
	r.Charts = c.charted(configMap("other")).Charts
	c.wantText(c.converge(r, ConvergeOptions{}), "its Helm release $ID/app is also that of", "set another `release`")
}
