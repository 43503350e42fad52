package test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const (
	controllerMain = "several/cmd/manager/main.go"
	webhookMain    = "several/cmd/webhook/main.go"
	severalFile    = "several/deploy/operators.yaml"
	severalConfig  = "operator: {main: ./several/cmd/manager}\nmanifests: [{files: several/deploy}]\n"
)

func (p *project) installSeveral() {
	p.install("several/main.go.txt", controllerMain)
	p.install("several/main.go.txt", webhookMain)
	p.install("several/operators.yaml", severalFile)
}

// wantOperators fails the test unless exactly these operators run, and returns the state of each.
func (p *project) wantOperators(names ...string) []api.NamedOperator {
	p.t.Helper()
	s := p.status()
	if !slices.Equal(s.Names(), names) || s.Count(api.NamedOperator.IsRunning) != len(names) || s.Operator != s.Operators[0].Operator {
		p.t.Fatalf("the operators are %+v, and the first is %+v; want %v running", s.Operators, s.Operator, names)
	}
	return s.Operators
}

// TestSeveralOperators runs two operators on the host, of which the second is detected.
func TestSeveralOperators(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.write("go.mod", "module example.com/several\n\ngo 1.24\n")
	p.installSeveral()
	// The further operator's debugger has the port after the two that moveDebugPorts takes.
	debugPort := p.moveDebugPorts()
	for freePort(t) != debugPort+2 {
		debugPort = p.moveDebugPorts()
	}
	toController, toWebhook := freePort(t), freePort(t)
	settings := severalConfig + fmt.Sprintf("forward: [{port: 18091, local: %d}, {service: hooks, port: 80, local: %d}]\n", toController, toWebhook)
	p.write(config.FileName, settings)
	get := func(t *testing.T, port int, path string) {
		t.Helper()
		// A program that panics may not answer.
		resp, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d%s", port, path))
		if err == nil {
			must(t, resp.Body.Close())
		} else if path != "/panic" {
			t.Fatal(err)
		}
	}
	if s := p.status(); !slices.Equal(s.Names(), []string{"operator", "webhook"}) || s.Operators[1].State != api.Stopped {
		t.Errorf("with no loop, the operators are %+v", s.Operators)
	}
	p.devloop("up", "--detach", "--cluster", "embedded")

	p.step("each has its own log, and an edit restarts only the one that it changes", func(t *testing.T, p *project) {
		before := p.wantOperators("operator", "webhook")
		p.edit(webhookMain, `"first"`, `"second"`)
		p.devloop("up", "--detach")
		after := p.wantOperators("operator", "webhook")
		if after[0].PID != before[0].PID || after[1].PID == before[1].PID || alive(before[1].PID) {
			t.Errorf("the operators went from %+v to %+v", before, after)
		}
		contains(t, p.devloop("logs", "--operator", "webhook"), "hooks says first", "201 Created", "hooks says second")
		if log := p.devloop("logs"); !strings.Contains(log, "controller says first") || strings.Contains(log, "hooks") {
			t.Errorf("the first operator's log is:\n%s", log)
		}
		contains(t, p.fails(2, "logs", "--operator", "webhok"), `did you mean "webhook"`, "operator, webhook")
		contains(t, p.fails(2, "mode", "host", "--operator", "other"), "operator, webhook")
	})

	p.step("a debugger in one does not hold up the other", func(t *testing.T, p *project) {
		first := p.status().Operator.PID
		p.devloop("mode", "debug", "--operator", "webhook")
		s, address := p.status(), config.Debug{Port: debugPort + 2}.Address()
		if s.Mode != config.ModeHost || s.Operator.PID != first || s.Operators[1].Mode != config.ModeDebug || s.Operators[1].Debug.Address != address {
			t.Fatalf("the operators are %+v", s.Operators)
		}
		p.devloop("ide")
		contains(t, p.read(".vscode/launch.json"), "attach to webhook", fmt.Sprint(debugPort+2))
		editor := debugtest.RPC(t, address)
		defer editor.Detach()
		debugged := p.awaitStatus("the editor", func(s api.Status) bool { return s.Count(api.NamedOperator.IsDebugged) == 1 }).Operators[1].PID
		p.edit(controllerMain, `"first"`, `"third"`)
		p.devloop("up", "--detach")
		if now := p.status().Operators; now[0].PID == first || now[1].PID != debugged {
			t.Errorf("the operators are %+v", now)
		}
	})
	p.devloop("mode", "host", "--operator", "webhook")

	p.step("the timeline says who wrote, and a crash of either fails a scenario", func(t *testing.T, p *project) {
		loop := p.loop()
		grant, err := loop.Begin(t.Context(), api.Begin{Test: "both"})
		must(t, err)
		get(t, toController, "/write?in="+grant.Namespace)
		get(t, toWebhook, "/write?in="+grant.Namespace)
		get(t, toWebhook, "/panic")
		s := p.awaitStatus("the crash", func(s api.Status) bool { return s.Operators[1].State == api.Crashed })
		contains(t, s.Problem.Error(), "webhook: the operator crashed", "on request")
		record, err := loop.End(t.Context(), grant.ID, api.End{Outcome: api.Passed})
		must(t, err)
		if record.Outcome != api.Failed {
			t.Fatalf("the scenario %s", record.Outcome)
		}
		contains(t, filesIn(t, record.Evidence), "webhook: the operator crashed", "operator: create configmaps controller", "webhook: create configmaps hooks",
			"==> webhook <==")
	})

	p.step("an entry that is renamed or removed leaves nothing", func(t *testing.T, p *project) {
		p.awaitStatus("the restart", func(s api.Status) bool { return s.Problem == nil })
		for _, c := range []struct {
			entries string
			want    []string
		}{{"{name: hooks, main: ./several/cmd/webhook}", []string{"operator", "hooks"}}, {"", []string{"operator"}}} {
			before := p.status().Operators
			p.write(config.FileName, settings+"operators: ["+c.entries+"]\n")
			p.devloop("up", "--detach")
			_, err := os.Stat(p.path(".devloop/host-" + before[1].Name))
			if now := p.wantOperators(c.want...); now[0].PID != before[0].PID || alive(before[1].PID) || err == nil {
				t.Errorf("the operators went from %+v to %+v, and the old folder gives %v", before, now, err)
			}
		}
		if !p.exists("apps/v1", "Deployment", "several", "hooks") {
			t.Error("the Deployment of the manifests is missing")
		}
	})
}

