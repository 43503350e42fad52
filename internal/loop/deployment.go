package loop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/release"
)

// handOverTimeout bounds the work that lets the pod carry on without the loop.
const handOverTimeout = 3 * time.Minute

// deployment is the driver's target. It keeps the cluster up, and a Deployer connected to it.
type deployment struct {
	life      context.Context
	stop      context.CancelCauseFunc
	root      config.Root
	publisher *publisher
	builder   *release.Builder
	scenarios *scenarios
	options   deploy.Options
	// settings returns the operators' settings, as the configuration and the user's commands have them.
	settings func() []config.Operator

	// ensuring is the latest attempt to bring the cluster up. deployer is nil until that has succeeded.
	ensuring *task
	deployer *deploy.Deployer
	// access is the value of readAccess after that attempt.
	access string
}

// readAccess returns the server and the credentials to which the state folder leads other commands, or
// nothing if it is damaged. It leaves out what a user may well change in the kubeconfig, such as the namespace.
func readAccess(root config.Root) string {
	info, recorded := cluster.Recorded(root.StateDir())
	if !recorded {
		return ""
	}
	client, err := kube.Connect(info.Kubeconfig)
	if err != nil {
		return ""
	}
	c := client.Config
	return fmt.Sprintf("%s %s %s %s %s %t", c.Host, c.CAData, c.CertData, c.KeyData, c.BearerToken, c.ExecProvider != nil)
}

func (d *deployment) Prepare(recheck bool) (reset bool) {
	if !d.needsEnsuring(recheck) {
		return false
	}
	first, reset := d.ensuring == nil, d.deployer != nil
	if reset {
		d.disconnect()
		for _, name := range d.publisher.current().Names() {
			d.publisher.Health(name, runner.Health{State: api.Stopped})
		}
	}
	endStage := d.publisher.Stage(api.StageCluster)
	d.ensuring = startTask(d.life, func(ctx context.Context) error {
		err := d.ensure(ctx, first)
		endStage()
		if err == nil {
			return nil
		}
		problem := problemOf(api.StageCluster, err)
		if first && ctx.Err() == nil {
			d.publisher.fail(problem)
			d.stop(problem)
		}
		return problem
	})
	return reset
}

func (d *deployment) needsEnsuring(recheck bool) bool {
	switch {
	case d.ensuring == nil:
		return true
	case d.deployer != nil:
		return recheck && (d.deployer.Ping(d.life) != nil || readAccess(d.root) != d.access)
	}
	select {
	case <-d.ensuring.done:
		return d.ensuring.err != nil
	default:
		return false
	}
}

// ensure brings the cluster up. It also restores a state folder that was deleted under the loop, as by `git clean`.
func (d *deployment) ensure(ctx context.Context, first bool) error {
	if !first {
		if err := disk.MakeIgnored(d.root.StateDir()); err != nil {
			return err
		}
		d.scenarios.announce()
	}
	err := d.options.Cluster.Ensure(ctx)
	d.access = readAccess(d.root)
	return err
}

