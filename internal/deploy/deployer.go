// Package deploy makes a cluster run a release: it plans what to apply, and carries out the plan.
//
// Package apply changes the objects, helm runs the charts' hooks, nodeimage loads the images, and runner runs each operator.
// Withdrawal takes a checkout out of a shared cluster again.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/helm"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// Options configure a Deployer.
type Options struct {
	Project *config.Project
	Cluster cluster.Cluster
	Builder *build.Builder
	// RunDir is a private folder whose path is short enough for sockets.
	StateDir, CacheDir, RunDir string
	// Self is devloop's executable.
	Self   string
	Env    []string
	Report Reporter
	Taps   *tap.Set
	// Transient is a label selector for the namespaces whose objects may lose fields without confirmation.
	Transient string
	// Crashes receives every exit of an operator that devloop did not ask for.
	Crashes *runner.CrashLogs
	// Findings receives the races and the coverage of instrumented operators. It may be nil.
	Findings *runner.Findings
	// Editors receives what the user asks for in a debugger.
	Editors runner.EditorRequests
}

// Deployer deploys releases to one cluster. Its methods are called one at a time. Close stops the goroutines that they start.
type Deployer struct {
	Options
	// Operators runs the operators. Its methods count as the Deployer's, and so are called one at a time too.
	Operators *Operators

	kube      *kube.Client
	env       *liveEnvironment
	planner   *planner
	applier   *apply.Applier
	inventory *apply.Inventory
	installer *apply.Installer
	releases  *helm.Releases
	// images is nil if no image can reach the cluster. The operator then has no pod.
	images   *nodeimage.Loader
	forwards *forwarder
	// cancel ends the context of all background work.
	cancel context.CancelFunc

	// plan is the latest plan whose early objects were applied.
	plan *plan
	// working holds the objects of the latest such plan for the code on disk, as opposed to another version.
	working []manifest.Object
	// checkedBuild is the latest build for which a shared cluster had no custom resources of other people.
	checkedBuild string
}

// New returns a Deployer for a cluster that is ready.
func New(o Options) (*Deployer, error) {
	info, checkout := o.Cluster.Info(), o.Project.ID
	client, err := kube.Connect(info.Kubeconfig)
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.Background())
	d := &Deployer{Options: o, kube: client, cancel: cancel, applier: apply.NewApplier(client, checkout, info.Shared(), o.Report)}
	d.inventory = apply.NewInventory(d.applier)
	d.installer = apply.NewInstaller(d.applier, info.RunsPods())
	d.releases = helm.New(helm.Options{Kube: client, Applier: d.applier, Installer: d.installer, Report: o.Report, Checkout: checkout, Shared: info.Shared()})
	if store := o.Cluster.Images(); store != nil {
		d.images = nodeimage.New(life, nodeimage.Options{
			Checkout: checkout, Cluster: o.Cluster, Builder: o.Builder, Report: o.Report, StateDir: o.StateDir, CacheDir: o.CacheDir, Env: o.Env,
		}, store)
	}
	d.forwards = &forwarder{life: life, kube: client, report: o.Report, shared: info.Shared(), listeners: map[config.Forward]net.Listener{}}
	d.Operators = &Operators{
		life: life, report: o.Report, taps: o.Taps, crashes: o.Crashes, inventory: d.inventory, forwards: d.forwards, runners: map[string]*runner.Runner{},
		common: runner.Options{
			Checkout: checkout, Cluster: o.Cluster, Kube: client, Applier: d.applier, Builder: o.Builder, Images: d.images,
			StateDir: o.StateDir, CacheDir: o.CacheDir, RunDir: o.RunDir, Self: o.Self, Env: o.Env, Editors: o.Editors, Findings: o.Findings,
		},
	}
	d.env = &liveEnvironment{
		kube: client, applier: d.applier, images: d.images, operators: d.Operators, shared: info.Shared(),
		lockDir: o.RunDir, portLocks: map[string][]*flock.Flock{},
	}
	d.planner = &planner{
		env: d.env, ca: authority{filepath.Join(o.StateDir, "certs")}, report: o.Report, checkout: checkout,
		runsPods: info.RunsPods(), loadsImages: d.images != nil, shared: info.Shared(), ports: map[string]runner.HostPorts{},
	}
	return d, nil
}

// Ping returns an error if the API server does not answer.
func (d *Deployer) Ping(ctx context.Context) error { return d.kube.Ping(ctx) }

// ConvergeOptions holds the options of Converge.
type ConvergeOptions struct {
	// Reapply applies every object, not only those that changed since the last call.
	Reapply bool
	// Interrupt names the operators that may be restarted while they are paused in the debugger.
	Interrupt []string
	// Restart names the operators to restart even if nothing about them has changed.
	Restart []string
	// Confirm applies CRDs even if stored objects lose fields. If no CRD needs that, Confirm instead
	// deletes the protected objects that left the manifests.
	Confirm bool
}

