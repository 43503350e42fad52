package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// fakeEnvironment is a cluster that has only the built-in kinds, and a machine on which the ports in taken are in use.
type fakeEnvironment struct {
	certManager, operatorOnHost bool
	taken                       []int
	// locked holds the operator for which each port is locked.
	locked map[int]string
}

func (*fakeEnvironment) loadImage(_ context.Context, request nodeimage.Request) (string, error) {
	return "built/" + path.Base(request.Recipe.Main) + ":1", nil
}

func (e *fakeEnvironment) isNamespaced(kind schema.GroupVersionKind) (bool, error) {
	switch kind.Kind {
	case "Namespace", "CustomResourceDefinition", "ClusterRole", "ValidatingWebhookConfiguration":
		return false, nil
	case "ConfigMap", "Secret", "Service", "Job", "Deployment", "HorizontalPodAutoscaler":
		return true, nil
	}
	if e.certManager && kind.Group == kindCertificate.Group {
		return true, nil
	}
	return false, &meta.NoKindMatchError{GroupKind: kind.GroupKind()}
}

func (e *fakeEnvironment) hasCertManager(context.Context) (bool, error)           { return e.certManager, nil }
func (*fakeEnvironment) clusterCA(context.Context) ([]byte, error)                { return []byte("cluster CA"), nil }
func (*fakeEnvironment) userName(context.Context) (string, error)                 { return "ann", nil }
func (*fakeEnvironment) isForeignNamespace(context.Context, string) (bool, error) { return false, nil }

func (*fakeEnvironment) ownObjects(spec *runner.Spec) []apply.Ref {
	return []apply.Ref{{Kind: "Secret", Name: spec.Settings.Name}}
}

func (e *fakeEnvironment) reservePort(operator string, port int) bool {
	if e.locked[port] != "" {
		return false
	}
	e.locked[port] = operator
	return !slices.Contains(e.taken, port)
}

func (e *fakeEnvironment) releaseIdlePorts(operator string) bool {
	if !e.operatorOnHost {
		maps.DeleteFunc(e.locked, func(_ int, holder string) bool { return holder == operator })
	}
	return !e.operatorOnHost
}

// newPlanner returns a planner for a cluster like kind's. It keeps its certificates in dir.
func newPlanner(dir string) (*planner, *fakeEnvironment) {
	env := &fakeEnvironment{locked: map[int]string{}}
	return &planner{env: env, ca: authority{dir}, report: &noticeLog{}, checkout: "mine", runsPods: true, loadsImages: true,
		ports: map[string]runner.HostPorts{}}, env
}

