package deploy

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// supervisorSecret, beside the operator's Deployment, holds the supervisor's token and the build
// that it should run.
func (d *Deployer) supervisorSecret() string { return d.applier.ownName("devloop-supervisor") }

// want is what a pod does when it starts.
type want struct {
	// build is the only binary that it may run; empty allows none.
	build string
	// away is set while the operator runs on the host.
	away bool
}

// runInPod makes the pod run the plan's build, and points the monitor at it.
func (d *Deployer) runInPod(ctx context.Context, p *plan, effort Effort) error {
	binary, swapping := p.Operator.Binary, p.Settings.Reload == config.ReloadSwap
	var image string
	var err error
	if swapping {
		image, err = d.stableImage(ctx, p.Operator)
	} else {
		image, err = d.shipper.ship(ctx, parcel{Program: p.Operator, supervised: true})
	}
	if err != nil {
		return err
	}
	fresh, err := d.ensurePod(ctx, p, image, swapping, want{build: binary.Sum}, effort)
	if err != nil {
		return err
	}
	if !swapping {
		d.shipper.pruneLater()
	}
	status, err := d.link.Status(ctx)
	if err != nil {
		return err
	}
	// One that is in trouble gets a new start, since what it lacked may just have been applied.
	troubled := d.monitor != nil && d.monitor.troubled()
	if status.Build != binary.Sum || troubled || effort.Restart || status.State != wire.Running && (!fresh || status.State != wire.Exited) {
		end := d.Report.Stage("swap")
		if err = d.deliver(ctx, binary); err == nil {
			d.stopHost()
			err = d.swap(ctx, binary.Sum)
		}
		end()
	} else {
		d.stopHost()
		err = d.record(ctx, want{build: binary.Sum})
	}
	if err != nil {
		return err
	}
	return d.watch(ctx, d.link.Client, d.checksFor(p, d.link.Client, nil), "")
}

// stableImage returns the operator's stable tag, loading an image for it only if there is none.
func (d *Deployer) stableImage(ctx context.Context, operator Program) (string, error) {
	tag := d.shipper.stableTag(operator)
	has, err := d.shipper.has(ctx, tag)
	if err == nil && !has {
		_, err = d.shipper.ship(ctx, parcel{Program: operator, supervised: true, stable: true})
	}
	return tag, err
}

// deliver makes sure that the pod has a binary. By either route, the supervisor checks its sum.
func (d *Deployer) deliver(ctx context.Context, binary build.Binary) error {
	if d.link.Has(ctx, binary.Sum) {
		return nil
	}
	if local, ok := d.Cluster.(cluster.Placer); ok {
		// The name is new each time, since a copy that was cancelled may still be writing.
		file := cluster.PodFile{Node: d.link.node, PodUID: d.link.uid, Volume: wire.PodVolume, Name: rand.Text()}
		// It fails for a kubelet that has been given another folder.
		if local.Place(ctx, binary.Path, file) == nil && d.link.Adopt(ctx, file.Name, binary.Sum) == nil {
			return nil
		}
	}
	return d.link.Upload(ctx, binary.Path, binary.Sum)
}

// swap replaces the pod's operator by a build that the pod has.
func (d *Deployer) swap(ctx context.Context, build string) error {
	// Not cancelled half-way, which would leave no operator running.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	if err := d.record(ctx, want{build: build}); err != nil {
		return err
	}
	spec := wire.Spec{Build: build}
	if err := d.link.Stop(ctx, spec); err != nil {
		return err
	}
	d.releaseLeases(ctx, "")
	_, err := d.link.Start(ctx, spec)
	return err
}