// Converge makes the cluster run r with as few changes as it can. It returns once each operator is ready, or is
// paused by the debugger. started reports whether all of r's builds were started, even if a later step failed.
// After a cancellation, the next call continues where this one stopped.
func (d *Deployer) Converge(ctx context.Context, r *release.Release, options ConvergeOptions) (started bool, err error) {
	if options.Reapply {
		d.inventory.Forget()
		d.images.Forget()
		d.planner.forgetKinds()
		d.installer.Forget()
	}
	// An object that a scenario's version or profile lacks is still in the user's manifests, so it must stay protected.
	ownManifests := r.Version == "" && len(r.Profile.Values) == 0
	d.applier.Consent.Begin(options.Confirm, ownManifests)
	defer func() {
		d.applier.Consent.End(ctx.Err() != nil)
		if err != nil && ctx.Err() == nil && !errors.Is(err, runner.ErrDebugging) && !errors.Is(err, runner.ErrPatchFailed) {
			d.releases.MarkFailed(err)
		}
	}()
	if options.Confirm {
		d.inventory.ForgetRetained()
	}
	if err := helm.RefuseDuplicates(allCharts(r)); err != nil {
		return false, err
	}
	if err := d.checkNoOtherOperator(ctx, r); err != nil {
		return false, err
	}
	if err := d.preload(ctx, r.Preload); err != nil {
		return false, err
	}
	if err := d.installDependencies(ctx, r, options.Reapply); err != nil {
		return false, err
	}
	// An operator on the host may have to bind a port that a forward has now.
	d.forwards.closeExcept(wantedForwards(r))
	if err := d.start(ctx, r, options); err != nil {
		// The earlier operators may still run, so give them their forwards back.
		d.forwards.listen()
		return false, err
	}
	return true, d.finish(ctx, d.plan)
}

// start plans r, applies what its operators need, and starts them.
func (d *Deployer) start(ctx context.Context, r *release.Release, options ConvergeOptions) error {
	p, err := planWithCharts(ctx, d.planner, d.releases, r)
	if err != nil {
		return err
	}
	if err := d.checkShared(ctx, p); err != nil {
		return err
	}
	if r.Version == "" {
		objects := slices.Concat(p.early, p.revisions.Due(p.hooks))
		if err := apply.NewLossCheck(d.applier, d.Transient, p.Refs).Refuse(ctx, objects, d.working); err != nil {
			return err
		}
	}
	if err := d.Operators.retire(ctx, p); err != nil {
		return err
	}
	if err := d.applyEarly(ctx, p); err != nil {
		return err
	}
	for _, spec := range p.operators {
		if err := d.inventory.RemoveScalers(ctx, spec.Workload, p.Refs); err != nil {
			return err
		}
	}
	d.plan = p
	if r.Version == "" {
		d.working = slices.Concat(p.early, p.late)
	}
	return runOrRetryAfterHooks(ctx, p.revisions, func() error { return d.Operators.run(ctx, p, p.operators, options) })
}

// finish waits for the operators that start has started, and then prunes and applies the rest of the plan.
func (d *Deployer) finish(ctx context.Context, p *plan) error {
	d.forwards.open(p)
	err := d.awaitOperators(ctx, p)
	running := err == nil && d.Operators.running()
	if running {
		err = d.awaitOwnKinds(ctx, p)
	}
	if ctx.Err() == nil {
		d.reportAbsent(p.absent)
	}
	if err != nil {
		return err
	} else if !running {
		// The debugger has paused the operator, which may need the results of the hooks when it goes on.
		_, err := p.revisions.Finish(ctx, 0)
		return apply.IgnoreWaiting(err)
	}
	if err := d.inventory.Prune(ctx, p.Refs); err != nil {
		return err
	}
	rest := apply.Backlog{Objects: slices.Concat(p.backlog.Objects, p.late)}
	if err := p.revisions.Drain(ctx, d.applier, &rest, apply.SettleTimeout); err != nil {
		return err
	}
	if _, err := p.revisions.Finish(ctx, apply.SettleTimeout); err != nil {
		return err
	}
	for _, rollout := range p.rollouts {
		if err := rollout.Await(ctx, d.kube, d.Report); err != nil {
			return err
		}
	}
	if p.Version != "" {
		return nil
	}
	return d.releases.Prune(ctx, allCharts(p.Release))
}

// Unfinished reports whether Converge left objects to apply or prune, or hooks to run, because the operator was not running yet.
func (d *Deployer) Unfinished() bool {
	pending := func(o manifest.Object) bool { return !d.applier.IsCurrent(o) }
	return d.plan != nil && (d.plan.revisions.Unfinished() || len(d.inventory.Leftovers(d.plan.Refs)) > 0 ||
		slices.ContainsFunc(slices.Concat(d.plan.backlog.Objects, d.plan.late), pending))
}

// Images maps each environment variable named under `images` to the image name that the first operator last got in it.
func (d *Deployer) Images() map[string]string {
	images := map[string]string{}
	for _, image := range d.plan.Images {
		for _, variable := range d.plan.operators[0].Workload.Container().Env {
			if variable.Name == image.Env {
				images[image.Env] = variable.Value
			}
		}
	}
	return images
}

// preload copies the named images from the local container engine to the nodes, unless the nodes have the same ones.
func (d *Deployer) preload(ctx context.Context, images []string) error {
	nodes, ok := d.Cluster.(cluster.Preloader)
	if !ok {
		if len(images) > 0 {
			d.Report.NoticeOnce(fmt.Sprintf("cluster.preload does nothing on an %s cluster; it loads images into kind's nodes", d.Cluster.Info().Provider))
		}
		return nil
	}
	for _, image := range images {
		end := func() {}
		err := nodes.Preload(ctx, image, func() { end = d.Report.Stage("preload") })
		end()
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckLosses returns an error if the CRDs of r, another version of the operator, would strip fields from objects in the cluster.
func (d *Deployer) CheckLosses(ctx context.Context, r *release.Release) error {
	return apply.NewLossCheck(d.applier, d.Transient, apply.RefsOf(d.working)).RefuseVersion(ctx, r.Objects)
}

// Close stops the operators on the host and all background work. It leaves the pods running.
func (d *Deployer) Close() {
	d.releases.Close()
	d.Operators.close()
	d.planner.releaseIdlePorts()
	d.forwards.closeExcept(nil)
	d.cancel()
	if d.images != nil {
		d.images.Wait()
	}
}
