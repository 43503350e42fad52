package test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestRecoveryOnKind has the faults that need pods. TestKind has the node's restart and the pod's deletion.
func TestRecoveryOnKind(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	p := newRecoveryProject(t)
	noSmallDisk := p.useSmallDisk()

	up := p.step("killed while creating the cluster", func(t *testing.T, p *project) {
		var up *job
		p.blockCommand("*kubeadm init*", func() { up = p.background("up", "--plain", "--cluster", "kind") })
		family := p.crash(p.status().PID, "kubeadm init")
		contains(t, up.ends(1), "ended unexpectedly")
		// kind's library starts this command itself. It ends with the node, which the next `up` removes.
		p.unblockCommand()
		contains(t, p.withOpenUmask(0, "up", "--detach"), "was interrupted")
		p.awaitAllGone(family)
		p.wantOneOperator("first")
	})
	p = p.after(up)

	var intact func(*project)
	var neighbour *corev1.Pod
	prepared := p.step("a namespace is kept, and a second pod starts", func(_ *testing.T, p *project) {
		intact, neighbour = p.keepNamespace(), p.startNeighbour()
	})
	recovers := func(p *project, word string, flags ...string) {
		p.t.Helper()
		p.devloop(append([]string{"up", "--detach"}, flags...)...)
		p.wantOneOperator(word)
		intact(p)
	}

	p.after(prepared).step("files and ports are private", func(t *testing.T, p *project) { privateInPod(t, p, neighbour) })

	p.after(prepared).step("killed while packaging and loading", func(t *testing.T, p *project) {
		p.blockCommand("*go env GOROOT", func() { p.say("packaged") })
		p.crashLoop("__ko")
		p.blockCommand("*images import*", func() { p.background("up", "--plain", "--reload", "image") })
		p.crashLoop("images import")
		recovers(p, "packaged")
	})

	p.step("a binary that the engine fails to copy goes by port-forward", func(t *testing.T, p *project) {
		pod := p.pod().Name
		round := p.roundOf(func() {
			must(t, syscall.Kill(p.blockCommand("*empty-dir*", func() { p.say("detoured") }), syscall.SIGKILL))
		})
		p.unblockCommand()
		p.wantOneOperator("detoured")
		if round.Outcome != api.RoundSucceeded || p.pod().Name != pod {
			t.Errorf("the round %s, and the pod %s is now %s", round.Outcome, pod, p.pod().Name)
		}
	})

	p.after(prepared).step("killed while swapping", func(_ *testing.T, p *project) {
		p.crashBetweenOperators(neighbour, func() { p.say("swapped") })
		recovers(p, "swapped")
	})

	p.after(prepared).step("killed while switching mode", func(t *testing.T, p *project) {
		p.crashBetweenOperators(neighbour, func() { p.background("mode", "host") })
		recovers(p, p.word(), "--mode", "host")
		p.wantLoopback(p.family(p.status().PID), 2)
		p.crashBetweenOperators(neighbour, func() { p.background("mode", "pod") })
		recovers(p, p.word())
	})

	p.after(prepared).step("damaged state", func(_ *testing.T, p *project) {
		// Each kind of damage costs a new pod, so the others are left to TestRecovery.
		p.crashLoop()
		p.damageState(damages[0])
		recovers(p, p.word())
	})

	p.step("a reload brings back images that were removed from the node", func(t *testing.T, p *project) {
		p.write("agent/main.go", "package main\n\nfunc main() {}\n")
		undo := p.edit(config.FileName, `scenarios:`, "images: [{main: ./agent, env: AGENT_IMAGE}]\nscenarios:")
		p.devloop("reload")
		// This waits for the images that are loaded in the background.
		p.drain()
		container := p.pod().Spec.Containers[0]
		agent := container.Env[slices.IndexFunc(container.Env, func(e corev1.EnvVar) bool { return e.Name == "AGENT_IMAGE" })].Value
		for _, image := range []string{container.Image, agent} {
			if r := p.onNode("crictl", "rmi", image); r.code != 0 {
				t.Fatalf("remove %s: %s", image, r)
			}
		}
		p.devloop("reload")
		for _, image := range []string{container.Image, agent} {
			contains(t, p.onNode("ctr", "--namespace=k8s.io", "images", "list", "--quiet").stdout, image)
		}
		undo()
	})

	p.step("the debugger runs in a restricted pod", debugInPod)

	p.step("forwards pass on a half-close", func(t *testing.T, p *project) {
		p.mustApply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: counter, labels: {app: counter}}, spec: {containers: [{name: counter, image: %q,
  command: [nc, -ll, -p, "7000", -e, wc, -c], readinessProbe: {tcpSocket: {port: 7000}, periodSeconds: 1}}]}}`, testenv.Image()))
		p.mustApply(`{apiVersion: v1, kind: Service, metadata: {name: counter}, spec: {selector: {app: counter}, ports: [{port: 7000}]}}`)
		toService := freePort(t)
		toOperator, _ := p.forwardToEcho(fmt.Sprintf("{service: counter, namespace: default, port: 7000, local: %d}", toService))
		p.devloop("reload")
		p.wantReplyAfterHalfClose(toOperator, "ping")
		p.wantReplyAfterHalfClose(toService, "4")
	})

	p.after(prepared).step("a full disk", func(t *testing.T, p *project) {
		if noSmallDisk != nil {
			t.Skipf("no small disk to fill: %v", noSmallDisk)
		}
		p.drain()
		before, filler := p.status().Operator, p.path(".devloop/ballast")
		t.Cleanup(func() { _ = os.Remove(filler) })
		if err := os.WriteFile(filler, make([]byte, smallDisk), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		p.roundOf(func() { p.say("roomy") })
		contains(t, p.fails(1, "reload"), "no space left on device", "make room")
		if now := p.status().Operator; now.State != api.Running || now.Build != before.Build || !now.Stale {
			t.Fatalf("the operator is %+v; want %s running and stale", now, before.Build)
		}
		p.crashLoop()
		contains(t, p.fails(1, "up", "--detach"), "no space left on device", "make room")
		must(t, os.Remove(filler))
		p.devloop("reload")
		p.wantOneOperator("roomy")
		intact(p)
	})

	p.step("the node is deleted under the loop", func(t *testing.T, p *project) {
		before := p.status()
		p.sh(before.Cluster.Engine, "rm", "--force", "--volumes", before.Cluster.Name+"-control-plane")
		after := p.awaitStatus("a new pod", func(s api.Status) bool {
			return s.Round == nil && s.Problem == nil && s.Operator.State == api.Running && s.Operator.Pod != before.Operator.Pod && len(s.Kept) == 0
		})
		if after.PID != before.PID || after.Operator.Build != before.Operator.Build || p.recoveryOperatorsInPods() != 1 {
			t.Errorf("the status was %+v, and is %+v", before, after)
		}
	})
}

const smallDisk = 64 << 20

// useSmallDisk puts the state folder on a file system of its own, where the test may mount one.
func (p *project) useSmallDisk() error {
	dir := p.path(config.StateDirName)
	must(p.t, os.Mkdir(dir, 0o700))
	if r := p.exec("mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", smallDisk), "tmpfs", dir); r.code != 0 {
		return errors.New(strings.TrimSpace(r.stderr))
	}
	p.t.Cleanup(func() {
		p.unblockCommand()
		if p.t.Failed() {
			p.t.Log(p.try("status"))
		}
		if r := p.try("down"); r.code != 0 {
			p.t.Errorf("devloop down: %s", r)
		}
		p.sh("umount", "--lazy", dir)
	})
	return nil
}

// drain restarts the loop. A loop that is asked to quit first finishes loading its images into the nodes.
func (p *project) drain() {
	p.t.Helper()
	pid := p.status().PID
	must(p.t, p.loop().Quit(p.t.Context()))
	awaitGone(p.t, pid)
	p.devloop("up", "--detach")
}

// startNeighbour starts a second pod, which takes calls on port 8443 and never answers them.
func (p *project) startNeighbour() (pod *corev1.Pod) {
	p.t.Helper()
	p.mustApply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: neighbour}, spec: {containers: [{name: neighbour, image: %q,
  command: [nc, -ll, -p, "8443", -e, sleep, "60"]}]}}`, testenv.Image()))
	testenv.Eventually(p.t, "the second pod", func() (err error) {
		pod, err = p.kube().CoreV1().Pods("default").Get(p.t.Context(), "neighbour", metav1.GetOptions{})
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("it is %s", pod.Status.Phase)
		}
		return err
	})
	return pod
}

