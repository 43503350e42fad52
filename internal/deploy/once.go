package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// webhookPatience is how long a dependency's webhooks may take to answer once its pods are ready.
const webhookPatience = time.Minute

// once does a job unless the cluster records that it was done with this content. The record is a
// ConfigMap, so that it lasts as long as what the job did.
func (d *Deployer) once(ctx context.Context, job, content string, do func() error) error {
	name := "devloop-done-" + d.Project.ID
	if d.done == nil {
		stored, err := d.kube.CoreV1().ConfigMaps(inventoryNamespace).Get(ctx, name, metav1.GetOptions{})
		if ignoreNotFound(err) != nil {
			return err
		}
		d.done = labels.Merge(stored.Data, nil)
	}
	if d.done[job] == content {
		return nil
	}
	if err := do(); err != nil {
		return err
	}
	d.done[job] = content
	// Not cancelled, or the next loop would do the job again.
	return d.applier.apply(context.WithoutCancel(ctx), asObject(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: inventoryNamespace, Name: name, Labels: map[string]string{labelRole: roleRecord}},
		Data:       d.done,
	}, "devloop"))
}

// runsPods is whether workloads can ever become ready.
func (d *Deployer) runsPods() bool { return d.Cluster.Info().Provider != config.ProviderEmbedded }

// installDependencies applies each source that is new or has changed, and waits for its workloads
// before the next. Nothing of them is ever pruned.
func (d *Deployer) installDependencies(ctx context.Context, sources []Dependency) error {
	for i, source := range sources {
		if err := d.once(ctx, fmt.Sprint("dependency-", i), source.Inputs, func() error { return d.install(ctx, source.Objects) }); err != nil {
			return err
		}
	}
	return nil
}

func (d *Deployer) install(ctx context.Context, objects []manifest.Object) error {
	defer d.Report.Stage("dependencies")()
	d.forgetKinds()
	defer d.forgetKinds()
	objects = copyObjects(objects)
	if !d.runsPods() {
		// They would refuse writes for ever.
		objects = slices.DeleteFunc(objects, func(o manifest.Object) bool {
			return isWebhookConfiguration(o) || o.GetKind() == "APIService"
		})
	}
	objects, err := d.placeInNamespaces(objects, customKinds(objects))
	if err != nil {
		return err
	}
	objects = append(missingNamespaces(objects, ""), objects...)
	for _, object := range objects {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{labelRole: roleDependency}))
	}
	objects, before, after := splitHooks(forInstall(objects))
	apply := func(objects []manifest.Object) error {
		return patiently(ctx, webhookPatience, func() error { return d.applier.applyAll(ctx, objects, nil) })
	}
	if err := apply(foundations(objects)); err != nil {
		return err
	}
	if err := d.runHooks(ctx, before); err != nil {
		return err
	}
	if err := apply(objects); err != nil {
		return err
	}
	if err := d.runHooks(ctx, after); err != nil {
		return err
	}
	for _, object := range objects {
		if err := d.awaitWorkload(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// patiently tries again for as long as a webhook does not answer.
func patiently(ctx context.Context, patience time.Duration, do func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 5*pollInterval, patience, true, func(context.Context) (bool, error) {
		err = do()
		return !unanswered(err), nil
	})
	return err
}

// foundations picks what even a hook needs before it can run.
func foundations(objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return !is(o, kindNamespace) && !is(o, kindCRD) })
}

// forInstall leaves out the hooks that are for upgrades alone.
func forInstall(objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return o.Hook != nil && o.Hook.UpgradeOnly })
}

func splitHooks(objects []manifest.Object) (plain, before, after []manifest.Object) {
	for _, object := range objects {
		switch {
		case object.Hook == nil:
			plain = append(plain, object)
		case object.Hook.After:
			after = append(after, object)
		default:
			before = append(before, object)
		}
	}
	return plain, before, after
}

// runHooksOnce runs the operator's hooks of one moment when they are new to the cluster, and again,
// but for those of the install alone, when one has changed.
func (d *Deployer) runHooksOnce(ctx context.Context, moment string, hooks []manifest.Object) error {
	if len(hooks) == 0 {
		return nil
	}
	upgrade := slices.DeleteFunc(slices.Clone(hooks), func(o manifest.Object) bool { return o.Hook.InstallOnly })
	return d.once(ctx, "hooks-"+moment, digest(upgrade), func() error {
		if _, installed := d.done["hooks-"+moment]; installed {
			hooks = upgrade
		} else {
			hooks = forInstall(hooks)
		}
		defer d.Report.Stage("hooks")()
		return d.runHooks(ctx, hooks)
	})
}

// runHooks runs a chart's hooks as Helm does: by weight, each Job or Pod afresh and to its end.
func (d *Deployer) runHooks(ctx context.Context, hooks []manifest.Object) error {
	runs := func(o manifest.Object) bool { return o.GetKind() == "Job" || o.GetKind() == "Pod" }
	last := func(o manifest.Object) int {
		if runs(o) {
			return 5
		}
		return rank(o)
	}
	hooks = slices.Clone(hooks)
	slices.SortStableFunc(hooks, func(x, y manifest.Object) int {
		return cmp.Or(cmp.Compare(x.Hook.Weight, y.Hook.Weight), cmp.Compare(last(x), last(y)), cmp.Compare(x.GetName(), y.GetName()))
	})
	for _, hook := range hooks {
		if runs(hook) && !d.runsPods() {
			d.Report.Notice(fmt.Sprintf("skipping the hook %s, since this cluster runs no pods", refOf(hook.Unstructured)))
			continue
		} else if runs(hook) {
			if err := d.removeHook(ctx, hook); err != nil {
				return err
			}
		}
		if err := d.applier.applyAll(ctx, []manifest.Object{hook}, nil); err != nil {
			return err
		}
		if runs(hook) {
			if err := d.awaitWorkload(ctx, hook); err != nil {
				return err
			}
		}
	}
	for _, hook := range slices.Backward(hooks) {
		if hook.Hook.Fleeting && !slices.Contains(neverPruned, hook.GroupVersionKind().GroupKind()) {
			if err := d.removeHook(ctx, hook); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeHook deletes what an earlier run of a hook left.
func (d *Deployer) removeHook(ctx context.Context, hook manifest.Object) error {
	d.applier.applied.Delete(refOf(hook.Unstructured))
	resource, err := d.kube.Resource(hook.GroupVersionKind(), hook.GetNamespace())
	if err != nil {
		return err
	}
	live, err := resource.Get(ctx, hook.GetName(), metav1.GetOptions{})
	if err != nil || live.GetLabels()[labelCheckout] != d.Project.ID {
		return ignoreNotFound(err)
	}
	return deleteAndWait(ctx, resource, hook.GetName())
}

func copyObjects(objects []manifest.Object) []manifest.Object {
	objects = slices.Clone(objects)
	for i := range objects {
		objects[i].Unstructured = objects[i].DeepCopy()
	}
	return objects
}
