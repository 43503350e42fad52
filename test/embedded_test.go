package test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
)

// TestEmbedded runs the loop with no container engine. It also covers what does not depend on
// the kind of cluster, since this one is quicker.
func TestEmbedded(t *testing.T) {
	t.Parallel()
	p := newAppliance(t)
	p.withoutEngine()
	// Occupy the example's ports, as another project's operator would.
	runDir := filepath.Dir(api.SocketPath(config.Root{}))
	must(t, os.MkdirAll(runDir, 0o700))
	for _, port := range []string{"8081", "9443"} {
		// Another test's loop may hold the lock. It then owns the port, even while its operator restarts.
		lock := flock.New(filepath.Join(runDir, "port-"+port+".lock"))
		if locked, _ := lock.TryLock(); !locked {
			continue
		}
		defer func() { _ = lock.Close() }()
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			defer func() { _ = listener.Close() }()
		}
	}

	up := p.step("auto falls back on the embedded cluster", func(t *testing.T, p *project) {
		contains(t, p.fails(1, "up", "--detach", "--cluster", "kind"), "no container engine")
		contains(t, p.fails(2, "up", "--detach", "--mode", "pod"), "runs no pods")
		p.devloop("up", "--detach")
		if s := p.status(); s.Cluster.Provider != config.ProviderEmbedded || s.Mode != config.ModeHost {
			t.Fatalf("the status is %+v", s)
		}
		p.reconciles("sample", "hello")
		contains(t, p.fails(2, "mode", "pod"), "runs no pods")
		contains(t, p.fails(2, "up", "--plain", "--mode", "pod"), "runs no pods")
	})
	p = p.after(up)

	p.step("only a real change does anything", func(t *testing.T, p *project) {
		before := p.status().Last.Number
		round := p.roundOf(func() {
			must(t, os.Chtimes(p.path(controllerFile), time.Now(), time.Now()))
			p.write(typesFile, p.read(typesFile))
			p.write("internal/controller/.appliance_controller.go.swp", "scratch")
			p.write("internal/controller/new_test.go", "package controller\n")
			p.write("unused/unused.go", "package unused\n")
			p.greet("swapped")
		})
		wantStages(t, round, "build", "start")
		if round.Number != before+1 || fmt.Sprint(round.Files) != "["+controllerFile+"]" {
			t.Errorf("round %d after %d was for %v", round.Number, before, round.Files)
		}
	})

	p.step("a compile error leaves the last build running", compileError)

	p.step("a newly imported package and its embedded file are watched", func(t *testing.T, p *project) {
		p.write("internal/words/greeting.txt", "embedded")
		p.write("internal/words/words.go", "package words\n\nimport _ \"embed\"\n\n//go:embed greeting.txt\nvar Greeting string\n")
		undo := p.edit(controllerFile, `\)\n\n// greeting (.*\n)const greeting = .*`,
			"\"github.com/devloop-k8s/devloop/examples/appliance/internal/words\"\n)\nvar greeting = words.Greeting")
		p.awaitGreeting("sample", "embedded")
		p.write("internal/words/greeting.txt", "edited")
		p.awaitGreeting("sample", "edited")
		p.roundOf(undo)
	})

	p.step("manifests", manifests)

	p.step("bad input is named, and the operator carries on", func(t *testing.T, p *project) {
		pid := p.status().Operator.PID
		for _, c := range []struct {
			file, pattern, replacement string
			code                       int
			want                       []string
		}{
			{managerFile, `  replicas: 1`, "  replicas: [1", 1, []string{"manager.yaml:"}},
			{managerFile, `  replicas: 1`, "  replica: 1", 1, []string{"manager.yaml", "spec.replica"}},
			{"config/rbac/service_account.yaml", `metadata:`, "colour: red\nmetadata:", 1, []string{"service_account.yaml", "colour"}},
			{config.LocalFileName, `^`, "operater: {}\n", 2, []string{config.LocalFileName + ":1", `"operator"`}},
			{typesFile, `Enum=small`, "MaxLength=small", 1, []string{"make manifests generate", "appliance_types.go:"}},
		} {
			undo := p.edit(c.file, c.pattern, c.replacement)
			contains(t, p.fails(c.code, "reload"), c.want...)
			if s := p.status(); !s.Operator.Stale || s.Operator.State != api.Running {
				t.Errorf("after %q the operator is %+v; want it running and stale", c.replacement, s.Operator)
			}
			if round := p.roundOf(undo); round.Outcome != api.RoundSucceeded || round.Operator.Stale || round.Operator.PID != pid {
				t.Fatalf("undoing %q: the round %s, with the operator %+v; want process %d", c.replacement, round.Outcome, round.Operator, pid)
			}
		}
	})

	p.step("a crash shows its last output", func(t *testing.T, p *project) {
		p.write(config.FileName, "operator: {host: {args: [--no-such-flag]}}\n")
		contains(t, p.fails(1, "reload"), "crashed (exit status 2)", "-webhook-port")
		if s := p.status(); s.Operator.State != api.Crashed {
			t.Errorf("the operator is %s", s.Operator.State)
		}
		if round := p.roundOf(func() { must(t, os.Remove(p.path(config.FileName))) }); round.Operator.State != api.Running {
			t.Errorf("after the repair the operator is %s", round.Operator.State)
		}
	})

	p.step("a permission that is taken away is Forbidden", func(t *testing.T, p *project) {
		var undo func()
		round := p.roundOf(func() {
			undo = p.edit(controllerFile, `services,verbs=list;watch;create;`, "services,verbs=list;watch;")
		})
		contains(t, fmt.Sprint(round.Stages), "generate", "apply")
		p.mustApply(appliance("denied", "{components: {metrics: {enabled: true}}}"))
		p.awaitLog(`configmaps is forbidden: User \"system:serviceaccount:appliance-system:appliance-controller-manager\" cannot create`)
		p.roundOf(undo)
	})

	p.step("debugging", debugging)

	p.step("the example's scenarios pass", func(t *testing.T, p *project) { t.Log(p.devloop("test")) })

	p.step("the e2e library passes its tests that need a cluster", func(t *testing.T, p *project) {
		p.env = append(p.env, "DEVLOOP_TEST_KUBECONFIG="+strings.TrimSpace(p.devloop("kubeconfig")))
		// The library's own module has its oldest dependencies, and the example has the newest.
		for module, skip := range map[string]string{"e2e": "DEVLOOP_TEST_KUBECONFIG", "examples/appliance": "--- SKIP"} {
			out := p.sh("go", "test", "-C", filepath.Join(repository, module), "-vet=off", "-count=1", "-v", "github.com/devloop-k8s/devloop/e2e")
			if strings.Contains(out, skip) {
				t.Errorf("in %s, some were skipped:\n%s", module, out)
			}
		}
	})

	p.step("a webhook on what the manifests hold does not keep its own operator from starting", func(t *testing.T, p *project) {
		p.write("config/manager/guard.yaml", `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard},
  webhooks: [{name: guard.example.test, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1"},
  rules: [{operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts]}]}]}`)
		undo := p.edit("config/manager/kustomization.yaml", `- manager.yaml`, "- manager.yaml\n  - guard.yaml")
		p.devloop("reload")
		p.kill()
		p.devloop("up", "--detach")
		if !p.exists("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", "appliance-guard") {
			t.Error("the webhook did not come back")
		}
		p.roundOf(undo)
	})

	p.step("the cluster outlives the loop", func(t *testing.T, p *project) {
		operator := p.status().Operator.PID
		p.devloop("down", "--keep-cluster")
		if alive(operator) || p.status().Running {
			t.Error("the operator or the loop still runs")
		}
		p.devloop("up", "--detach")
		p.awaitGreeting("sample", p.greeting())
	})
}

