package helm

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	release "helm.sh/helm/v4/pkg/release/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// maxHistory is lower than Helm's default, because an upgrade decodes every stored revision.
const maxHistory = 5

// Revision is one revision of a release: a deployed one, or one that Helm is to install or upgrade to.
type Revision struct {
	*Options
	chart   *manifest.Chart
	cluster manifest.Cluster
	// history is the release's before this revision, and previous the record of the last one that devloop made.
	history      history
	previous     record
	record       record
	objects      []manifest.Object
	otherHooks   []*unstructured.Unstructured
	ofDependency bool
	// adopts is set if the chart has been installed without Helm, so that its hooks have run.
	adopts   bool
	deployed bool
	// operation is set while Helm works on the revision.
	operation *operation
}

// setContent makes a rendering the revision's content, and marks its ordinary objects as Helm does.
func (r *Revision) setContent(rendering manifest.Rendering) {
	r.objects, r.otherHooks = rendering.Objects, rendering.OtherHooks
	for _, object := range r.objects {
		if !object.Hook {
			object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{"app.kubernetes.io/managed-by": "Helm"}))
			apply.Annotate(object.Unstructured, manifest.AnnotationReleaseName, r.chart.Release)
			apply.Annotate(object.Unstructured, manifest.AnnotationReleaseNamespace, r.chart.Namespace)
		}
	}
	r.markDeferred(r.objects)
}

// markDeferred turns the deferred hooks among objects into ordinary objects, in place.
func (r *Revision) markDeferred(objects []manifest.Object) {
	for i, object := range objects {
		if r.isOwnEvent(object) && slices.Contains(r.record.Deferred, apply.RefOf(object.Unstructured)) {
			objects[i].Hook = false
		}
	}
}

// isOwnEvent reports whether an object is a hook of the release that runs in a revision such as this one.
func (r *Revision) isOwnEvent(object manifest.Object) bool {
	events := []release.HookEvent{release.HookPreUpgrade, release.HookPostUpgrade}
	if r.record.Revision == 1 {
		events = []release.HookEvent{release.HookPreInstall, release.HookPostInstall}
	}
	return object.Hook && object.Release == r.chart.ID() && object.RunsOn(events...)
}

// isDue reports whether an object is a hook that this revision has yet to run, or is running.
func (r *Revision) isDue(object manifest.Object) bool {
	return !r.deployed && !r.adopts && r.isOwnEvent(object)
}

// begin starts Helm unless it has been started, and returns once the ordinary objects are to be applied.
func (r *Revision) begin(ctx context.Context, p Plan) error {
	own := slices.DeleteFunc(slices.Clone(p.Objects), func(o manifest.Object) bool { return o.Release != r.chart.ID() })
	ordinary, hooks := SplitHooks(own)
	all, _ := SplitHooks(p.Objects)
	// As in Helm, an upgrade's first hooks still find the CRDs of the chart's templates unchanged.
	prerequisites := slices.DeleteFunc(apply.Prerequisites(all), func(o manifest.Object) bool {
		return r.record.Revision > 1 && o.Release == r.chart.ID() && apply.IsKind(o, apply.KindCRD)
	})
	if err := r.Applier.ApplyAll(ctx, prerequisites); apply.IgnoreWaiting(err) != nil {
		return err
	}
	if r.operation == nil {
		if err := r.updateInventory(ctx, p.Inventory, ordinary, hooks); err != nil {
			return err
		}
		for _, object := range p.Absent {
			if r.isDue(object) {
				r.record.Deferred = append(r.record.Deferred, apply.RefOf(object.Unstructured))
			}
		}
		r.markDeferred(r.objects)
		r.markDeferred(p.Absent)
		// Ignore cancellation, so that Helm's record and devloop's are written together.
		if err := r.start(context.WithoutCancel(ctx), ordinary, hooks); err != nil || r.deployed {
			return err
		}
	} else if len(hooks) == len(r.operation.hooks) {
		// A hook that has yet to run gets the images of the latest build.
		r.operation.hooks = hooks
	}
	_, err := r.advance(ctx, false)
	return err
}

// updateInventory makes the inventory prune what Helm would delete in this revision.
func (r *Revision) updateInventory(ctx context.Context, inventory *apply.Inventory, ordinary, hooks []manifest.Object) error {
	isUpgrade := r.record.Revision > 1
	if isUpgrade && r.history.last != r.previous.Revision {
		if err := inventory.TakeOver(ctx, r.chart.Release, r.deployedObjects()); err != nil {
			return err
		}
	}
	// An upgrade deletes an ordinary object that has become a hook, and only a post-upgrade hook comes back after that.
	// A deferred hook is in the inventory although it never was an ordinary object to Helm.
	staying := slices.DeleteFunc(slices.Clone(hooks), func(hook manifest.Object) bool {
		return isUpgrade && !hook.RunsOn(release.HookPostUpgrade) && !slices.Contains(r.previous.Deferred, apply.RefOf(hook.Unstructured))
	})
	return inventory.Drop(ctx, apply.Without(apply.RefsOf(staying), apply.RefsOf(ordinary)))
}

