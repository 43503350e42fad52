package deploy

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// webhookPatience is how long a dependency's webhooks may take to answer once its pods are ready.
const webhookPatience = time.Minute

// installDependencies applies each source that is new or has changed, and waits for its workloads
// before the next.
func (d *Deployer) installDependencies(ctx context.Context, r *Release, effort Effort) error {
	// Nothing of them is pruned, even if the manifests once held it. Which have a namespace is not known yet.
	d.theirs = nil
	for _, source := range r.Dependencies {
		for _, object := range source.Objects {
			for _, namespace := range []string{cmp.Or(object.GetNamespace(), corev1.NamespaceDefault), ""} {
				d.theirs = append(d.theirs, ref{Group: object.GroupVersionKind().Group, Kind: object.GetKind(), Namespace: namespace, Name: object.GetName()})
			}
		}
	}
	if err := d.applier.disown(ctx, d.theirs); err != nil {
		return err
	}
	for _, source := range r.Dependencies {
		if err := d.once(ctx, "dependency-"+digest(source.Name), source.Inputs, func() error { return d.install(ctx, source.Objects, effort) }); err != nil {
			return err
		}
	}
	return nil
}

func (d *Deployer) install(ctx context.Context, objects []manifest.Object, effort Effort) error {
	defer d.Report.Stage("dependencies")()
	d.forgetKinds()
	defer d.forgetKinds()
	objects = copyObjects(objects)
	if !d.Cluster.Info().RunsPods() {
		// They would refuse writes for ever.
		objects = slices.DeleteFunc(objects, func(o manifest.Object) bool {
			return isWebhookConfiguration(o) || o.GetKind() == "APIService"
		})
	}
	objects, err := d.placeInNamespaces(objects, customKinds(objects))
	if err != nil {
		return err
	}
	objects = append(d.missingNamespaces(objects, ""), objects...)
	for _, object := range objects {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{kube.LabelRole: kube.RoleDependency}))
	}
	objects, before, after := splitHooks(forInstall(objects))
	if err := d.applier.checkAll(ctx, objects); err != nil {
		return err
	}
	if !effort.Confirm {
		if err := d.refuseLosses(ctx, objects); err != nil {
			return err
		}
	}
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