func manifests(t *testing.T, p *project) {
	const file = "config/manager/extra.yaml"
	binding := func(role string) string {
		return `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: extra}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ` + role + `}}`
	}
	const data = `
---
{apiVersion: example.test/v1, kind: Gadget, metadata: {name: first}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: extra}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	pid := p.status().Operator.PID
	p.write(file, binding("view")+data)
	undo := p.edit("config/manager/kustomization.yaml", `- manager.yaml`, "- manager.yaml\n  - extra.yaml")
	p.devloop("reload")
	p.mustApply("{apiVersion: example.test/v1, kind: Gadget, metadata: {name: users}}")
	if !p.exists("example.test/v1", "Gadget", operatorNamespace, "appliance-first") {
		t.Fatal("the instance that comes before its CRD was not applied")
	}

	bindings := p.resource("rbac.authorization.k8s.io/v1", "RoleBinding", operatorNamespace)
	wantStages(t, p.roundOf(func() { p.write(file, binding("edit")+data) }), "render", "apply")
	p.awaitField(bindings, "appliance-extra", "roleRef.name", "edit")

	claims := p.kube().CoreV1().PersistentVolumeClaims(operatorNamespace)
	before, err := claims.Get(t.Context(), "appliance-extra", metav1.GetOptions{})
	must(t, err)
	p.edit(file, "ReadWriteOnce", "ReadWriteMany")
	contains(t, p.fails(1, "reload"), filepath.Base(file), "may hold data")

	p.roundOf(undo)
	if p.exists("rbac.authorization.k8s.io/v1", "RoleBinding", operatorNamespace, "appliance-extra") {
		t.Error("the RoleBinding was not pruned")
	}
	after, err := claims.Get(t.Context(), "appliance-extra", metav1.GetOptions{})
	if err != nil || after.UID != before.UID || after.DeletionTimestamp != nil || !p.exists("example.test/v1", "Gadget", "default", "users") {
		t.Errorf("the claim or the user's Gadget was lost: %v", err)
	}
	if p.status().Operator.PID != pid {
		t.Error("the operator was restarted")
	}
}

func debugging(t *testing.T, p *project) {
	p.devloop("mode", "debug")
	address := p.status().Debug.Address
	const statement = "if appliance.DeletionTimestamp.IsZero() {"
	objects := 0
	// stopInReconcile creates an Appliance and stops where it is reconciled.
	stopInReconcile := func(editor debugtest.Client) string {
		t.Helper()
		objects++
		name, line := fmt.Sprint("debugged-", objects), p.lineOf(controllerFile, statement)
		editor.Break(p.path(controllerFile), line)
		editor.Continue()
		// Create the object in the background: a breakpoint in another object's reconcile may block the webhook.
		created := make(chan error, 1)
		go func() {
			_, err := p.apply(appliance(name, "{}"))
			created <- err
		}()
		for {
			if stop := editor.WaitStopped(); stop.File != p.path(controllerFile) || stop.Line != line || !strings.HasSuffix(stop.Function, ".Reconcile") {
				t.Fatalf("stopped at %+v; want line %d", stop, line)
			}
			if editor.Local("appliance.ObjectMeta.Name") == name {
				must(t, <-created)
				return name
			}
			editor.Continue()
		}
	}

	// A new operator reconciles every object, and each stop at the breakpoint meanwhile would block the webhook.
	p.settle()
	editor := debugtest.RPC(t, address)
	name := stopInReconcile(editor)
	editor.Detach()
	p.awaitGreeting(name, p.greeting())

	editor = debugtest.DAP(t, address)
	name = stopInReconcile(editor)
	leaseOver := time.After(16 * time.Second)
	paused := p.awaitStatus("the pause", func(s api.Status) bool {
		return s.Operator.State == api.Paused && s.Debug.File == p.path(controllerFile)
	})
	if d := paused.Debug; fmt.Sprint(d.Clients) != "[DAP]" || d.Line != p.lineOf(controllerFile, statement) || !d.WebhooksBlocked {
		t.Errorf("the debugger's status is %+v", d)
	}
	if round := p.roundOf(func() { p.greet("debugged") }); round.Outcome != api.RoundDeferred || !round.Operator.Stale {
		t.Fatalf("a save during the pause: the round %s, with the operator %+v", round.Outcome, round.Operator)
	}
	contains(t, p.fails(1, "test", "finalizer"), "the new build waits")
	// This waits for real time on purpose: the pause must outlast the 15-second lease that the manifests ask
	// for.
	<-leaseOver
	if editor.Local("appliance.ObjectMeta.Name") != name || p.status().Operator.PID != paused.Operator.PID {
		t.Fatal("the paused operator was lost")
	}
	// The continue takes the save, and the breakpoint is set before the new build reconciles anything.
	wantStages(t, p.roundOf(editor.Continue), "start")
	if stop := editor.WaitStopped(); stop.Line != p.lineOf(controllerFile, statement) {
		t.Fatalf("the new build stopped at %+v", stop)
	}
	p.awaitStatus("the new build's pause", func(s api.Status) bool {
		return s.Debug.Paused && s.Operator.PID != paused.Operator.PID && !s.Operator.Stale
	})
	editor.Detach()
	p.awaitGreeting(name, "debugged")

	for _, attach := range []func(testing.TB, string) debugtest.Client{debugtest.DAP, debugtest.RPC} {
		p.settle()
		editor = attach(t, address)
		name = stopInReconcile(editor)
		editor.Detach()
		p.awaitGreeting(name, "debugged")
	}

	// An instance in the manifests needs the webhook, so it has to wait for the debugger too.
	must(t, p.loop().Pause(t.Context(), true))
	p.write("config/manager/late.yaml", appliance("late", "{}"))
	p.edit("config/manager/kustomization.yaml", `- manager.yaml`, "- manager.yaml\n  - late.yaml")
	p.devloop("mode", "debug", "--wait")
	must(t, p.loop().Pause(t.Context(), false))
	if s := p.status(); s.Operator.State != api.Waiting {
		t.Fatalf("with --wait the operator is %s", s.Operator.State)
	}
	editor = debugtest.DAP(t, address)
	editor.Break(p.path("cmd/main.go"), p.lineOf("cmd/main.go", "flag.Parse()"))
	editor.Continue()
	if stop := editor.WaitStopped(); stop.Function != "main.main" {
		t.Errorf("stopped at %+v; want main", stop)
	}
	editor.Detach()
	p.awaitField(p.resource("demo.devloop.dev/v1alpha1", "Appliance", operatorNamespace), "appliance-late", "status.message", "debugged")
	p.devloop("mode", "host")
}
