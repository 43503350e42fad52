// Package runner runs one operator, in its pod or on the host, and follows its health.
//
// In both places the operator runs under a supervisor, a small program that starts and stops builds
// on request. While the operator runs on the host, its pod relays connections in both directions.
package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// Reporter receives what happens to the operator. Its methods are called from any goroutine. They
// must not block, or call back into the caller.
type Reporter interface {
	apply.Progress
	// Log receives a line of the operator's output.
	Log(LogLine)
	// Health receives the operator's health whenever that changes.
	Health(Health)
	// Lost reports that the operator's supervisor is unreachable or its pods have changed, so the
	// operator has to be run again.
	Lost()
}

// Options configure a Runner.
type Options struct {
	// Checkout is the checkout's ID, and Name the operator's.
	Checkout, Name string
	Cluster        cluster.Cluster
	Kube           *kube.Client
	Applier        *apply.Applier
	Builder        *build.Builder
	// PruneBlocking deletes the objects that left the manifests and would be in a new operator's way.
	PruneBlocking func(context.Context) error
	// Images is nil if the operator gets no pod, because no image can reach the cluster.
	Images  *nodeimage.Loader
	Report  Reporter
	Tap     *tap.Tap
	Crashes *CrashLog
	// Findings is shared by all operators. It may be nil.
	Findings *Findings
	// Editors receives what the user asks for in a debugger.
	Editors EditorRequests
	// RunDir is a private folder whose path is short enough for sockets.
	StateDir, CacheDir, RunDir string
	// Self is devloop's executable, and Env its environment.
	Self string
	Env  []string
}

// Spec says which operator to run, and how. It must not change once it has been passed to Run.
type Spec struct {
	release.Operator
	// Version and Dir are those of its release.
	Version, Dir string
	// Workload is the operator's Deployment and container, with devloop's settings applied.
	Workload manifest.Operator
	// OnHost is the same for a process on this machine, which listens on Ports. Both are zero if it runs in its pod.
	OnHost manifest.Operator
	Ports  HostPorts
	// Served are the container's ports that Services lead to. Its pod relays them, and those of Routes, to the host.
	Served []int
	Routes []Route
	Tap    TapSettings
	// Configuration is a digest of the ConfigMaps and Secrets that the operator reads.
	Configuration string
}

// RestartPolicy says when Run restarts an operator, other than for a change.
type RestartPolicy struct {
	// Always restarts the operator even if nothing about it has changed.
	Always bool
	// Interrupt allows a restart while the operator is paused in the debugger.
	Interrupt bool
}

// ErrDebugging means that an older build was left running, because it is paused in the debugger.
var ErrDebugging = errors.New("the operator is being debugged")

// Runner moves one operator between builds, and between its pod and the host, so that only one copy runs at any
// time. Its methods are called one at a time.
//
// Its parts own the goroutines: pods watches the operator's pods, host serves the relay and updates mounted files, and
// watcher follows the supervisor. Close stops them all.
type Runner struct {
	*Options
	pods    *podLinker
	host    *host
	watcher *watcher
	secret  *supervisorSecret
	leases  *leases
	delve   *podDelve
	// spec is that of the latest call of Run, or nil.
	spec *Spec
	// inPod is the last spec that was started in the pod, and delivered the startup order that goes with it.
	inPod     *Spec
	delivered startupOrder
}

// New returns a Runner that runs nothing yet. life must last until Close has returned.
func New(life context.Context, o Options) *Runner {
	r := &Runner{Options: &o, watcher: &watcher{Options: &o}, delve: &podDelve{Options: &o}}
	r.leases = &leases{Options: &o, holders: map[string]bool{}}
	r.secret = &supervisorSecret{Options: &o, name: ownName(o.Applier, supervisorName, o.Name)}
	r.pods = &podLinker{Options: &o, life: life, secret: r.secret, leases: r.leases}
	r.host = &host{Options: &o, life: life, watcher: r.watcher, leases: r.leases, dir: hostDir(o.StateDir, o.Name), stopFollowing: func() {}}
	return r
}

// Run makes the build in spec run, in the pod or on the host as its mode says. It does not wait for readiness.
func (r *Runner) Run(ctx context.Context, spec *Spec, restart RestartPolicy) (err error) {
	// This comes before anything is stopped, so that a taken port leaves the operator running.
	if err := r.watcher.openSession(spec); err != nil {
		return err
	}
	defer func() { r.watcher.settleSession(err) }()
	r.spec = spec
	if spec.Settings.InPod() {
		return r.runInPod(ctx, restart)
	}
	return r.runOnHost(ctx, restart)
}

// Await returns once the build that Run started is ready, is paused by the debugger, or has failed.
func (r *Runner) Await(ctx context.Context) error {
	err := r.watcher.monitor.await(ctx)
	if patch := r.spec.Binary.Patch; err == nil && patch != nil && r.spec == r.inPod {
		// The copy waits until now, so that it does not slow the operator's start. Without it, a patch only takes longer.
		_ = r.pods.link.CopyBase(ctx, patch.BaseSum)
	}
	return err
}

