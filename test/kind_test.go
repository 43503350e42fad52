package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestKind takes the example through reloads, mode switches, crashes and upgrades on one kind cluster.
func TestKind(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	p := newAppliance(t)

	up := p.step("a first build that fails is repaired by a save", func(t *testing.T, p *project) {
		undo := p.edit(controllerFile, `const greeting = .*`, "const greeting = hello")
		contains(t, p.fails(1, "up", "--detach", "--cluster", "kind"),
			fmt.Sprintf("appliance_controller.go:%d", p.lineOf(controllerFile, "const greeting")))
		if s := p.status(); !s.Running || !s.Operator.Stale || s.Operator.State != api.Stopped {
			t.Fatalf("the status is %+v; want a loop with a stale, stopped operator", s)
		}
		p.roundOf(undo)
		p.reconciles("sample", "hello")
		info, err := os.Stat(strings.TrimSpace(p.devloop("kubeconfig")))
		must(t, err)
		if info.Mode().Perm() != 0o600 {
			t.Errorf("the kubeconfig has mode %v", info.Mode())
		}
	})
	p = p.after(up)

	p.step("swap keeps the pod", func(t *testing.T, p *project) {
		before := p.pod()
		round := p.roundOf(func() { p.greet("swapped") })
		wantStages(t, round, "build", "swap")
		p.reconciles("swapped", "swapped")
		// A binary that the engine copied belongs to root. One sent by port-forward would belong to the pod's
		// user, as a patched one does.
		copied := p.sh(p.status().Cluster.Engine, "exec", p.pod().Spec.NodeName, "find", "/var/lib/kubelet/pods/"+string(p.pod().UID), "-user", "root",
			"-path", "*/devloop-builds/*")
		if strings.Contains(copied, "/"+round.Operator.Build) == round.Operator.Patched {
			t.Errorf("the operator is %+v, and the engine has copied:\n%s", round.Operator, copied)
		}
		if after := p.pod(); after.UID != before.UID || after.Status.ContainerStatuses[0].RestartCount != 0 {
			t.Errorf("the pod %s became %s, with %d restarts", before.Name, after.Name, after.Status.ContainerStatuses[0].RestartCount)
		}
		if round.Cause != controllerFile || round.Operator.ReadyBy != "log" {
			t.Errorf("the round was caused by %q and found ready by %q", round.Cause, round.Operator.ReadyBy)
		}
	})

	p.step("a compile error leaves the last build running", compileError)
	field := p.step("a new CRD field", newField)

	settings := p.step("a changed ConfigMap restarts the operator that reads it", func(t *testing.T, p *project) {
		p.write("config/manager/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: system}, data: {colour: red}}")
		p.edit("config/manager/kustomization.yaml", `- manager.yaml`, "- manager.yaml\n  - settings.yaml")
		p.edit(managerFile, `command: \[/manager\]`,
			"command: [/manager]\n          imagePullPolicy: Always\n          envFrom: [{configMapRef: {name: settings}}]")
		p.devloop("reload")
		before := p.pod()
		round := p.roundOf(func() { p.edit("config/manager/settings.yaml", "red", "blue") })
		// The new pod needs a swap unless the nodes' image has the very binary that ran.
		round.Stages = slices.DeleteFunc(round.Stages, func(s api.Stage) bool { return s.Name == "swap" })
		wantStages(t, round, "render", "apply", "pod")
		if p.pod().UID == before.UID {
			t.Error("the pod was kept")
		}
	})

	p.step("a pod that is replaced never runs an older build", func(t *testing.T, p *project) {
		// Killed before it has loaded the image, the loop leaves the nodes with an older one.
		p.roundOf(func() { p.greet("newest") })
		p.kill()
		old := p.pod()
		must(t, p.kube().CoreV1().Pods(old.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
		testenv.Eventually(t, "the new pod to decide", func() error {
			logs := p.try("logs").stdout
			if p.pod().UID == old.UID || !strings.Contains(logs, "waiting for the current build") && !strings.Contains(logs, "Starting workers") {
				return fmt.Errorf("its log is %q", logs)
			}
			return nil
		})
		p.devloop("up", "--detach")
		p.reconciles("replaced", "newest")
		if stages := p.status().Last.Stages; slices.ContainsFunc(stages, func(s api.Stage) bool { return s.Name == "generate" || s.Name == "pod" }) {
			t.Errorf("with nothing changed, `up` went through %v", stages)
		}
		if logs := p.devloop("logs", "--raw"); strings.Contains(logs, `"message": "swapped"`) || strings.Contains(logs, `"message": "repaired"`) {
			t.Errorf("an older build reconciled:\n%s", logs)
		}
	})

	p.step("a pod that is deleted is found again, even while a manifest is refused", func(t *testing.T, p *project) {
		undo := p.edit(managerFile, `containerPort: 8081`, "containerPort: -1")
		contains(t, p.fails(1, "reload"), "manager.yaml", "containerPort")
		old := p.pod()
		must(t, p.kube().CoreV1().Pods(old.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
		p.awaitStatus("a new pod", func(s api.Status) bool { return s.Operator.State == api.Running && s.Operator.Pod != old.Name })
		p.reconciles("found", p.greeting())
		p.roundOf(undo)
	})

	byImage := p.step("a lease is released where election is hard-coded", func(t *testing.T, p *project) {
		// The lease lasts an hour, so no operator would start before the test gave up.
		p.write("cmd/lease.go", "package main\n\nimport \"time\"\n\nvar lease = time.Hour\n")
		undo := p.edit("cmd/main.go", `opts.leaderElect,\n`, "true,\nLeaseDuration: &lease,\n")
		p.devloop("reload")
		p.awaitLog("uccessfully acquired lease")
		p.roundOf(func() { p.greet("elected") })
		p.reconciles("elected", "elected")

		p.devloop("up", "--detach", "--reload", "image")
		p.reconciles("elected-by-image", "elected")
		undo()
		p.devloop("reload")
	})

	p.after(byImage).step("image replaces the pod, and old images go", func(t *testing.T, p *project) {
		before := p.pod()
		wantStages(t, p.roundOf(func() { p.greet("imaged") }), "build", "ko", "load", "pod")
		p.reconciles("imaged", "imaged")
		after := p.pod()
		if c := after.Spec.Containers[0]; after.UID == before.UID || c.Image == before.Spec.Containers[0].Image ||
			c.LivenessProbe == nil || c.Resources.Limits == nil {
			t.Errorf("the pod %s became %s with the container %+v", before.Name, after.Name, c)
		}
		testenv.Eventually(t, "old images to be pruned", func() error {
			ids := map[string]bool{}
			for line := range strings.Lines(p.onNode("crictl", "images").stdout) {
				if strings.HasPrefix(line, "devloop.local/") {
					ids[strings.Fields(line)[2]] = true
				}
			}
			if len(ids) < 2 || len(ids) > 3 {
				return fmt.Errorf("the node has %d", len(ids))
			}
			return nil
		})
		p.devloop("up", "--detach", "--reload", "swap")
	})

	p.step("pod, host, debug, pod", func(t *testing.T, p *project) {
		for _, mode := range []config.Mode{config.ModeHost, config.ModeDebug, config.ModePod} {
			host := p.status().Operator.PID
			p.devloop("mode", string(mode))
			if mode == config.ModeHost {
				wantStages(t, p.roundOf(func() { p.greet("anywhere") }), "build", "start")
			}
			p.reconciles(string(mode), "anywhere")
			s, inPods := p.status(), p.operatorsInPods()
			if s.Mode != mode || (inPods == 1) != (mode == config.ModePod) || (s.Operator.PID != 0) == (mode == config.ModePod) ||
				host != 0 && alive(host) {
				t.Fatalf("in mode %s: %d operators in pods, the last host process alive: %v, status %+v", mode, inPods, host != 0 && alive(host), s)
			}
		}
	})

	p.step("a failpoint crash replaces the process in the pod", crashInPod)

	p.after(settings).step("a save that would replace the pod waits for the debugger too", func(t *testing.T, p *project) {
		p.devloop("mode", "debug")
		editor := debugtest.RPC(t, p.status().Debug.Address)
		before := p.awaitStatus("the pause", func(s api.Status) bool { return s.Debug.Paused }).Operator.PID
		if round := p.roundOf(func() { p.edit("config/manager/settings.yaml", "blue", "green") }); round.Outcome != api.RoundDeferred || !alive(before) {
			t.Fatalf("the round %s, and the operator is alive: %v", round.Outcome, alive(before))
		}
		wantStages(t, p.roundOf(editor.Detach), "pod", "start")
		p.devloop("mode", "pod")
	})

	p.step("a node that is restarted is brought back", func(t *testing.T, p *project) {
		info := p.status().Cluster
		p.sh(info.Engine, "stop", "-t", "3", info.Name+"-control-plane")
		p.awaitStatus("the operator", func(s api.Status) bool {
			return s.Operator.State == api.Running && s.Round == nil &&
				slices.ContainsFunc(s.Last.Stages, func(s api.Stage) bool { return s.Name == "apply" })
		})
		p.reconciles("rebooted", p.greeting())
	})

	p.after(field).step("upgrades from a commit and from an image", upgradeInPod)

	p.step("the example's scenarios pass", func(t *testing.T, p *project) {
		if image := os.Getenv("DEVLOOP_TEST_IMAGE"); image != "" {
			p.env = append(p.env, "APPLIANCE_TEST_IMAGE="+image)
		}
		t.Log(p.devloop("test"))
	})

	noLoop := p.step("the pod takes over from a loop that is killed in host mode", func(t *testing.T, p *project) {
		p.devloop("mode", "host")
		host := p.status().Operator.PID
		testenv.Eventually(t, "the pod to be given the build", func() error {
			secret, err := p.kube().CoreV1().Secrets(operatorNamespace).Get(t.Context(), "devloop-supervisor", metav1.GetOptions{})
			if err == nil && len(secret.Data["DEVLOOP_SUPERVISOR_WANT"]) == 0 {
				return fmt.Errorf("it has none")
			}
			return err
		})
		p.kill()
		testenv.Eventually(t, "the pod's operator alone to answer", func() error {
			if alive(host) {
				return fmt.Errorf("the host's operator is alive")
			}
			_, err := p.apply(appliance("orphan", "{}"))
			return err
		})
		p.awaitGreeting("orphan", p.greeting())
	})

	p.after(noLoop).step("leaving up leaves a pod that needs no loop", func(t *testing.T, p *project) {
		up := p.command(devloopPath(), "up", "--json")
		var events strings.Builder
		up.Stdout = &events
		must(t, up.Start())
		p.awaitStatus("the operator", func(s api.Status) bool { return s.Last != nil })
		p.roundOf(func() { p.greet("alone") })
		must(t, up.Process.Signal(os.Interrupt))
		_ = up.Wait()
		if up.ProcessState.ExitCode() != 130 {
			t.Errorf("up ended with %v; want 130", up.ProcessState)
		}
		contains(t, events.String(), `"type":"round-ended"`, `"files":["`+controllerFile+`"]`)

		old := p.pod()
		must(t, p.kube().CoreV1().Pods(old.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
		testenv.Eventually(t, "a new pod to answer", func() error {
			if p.pod().UID == old.UID || !strings.Contains(p.try("logs").stdout, "Starting workers") {
				return fmt.Errorf("none has started")
			}
			_, err := p.apply(appliance("alone", "{}"))
			return err
		})
		p.awaitGreeting("alone", "alone")
	})

	p.step("down", func(t *testing.T, p *project) {
		info := p.status().Cluster
		p.devloop("down", "--keep-cluster")
		if p.operatorsInPods() != 0 || !p.exists("demo.devloop.dev/v1alpha1", "Appliance", "default", "sample") {
			t.Error("--keep-cluster must stop the operator and keep its objects")
		}
		p.devloop("down")
		if left := p.sh(info.Engine, "ps", "--all", "--quiet", "--filter", "name="+info.Name); left != "" || p.status().Cluster.Name != "" {
			t.Errorf("the cluster is still there: %s", left)
		}
	})
}

// alive reports whether a process exists and is no zombie.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err == nil {
		return !strings.Contains(string(stat), ") Z ")
	}
	return syscall.Kill(pid, 0) == nil
}

// kill ends the loop with SIGKILL, so that it cleans nothing up.
func (p *project) kill() {
	p.t.Helper()
	pid := p.status().PID
	if pid == 0 {
		p.t.Fatal("there is no loop to kill")
	}
	must(p.t, syscall.Kill(pid, syscall.SIGKILL))
	testenv.Eventually(p.t, "the loop to die", func() error {
		if alive(pid) {
			return fmt.Errorf("process %d is alive", pid)
		}
		return nil
	})
}

func compileError(t *testing.T, p *project) {
	good, greeting := p.status().Operator.Build, p.greeting()
	p.roundOf(func() { p.edit(controllerFile, `const greeting = .*`, "const greeting = missing") })
	place := fmt.Sprintf("%s:%d:", controllerFile, p.lineOf(controllerFile, "const greeting"))
	contains(t, p.fails(1, "reload"), place, "undefined: missing")
	if s := p.status(); !s.Operator.Stale || s.Operator.State != api.Running || s.Operator.Build != good {
		t.Fatalf("the operator is %+v; want %s running and stale", s.Operator, good)
	}
	p.reconciles("during-error", greeting)

	p.roundOf(func() { p.greet("repaired") })
	p.awaitGreeting("during-error", "repaired")
	if s := p.status(); s.Operator.Stale || s.Problem != nil {
		t.Fatalf("after the repair the operator is %+v, with the problem %v", s.Operator, s.Problem)
	}
}

func newField(t *testing.T, p *project) {
	if _, err := p.apply(appliance("coloured", "{colour: green}")); err == nil {
		t.Fatal("the field was accepted before it existed")
	}
	round := p.roundOf(func() {
		p.edit(typesFile, `type ApplianceSpec struct \{`, "type ApplianceSpec struct {\n// +optional\nColour string `json:\"colour,omitempty\"`")
	})
	wantStages(t, round, "generate", "build", "render", "apply", "swap")
	// The API server takes a new schema into use a moment after it has stored it.
	testenv.Eventually(t, "the field to be accepted", func() error {
		_, err := p.apply(appliance("coloured", "{colour: green}"))
		return err
	})
	p.awaitGreeting("coloured", p.greeting())
	p.awaitField(p.appliances("v1alpha1"), "coloured", "spec.colour", "green")
}
