package deploy

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/helm"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// webhookTimeout is how long a dependency's webhooks may take to answer once its pods are ready.
const webhookTimeout = time.Minute

// dependencyRefs lists the possibleRefs of a release's dependencies.
func dependencyRefs(r *release.Release) (refs []apply.Ref) {
	for _, source := range r.Dependencies {
		refs = append(refs, possibleRefs(source.Objects)...)
	}
	return refs
}

// possibleRefs lists each object both with and without a namespace, since the scope of its kind is not known yet.
func possibleRefs(objects []manifest.Object) (refs []apply.Ref) {
	for _, object := range objects {
		namespaced, global := apply.RefOf(object.Unstructured), apply.RefOf(object.Unstructured)
		namespaced.Namespace, global.Namespace = cmp.Or(object.GetNamespace(), corev1.NamespaceDefault), ""
		refs = append(refs, namespaced, global)
	}
	return refs
}

// installDependencies installs each dependency that is new or has changed, and waits for its workloads before it
// starts the next. It prunes only what leaves a chart, as Helm does, and nothing of a dependency that is no longer listed.
// With reinstall, it also installs a chart that has been uninstalled.
func (d *Deployer) installDependencies(ctx context.Context, r *release.Release, reinstall bool) (err error) {
	// The operator's manifests may have held these objects earlier.
	if err := d.inventory.Drop(ctx, dependencyRefs(r)); err != nil {
		return err
	}
	for _, source := range r.Dependencies {
		job := "dependency-"
		if len(source.Charts) > 0 {
			// A chart that is recorded as a "dependency-" was installed without Helm, and has yet to be adopted.
			job = "chart-"
		}
		var uninstalled bool
		if reinstall {
			uninstalled, err = d.releases.AnyUninstalled(ctx, source.Charts)
		}
		if err != nil {
			return err
		}
		install := func() error { return d.installDependency(ctx, r, source) }
		if err := d.installer.Once(ctx, job+apply.Digest(source.Name), source.Inputs, uninstalled, install); err != nil {
			return err
		}
	}
	return nil
}

// installDependency installs one of the dependencies of r.
func (d *Deployer) installDependency(ctx context.Context, r *release.Release, source release.Dependency) error {
	defer d.Report.Stage("dependencies")()
	d.planner.forgetKinds()
	defer d.planner.forgetKinds()
	revisions, objects, err := d.releases.Render(ctx, helm.Sources{Charts: source.Charts, Objects: source.Objects, Dependency: source.Name})
	if err != nil {
		return err
	}
	all := dependencyRefs(r)
	rendered, _ := helm.SplitHooks(objects)
	objects = copyObjects(objects)
	if !d.planner.runsPods {
		// Without pods nothing serves these, so they would refuse writes for ever.
		objects = slices.DeleteFunc(objects, func(o manifest.Object) bool {
			return apply.IsWebhookConfiguration(o) || o.GetKind() == "APIService"
		})
	}
	objects, absent, err := d.planner.placeInNamespaces(objects)
	if err != nil {
		return err
	}
	planned := helm.Plan{Objects: asDependency(objects, all), Absent: absent, Inventory: apply.NewDependencyInventory(d.applier, source.Name)}
	objects, _ = helm.SplitHooks(planned.Objects)
	if err := d.applier.CheckForeign(ctx, objects); err != nil {
		return err
	}
	if err := apply.NewLossCheck(d.applier, d.Transient, apply.RefsOf(objects)).Refuse(ctx, objects, nil); err != nil {
		return err
	}
	// The webhooks of an earlier dependency may need a moment. Other objects may wait for this one's own workloads.
	if err := kube.Retry(ctx, webhookTimeout, apply.LacksWebhook, func() error { return revisions.Begin(ctx, planned) }); err != nil {
		return err
	}
	backlog := apply.Backlog{Objects: objects}
	err = kube.Retry(ctx, webhookTimeout, apply.LacksWebhook, func() error { return d.applier.Drain(ctx, &backlog, 0) })
	if apply.IgnoreWaiting(err) != nil {
		return err
	}
	// The workloads may need the results of the hooks to become ready.
	if _, err := revisions.Finish(ctx, 0); apply.IgnoreWaiting(err) != nil {
		return err
	}
	for _, object := range objects {
		if !d.applier.IsCurrent(object) {
			continue
		} else if err := d.installer.AwaitWorkload(ctx, object); err != nil {
			return err
		}
	}
	// The workloads may have registered further kinds.
	d.planner.forgetKinds()
	placed, absent, err := d.planner.placeInNamespaces(absent)
	if err != nil {
		return err
	}
	d.reportAbsent(absent)
	placed, _ = helm.SplitHooks(asDependency(placed, slices.Concat(all, apply.RefsOf(objects))))
	backlog.Objects = append(backlog.Objects, placed...)
	if err := d.applier.Drain(ctx, &backlog, webhookTimeout); err != nil {
		return err
	}
	if _, err := revisions.Finish(ctx, webhookTimeout); err != nil || len(revisions) == 0 {
		return err
	}
	return pruneChart(ctx, planned.Inventory, r, source, slices.Concat(objects, placed), rendered)
}

// pruneChart deletes what has left the chart of a dependency, unless another source of r has it. applied are the objects
// of the chart's latest revision that the cluster has got, and rendered are all but its hooks.
func pruneChart(ctx context.Context, inventory *apply.Inventory, r *release.Release, source release.Dependency, applied, rendered []manifest.Object) error {
	templated := slices.DeleteFunc(applied, func(o manifest.Object) bool { return o.Release == "" })
	if err := inventory.Add(ctx, apply.RefsOf(templated)); err != nil {
		return err
	}
	wanted := slices.Concat(apply.RefsOf(templated), possibleRefs(rendered), possibleRefs(r.Objects))
	for _, other := range r.Dependencies {
		if other.Name != source.Name {
			wanted = append(wanted, possibleRefs(other.Objects)...)
		}
	}
	return inventory.Prune(ctx, wanted)
}

// asDependency labels the objects that an installation applies, and adds the namespaces that they need and defined lacks.
func asDependency(objects []manifest.Object, defined []apply.Ref) []manifest.Object {
	objects = append(missingNamespaces(objects, defined), objects...)
	for _, object := range objects {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{kube.LabelRole: kube.RoleDependency}))
	}
	return objects
}
