package deploy

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// Reporter hears what a Deployer does. Its methods are called from any goroutine, and must not
// block or call the Deployer.
type Reporter interface {
	// Stage announces a step, and returns the function that ends it.
	Stage(name string) (end func())
	Notice(text string)
	// NoticeOnce leaves out a text that is empty, or has been told.
	NoticeOnce(text string)
	Log(LogLine)
	Health(Health)
	// Lost says that the operator's pod can no longer be reached, so Converge is due.
	Lost()
}

// Options are a Deployer's surroundings.
type Options struct {
	Project *config.Project
	Cluster cluster.Cluster
	Builder *build.Builder
	// RunDir is a private folder with a path short enough for sockets.
	StateDir, CacheDir, RunDir string
	// Self is devloop's executable.
	Self   string
	Env    []string
	Report Reporter
	Tap    *tap.Tap
	// Transient is a label selector for the namespaces whose objects no one will miss.
	Transient string
}

// Deployer converges one cluster. Its methods are called one at a time; the goroutines that they
// start end with Close.
type Deployer struct {
	Options
	kube    *kube.Client
	applier *applier
	// shipper is nil where the cluster runs no pods.
	shipper *shipper
	// life outlasts the calls that start background work.
	life context.Context
	end  context.CancelFunc

	// certManager is whether the cluster has cert-manager; nil until that matters.
	certManager *bool
	// absent are the optional kinds that it lacks.
	absent map[schema.GroupKind]bool
	// theirs lists the objects of the dependencies, and begun the digests of hooks that are under way.
	theirs []ref
	begun  map[string]bool
	// done is the record that once keeps; nil until it is read.
	done     map[string]string
	forwards forwards
	// plan is the latest one whose objects were applied.
	plan *plan
	// link leads to the operator's pod, and monitor follows whichever operator should be running.
	link    *link
	monitor *monitor
	token   string
	// recorded is what pods were last told to run, and delivered what they last got.
	recorded, delivered want
	// holders are the names under which operators of ours may have taken a lease.
	holders map[string]bool

	local     *supervisor.Local
	host      hostState
	ports     hostPorts
	portLocks []*flock.Flock
}

// New connects to a cluster that is ready.
func New(o Options) (*Deployer, error) {
	client, err := kube.Connect(o.Cluster.Info().Kubeconfig)
	if err != nil {
		return nil, err
	}
	d := &Deployer{Options: o, kube: client, holders: map[string]bool{}, begun: map[string]bool{}, ports: hostPorts{}, applier: newApplier(client, o)}
	d.life, d.end = context.WithCancel(context.Background())
	d.forwards.listeners = map[config.Forward]net.Listener{}
	d.forgetKinds()
	if store := o.Cluster.Images(); store != nil {
		d.shipper = newShipper(d.life, o, store)
	}
	return d, nil
}

// Ping reports whether the API server answers.
func (d *Deployer) Ping(ctx context.Context) error { return d.kube.Ping(ctx) }

// ErrDebugging means that the operator was left running an older build, because a restart would
// end someone's debugging session.
var ErrDebugging = errors.New("the operator is being debugged")

// Effort says how far Converge goes.
type Effort struct {
	// Reapply applies every object, not only those that changed since the last call.
	Reapply bool
	// Interrupt restarts the operator even while it is being debugged.
	Interrupt bool
	// Restart restarts the operator even if nothing about it has changed.
	Restart bool
	// Confirm applies CRDs even if stored objects lose by it.
	Confirm bool
}

