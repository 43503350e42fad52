package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// annotationTemplate holds a digest of the pod template and the configuration that a pod was made from.
const annotationTemplate = kube.LabelPrefix + "template"

// runInPod makes the pod run the spec's build, and watches it.
func (r *Runner) runInPod(ctx context.Context, restart RestartPolicy) error {
	binary, swapping := r.spec.Binary, r.spec.Settings.Swaps()
	delve, err := r.delve.prepare(ctx, r.spec)
	if err != nil {
		return err
	}
	order := startupOrder{build: binary.Sum, debugged: delve.Sum != ""}
	var image string
	if swapping {
		image, err = r.Images.StableImage(ctx, r.spec.Program)
	} else {
		image, err = r.Images.Load(ctx, nodeimage.Request{Program: r.spec.Program, Supervised: true})
	}
	if err != nil {
		return err
	}
	fresh, err := r.ensurePod(ctx, image, swapping, order, restart)
	if err != nil {
		return err
	}
	status, err := r.pods.link.Status(ctx)
	if err != nil {
		return err
	}
	// A new pod whose operator has exited is left to report that crash.
	started := status.State == wire.Running || fresh && status.State == wire.Exited
	// An earlier loop's Delve has the breakpoints of editors that are gone.
	started = started && (r.inPod != nil || !order.debugged)
	// Restart an operator that has a problem, since what it lacked may just have been applied.
	if status.Build != binary.Sum || status.Delve != delve || !started || restart.Always || r.watcher.hasProblem() {
		if r.watcher.blocksRestart(restart) {
			return ErrDebugging
		}
		end := r.Report.Stage("swap")
		err = cmp.Or(r.delve.deliver(ctx, r.pods.link, delve), r.pods.deliverBase(ctx, binary))
		if err == nil {
			r.watcher.shutDownGracefully(ctx, r.spec, restart)
			r.host.stop()
			err = r.swap(ctx, r.spec.Program, delve)
		}
		end()
	} else {
		r.host.stop()
		err = r.secret.write(ctx, r.spec, order)
	}
	if err != nil {
		return err
	}
	r.inPod, r.delivered = r.spec, r.secret.order
	r.watcher.debug(r.spec, r.pods.link.DialDelve)
	return r.watcher.watchPod(ctx, r.pods.link, r.checksFor(r.pods.link.Client), r.spec.Settings.NoTap)
}

// relink keeps the link if it works and its pod is not being deleted. Otherwise it links to another live pod, if
// there is one, and sets fresh. sole is set if the link was kept, and the operator has no other pod.
func (r *Runner) relink(ctx context.Context) (fresh, sole bool) {
	pods, err := r.pods.list(ctx)
	if r.pods.link != nil {
		linked := func(pod corev1.Pod) bool { return pod.UID == r.pods.link.pod.UID && isLive(&pod) }
		if err != nil || slices.ContainsFunc(pods, linked) {
			// A cancelled request says nothing about the link.
			if _, err := r.pods.link.Status(ctx); err == nil || ctx.Err() != nil {
				return false, len(pods) == 1
			}
		}
		r.watcher.collectFindings(ctx)
		r.host.stop()
		r.watcher.unwatch()
		r.pods.detach()
		r.Report.Health(Health{State: api.Stopped})
	}
	for _, pod := range livePods(pods) {
		if l, err := r.pods.connect(ctx, &pod, r.secret.readToken(ctx, pod.Namespace)); err == nil {
			r.pods.attach(l)
			break
		}
	}
	return true, false
}

