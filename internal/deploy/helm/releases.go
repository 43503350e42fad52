// Package helm hands charts to Helm's own install and upgrade.
//
// Helm runs the hooks and records each revision. devloop's changes reach it through a post-renderer. Where Helm would
// write the release's ordinary objects, it pauses, and its caller applies them like any other manifest. That is because
// Helm's writer deletes what cannot be made again and cannot wait for an operator, and because a Go save or a change of
// mode has to change those objects without Helm.
//
// Helm gets no kubeconfig, no settings and no logger of its own. Nothing here is safe for concurrent use.
package helm

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// Options are what Releases works with.
type Options struct {
	Kube      *kube.Client
	Applier   *apply.Applier
	Installer *apply.Installer
	Report    apply.Progress
	// Checkout is the checkout's ID. Shared is set if other people use the cluster.
	Checkout string
	Shared   bool
}

// Releases manages a checkout's Helm releases in one cluster.
type Releases struct {
	Options
	// latest maps a release's ID to the revision that Render last returned.
	latest map[string]*Revision
	// prunedFor is a digest of the releases that were wanted at the last Prune. It is empty if one may have been added since.
	prunedFor string
}

// New returns Releases that has not looked at the cluster yet. The caller must call Close.
func New(o Options) *Releases { return &Releases{Options: o, latest: map[string]*Revision{}} }

// Sources are charts with the objects around them: the operator's manifests, or one dependency.
type Sources struct {
	Charts []*manifest.Chart
	// Objects include the previews of the charts.
	Objects []manifest.Object
	// Version names the operator's version. A change of it is an upgrade, even if the charts stay the same.
	Version string
	// Dependency is the name of the dependency. It is empty for the operator's manifests.
	Dependency string
}

// Render returns the revision that each chart's release should have, and the objects with those of the revisions in
// place of the previews. It changes no object in the cluster. For a Chart that it has seen deployed, it sends no request.
func (rs *Releases) Render(ctx context.Context, s Sources) (revisions Revisions, objects []manifest.Object, _ error) {
	objects = slices.Clone(s.Objects)
	for _, chart := range s.Charts {
		inputs := apply.Digest([]string{chart.Digest, s.Version, s.Dependency})
		r := rs.latest[chart.ID()]
		// Keep a revision that Helm is working on, and a deployed one until its chart is read from the disk again.
		if r == nil || r.record.Inputs != inputs || r.operation == nil && (!r.deployed || r.chart != chart) {
			rs.forget(chart.ID())
			rs.prunedFor = ""
			var err error
			r, err = rs.render(ctx, chart, inputs, s.Dependency)
			if err != nil {
				return nil, nil, err
			}
		}
		r.chart, rs.latest[chart.ID()] = chart, r
		isPreview := func(o manifest.Object) bool { return o.Release == chart.ID() }
		at := slices.IndexFunc(objects, isPreview)
		if at < 0 {
			at = len(objects)
		}
		revisions, objects = append(revisions, r), slices.Insert(slices.DeleteFunc(objects, isPreview), at, r.objects...)
	}
	return revisions, objects, nil
}

// render returns the deployed revision if the chart still gives the same objects, and otherwise a new one.
func (rs *Releases) render(ctx context.Context, chart *manifest.Chart, inputs, dependency string) (*Revision, error) {
	h, err := rs.readHistory(ctx, chart)
	if err != nil {
		return nil, err
	}
	foreign := rs.Shared && h.last > 0 && h.checkout != rs.Checkout
	if foreign && dependency == "" {
		return nil, &apply.ManifestError{Err: fmt.Errorf("%s: somebody else has installed the Helm release %s; "+
			"set another `release` or `namespace` for the chart in %s, or list it under `dependencies` to use theirs", chart.Path, chart.ID(), config.FileName)}
	}
	previous, err := rs.readRecord(ctx, chart)
	if err != nil {
		return nil, err
	}
	cluster, err := manifest.ReadCluster(rs.Kube)
	if err != nil {
		return nil, err
	}
	r := &Revision{Options: &rs.Options, chart: chart, cluster: cluster, history: h, previous: previous, ofDependency: dependency != ""}
	if h.isDeployed(rs.Checkout, previous.Revision) && previous.Inputs == inputs {
		if again, err := chart.Render(ctx, cluster, h.last, previous.Answers); err == nil && apply.Digest(again.Objects) == previous.Output {
			r.record, r.deployed = previous, true
			r.setContent(again)
			return r, nil
		}
	}
	rendering, err := chart.RenderNew(ctx, cluster, h.next(), previous.Answers)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, &apply.ManifestError{Err: err}
	}
	r.record = record{Inputs: inputs, Revision: h.next(), Output: apply.Digest(rendering.Objects), Answers: rendering.Answers}
	if foreign {
		rs.Report.NoticeOnce(fmt.Sprintf("somebody else has installed the Helm release %s; devloop uses it as it is, and runs none of its hooks", chart.ID()))
		r.objects, r.deployed = slices.DeleteFunc(rendering.Objects, func(o manifest.Object) bool { return o.Hook }), true
		return r, nil
	}
	r.setContent(rendering)
	// An upgrade restores all of its objects, since a hook, the user or the user's Helm may have changed or deleted any.
	rs.Applier.Forget(r.objects)
	if h.last == 0 && previous.Revision == 0 {
		r.adopts, err = rs.installedWithoutHelm(ctx, r.objects, dependency)
	}
	return r, err
}