// start starts Helm's install or upgrade. It also finishes an adoption, which has no hooks to wait for.
func (r *Revision) start(ctx context.Context, ordinary, hooks []manifest.Object) error {
	if err := r.ensureNamespace(ctx); err != nil {
		return err
	} else if err := r.clearHistory(ctx); err != nil {
		return err
	}
	planned, err := r.postRenderer(ordinary, hooks)
	if err != nil {
		return err
	}
	if !r.adopts {
		if err := r.writeRecord(ctx); err != nil {
			return err
		}
	}
	r.operation = newOperation(hooks)
	r.operation.start(r.action(planned))
	if !r.adopts {
		return nil
	} else if _, err := r.advance(ctx, true); err != nil {
		return err
	}
	r.Report.Notice(fmt.Sprintf("the objects of %s now belong to the Helm release %s; its upgrade hooks run at the chart's next change", r.chart.Path, r.chart.ID()))
	return r.writeRecord(ctx)
}

// ensureNamespace creates the namespace for Helm's record, which the plan lacks if the chart has no object in it.
func (r *Revision) ensureNamespace(ctx context.Context) error {
	_, err := r.Kube.CoreV1().Namespaces().Get(ctx, r.chart.Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return r.Applier.Apply(ctx, manifest.FromTyped(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.chart.Namespace}}, "devloop"))
	}
	return err
}

// action returns a function that runs Helm's install or upgrade. It does not use r, which changes meanwhile.
func (r *Revision) action(planned replacement) func() error {
	cfg := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	cfg.Releases, cfg.KubeClient = r.store(), newClient(r.operation, apply.NewHookWriter(r.Installer))
	cfg.Capabilities = r.chart.Capabilities(r.cluster)
	cfg.CustomTemplateFuncs, _ = r.chart.Functions(r.cluster, r.record.Answers)
	// The role exempts Helm's Secrets from the operator's webhooks.
	own := map[string]string{kube.LabelCheckout: r.Checkout, kube.LabelRole: kube.RoleRecord}
	if r.ofDependency {
		own[kube.LabelRole] = kube.RoleDependency
	}
	name := r.chart.Release
	chart, values := r.chart.ForHelm()
	if r.record.Revision == 1 {
		install := action.NewInstall(cfg)
		install.ReleaseName, install.Namespace, install.Labels, install.PostRenderer = name, r.chart.Namespace, own, planned
		install.ServerSideApply, install.SkipCRDs, install.DisableHooks = false, true, r.adopts
		return func() error {
			_, err := install.Run(chart, values)
			return err
		}
	}
	upgrade := action.NewUpgrade(cfg)
	upgrade.Namespace, upgrade.Labels, upgrade.PostRenderer = r.chart.Namespace, own, planned
	upgrade.ServerSideApply, upgrade.ResetValues, upgrade.MaxHistory = "false", true, maxHistory
	return func() error {
		_, err := upgrade.Run(name, chart, values)
		return err
	}
}

// replacement is a post-renderer that gives this YAML in place of what Helm has rendered.
type replacement []byte

func (r replacement) Run(*bytes.Buffer) (*bytes.Buffer, error) { return bytes.NewBuffer(r), nil }

// postRenderer returns the post-renderer that gives Helm the planned objects.
func (r *Revision) postRenderer(ordinary, hooks []manifest.Object) (replacement, error) {
	documents, planned := slices.Clone(r.otherHooks), apply.RefsOf(ordinary)
	for _, object := range ordinary {
		documents = append(documents, object.Unstructured)
	}
	for _, object := range r.objects {
		// An operator's workload is not among the planned objects, since its runner applies it.
		if ref := apply.RefOf(object.Unstructured); ref.Group == appsv1.GroupName && !object.Hook && !slices.Contains(planned, ref) {
			documents = append(documents, object.Unstructured)
		}
	}
	for i, hook := range hooks {
		document := hook.DeepCopy()
		apply.Annotate(document, annotationHookIndex, strconv.Itoa(i))
		if hook.GeneratesName() {
			document.SetName("")
		}
		documents = append(documents, document)
	}
	var stream []byte
	for _, document := range documents {
		text, err := yaml.Marshal(document)
		if err != nil {
			return nil, err
		}
		stream = append(append(stream, "---\n"...), text...)
	}
	return stream, nil
}

// advance continues Helm's work, as operation.advance does.
func (r *Revision) advance(ctx context.Context, toEnd bool) (ranHooks bool, _ error) {
	o := r.operation
	if o == nil {
		return false, nil
	}
	ranHooks, err := o.advance(ctx, toEnd, r.Report)
	if !o.ended {
		return ranHooks, err
	}
	r.operation, r.deployed = nil, err == nil
	switch {
	case err == nil || o.hookErr != nil:
		// Helm's own message adds only the name of a file that the post-renderer has made up.
		return ranHooks, o.hookErr
	case apierrors.IsRequestEntityTooLargeError(err) || strings.Contains(err.Error(), "Too long"):
		return ranHooks, &apply.ManifestError{Err: fmt.Errorf("%s: the chart is too large for Helm to record; list what it does not need in .helmignore: %w", r.chart.Path, err)}
	}
	return ranHooks, fmt.Errorf("%s: Helm: %w", r.chart.Path, err)
}