// ensurePod applies the Deployment, and links to a pod that was made from it. A new pod gets order as its startup
// order. fresh reports whether the link is new.
func (r *Runner) ensurePod(ctx context.Context, image string, swapping bool, order startupOrder, restart RestartPolicy) (fresh bool, err error) {
	fresh, sole := r.relink(ctx)
	deployment, err := r.chooseDeployment(ctx, image, swapping)
	if err != nil {
		return false, err
	}
	object := manifest.FromTyped(deployment, r.spec.Workload.Source)
	if r.pods.isLinkedTo(deployment) {
		if err := r.PruneBlocking(ctx); err != nil {
			return false, err
		}
		if sole && r.Applier.IsCurrent(object) {
			return false, ctx.Err()
		}
		if err := r.Applier.Apply(ctx, object); err != nil {
			return false, err
		}
		if kept, err := r.pods.awaitOnlyPod(ctx, deployment); kept || err != nil {
			return fresh, err
		}
	}

	if r.watcher.blocksRestart(restart) {
		return false, ErrDebugging
	}
	// Stop the running operator only if the API server will accept the new Deployment.
	if err := r.Applier.DryRun(ctx, object); err != nil {
		return false, err
	}
	defer r.Report.Stage("pod")()
	written := r.spec.Workload.Container()
	supervised := r.spec.Workload
	supervised.Deployment = deployment
	probed := written.LivenessProbe != nil || written.ReadinessProbe != nil
	if keepsCPU := !supervised.Container().Resources.Limits.Cpu().IsZero(); swapping && keepsCPU {
		r.Report.NoticeOnce("the operator's container runs without the kubelet's probes, and keeps its limits because its namespace " +
			"has a ResourceQuota or a LimitRange; a low CPU limit slows each reload")
	} else if r.spec.Settings.Variant.Race && r.spec.Settings.InPod() {
		r.Report.NoticeOnce("the race detector takes several times the memory and the time, so the operator's container runs " +
			"without the kubelet's probes and its limits")
	} else if swapping && !r.spec.Settings.DebugInPod && (probed || !written.Resources.Limits.Cpu().IsZero()) {
		r.Report.NoticeOnce("the operator's container runs without the kubelet's probes and its CPU limit; `--reload image` keeps them")
	}
	if err := r.secret.write(ctx, r.spec, order); err != nil {
		return false, err
	}
	r.watcher.shutDownGracefully(ctx, r.spec, restart)
	r.host.stop()
	r.watcher.unwatch()
	r.Report.Health(Health{State: api.Starting})
	if r.pods.link != nil {
		if r.pods.link.Stop(ctx, wire.Stop{}) == nil {
			r.leases.release(ctx, "")
		}
		r.pods.detach()
	}
	if err := r.PruneBlocking(ctx); err != nil {
		return false, err
	}
	r.pods.mounted = r.pods.mountedVersions(ctx, r.spec.Workload)
	if err := r.Applier.Apply(ctx, object); err != nil {
		return false, err
	}
	for kept := false; !kept; {
		r.pods.detach()
		l, err := r.pods.awaitPod(ctx, deployment, r.spec.Workload.Container().Name)
		if err != nil {
			return false, err
		}
		r.pods.attach(l)
		kept, err = r.pods.awaitOnlyPod(ctx, deployment)
		if err != nil {
			return false, err
		}
	}
	r.leases.release(ctx, r.pods.link.pod.Name)
	return true, nil
}

// supervisedDeployment returns the operator's Deployment as devloop applies it.
func (r *Runner) supervisedDeployment(image string, swapping, keepLimits bool) *appsv1.Deployment {
	supervision := manifest.Supervision{
		Image: image, Entrypoint: r.spec.Recipe.Entrypoint(), Secret: r.secret.name, Swap: swapping, KeepLimits: keepLimits,
		Tap: r.spec.Tap.enabled() && r.spec.Workload.CanTap(), Labels: operatorLabels(r.Checkout, r.Name),
		Debug: r.spec.Settings.DebugInPod || r.spec.Settings.Variant.Race, Writable: r.spec.Settings.Variant.Cover,
	}
	if r.spec.Settings.DebugInPod && keepLimits {
		supervision.Resources = r.delve.resources
	}
	deployment := r.spec.Workload.Supervised(supervision)
	r.adaptToNodes(&deployment.Spec.Template.Spec, image, swapping)
	template := apply.Digest([]string{apply.Digest(deployment.Spec.Template), apply.Digest(deployment.Spec.Selector),
		deployment.Namespace, deployment.Name, r.spec.Configuration, apply.Digest(r.spec.Tap.Spec)})
	if supervision.Resources != nil {
		// The resources as written count too, since supervision.Resources hides a change to them.
		template = apply.Digest([]string{template, apply.Digest(r.spec.Workload.Container().Resources)})
	}
	metav1.SetMetaDataAnnotation(&deployment.Spec.Template.ObjectMeta, annotationTemplate, template)
	deployment.Labels = labels.Merge(deployment.Labels, operatorLabels(r.Checkout, r.Name))
	return deployment
}