// crashBetweenOperators makes a change, and kills the loop after it has stopped one operator and before it
// starts the next. In that gap the loop releases the first operator's lease, so a webhook that never answers
// keeps it there.
func (p *project) crashBetweenOperators(neighbour *corev1.Pod, change func()) {
	p.t.Helper()
	p.mustApply(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: held, labels: {held: "yes"}}, spec: {holderIdentity: ` + p.pod().Name + `}}`)
	p.mustApply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: silent},
  webhooks: [{name: silent.example.test, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30, failurePolicy: Ignore, objectSelector: {matchLabels: {held: "yes"}},
  clientConfig: {url: "https://` + neighbour.Status.PodIP + `:8443"}, rules: [{operations: [UPDATE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases]}]}]}`)
	// The API server waits only 10 s for a TLS handshake, but the webhook's whole 30 s for a connection.
	if r := p.onNode("iptables", "-w", "-I", "OUTPUT", "-d", neighbour.Status.PodIP, "-p", "tcp", "--dport", "8443", "-j", "DROP"); r.code != 0 {
		p.t.Fatalf("iptables: %s", r)
	}
	leases := p.kube().CoordinationV1().Leases("default")
	testenv.Eventually(p.t, "the webhook to take effect", func() error {
		ctx, cancel := context.WithTimeout(p.t.Context(), 300*time.Millisecond)
		defer cancel()
		if _, err := leases.Patch(ctx, "held", types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}); ctx.Err() == nil {
			return errors.Join(errors.New("a write was answered"), err)
		}
		return nil
	})
	change()
	p.awaitStatus("a swap or a start", func(s api.Status) bool {
		if s.Round == nil || len(s.Round.Stages) == 0 {
			return false
		}
		last := s.Round.Stages[len(s.Round.Stages)-1]
		return !last.Ended && (last.Name == "swap" || last.Name == "start") && len(p.running("host/bin/steady"))+p.recoveryOperatorsInPods() == 0
	})
	p.crashLoop()
	if lease, err := leases.Get(p.t.Context(), "held", metav1.GetOptions{}); err != nil || *lease.Spec.HolderIdentity == "" {
		p.t.Fatalf("the loop got past the lease: %v", err)
	}
	must(p.t, leases.Delete(p.t.Context(), "held", metav1.DeleteOptions{}))
}