// Running reports whether the build that Run started is ready for work.
func (r *Runner) Running() bool { return r.watcher.monitor.current().State == api.Running }

// Crashed reports whether the build that Run started has exited.
func (r *Runner) Crashed() bool { return r.watcher.monitor.current().State == api.Crashed }

// ReadyAt returns when the operator last became ready.
func (r *Runner) ReadyAt() time.Time { return r.watcher.monitor.lastReady() }

// Supervisors returns, after Run has succeeded, the supervisor that runs the operator and the one in its pod. They
// are the same in pod mode. pod is nil if the operator has no pod.
func (r *Runner) Supervisors() (operator, pod *supervisor.Client) {
	if r.pods.link != nil {
		pod = r.pods.link.Client
	}
	return r.watcher.monitor.client, pod
}

// OccupiesHostPorts reports whether an operator on this machine may be listening on its ports.
func (r *Runner) OccupiesHostPorts() bool {
	return r.host.local != nil && (r.watcher.monitor == nil || !r.watcher.monitor.crashed())
}

// Adopt follows the operator that an earlier loop left in the pod, while there is no release to run.
// It reports whether to try again, because there is a pod that has not answered yet.
func (r *Runner) Adopt(ctx context.Context) (again bool) {
	if r.Images != nil {
		r.relink(ctx)
		pods, _ := r.pods.list(ctx)
		again = r.pods.link == nil && len(pods) > 0
	}
	// The spec is nil unless an earlier release has run.
	noTap := r.spec != nil && r.spec.Settings.NoTap
	if r.pods.link == nil || r.watcher.watchPod(ctx, r.pods.link, checks{}, noTap) != nil {
		r.Report.Health(Health{State: api.Stopped})
	}
	return again
}

// Leave puts the cluster in a state that needs no loop: the pod runs the operator's stock binary, and the nodes have its image.
// If the operator has no pod, Leave suspends its webhooks and APIServices, which would block other requests.
func (r *Runner) Leave(ctx context.Context) (err error) {
	r.watcher.closeSession()
	runStock := func(spec Spec) (err error) {
		spec.Binary, err = r.Builder.Stock(ctx, spec.Binary)
		if err != nil {
			return err
		}
		if spec.Settings.DebugInPod {
			spec.Settings.Mode, spec.Settings.DebugInPod = config.ModePod, false
		}
		r.spec = &spec
		return r.runInPod(ctx, RestartPolicy{Interrupt: true})
	}
	switch order := r.secret.order; {
	case r.Images == nil:
		return suspendRoutes(ctx, r.Kube, r.Checkout)
	case order.onHost && r.pods.link != nil:
		staged := r.host.stagedBuild
		r.host.stop()
		return r.swap(ctx, release.Program{Binary: build.Binary{Sum: staged}}, wire.Delve{})
	case order.debugged && order == r.delivered && r.pods.link != nil:
		// The debug build carries on in the same pod, without Delve.
		r.watcher.unwatch()
		err = r.swap(ctx, r.inPod.Program, wire.Delve{})
		r.delivered = r.secret.order
	case order != r.delivered && r.spec.Settings.InPod():
		// The pod has been told to run a build that it may not have.
		err = runStock(*r.spec)
	case order.onHost:
		return errors.New("the loop ended before its pod had started")
	case r.inPod != nil && r.inPod.Binary.Patch != nil:
		err = runStock(*r.inPod)
	}
	return errors.Join(err, r.LoadSwappedImage(ctx))
}

// Close stops an operator on the host and all goroutines. It leaves the pod running.
func (r *Runner) Close() {
	r.watcher.closeSession()
	r.host.stop()
	r.watcher.unwatch()
	r.pods.detach()
}

// runOnHost makes this machine run the spec's build, and watches it.
func (r *Runner) runOnHost(ctx context.Context, restart RestartPolicy) error {
	spec := r.spec
	if err := r.ensureRelayPod(ctx, restart); err != nil {
		return err
	}
	if err := r.host.ensureSupervisor(ctx); err != nil {
		return err
	}
	var pod *corev1.Pod
	if r.Images != nil {
		pod = r.pods.link.pod
		if err := r.host.openRelay(ctx, spec, r.pods.link.Client); err != nil {
			return err
		}
	}
	return r.host.run(ctx, spec, pod, restart, r.checksFor(r.host.local.Client))
}

// TapSettings route the operator's API traffic through the tap. The zero value turns the tap off.
type TapSettings struct {
	Spec wire.TapSpec
	// Trust is a CA bundle that verifies both the tap and the API server.
	Trust []byte
}

func (t TapSettings) enabled() bool { return t.Trust != nil }

// encoded is the value of wire.EnvTap.
func (t TapSettings) encoded() []byte {
	if !t.enabled() {
		return []byte{}
	}
	data, _ := json.Marshal(t.Spec)
	return data
}

// HostPorts maps a port of the operator's container to the one it listens on, on this machine.
type HostPorts map[int]int

// Lookup returns where a container port listens on this machine, which is the same port unless it was moved.
func (h HostPorts) Lookup(port int) int { return cmp.Or(h[port], port) }