// adaptToNodes sets the pull policy of the built image and, on a shared cluster, selects nodes of its platform. A
// node may hold a stable tag of another build: that is harmless, since the supervisor runs only the build in its
// startup order.
func (o *Options) adaptToNodes(pod *corev1.PodSpec, image string, stable bool) {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			if containers[i].Image == image {
				containers[i].ImagePullPolicy = o.Cluster.Images().PullPolicy(stable)
			}
		}
	}
	if info := o.Cluster.Info(); info.Shared() {
		pod.NodeSelector = labels.Merge(pod.NodeSelector, labels.Set{corev1.LabelOSStable: "linux", corev1.LabelArchStable: info.Arch})
	}
}

// ensureRelayPod makes sure that there is a pod to relay through, and that the pod will not start an older build.
// Without a pod, it only prunes the objects that would block the operator.
func (r *Runner) ensureRelayPod(ctx context.Context, restart RestartPolicy) error {
	if r.Images == nil {
		return r.PruneBlocking(ctx)
	}
	// A relay needs only the supervisor, so use the supervisor as the image's program too. Building the operator for
	// another platform could take minutes.
	node := build.Platform{OS: "linux", Arch: r.Cluster.Info().Arch}
	executable, err := supervisor.Compile(ctx, r.CacheDir, r.Env, node.OS, node.Arch)
	if err != nil {
		return err
	}
	standIn := r.spec.Program
	standIn.Binary = build.Binary{Path: executable, Sum: filepath.Base(executable), Platform: node}
	image, err := r.Images.StableImage(ctx, standIn)
	if err != nil {
		return err
	}
	if _, err := r.ensurePod(ctx, image, true, startupOrder{onHost: true}, restart); err != nil {
		return err
	}
	if r.host.build != r.spec.Binary.Sum {
		r.host.build, r.host.stagedBuild = r.spec.Binary.Sum, ""
	}
	return r.setStagedBuild(ctx, r.host.stagedBuild)
}

// StageInPod gives the relay pod a stock Linux build of the code that runs on the host, so that the pod can take over
// when the loop ends. Without that build, the pod would run nothing.
func (r *Runner) StageInPod(ctx context.Context, operator release.Program) error {
	if !r.secret.order.onHost || r.pods.link == nil {
		return nil
	}
	if r.host.stagedBuild != operator.Binary.Sum {
		if err := r.pods.deliver(ctx, operator.Binary); err != nil {
			return err
		}
		if err := r.setStagedBuild(ctx, operator.Binary.Sum); err != nil {
			return err
		}
	}
	return r.Images.Refresh(ctx, operator)
}

func (r *Runner) setStagedBuild(ctx context.Context, build string) error {
	if err := r.secret.write(ctx, r.spec, startupOrder{build: build, onHost: true}); err != nil {
		return err
	}
	if err := r.pods.link.Stop(ctx, wire.Stop{Next: wire.Spec{Build: build}}); err != nil {
		return err
	}
	r.host.stagedBuild = build
	return nil
}

// startupOrder tells the supervisor of a starting pod what to do.
type startupOrder struct {
	// build is the sum of the only binary that the pod may run. If it is empty, the pod runs none.
	build string
	// onHost is set while the operator runs on this machine.
	onHost bool
	// debugged is set while it runs under Delve in its pod. A new pod then waits for the loop, which has Delve.
	debugged bool
}

// supervisorSecret is the Secret from which the supervisor in a pod reads its token and its startup order.
type supervisorSecret struct {
	*Options
	name, token string
	// order is the last one that was passed to write.
	order startupOrder
}

// write stores the order for every pod that starts from now on.
func (s *supervisorSecret) write(ctx context.Context, spec *Spec, order startupOrder) error {
	namespace := spec.Workload.Deployment.Namespace
	s.order = order
	if s.token == "" {
		s.token = cmp.Or(s.readToken(ctx, namespace), rand.Text())
	}
	return s.Applier.Apply(ctx, manifest.FromTyped(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: s.name, Labels: map[string]string{kube.LabelRole: kube.RoleRecord}},
		Data: map[string][]byte{wire.EnvToken: []byte(s.token), wire.EnvWant: []byte(order.build), wire.EnvAway: fmt.Append(nil, order.onHost || order.debugged),
			wire.EnvTap: spec.Tap.encoded(), manifest.TrustKey: append([]byte{}, spec.Tap.Trust...)},
	}, "devloop"))
}

func (s *supervisorSecret) readToken(ctx context.Context, namespace string) string {
	// After an error the Secret is empty, and so is the token.
	secret, _ := s.Kube.CoreV1().Secrets(namespace).Get(ctx, s.name, metav1.GetOptions{})
	return string(secret.Data[wire.EnvToken])
}