// ensurePod applies the Deployment and links to a pod made from it. A new pod is given w. It
// reports whether the link is new.
func (d *Deployer) ensurePod(ctx context.Context, p *plan, image string, swapping bool, w want, effort Effort) (fresh bool, err error) {
	deployment := p.operator.Supervised(manifest.Supervision{
		Image: image, Entrypoint: p.Operator.Recipe.Entrypoint(), Secret: d.supervisorSecret(), Swap: swapping,
		Tap: p.tap.on() && p.operator.CanTap(), Labels: operatorLabels(d.Project.ID),
	})
	d.suitNodes(&deployment.Spec.Template.Spec, image, swapping)
	template := digest([]string{digest(deployment.Spec.Template), digest(deployment.Spec.Selector), deployment.Namespace, deployment.Name, p.configuration(), digest(p.tap.spec)})
	metav1.SetMetaDataAnnotation(&deployment.Spec.Template.ObjectMeta, annotationTemplate, template)
	deployment.Labels = labels.Merge(deployment.Labels, operatorLabels(d.Project.ID))
	object := manifest.FromTyped(deployment, p.operator.Source)

	fresh = d.relink(ctx)
	if d.link != nil && d.link.template == template {
		if err := d.applier.prune(ctx, p.refs(), obstructs); err != nil {
			return false, err
		}
		return fresh, d.applier.apply(ctx, object)
	}

	if d.debugging(effort) {
		return false, ErrDebugging
	}
	// The operator that runs is stopped only for a Deployment that will be accepted.
	if err := d.applier.check(ctx, object); err != nil {
		return false, err
	}
	defer d.Report.Stage("pod")()
	if c := p.operator.Container(); swapping && (c.LivenessProbe != nil || c.ReadinessProbe != nil || c.Resources.Limits != nil) {
		d.Report.NoticeOnce("the operator's container runs without its probes and resource limits; `--reload image` keeps them")
	}
	if err := d.record(ctx, w); err != nil {
		return false, err
	}
	d.stopHost()
	d.unwatch()
	d.Report.Health(Health{State: Starting})
	if d.link != nil {
		if d.link.Stop(ctx, wire.Spec{}) == nil {
			d.releaseLeases(ctx, "")
		}
		d.detach()
	}
	if err := d.applier.prune(ctx, p.refs(), obstructs); err != nil {
		return false, err
	}
	if err := d.applier.apply(ctx, object); err != nil {
		return false, err
	}
	if d.link, err = d.awaitPod(ctx, deployment, p.operator.Container().Name); err != nil {
		return false, err
	}
	d.releaseLeases(ctx, d.link.name)
	return true, nil
}

// suitNodes lets the pod get its image, on a node that can run it. A stable tag that is pulled late
// or early does no harm, since the supervisor runs only the build that is recorded.
func (d *Deployer) suitNodes(pod *corev1.PodSpec, image string, stable bool) {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			if containers[i].Image == image {
				containers[i].ImagePullPolicy = d.shipper.store.PullPolicy(stable)
			}
		}
	}
	if info := d.Cluster.Info(); info.Shared() {
		pod.NodeSelector = labels.Merge(pod.NodeSelector, labels.Set{corev1.LabelOSStable: "linux", corev1.LabelArchStable: info.Arch})
	}
}

func operatorLabels(checkout string) labels.Set {
	return labels.Set{kube.LabelCheckout: checkout, kube.LabelRole: kube.RoleOperator}
}

// record tells every pod that starts from now on what to run.
func (d *Deployer) record(ctx context.Context, w want) error {
	namespace := d.plan.operator.Deployment.Namespace
	d.recorded = w
	if d.token == "" {
		if d.token = d.readToken(ctx, namespace); d.token == "" {
			d.token = rand.Text()
		}
	}
	return d.applier.apply(ctx, manifest.FromTyped(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: d.supervisorSecret(), Labels: map[string]string{kube.LabelRole: kube.RoleRecord}},
		Data: map[string][]byte{wire.EnvToken: []byte(d.token), wire.EnvWant: []byte(w.build), wire.EnvAway: fmt.Append(nil, w.away),
			wire.EnvTap: d.plan.tap.encoded(), manifest.TrustKey: append([]byte{}, d.plan.tap.trust...)},
	}, "devloop"))
}

func (d *Deployer) readToken(ctx context.Context, namespace string) string {
	secret, err := d.kube.CoreV1().Secrets(namespace).Get(ctx, d.supervisorSecret(), metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return string(secret.Data[wire.EnvToken])
}
