package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// gadgetCRD returns a CRD with these versions, of which the last is the storage version, and these fields in its
// spec.
func gadgetCRD(versions []string, fields ...string) string {
	var listed []string
	for i, version := range versions {
		listed = append(listed, fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s: {type: string}}}}}}}",
			version, i == len(versions)-1, strings.Join(fields, ": {type: string}, ")))
	}
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.test},
  spec: {group: example.test, scope: Namespaced, names: {kind: Gadget, plural: gadgets}, versions: [` + strings.Join(listed, ", ") + "]}}\n"
}

// crdOf returns a CRD with the one version v1, which has no fields.
func crdOf(group, kind, scope string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s},
  spec: {group: %[1]s, scope: %[3]s, names: {kind: %[2]s, plural: %[4]s},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
`, group, kind, scope, strings.ToLower(kind)+"s")
}

// TestUnusualProjects has manifests that kubebuilder would not have written.
func TestUnusualProjects(t *testing.T) {
	t.Parallel()
	p := newPlainProject(t)
	p.edit("main.go", "generated", `"two"`)
	must(t, os.Remove(p.path("deploy/operator.yaml")))
	p.write("deploy/crd.yaml", gadgetCRD([]string{"v1"}, "colour", "size", "unused"))
	p.write("deploy/monitor.yaml", "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: metrics}}")

	up := p.step("no Deployment, and an object whose CRD is absent", func(t *testing.T, p *project) {
		r := p.try("up", "--detach", "--cluster", "embedded")
		if r.code != 0 {
			t.Fatal(r)
		}
		contains(t, r.stderr, "hold no Deployment", "cluster-admin", "skipping every ServiceMonitor")
		_, err := p.asOperator().CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
		must(t, err)
		for _, misspelt := range []string{"example.test/v1, kind: Gadgit", "exampel.test/v1, kind: Gadget", "apps/v1, kind: Deploymnet",
			"app/v1, kind: Thing"} {
			p.write("deploy/misspelt.yaml", "{apiVersion: "+misspelt+", metadata: {name: a}}")
			contains(t, p.fails(1, "reload"), "misspelt.yaml", "no such kind")
		}
		must(t, os.Remove(p.path("deploy/misspelt.yaml")))
	})
	p = p.after(up)

	dependency := p.step("a dependency is applied once, before the manifests", func(t *testing.T, p *project) {
		// The ConfigMap starts among the manifests, and must not be pruned when it moves to the dependency.
		const theirs = "{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {value: first}}"
		p.write("deploy/theirs.yaml", theirs)
		p.devloop("reload")
		p.write("hack/monitoring.yaml", crdOf("monitoring.coreos.com", "ServiceMonitor", "Namespaced")+"---\n"+theirs)
		p.write(config.FileName, "dependencies: [{files: hack/monitoring.yaml}]\n")
		must(t, os.Remove(p.path("deploy/theirs.yaml")))
		p.devloop("reload")
		p.wantValue("theirs", "first")
		if !p.exists("monitoring.coreos.com/v1", "ServiceMonitor", "default", "metrics") {
			t.Fatal("the ServiceMonitor is still skipped")
		}
		p.mustApply("{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {value: mine}}")
		p.devloop("down", "--keep-cluster")
		p.devloop("up", "--detach")
		p.devloop("reload")
		p.wantValue("theirs", "mine")
		p.edit("hack/monitoring.yaml", "first", "second")
		p.devloop("reload")
		p.wantValue("theirs", "second")

		p.edit("hack/monitoring.yaml", "type: object", "type: object, properties: {note: {type: string}}")
		p.devloop("reload")
		testenv.Eventually(t, "the new field to be accepted", func() error {
			_, err := p.apply("{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: mine}, note: a}")
			return err
		})
		undo := p.edit("hack/monitoring.yaml", "note:", "other:")
		contains(t, p.fails(1, "reload"), "ServiceMonitor default/mine: note")
		undo()
		p.devloop("reload")
	})

	p.after(dependency).step("a dependency that is edited while it is rendered", func(t *testing.T, p *project) {
		const slow = "{apiVersion: v1, kind: ConfigMap, metadata: {name: slow}, data: {value: %s}}"
		p.write("hack/slow.yaml", fmt.Sprintf(slow, "first"))
		p.write("hack/slow.sh", `cat "$1"; PROJECT=.; `+gate)
		p.stopAtGate(func() {
			p.write(config.FileName, "dependencies: [{files: hack/monitoring.yaml}, {command: [sh, hack/slow.sh, hack/slow.yaml]}]\n")
		})
		p.write("hack/slow.yaml", fmt.Sprintf(slow, "second"))
		must(t, os.Remove(p.path("shut")))
		p.devloop("reload")
		p.wantValue("slow", "second")
	})

	tenant := p.step("a skipped kind is applied once the manifests have its CRD", func(t *testing.T, p *project) {
		p.roundOf(func() {
			p.write("deploy/tenant.yaml", "{apiVersion: tenancy.test/v1, kind: Tenant, metadata: {name: acme}}")
		})
		p.roundOf(func() { p.write("deploy/tenants.yaml", crdOf("tenancy.test", "Tenant", "Cluster")) })
		if !p.exists("tenancy.test/v1", "Tenant", "", "acme") {
			t.Error("the Tenant is still skipped")
		}
	})

	p.after(tenant).step("what owns a namespace is not pruned", func(t *testing.T, p *project) {
		tenant, err := p.resource("tenancy.test/v1", "Tenant", "").Get(t.Context(), "acme", metav1.GetOptions{})
		must(t, err)
		p.mustApply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: acme, ownerReferences: [{apiVersion: tenancy.test/v1, kind: Tenant, name: acme, uid: %q}]}}", tenant.GetUID()))
		must(t, os.Remove(p.path("deploy/tenant.yaml")))
		p.devloop("reload")
		if !p.exists("tenancy.test/v1", "Tenant", "", "acme") {
			t.Error("the Tenant was deleted, and its namespace goes with it")
		}
	})

	p.step("cert-manager's CRD alone issues nothing, so devloop does", func(t *testing.T, p *project) {
		p.write("deploy/certificate.yaml", crdOf("cert-manager.io", "Certificate", "Namespaced")+
			"---\n{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving, namespace: default}, spec: {secretName: serving, dnsNames: [a.test]}}")
		p.devloop("reload")
		if !p.exists("v1", "Secret", "default", "serving") {
			t.Error("the Certificate has no Secret")
		}
	})

	p.step("a CRD change that loses data is held", func(t *testing.T, p *project) {
		p.mustApply("{apiVersion: example.test/v1, kind: Gadget, metadata: {name: mine}, spec: {colour: red, size: big}}")
		p.write("deploy/crd.yaml", gadgetCRD([]string{"v1"}, "colour", "size"))
		p.devloop("reload")

		p.write("deploy/crd.yaml", gadgetCRD([]string{"v1"}, "size"))
		contains(t, p.fails(1, "reload"), "Gadget default/mine: spec.colour", "--confirm")
		if s := p.status(); s.Problem.Stage != api.StageUnconfirmed || s.Operator.State != api.Running || !s.Operator.Stale {
			t.Fatalf("the status is %+v, with the problem %+v", s, s.Problem)
		}
		p.devloop("down", "--keep-cluster")
		contains(t, p.fails(1, "up", "--detach"), "spec.colour")
		gadgets := p.resource("example.test/v1", "Gadget", "default")
		p.awaitField(gadgets, "mine", "spec.colour", "red")
		p.devloop("reload", "--confirm")
		p.awaitField(gadgets, "mine", "spec.colour", "")

		// v1 is as it was, but the next write of an object would be stored as a v2.
		both := gadgetCRD([]string{"v1", "v2"}, "size")
		last := strings.LastIndex(both, "size")
		p.write("deploy/crd.yaml", both[:last]+"weight"+both[last+len("size"):])
		contains(t, p.fails(1, "reload"), "Gadget default/mine: spec.size")

		p.write("deploy/crd.yaml", gadgetCRD([]string{"v2"}, "size"))
		contains(t, p.fails(1, "reload"), "drops the version v1")
		p.devloop("reload", "--confirm")
		p.write("deploy/crd.yaml", gadgetCRD([]string{"v2"}, "size", "weight"))
		p.devloop("reload")
		p.awaitField(p.resource("example.test/v2", "Gadget", "default"), "mine", "spec.size", "big")
	})

	p.step("a chart, with a profile's values, and a command", func(t *testing.T, p *project) {
		p.write("chart/Chart.yaml", "{apiVersion: v2, name: plain, version: 1.0.0}")
		p.write("chart/values.yaml", "level: low")
		p.write("chart/templates/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: charted}, data: {value: {{ .Values.level }} } }")
		p.write("hack/printed.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: printed}, data: {value: first}}")
		p.write(config.FileName, `manifests: [{files: deploy}, {helm: {chart: chart, values: {level: middle}}}, {command: [cat, hack/printed.yaml]}]
profiles: {loud: {values: {level: high}}}`)
		p.devloop("reload")
		p.wantValue("charted", "middle")
		p.roundOf(func() { p.edit("hack/printed.yaml", "first", "second") })
		p.wantValue("printed", "second")

		p.write("chart/templates/later.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: later} }")
		p.devloop("reload")
		p.edit("chart/templates/later.yaml", "name: later", `name: later, annotations: {helm.sh/hook: "pre-install,pre-upgrade"} `)
		p.devloop("reload")
		if p.exists("v1", "ConfigMap", "default", "later") {
			t.Error("an object that became a pre-upgrade hook is still there, although Helm deletes it")
		}

		root, err := config.FindRoot(p.dir)
		must(t, err)
		scenario, end := context.WithCancel(t.Context())
		defer end()
		_, err = api.NewClient(root).Begin(scenario, api.Begin{Test: "loud", Profile: "loud"})
		must(t, err)
		p.wantValue("charted", "high")
		end()
		p.awaitField(p.resource("v1", "ConfigMap", "default"), "charted", "data.value", "middle")

		// The default values also come back when the loop ends in the middle of a scenario.
		_, err = api.NewClient(root).Begin(t.Context(), api.Begin{Test: "loud", Profile: "loud"})
		must(t, err)
		pid := p.status().PID
		must(t, p.loop().Quit(t.Context()))
		awaitGone(t, pid)
		p.wantValue("charted", "middle")
	})
}