// awaitCluster returns once the latest attempt to bring the cluster up has ended.
func (d *deployment) awaitCluster(ctx context.Context) error {
	select {
	case <-d.ensuring.done:
		return d.ensuring.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *deployment) disconnect() {
	if d.deployer != nil {
		d.deployer.Close()
		d.deployer = nil
	}
}

func (d *deployment) Converge(ctx context.Context, r *release.Release, options deploy.ConvergeOptions) (convergence, error) {
	if err := d.awaitCluster(ctx); err != nil {
		return convergence{}, err
	}
	if d.deployer == nil {
		d.options.Project = d.builder.Project()
		deployer, err := deploy.New(d.options)
		if err != nil {
			return convergence{}, err
		}
		d.deployer = deployer
	}
	if r == nil {
		if d.deployer.Operators.Adopt(ctx, d.settings()) {
			return convergence{}, errors.New("the operator's pod does not answer yet")
		}
		return convergence{}, nil
	}
	if err := d.builder.Restore(); err != nil {
		return convergence{}, err
	}
	started, err := d.deployer.Converge(ctx, r, options)
	if started {
		d.scenarios.operatorStarted(r, d.deployer.Images(), d.deployer.CertManager())
	}
	return convergence{started: started, unfinished: d.deployer.Unfinished()}, err
}

func (d *deployment) CheckLosses(ctx context.Context, r *release.Release) error {
	if d.deployer == nil {
		return nil
	}
	return d.deployer.CheckLosses(ctx, r)
}

func (d *deployment) Check(ctx context.Context) *trigger {
	switch {
	case CheckoutGone(d.root.Path):
		return &trigger{cause: "the project's folder was missing", repair: true, build: true}
	case d.deployer == nil:
		return nil
	case readAccess(d.root) != d.access:
		return &trigger{cause: "the files in .devloop were damaged", repair: true, build: true}
	case d.deployer.Ping(ctx) != nil:
		return &trigger{cause: "the cluster stopped answering", repair: true}
	case d.deployer.FindNewKinds(ctx):
		return &trigger{cause: "a kind that the manifests use has appeared"}
	}
	return nil
}

func (d *deployment) Say(text string) {
	if d.deployer != nil {
		d.deployer.Operators.Say(text)
	}
}

func (d *deployment) hasPod() bool { return d.options.Cluster.Info().TakesImages() }

func (d *deployment) LoadImages(ctx context.Context, s state) error {
	if d.deployer == nil || !d.hasPod() {
		return nil
	}
	if s.runsWorkingVersion() && d.builder.NodePlatform() == release.HostPlatform {
		// The end of the loop does this again, and reports a failure.
		_ = d.stageInPods(ctx, s.wanted)
	}
	return d.deployer.Operators.LoadSwappedImages(ctx)
}

func (d *deployment) Prebuild(ctx context.Context, w wanted) error {
	if d.deployer == nil || !d.hasPod() {
		return nil
	}
	d.deployer.Operators.StageBases(ctx)
	if d.builder.NodePlatform() == release.HostPlatform {
		return nil
	}
	err := d.stageInPods(ctx, w)
	for _, o := range w.release.Operators {
		if err == nil && o.Settings.Mode == config.ModePod {
			_, err = d.builder.Compile(ctx, o.Settings.Main, release.HostPlatform)
		}
	}
	return err
}

// stageInPods gives the pod of each operator on the host the code that runs there, so that the pod can take over.
func (d *deployment) stageInPods(ctx context.Context, w wanted) (failures error) {
	node := d.builder.NodePlatform()
	for _, o := range w.release.Operators {
		if o.Settings.InPod() {
			continue
		}
		program, err := o.Program, error(nil)
		// Another variant will do where the source on disk gives no other.
		if program.Binary.Platform != node || program.Binary.Variant != (config.Variant{}) && w.releaseErr == nil {
			program, err = d.builder.Compile(ctx, o.Settings.Main, node)
		}
		if err == nil {
			program.Binary, err = d.builder.Packager().Stock(ctx, program.Binary)
		}
		if err == nil {
			err = d.deployer.Operators.StageInPod(ctx, o.Settings.Name, program)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// handOver leaves the cluster in a state that needs no loop, with the working version in the pod.
func (d *deployment) handOver(ctx context.Context, s state) {
	working := s.wanted.release
	if d.deployer == nil || working == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	if s.observed.otherVersion || s.observed.otherProfile {
		d.publisher.Step("stopping", "bringing the working version back")
		if _, err := d.deployer.Converge(ctx, working, deploy.ConvergeOptions{Interrupt: working.Names()}); err != nil {
			d.publisher.Notice("the next `devloop up` brings the working version back: " + err.Error())
		}
	}
	if !d.hasPod() {
		// An error means that the cluster does not answer, and then it calls no webhook either.
		_ = d.deployer.Operators.Leave(ctx)
		return
	}
	d.publisher.Step("stopping", "leaving the pod with the latest build")
	if err := errors.Join(d.stageInPods(ctx, s.wanted), d.deployer.Operators.Leave(ctx)); err != nil {
		d.publisher.Notice("the pod may lack the latest build, and will then wait for the next `devloop up`: " + err.Error())
	}
}