// severalInPods is a step for any project on kind, whose programs and manifests it replaces.
func severalInPods(t *testing.T, p *project) {
	p.installSeveral()
	p.write(config.LocalFileName, "{}\n")
	p.write(config.FileName, severalConfig+"operators: [{name: webhook, main: ./several/cmd/webhook}]\n")
	p.devloop("mode", "pod")
	before, firstLog := p.wantOperators("operator", "webhook"), p.devloop("logs")

	p.edit(webhookMain, `"first"`, `"second"`)
	p.devloop("up", "--detach")
	after := p.wantOperators("operator", "webhook")
	if after[0].Operator != before[0].Operator || after[1].Pod != before[1].Pod || after[1].Build == before[1].Build {
		t.Errorf("the operators went from %+v to %+v", before, after)
	}
	contains(t, p.devloop("logs", "--operator", "webhook"), "hooks says second")
	if log := p.devloop("logs"); log != firstLog {
		t.Errorf("the first operator was started again, and logs:\n%s", log)
	}

	// An operator that exits until its pod shows the Secret that it has just written gets a new pod.
	p.edit(severalFile, `--make-secret=made, hooks\]\}`, "--make-secret=own, --need=/own/key, hooks], volumeMounts: [{name: own, mountPath: /own}]}\n"+
		"      volumes: [{name: own, secret: {secretName: own, optional: true}}]")
	p.devloop("up", "--detach")
	p.wantOperators("operator", "webhook")

	// An init container gets the build of the further operator, even while that runs on the host.
	undo := p.edit(severalFile, `serviceAccountName: hooks`,
		"serviceAccountName: hooks\n      initContainers: [{name: migrate, image: 'webhook:dev', imagePullPolicy: Never, args: [migrate]}]")
	p.devloop("mode", "host", "--operator", "webhook")
	onHost, pods := p.wantOperators("operator", "webhook")[1], p.kube().CoreV1().Pods("several")
	list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: kube.LabelOperator + "=webhook"})
	must(t, err)
	live := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	log, err := pods.GetLogs(live[0].Name, &corev1.PodLogOptions{Container: "migrate"}).DoRaw(t.Context())
	must(t, err)
	contains(t, string(log), "migrate says second")

	// The cluster reaches it through its Service, although no webhook uses that.
	testenv.Eventually(t, "a request through the Service", func() error {
		_, err := p.kube().CoreV1().Services("several").ProxyGet("http", "hooks", "80", "/write", map[string]string{"in": "several"}).DoRaw(t.Context())
		return err
	})
	contains(t, p.devloop("logs", "--operator", "webhook"), "creating hooks in several")

	loop := p.status().PID
	must(t, p.loop().Quit(t.Context()))
	awaitGone(t, loop)
	testenv.Eventually(t, "the pod to take over", func() error {
		if log := p.devloop("logs", "--operator", "webhook"); !strings.Contains(log, "hooks says second") || alive(onHost.PID) {
			return fmt.Errorf("it logs %q, and the process %d may be left", log, onHost.PID)
		}
		return nil
	})

	undo()
	p.write(config.FileName, severalConfig+"operators: []\n")
	p.devloop("up", "--detach")
	p.wantOperators("operator")
	deployment, err := p.kube().AppsV1().Deployments("several").Get(t.Context(), "hooks", metav1.GetOptions{})
	must(t, err)
	list, err = pods.List(t.Context(), metav1.ListOptions{LabelSelector: kube.LabelOperator})
	must(t, err)
	image, secret := deployment.Spec.Template.Spec.Containers[0].Image, p.exists("v1", "Secret", "several", "devloop-supervisor-webhook")
	if image != "webhook:dev" || len(list.Items) > 0 || secret {
		t.Errorf("the Deployment has the image %s, %d pods have a supervisor, and its Secret exists: %t", image, len(list.Items), secret)
	}
}
