package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const (
	widgetController = "internal/controller/widget_controller.go"
	widgetVersion    = "demo.example.com/v1"

	scaffoldRunsSpec    = "manager-manager-should-run-successfully"
	scaffoldMetricsSpec = "manager-manager-should-ensure-the-metrics-endpoint-is-serving-metrics"
)

// newScaffold has kubebuilder write a project, and gives its reconciler one thing to do: to put
// a constant into an annotation of each Widget.
func newScaffold(t testing.TB) *project {
	t.Helper()
	p := newProject(t)
	kubebuilder := tool(t, "kubebuilder", kubebuilderPackage)
	p.sh(kubebuilder, "init", "--domain", "example.com", "--repo", "example.com/widgets")
	p.sh(kubebuilder, "create", "api", "--group", "demo", "--version", "v1", "--kind", "Widget", "--resource", "--controller")
	p.edit(widgetController, `_ = logf.FromContext\(ctx\)`, `_ = logf.FromContext(ctx)
	const greeting = "hello"
	var widget demov1.Widget
	if err := r.Get(ctx, req.NamespacedName, &widget); err != nil || widget.Annotations["greeting"] == greeting {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	widget.Annotations = map[string]string{"greeting": greeting}
	if err := r.Update(ctx, &widget); err != nil {
		return ctrl.Result{}, err
	}`)
	return p
}

func (p *project) greetWidgets(greeting string) {
	p.t.Helper()
	p.edit(widgetController, `const greeting = .*`, fmt.Sprintf("const greeting = %q", greeting))
}

func widget(name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: Widget, metadata: {name: %s}, spec: %s}", widgetVersion, name, spec)
}

func (p *project) commit() {
	p.t.Helper()
	p.sh("git", "add", "--all")
	p.sh("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--quiet", "--message", "work")
}

func (p *project) wantChanges(want string) {
	p.t.Helper()
	if got := p.sh("git", "status", "--porcelain"); got != want {
		p.t.Fatalf("git status is:\n%swant:\n%s", got, want)
	}
}

func TestScaffoldNeedsNoConfiguration(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	p := newScaffold(t)
	p.sh("git", "init", "--quiet")
	p.commit()
	awaitGreeting := func(p *project, greeting string) {
		p.t.Helper()
		p.awaitField(p.resource(widgetVersion, "Widget", "default"), "sample", "metadata.annotations.greeting", greeting)
	}

	up := p.step("up writes only what the generator does", func(t *testing.T, p *project) {
		p.devloop("up", "--detach")
		p.mustApply(widget("sample", "{}"))
		awaitGreeting(p, "hello")
		// `create api` leaves the CRD and the role for `make manifests` to write, so the commit does not render.
		p.wantChanges(" M config/rbac/role.yaml\n?? config/crd/bases/\n")
		p.commit()
	})
	p = p.after(up)

	p.step("swap, after a compile error", func(t *testing.T, p *project) {
		p.edit(widgetController, `const greeting = .*`, "const greeting = missing")
		contains(t, p.fails(1, "reload"), fmt.Sprintf("%s:%d:", widgetController, p.lineOf(widgetController, "const greeting")))
		wantStages(t, p.roundOf(func() { p.greetWidgets("swapped") }), "build", "swap")
		awaitGreeting(p, "swapped")
		p.wantChanges(" M " + widgetController + "\n")
	})

	p.step("image, with a new CRD field", func(t *testing.T, p *project) {
		p.devloop("up", "--detach", "--reload", "image")
		p.edit("api/v1/widget_types.go", `type WidgetSpec struct \{`, "type WidgetSpec struct {\n// +optional\nColour string `json:\"colour,omitempty\"`")
		p.greetWidgets("imaged")
		awaitGreeting(p, "imaged")
		testenv.Eventually(t, "the field to be accepted", func() error {
			_, err := p.apply(widget("sample", "{colour: green}"))
			return err
		})
		p.commit()
		p.devloop("reload")
		p.wantChanges("")
	})

	p.step("settling reads the metrics that the scaffold protects", func(t *testing.T, p *project) {
		// Without the metrics it would settle too, only more slowly, and never ask for this account.
		p.settle()
		if !p.exists("v1", "ServiceAccount", p.pod().Namespace, "devloop-metrics") {
			t.Error("the metrics were not read")
		}
	})

	p.step("its own e2e suite passes twice, and changes nothing", func(t *testing.T, p *project) {
		changes, pod := p.sh("git", "status", "--porcelain"), p.pod().UID
		for range 2 {
			// The spec about metrics is left out, since it pulls an image.
			run := p.runSuites(0, scaffoldRunsSpec)
			wantStatuses(t, run.byName, scaffoldRunsSpec+" passed")
			contains(t, run.shown, "skipped `make docker-build", "skipped `kind load", "skipped `make install", "skipped `make deploy",
				"skipped `make undeploy", "skipped `make uninstall")
		}
		p.wantChanges(changes)
		if p.pod().UID != pod || !p.exists(widgetVersion, "Widget", "default", "sample") {
			t.Error("the suite has replaced the operator's pod, or removed the CRD")
		}
	})

	p.step("init writes down what was detected", func(t *testing.T, p *project) {
		before := p.status().Operator
		p.roundOf(func() { p.devloop("init") })
		contains(t, p.read(config.FileName), "./cmd", "config/default", "manifests")
		if after := p.status().Operator; after != before {
			t.Errorf("the operator went from %+v to %+v", before, after)
		}
	})

	onHost := p.step("from the host it reaches what it manages", func(t *testing.T, p *project) {
		for from, to := range map[string]string{"server.go.txt": "cmd/server/main.go", "dial.go.txt": "cmd/dial.go", "server.yaml": "server.yaml"} {
			p.install("reach/"+from, to)
		}
		p.write(config.FileName, `
operator: {main: ./cmd, mode: host, host: {env: {DIAL: "yes"}}}
images: [{main: ./cmd/server, env: SERVER_IMAGE}]
`)
		p.devloop("reload")
		var image string
		for _, variable := range p.pod().Spec.Containers[0].Env {
			if variable.Name == "SERVER_IMAGE" {
				image = variable.Value
			}
		}
		p.edit("server.yaml", "SERVER_IMAGE", image)
		p.mustApply(p.read("server.yaml"))
		p.mustApply("{apiVersion: v1, kind: Service, metadata: {name: server}, spec: {clusterIP: None, selector: {app: server}}}")
		p.mustApply("{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {ports: [{port: 80, targetPort: 8080}], selector: {app: server}}}")
		p.awaitLog("HTTP answered: server-0")
		p.awaitLog("gRPC answered: Unimplemented")
		if s := p.status(); s.Mode != config.ModeHost {
			t.Errorf("the operator ran in mode %s", s.Mode)
		}
	})

	p.after(onHost).step("its spec that needs the operator in a pod is skipped", func(t *testing.T, p *project) {
		results := p.scenarios(0)
		wantStatuses(t, results, scaffoldMetricsSpec+" skipped", scaffoldRunsSpec+" passed")
		contains(t, results[scaffoldMetricsSpec].Reason, "the operator runs on this machine", "devloop mode pod")
	})

	p.after(onHost).step("a port-forward passes through the tap", func(t *testing.T, p *project) {
		p.grantOperator("edit")
		operator := p.asOperator()
		client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return operator.DialPod(t.Context(), "default", "server-0", 8080)
		}}}
		resp, err := client.Get("http://server-0")
		must(t, err)
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(resp.Body)
		must(t, err)
		contains(t, string(body), "server-0")
	})
}
