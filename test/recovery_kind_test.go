package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestRecoveryOnKind has the faults that need pods. TestKind has the node's restart and the pod's deletion.
func TestRecoveryOnKind(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	p := newSteadyProject(t)
	noSmallDisk := p.useSmallDisk()

	p.step("killed while creating the cluster", func(t *testing.T, p *project) {
		var up *job
		p.holdAt("*kubeadm init*", func() { up = p.background("up", "--plain", "--cluster", "kind") })
		family := p.crash(up.cmd.Process.Pid, "kubeadm init")
		// kind's library starts this command itself. It ends with the node, which the next `up` removes.
		p.release()
		contains(t, p.carelessly(0, "up", "--detach"), "was interrupted")
		p.awaitNoOrphan(family)
		p.wantOneOperator("first")
	})
	intact, neighbour := p.keepNamespace(), p.startNeighbour()
	recovers := func(p *project, word string, flags ...string) {
		p.t.Helper()
		p.devloop(append([]string{"up", "--detach"}, flags...)...)
		p.wantOneOperator(word)
		intact(p)
	}

	p.step("nobody else gets in", func(t *testing.T, p *project) { privateInPod(t, p, neighbour) })

	p.step("killed while packaging and loading", func(t *testing.T, p *project) {
		p.holdAt("*go env GOROOT", func() { p.say("packaged") })
		p.crashLoop("__ko")
		p.holdAt("*images import*", func() { p.background("up", "--plain", "--reload", "image") })
		p.crashLoop("images import")
		recovers(p, "packaged")
	})

	p.step("a binary that the engine fails to copy goes by port-forward", func(t *testing.T, p *project) {
		pod := p.pod().Name
		round := p.roundOf(func() {
			must(t, syscall.Kill(p.holdAt("*empty-dir*", func() { p.say("detoured") }), syscall.SIGKILL))
		})
		p.release()
		if p.wantOneOperator("detoured"); round.Outcome != loop.Succeeded || p.pod().Name != pod {
			t.Errorf("the round %s, and the pod %s is now %s", round.Outcome, pod, p.pod().Name)
		}
	})

	p.step("killed while swapping", func(_ *testing.T, p *project) {
		p.crashBetweenOperators(neighbour, func() { p.say("swapped") })
		recovers(p, "swapped")
	})

	p.step("killed while switching mode", func(t *testing.T, p *project) {
		p.crashBetweenOperators(neighbour, func() { p.background("mode", "host") })
		recovers(p, "swapped", "--mode", "host")
		p.wantLoopback(p.family(p.status().PID), 2)
		p.crashBetweenOperators(neighbour, func() { p.background("mode", "pod") })
		recovers(p, "swapped")
	})

	p.step("damaged state", func(_ *testing.T, p *project) {
		// Each kind of damage costs a new pod, so the others are left to TestRecovery.
		p.crashLoop()
		p.damageState(damages[0])
		recovers(p, "swapped")
	})

	p.step("a full disk", func(t *testing.T, p *project) {
		if noSmallDisk != nil {
			t.Skipf("no small disk to fill: %v", noSmallDisk)
		}
		p.drain()
		before, ballast := p.status().Operator, p.path(".devloop/ballast")
		if err := os.WriteFile(ballast, make([]byte, smallDisk), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		p.roundOf(func() { p.say("roomy") })
		contains(t, p.fails(1, "reload"), "no space left on device", "make room")
		if now := p.status().Operator; now.State != deploy.Running || now.Build != before.Build || !now.Stale {
			t.Fatalf("the operator is %+v; want %s running and stale", now, before.Build)
		}
		p.crashLoop()
		contains(t, p.fails(1, "up", "--detach"), "no space left on device", "make room")
		must(t, os.Remove(ballast))
		p.devloop("reload")
		p.wantOneOperator("roomy")
		intact(p)
	})

	p.step("the node is deleted under the loop", func(t *testing.T, p *project) {
		before := p.status()
		p.sh(before.Cluster.Engine, "rm", "--force", "--volumes", before.Cluster.Name+"-control-plane")
		after := p.awaitStatus("a new pod", func(s loop.Status) bool {
			return s.Round == nil && s.Problem == nil && s.Operator.State == deploy.Running && s.Operator.Pod != before.Operator.Pod && len(s.Kept) == 0
		})
		if after.PID != before.PID || after.Operator.Build != before.Operator.Build || p.steadyInPods() != 1 {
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
		p.release()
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

// drain returns with a loop whose images are in the nodes, as one that is asked to quit leaves them.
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
  command: [nc, -ll, -p, "8443", -e, sleep, "60"]}]}}`, cmp.Or(os.Getenv("DEVLOOP_TEST_IMAGE"), "busybox:1.37")))
	testenv.Eventually(p.t, "the second pod", func() (err error) {
		if pod, err = p.kube().CoreV1().Pods("default").Get(p.t.Context(), "neighbour", metav1.GetOptions{}); err == nil && pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("it is %s", pod.Status.Phase)
		}
		return err
	})
	return pod
}

// crashBetweenOperators kills the loop when a change has made it stop one operator, and before it
// starts the next. In between it frees the first one's lease, which a silent webhook holds up.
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
	p.awaitStatus("a swap or a start", func(s loop.Status) bool {
		if s.Round == nil || len(s.Round.Stages) == 0 {
			return false
		}
		last := s.Round.Stages[len(s.Round.Stages)-1]
		return !last.Ended && (last.Name == "swap" || last.Name == "start") && len(p.running("host/bin/steady"))+p.steadyInPods() == 0
	})
	p.crashLoop()
	if lease, err := leases.Get(p.t.Context(), "held", metav1.GetOptions{}); err != nil || *lease.Spec.HolderIdentity == "" {
		p.t.Fatalf("the loop got past the lease: %v", err)
	}
	must(p.t, leases.Delete(p.t.Context(), "held", metav1.DeleteOptions{}))
}