const planOperator = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator, namespace: system}, spec: {template: {
  metadata: {labels: {app: operator}},
  spec: {containers: [{name: manager, image: controller, args: ['--metrics-bind-address=:8443'],
    ports: [{name: webhook, containerPort: 9443}], envFrom: [{configMapRef: {name: settings}}]}]}}}}`

// planDocuments are the manifests from which the tests choose, by name.
var planDocuments = map[string]string{
	"crd": `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.a.test},
  spec: {group: a.test, scope: Namespaced, names: {kind: Thing}}}`,
	"thing":     `{apiVersion: a.test/v1, kind: Thing, metadata: {name: sample}}`,
	"namespace": `{apiVersion: v1, kind: Namespace, metadata: {name: system}}`,
	"settings":  `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: system}}`,
	"elsewhere": `{apiVersion: v1, kind: ConfigMap, metadata: {name: other, namespace: team}}`,
	"role":      `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader, namespace: stray}}`,
	"job":       `{apiVersion: batch/v1, kind: Job, metadata: {name: setup, namespace: system}}`,
	"monitor":   `{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: metrics, namespace: system}}`,
	"service": `{apiVersion: v1, kind: Service, metadata: {name: hook, namespace: system},
  spec: {selector: {app: operator}, ports: [{port: 443, targetPort: webhook}]}}`,
	"webhook": `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: check},
  webhooks: [{name: check.a.test, clientConfig: {service: {name: hook, namespace: system}}, rules: [{apiGroups: [a.test], resources: [things]}]}]}`,
	"certificate": `{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving, namespace: system}, spec: {secretName: tls}}`,
	"scaler": `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: operator, namespace: system},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: operator}}}`,
	"web-scaler": `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web, namespace: system},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`,
	"web": `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: system},
  spec: {template: {spec: {containers: [{name: web, image: 'example.test/web:1'}]}}}}`,
}

// releaseOf returns a pod-mode release of planOperator and the named documents. The suffix ":hook" makes one a hook.
func releaseOf(t *testing.T, names ...string) *release.Release {
	t.Helper()
	settings := config.Operator{Name: config.FirstOperator, Mode: config.ModePod, Deployment: "operator"}
	r := &release.Release{Operators: []release.Operator{{Settings: settings}}, Objects: decode(t, planOperator)}
	r.Operators[0].Flags = release.KnownFlags
	for _, name := range names {
		name, isHook := strings.CutSuffix(name, ":hook")
		document := planDocuments[name]
		if name == "pod-webhook" {
			document = strings.Replace(planDocuments["webhook"], "things", "pods", 1)
		}
		object := decode(t, document)[0]
		object.Hook = isHook
		r.Objects = append(r.Objects, object)
	}
	return r
}

func mustPlan(t *testing.T, pl *planner, r *release.Release) *plan {
	t.Helper()
	p, err := pl.makePlan(t.Context(), r)
	noError(t, err)
	return p
}

// steps names the objects of each step that has any.
func steps(p *plan) map[string]string {
	named := map[string]string{}
	for step, objects := range map[string][]manifest.Object{"early": p.early, "late": p.late, "hooks": p.hooks} {
		for _, ref := range apply.RefsOf(objects) {
			named[step] = strings.TrimPrefix(named[step]+", "+ref.String(), ", ")
		}
	}
	return named
}

// planned returns the first early object of a kind.
func planned(t *testing.T, p *plan, kind string) manifest.Object {
	t.Helper()
	i := slices.IndexFunc(p.early, func(o manifest.Object) bool { return o.GetKind() == kind })
	if i < 0 {
		t.Fatalf("the plan has no early %s: %v", kind, steps(p))
	}
	return p.early[i]
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestAConversionWebhookIsARouteOnlyIfThereAreVersionsToConvert(t *testing.T) {
	for versions, want := range map[string]string{"{name: v1}": "ValidatingWebhookConfiguration", "{name: v1}, {name: v2}": "CustomResourceDefinition"} {
		r := releaseOf(t, "service", "webhook")
		crd := strings.Replace(planDocuments["crd"], "scope:",
			"versions: ["+versions+"], conversion: {webhook: {clientConfig: {service: {name: hook, namespace: system}}}}, scope:", 1)
		r.Objects = append(decode(t, crd), r.Objects...)
		pl, _ := newPlanner(t.TempDir())
		wantEqual(t, "the holder of the CA with "+versions, mustPlan(t, pl, r).operators[0].Routes[0].Holder.Kind, want)
	}
}

func TestPlanOrdersObjects(t *testing.T) {
	const system = "Namespace system"
	const crd = system + ", CustomResourceDefinition things.a.test"
	const webhook = ", Service system/hook, ValidatingWebhookConfiguration check"
	type want = map[string]string
	for _, c := range []struct {
		name, documents string
		want            want
	}{
		{"custom resources are early without webhooks", "crd thing", want{"early": crd + ", Thing default/sample"}},
		{"custom resources are late with webhooks", "crd thing service webhook", want{"early": crd + webhook, "late": "Thing default/sample"}},
		{"another server's webhook delays nothing", "crd thing webhook",
			want{"early": crd + ", Thing default/sample, ValidatingWebhookConfiguration check"}},
		{"a webhook for other kinds delays nothing", "crd thing service pod-webhook", want{"early": crd + ", Thing default/sample" + webhook}},
		{"hooks", "job:hook settings:hook", want{"early": system, "hooks": "Job system/setup, ConfigMap system/settings"}},
		{"a hook that needs the webhooks stays a hook", "crd thing:hook service webhook", want{"early": crd + webhook, "hooks": "Thing default/sample"}},
		{"a missing namespace is added", "elsewhere", want{"early": system + ", Namespace team, ConfigMap team/other"}},
		{"a defined namespace is not added again", "settings namespace", want{"early": "ConfigMap system/settings, " + system}},
		{"a cluster-scoped object loses its namespace", "role", want{"early": system + ", ClusterRole reader"}},
		{"only the operator's autoscaler is left out", "scaler web-scaler", want{"early": system + ", HorizontalPodAutoscaler system/web"}},
		{"another project's kind is skipped", "monitor", want{"early": system}},
		{"a Certificate becomes its Secret", "certificate", want{"early": system + ", Secret system/tls"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			pl, _ := newPlanner(t.TempDir())
			wantEqual(t, "the steps", steps(mustPlan(t, pl, releaseOf(t, strings.Fields(c.documents)...))), c.want)
		})
	}
}

func TestPlanLeavesToOthersWhatTheyProvide(t *testing.T) {
	pl, env := newPlanner(t.TempDir())
	env.certManager = true
	r := releaseOf(t, "certificate")
	r.Dependencies = []release.Dependency{{Objects: decode(t, planDocuments["namespace"])}}
	wantEqual(t, "the steps", steps(mustPlan(t, pl, r)), map[string]string{"early": "Certificate system/serving"})
	wantEqual(t, "cert-manager", string(mustPlan(t, pl, r).certManager), "installed")
	pl, _ = newPlanner(t.TempDir())
	wantEqual(t, "without it", string(mustPlan(t, pl, r).certManager), "replaced")
}

func TestPlanRefusesAMisspeltKind(t *testing.T) {
	for _, kind := range []string{"apiVersion: v1, kind: ConfigMop", "apiVersion: a.test/v1, kind: Thong", "apiVersion: b.test/v1, kind: Thing"} {
		pl, _ := newPlanner(t.TempDir())
		r := releaseOf(t, "crd")
		r.Objects = append(r.Objects, decode(t, "{"+kind+", metadata: {name: a}}")...)
		_, err := pl.makePlan(t.Context(), r)
		if _, refused := errors.AsType[*apply.ManifestError](err); !refused || !strings.Contains(err.Error(), "no such kind") {
			t.Errorf("%s: got %v, want a ManifestError about the kind", kind, err)
		}
	}
}

func TestPlanRoutesWebhooks(t *testing.T) {
	pl, env := newPlanner(t.TempDir())
	r := releaseOf(t, "service", "webhook")
	route := runner.Route{Namespace: "system", Service: "hook", Port: 443, Target: 9443, Version: "v1",
		Holder: apply.Ref{Group: "admissionregistration.k8s.io", Kind: "ValidatingWebhookConfiguration", Name: "check"}}
	p := mustPlan(t, pl, r)
	wantEqual(t, "the routes to a pod", p.routes(), []runner.Route{route})
	wantEqual(t, "publishNotReadyAddresses", apply.Nested[map[string]any](planned(t, p, "Service").Object, "spec")["publishNotReadyAddresses"], true)

	pl.runsPods, pl.loadsImages = false, false
	env.taken = []int{9443}
	r.Operators[0].Settings.Mode = config.ModeHost
	p = mustPlan(t, pl, r)
	route.Port = firstSparePort
	wantEqual(t, "the routes without a pod", p.routes(), []runner.Route{route})
	wantEqual(t, "the Service's external name", kube.Text(planned(t, p, "Service").Object, "spec", "externalName"), "127.0.0.1")
	wantEqual(t, "the webhook's port", runner.RouteOf(apply.ClientConfigs(planned(t, p, route.Holder.Kind))[0]).Port, firstSparePort)
}

func TestPlanConfinesWebhooksOnlyOnASharedCluster(t *testing.T) {
	for _, shared := range []bool{false, true} {
		pl, _ := newPlanner(t.TempDir())
		pl.shared = shared
		p := mustPlan(t, pl, releaseOf(t, "service", "webhook"))
		hook := apply.AdmissionWebhooks(planned(t, p, "ValidatingWebhookConfiguration"))[0]
		wantEqual(t, "the namespace has the label", planned(t, p, "Namespace").GetLabels()[kube.LabelNamespaceOf] == "mine", shared)
		wantEqual(t, "the webhook selects by the label", strings.Contains(fmt.Sprint(hook["namespaceSelector"]), kube.LabelNamespaceOf), shared)
		wantEqual(t, "the webhook matches on the user", strings.Contains(fmt.Sprint(hook["matchConditions"]), `"ann"`), shared)
		wantEqual(t, "devloop's objects are exempt", strings.Contains(fmt.Sprint(hook["objectSelector"]), kube.LabelRole), true)
	}
}

func TestPlanUsesBuiltImages(t *testing.T) {
	pl, _ := newPlanner(t.TempDir())
	r := releaseOf(t, "web")
	r.Images = []release.Image{{
		Image:   config.Image{Main: "/cmd/web", Env: "WEB_IMAGE", Replaces: "example.test/web"},
		Program: release.Program{Recipe: build.Recipe{Main: "/cmd/web", Package: "web"}},
	}}
	p := mustPlan(t, pl, r)
	wantEqual(t, "the container's image", planned(t, p, "Deployment").Containers()[0].Image, "built/web:1")
	wantEqual(t, "the operator's variables", (&Deployer{plan: p}).Images(), map[string]string{"WEB_IMAGE": "built/web:1"})
	wantEqual(t, "the number of rollouts", len(p.rollouts), 1)
}

func TestPlanChoosesHostPorts(t *testing.T) {
	for _, c := range []struct {
		name    string
		taken   []int
		forward []config.Forward
		want    runner.HostPorts
		args    string
	}{
		{"free ports stay", nil, nil, runner.HostPorts{8443: 8443, 9443: 9443}, "--metrics-bind-address=127.0.0.1:8443"},
		{"taken ports move", []int{8443, 9443, 29000}, nil, runner.HostPorts{8443: 29001, 9443: 29002},
			"--metrics-bind-address=127.0.0.1:29001 --webhook-port=29002"},
		{"a forward keeps its port", nil, []config.Forward{{Service: "db", Port: 80, Local: 8443}}, runner.HostPorts{8443: 29000, 9443: 9443},
			"--metrics-bind-address=127.0.0.1:29000"},
	} {
		t.Run(c.name, func(t *testing.T) {
			pl, env := newPlanner(t.TempDir())
			env.taken = c.taken
			r := releaseOf(t)
			r.Operators[0].Settings.Mode, r.Forward = config.ModeHost, c.forward
			p := mustPlan(t, pl, r)
			wantEqual(t, "the ports", p.operators[0].Ports, c.want)
			wantEqual(t, "the arguments on the host", strings.Join(p.operators[0].OnHost.Container().Args, " "), c.args)
			wantEqual(t, "the arguments in the pod", p.operators[0].Workload.Container().Args, []string{"--metrics-bind-address=:8443"})
		})
	}
}

// drawRelease returns a release of random documents, in random order.
func drawRelease(t *testing.T, rt *rapid.T) *release.Release {
	document := rapid.SampledFrom(slices.Sorted(maps.Keys(planDocuments)))
	names := rapid.SliceOfDistinct(document, rapid.ID[string]).Draw(rt, "documents")
	for i := range names {
		names[i] += rapid.SampledFrom([]string{"", ":hook"}).Draw(rt, "hook")
	}
	r := releaseOf(t, names...)
	r.Operators[0].Settings.Mode = rapid.SampledFrom([]config.Mode{config.ModePod, config.ModeHost}).Draw(rt, "mode")
	r.Operators[0].Settings.NoTap = rapid.Bool().Draw(rt, "no tap")
	r.Version = rapid.SampledFrom([]string{"", "v1"}).Draw(rt, "version")
	return r
}

// checkPlanRules checks what must hold of every plan's objects.
func checkPlanRules(rt *rapid.T, p *plan) {
	all := slices.Concat(p.early, p.late, p.hooks)
	refs := apply.RefsOf(all)
	for i, object := range all {
		namespace := apply.Ref{Kind: "Namespace", Name: object.GetNamespace()}
		waits := slices.Contains(apply.RefsOf(p.late), refs[i])
		switch {
		case slices.Index(refs, refs[i]) != i:
			rt.Fatalf("%s is planned twice", refs[i])
		case namespace.Name != "" && namespace.Name != "default" && !slices.Contains(refs, namespace):
			rt.Fatalf("the namespace of %s is missing", refs[i])
		case p.operators[0].Workload.ScaledBy(object.Unstructured):
			rt.Fatalf("%s scales the operator", refs[i])
		case waits != (object.GetKind() == "Thing" && !object.Hook && len(p.routes()) > 0):
			rt.Fatalf("%s waits for the webhooks: got %t, with the routes %v", refs[i], waits, p.routes())
		case slices.Contains(p.Refs, refs[i]) == object.Hook:
			rt.Fatalf("the inventory must list %s unless it is a hook: %v", refs[i], p.Refs)
		case apply.IsKind(object, apply.KindCRD) && object.GetAnnotations()[apply.AnnotationVersion] != p.Version:
			rt.Fatalf("%s has the annotations %v in the version %q", refs[i], object.GetAnnotations(), p.Version)
		}
	}
}

func TestPlansOfASequenceOfReleases(t *testing.T) {
	dir := t.TempDir()
	encode := func(values ...any) string {
		data, err := json.Marshal(values)
		noError(t, err)
		return string(data)
	}
	contents := func(p *plan) string {
		return encode(p.early, p.late, p.hooks, p.operators, p.Refs)
	}
	rapid.Check(t, func(rt *rapid.T) {
		pl, env := newPlanner(dir)
		pl.shared = rapid.Bool().Draw(rt, "shared")
		env.certManager = rapid.Bool().Draw(rt, "cert-manager")
		var running runner.HostPorts
		for range rapid.IntRange(1, 6).Draw(rt, "reloads") {
			// As in Deployer.Converge with Reapply. Otherwise an earlier release's skipped kinds stay skipped.
			pl.forgetKinds()
			env.taken = rapid.SliceOf(rapid.SampledFrom([]int{8443, 9443, firstSparePort})).Draw(rt, "taken")
			env.operatorOnHost = running != nil && rapid.Bool().Draw(rt, "still running")
			r := drawRelease(t, rt)
			original := encode(r)
			p, err := pl.makePlan(t.Context(), r)
			if err != nil {
				rt.Fatal(err)
			}
			checkPlanRules(rt, p)
			if encode(r) != original {
				rt.Fatal("planning changed the release")
			}
			if again, err := pl.makePlan(t.Context(), r); err != nil || contents(again) != contents(p) {
				rt.Fatalf("the same release gave another plan, or the error %v", err)
			}
			for port, chosen := range p.operators[0].Ports {
				if env.operatorOnHost && chosen != running[port] {
					rt.Fatalf("the port %d of a running operator moved from %d to %d", port, running[port], chosen)
				} else if !env.operatorOnHost && slices.Contains(env.taken, chosen) {
					rt.Fatalf("the port %d is taken, but was chosen", chosen)
				}
			}
			running = p.operators[0].Ports
		}
	})
}