// Converge does the least that makes the cluster run r, and returns once that very build is ready
// for work, or is held by the debugger. started says whether it runs, whatever else went wrong.
// Cancelling it leaves a state from which the next call carries on.
func (d *Deployer) Converge(ctx context.Context, r *Release, effort Effort) (started bool, err error) {
	if effort.Reapply {
		d.applier.forget()
		d.forgetKinds()
		d.done = nil
	}
	if err := d.checkAlone(ctx, r); err != nil {
		return false, err
	}
	if err := d.preload(ctx, r.Preload); err != nil {
		return false, err
	}
	if err := d.installDependencies(ctx, r, effort); err != nil {
		return false, err
	}
	// A port must be free before the host's operator binds it. Whichever operator runs in the end gets its own.
	d.closeForwards(wantedForwards(r))
	defer func() {
		if !started && d.forwards.plan != nil {
			d.listen(d.forwards.plan)
		}
	}()
	p, err := d.makePlan(ctx, r)
	if err != nil {
		return false, err
	}
	if err := d.checkShared(ctx, p); err != nil {
		return false, err
	}
	if !effort.Confirm && r.Version == "" {
		if err := d.refuseLosses(ctx, p.early); err != nil {
			return false, err
		}
	}
	// An object that has become a hook has not left the manifests.
	if err := d.applier.disown(ctx, without(refsOf(p.before, p.after, p.last), p.refs())); err != nil {
		return false, err
	}
	if err := d.applyEarly(ctx, p); err != nil {
		return false, err
	}
	d.plan = p
	if r.Settings.Mode == config.ModePod {
		err = d.runInPod(ctx, p, effort)
	} else {
		err = d.runOnHost(ctx, p, effort)
	}
	if err != nil {
		return false, err
	}
	d.openForwards(p)
	// As in Helm, they do not wait for the operator, which may need what they do.
	if err = d.runHooksOnce(ctx, p, "after", p.after); err == nil {
		err = d.monitor.await(ctx)
	}
	// Only now, so that packaging does not compete with the operator's start.
	d.shipSwapped()
	if err != nil || d.monitor.state() != Running {
		return true, err
	}
	if err := d.applier.prune(ctx, p.refs(), anything); err != nil {
		return true, err
	}
	if err := d.applier.applyAll(ctx, p.late, p.refs()); err != nil {
		return true, err
	}
	return true, d.runHooksOnce(ctx, p, "last", p.last)
}

// Unfinished reports whether Converge left objects to apply or prune until the operator is running.
func (d *Deployer) Unfinished() bool {
	return d.plan != nil && (len(without(d.applier.inventory, d.plan.refs())) > 0 ||
		slices.ContainsFunc(d.plan.late, func(o manifest.Object) bool { return !d.applier.current(o) }))
}

// applyEarly applies what the operator needs before it runs. If the webhooks of an operator that
// is not running stand in the way, they are taken out; they come back last.
func (d *Deployer) applyEarly(ctx context.Context, p *plan) error {
	apply := func() error {
		if len(p.before) > 0 {
			if err := d.applier.applyAll(ctx, foundations(p.early), p.refs()); err != nil {
				return err
			}
		}
		if err := d.runHooksOnce(ctx, p, "before", p.before); err != nil {
			return err
		}
		return d.applier.applyAll(ctx, p.early, p.refs())
	}
	err := apply()
	if !unanswered(err) {
		return err
	}
	if err := removeAdmission(ctx, d.kube, d.Project.ID); err != nil {
		return err
	}
	d.applier.forget()
	if len(p.Dependencies) > 0 {
		return patiently(ctx, webhookPatience, apply)
	}
	// The API server stops calling them a moment later.
	return patiently(ctx, 3*time.Second, apply)
}

// shipSwapped gives the nodes the image of a build that was swapped in.
func (d *Deployer) shipSwapped() {
	if settings := d.plan.Settings; settings.Mode == config.ModePod && settings.Reload == config.ReloadSwap {
		d.shipper.shipLater(d.plan.Operator)
	}
	d.delivered = d.recorded
}

// Adopt follows whatever operator an earlier loop left in the pod, for as long as there is no
// release to converge on. It reports whether there is a pod that has yet to answer.
func (d *Deployer) Adopt(ctx context.Context) (again bool) {
	if d.shipper != nil {
		d.relink(ctx)
		pods, _ := d.operatorPods(ctx)
		again = d.link == nil && len(pods) > 0
	}
	if d.link == nil || d.watch(ctx, d.link.Client, checks{}, "") != nil {
		d.Report.Health(Health{State: Stopped})
	}
	return again
}

// Leave puts the cluster in a state that needs no loop: the pod runs the operator, and the nodes
// have its image. With no pod, no webhook is left to refuse writes.
func (d *Deployer) Leave(ctx context.Context) (err error) {
	switch {
	case d.shipper == nil:
		return removeAdmission(ctx, d.kube, d.Project.ID)
	case d.recorded.away && d.link != nil:
		stocked := d.host.stocked
		d.stopHost()
		err = d.swap(ctx, stocked)
	case d.recorded != d.delivered && d.plan.Settings.Mode == config.ModePod:
		// The pod has been told of a build that it may not have.
		err = d.runInPod(ctx, d.plan, Effort{})
		d.shipSwapped()
	case d.recorded.away:
		err = errors.New("the loop ended before its pod had started")
	}
	return errors.Join(err, d.shipper.wait(ctx))
}

// Close ends the host's operator and all background work. It leaves the pod alone.
func (d *Deployer) Close() {
	d.stopHost()
	d.unwatch()
	d.detach()
	d.releasePorts()
	d.closeForwards(nil)
	d.end()
	if d.shipper != nil {
		_ = d.shipper.wait(context.Background())
	}
}