// wantValue checks the one value of a ConfigMap in the default namespace.
func (p *project) wantValue(name, value string) {
	p.t.Helper()
	got, err := p.kube().CoreV1().ConfigMaps("default").Get(p.t.Context(), name, metav1.GetOptions{})
	must(p.t, err)
	if got.Data["value"] != value {
		p.t.Fatalf("the ConfigMap %s holds %q; want %q", name, got.Data["value"], value)
	}
}

// TestChartOnKind has a chart with hooks, a sidecar and a second Deployment, and a dependency that runs pods.
func TestChartOnKind(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	p := newProject(t)
	p.write("go.mod", "module example.com/charted\n\ngo 1.24\n")
	p.install("charted/program.go.txt", "main.go")
	p.install("charted/program.go.txt", "helper/main.go")
	p.edit("helper/main.go", `"operator one"`, `"helper one"`)
	p.write("chart/Chart.yaml", "{apiVersion: v2, name: charted, version: 1.0.0}")
	p.install("charted/template.yaml", "chart/templates/all.yaml")
	p.install("charted/dependency.yaml", "hack/dependency.yaml")
	p.edit("hack/dependency.yaml", "IMAGE", testenv.Image())
	// The forwarded port differs from the operator's own, so that host mode needs the forward too.
	own, toOperator, toService, toHelper, taken := freePort(t), freePort(t), freePort(t), freePort(t), freePort(t)
	portHolder, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", taken))
	must(t, err)
	defer func() { _ = portHolder.Close() }()
	p.write(config.FileName, fmt.Sprintf(`operator: {main: ., image: charted}
images: [{main: ./helper, image: helper}]
dependencies: [{files: hack/dependency.yaml}]
manifests: [{helm: {chart: chart, namespace: charted, values: {port: %[1]d}}}]
forward:
  - {port: %[1]d, local: %[2]d}
  - {service: operator, port: 80, local: %[3]d}
  - {service: helper, port: 80, local: %[4]d}
  - {service: helper, port: 80, local: %[5]d}
`, own, toOperator, toService, toHelper, taken))
	answers := func(t *testing.T, want string, ports ...int) {
		t.Helper()
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		for _, port := range ports {
			resp, err := client.Get(fmt.Sprint("http://127.0.0.1:", port))
			must(t, err)
			body, _ := io.ReadAll(resp.Body)
			_ = resp.Body.Close()
			if string(body) != want {
				t.Fatalf("port %d answers %q; want %q", port, body, want)
			}
		}
	}
	hook := func(t *testing.T) metav1.Object {
		t.Helper()
		job, err := p.in(t).kube().BatchV1().Jobs("charted").Get(t.Context(), "migrate", metav1.GetOptions{})
		must(t, err)
		return job
	}

	up := p.step("up", func(t *testing.T, p *project) {
		r := p.try("up", "--detach", "--cluster", "kind")
		if r.code != 0 {
			t.Fatal(r)
		}
		contains(t, r.stderr, "cannot forward", fmt.Sprint(taken))
		if p.exists("v1", "ConfigMap", "charted", "fleeting") || p.exists("v1", "ConfigMap", "charted", "upgraded") ||
			!p.exists("v1", "ConfigMap", "charted", "afterwards") {
			t.Error("of the hooks' ConfigMaps, want only that of post-install")
		}
		if job, pod := hook(t), p.pod(); pod.CreationTimestamp.Before(new(job.GetCreationTimestamp())) {
			t.Error("the operator's pod is older than the hook that comes before it")
		}
		dependency, err := p.kube().CoreV1().Pods("theirs").List(t.Context(), metav1.ListOptions{})
		must(t, err)
		if !slices.ContainsFunc(dependency.Items[0].Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.After(hook(t).GetCreationTimestamp().Time)
		}) {
			t.Errorf("the hook began at %s, before the dependency was ready: %v", hook(t).GetCreationTimestamp(), dependency.Items[0].Status.Conditions)
		}
		if sidecar := p.pod().Spec.Containers[1]; sidecar.Image == "example.invalid/helper:v1" {
			t.Errorf("the sidecar is %+v", sidecar)
		}
		answers(t, "operator one", toOperator, toService)
		answers(t, "helper one", toHelper)
	})
	p = p.after(up)

	onHost := p.step("forwards survive a swap, a new pod and host mode", func(t *testing.T, p *project) {
		first := hook(t)
		p.edit("main.go", "operator one", "operator two")
		p.devloop("reload")
		answers(t, "operator two", toOperator, toService)
		if hook(t).GetUID() != first.GetUID() {
			t.Error("a change of the Go code ran the hook again")
		}
		p.edit("chart/templates/all.yaml", "note: a", "note: b")
		must(t, portHolder.Close())
		p.devloop("reload")
		answers(t, "operator two", toOperator, toService)
		answers(t, "helper one", taken)
		upgraded := hook(t)
		if upgraded.GetUID() == first.GetUID() || !p.exists("v1", "ConfigMap", "charted", "upgraded") {
			t.Error("a change of the chart did not run the hooks of an upgrade")
		}
		p.edit("main.go", "operator two", "operator three")
		p.devloop("mode", "host")
		answers(t, "operator three", toOperator, toService)
		if hook(t).GetUID() != upgraded.GetUID() || p.exists("v1", "Secret", "charted", "sh.helm.release.v1.charted.v3") {
			t.Error("a change of mode upgraded the release")
		}
	})

	savedDuringHook := p.after(onHost).step("a save during a hook does not start it again", func(t *testing.T, p *project) {
		earlier := hook(t).GetUID()
		p.edit("chart/templates/all.yaml", "10.96.0.200", "10.96.0.201")
		var begun types.UID
		testenv.Eventually(t, "the changed hook to begin", func() error {
			job, err := p.kube().BatchV1().Jobs("charted").Get(t.Context(), "migrate", metav1.GetOptions{})
			begun = job.GetUID()
			if err == nil && begun == earlier {
				return errors.New("the Job is the earlier one")
			}
			return err
		})
		held := p.status().Round.Number
		p.edit("main.go", "operator three", "operator four")
		p.awaitStatus("a later round to await the hook", func(s api.Status) bool {
			return s.Round != nil && s.Round.Number > held && slices.ContainsFunc(s.Round.Stages, func(s api.Stage) bool { return s.Name == "hooks" })
		})
		answers(t, "operator three", toOperator)
		_, err := p.kube().CoreV1().Services("theirs").Patch(t.Context(), "gate", types.MergePatchType,
			[]byte(`{"spec": {"selector": {"app": "dependency"}}}`), metav1.PatchOptions{})
		must(t, err)
		p.awaitStatus("the round to end", func(s api.Status) bool { return s.Round == nil })
		answers(t, "operator four", toOperator)
		if hook(t).GetUID() != begun {
			t.Error("the hook ran twice")
		}
	})

	undoFailure := func() {}
	p.after(savedDuringHook).step("a hook that fails shows its output", func(t *testing.T, p *project) {
		undoFailure = p.edit("chart/templates/all.yaml", "http://", "bad://")
		contains(t, p.fails(1, "reload"), "Job charted/migrate", "unsupported protocol scheme")
		answers(t, "operator four", toOperator)
	})

	p.step("a base image that is rebuilt under its name replaces the pod", func(t *testing.T, p *project) {
		engine, image := p.status().Cluster.Engine, fmt.Sprint("ko.local/devloop-test-base:", os.Getpid())
		undoFailure()
		var pods []types.UID
		for _, content := range []string{"first", "second"} {
			p.write("bin/base/marker", content)
			id := strings.TrimSpace(p.sh("sh", "-c", `tar -C bin/base -c . | "$0" import --change 'USER 65532' - "$1"`, engine, image))
			t.Cleanup(func() { p.exec(engine, "rmi", id) })
			p.write(config.LocalFileName, fmt.Sprintf("build: {base: %q}\n", image))
			p.devloop("reload")
			pods = append(pods, p.pod().UID)
		}
		if pods[0] == pods[1] {
			t.Error("the pod still has the first base")
		}
	})

	p.step("every container with the operator's image and program runs each build", sameImage)
	p.step("two operators are swapped, moved and removed apart", severalInPods)
}