// installedWithoutHelm reports whether a chart was installed by an earlier devloop, which ran hooks itself and left no release.
func (rs *Releases) installedWithoutHelm(ctx context.Context, objects []manifest.Object, dependency string) (bool, error) {
	job := "hooks-after"
	if dependency != "" {
		job = "dependency-" + apply.Digest(dependency)
	}
	if done, err := rs.Installer.Done(ctx, job); done == "" {
		return false, err
	}
	// The chart may have joined the manifests since then.
	for _, object := range objects {
		mapping, err := rs.Kube.Mapping(object.GroupVersionKind())
		if meta.IsNoMatchError(err) || apply.IsKind(object, apply.KindNamespace) {
			continue
		} else if err != nil {
			return false, err
		}
		namespace := object.GetNamespace()
		if mapping.Scope.Name() == meta.RESTScopeNameRoot {
			namespace = ""
		}
		live, err := rs.Kube.Metadata.Resource(mapping.Resource).Namespace(namespace).Get(ctx, object.GetName(), metav1.GetOptions{})
		if apply.IgnoreNotFound(err) != nil {
			return false, err
		} else if err == nil && apply.IsAppliedBy(live, rs.Checkout) && live.Annotations[manifest.AnnotationReleaseName] == "" {
			return true, nil
		}
	}
	return false, nil
}

// AnyUninstalled reports whether the cluster lacks the release of one of the charts. The next Render then installs it.
func (rs *Releases) AnyUninstalled(ctx context.Context, charts []*manifest.Chart) (found bool, _ error) {
	for _, chart := range charts {
		h, err := rs.readHistory(ctx, chart)
		if err != nil {
			return false, err
		} else if h.next() > 1 {
			continue
		}
		found = true
		if r := rs.latest[chart.ID()]; r != nil && r.deployed {
			rs.forget(chart.ID())
		}
	}
	return found, nil
}

// Prune removes the releases whose charts have left the operator's manifests. It leaves their objects to the inventory.
func (rs *Releases) Prune(ctx context.Context, wanted []*manifest.Chart) error {
	var ids []string
	for _, chart := range wanted {
		ids = append(ids, chart.ID())
	}
	if rs.prunedFor == apply.Digest(ids) {
		return nil
	}
	for id := range rs.latest {
		if !slices.Contains(ids, id) {
			rs.forget(id)
		}
	}
	own := labels.Set{"owner": "helm", kube.LabelCheckout: rs.Checkout, kube.LabelRole: kube.RoleRecord}
	list, err := rs.Kube.Metadata.Resource(secrets).List(ctx, metav1.ListOptions{LabelSelector: own.String()})
	if apierrors.IsForbidden(err) {
		// A project without charts must not need the right to list Secrets.
		list, err = &metav1.PartialObjectMetadataList{}, nil
	}
	if err != nil {
		return err
	}
	for _, secret := range list.Items {
		if slices.Contains(ids, secret.Namespace+"/"+secret.Labels["name"]) {
			continue
		} else if err := rs.Kube.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{}); apply.IgnoreNotFound(err) != nil {
			return err
		}
	}
	rs.prunedFor = apply.Digest(ids)
	return nil
}

// MarkFailed records the unfinished revisions as failed, for as long as nothing continues them. They are not given
// up, so that a later attempt does not repeat the hooks that have run.
func (rs *Releases) MarkFailed(cause error) {
	for _, r := range rs.latest {
		if r.operation != nil && r.operation.paused {
			// Ignore the error: this is only for `helm list`, and cause says more.
			_ = r.markFailed(r.record.Revision, cause.Error())
		}
	}
}

// forget drops the latest revision of a release, which fails if it is unfinished.
func (rs *Releases) forget(id string) {
	if r := rs.latest[id]; r != nil && r.operation != nil {
		r.operation.abort()
		r.operation = nil
	}
	delete(rs.latest, id)
}

// Close makes the unfinished revisions fail.
func (rs *Releases) Close() {
	for id := range rs.latest {
		rs.forget(id)
	}
}

// RefuseDuplicates returns an error if two charts would be the same release.
func RefuseDuplicates(charts []*manifest.Chart) error {
	for i, chart := range charts {
		if first := slices.IndexFunc(charts, func(c *manifest.Chart) bool { return c.ID() == chart.ID() }); first < i {
			return &apply.ManifestError{Err: fmt.Errorf("%s: its Helm release %s is also that of %s; set another `release` for one of them in %s",
				chart.Path, chart.ID(), charts[first].Path, config.FileName)}
		}
	}
	return nil
}
