package deploy

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// ManifestError is a fault in the manifests, which trying again will not mend.
type ManifestError struct{ Err error }

func (e *ManifestError) Error() string { return e.Err.Error() }
func (e *ManifestError) Unwrap() error { return e.Err }

// plan is a release as this cluster will get it.
type plan struct {
	*Release
	operator manifest.Operator
	// early objects are applied before the operator runs. late ones need its webhooks.
	early, late []manifest.Object
	// before, after and last are a chart's hooks: before those, once the operator has started, and
	// once its webhooks answer.
	before, after, last []manifest.Object
	routes              []route
	tap                 tapping
	// pods is whether the operator's Deployment is applied at all.
	pods bool
	// onHost is the operator as this machine runs it, and ports are where it listens there.
	onHost manifest.Operator
	ports  hostPorts
}

func (d *Deployer) findOperator(r *Release) (manifest.Operator, []manifest.Object, error) {
	objects, notice := manifest.WithWorkload(r.Objects, "devloop-operator-"+d.Project.ID)
	d.Report.NoticeOnce(notice)
	operator, objects, err := manifest.FindOperator(objects, r.Settings.Deployment, r.Settings.Image)
	if err != nil {
		return operator, nil, &ManifestError{err}
	}
	return operator, objects, nil
}

func (d *Deployer) makePlan(ctx context.Context, r *Release) (*plan, error) {
	operator, objects, err := d.findOperator(r)
	if err != nil {
		return nil, err
	}
	objects = copyObjects(objects)
	if operator, err = d.useImages(ctx, r.Images, operator, objects); err != nil {
		return nil, err
	}
	operator = operator.WithoutElection().With(r.Settings.Settings).With(r.Profile.Settings)
	if objects, err = d.supplyCertificates(ctx, objects); err != nil {
		return nil, err
	}
	custom := customKinds(objects)
	if objects, err = d.placeInNamespaces(objects, custom); err != nil {
		return nil, err
	}

	p := &plan{Release: r, operator: operator, pods: d.shipper != nil, routes: findRoutes(objects, operator)}
	if p.tap, err = d.planTap(r); err != nil {
		return nil, err
	} else if p.tap.on() {
		p.operator = withMetrics(operator, r.Operator.Flags)
	}
	exemptDevloop(objects)
	routePromptly(objects, p.routes)
	if r.Settings.Mode != config.ModePod {
		if p.onHost, err = d.choosePorts(p); err != nil {
			return nil, err
		}
		p.ports = maps.Clone(d.ports)
	}
	if !p.pods {
		routeToHost(objects, p.routes, p.ports)
	}
	p.early = d.missingNamespaces(objects, operator.Deployment.Namespace)
	for _, object := range objects {
		_, own := custom[object.GroupVersionKind().GroupKind()]
		switch late := own && len(p.routes) > 0; {
		case object.Hook == nil && late:
			p.late = append(p.late, object)
		case object.Hook == nil:
			p.early = append(p.early, object)
		case late:
			p.last = append(p.last, object)
		case object.Hook.After:
			p.after = append(p.after, object)
		default:
			p.before = append(p.before, object)
		}
		if r.Version != "" && is(object, kindCRD) {
			annotate(object.Unstructured, annotationVersion, r.Version)
		}
	}
	return p, nil
}

func refsOf(lists ...[]manifest.Object) (refs []ref) {
	for _, object := range slices.Concat(lists...) {
		refs = append(refs, refOf(object.Unstructured))
	}
	return refs
}

// refs lists every object of the plan but its hooks.
func (p *plan) refs() []ref {
	refs := refsOf(p.early, p.late)
	if p.pods {
		refs = append(refs, ref{Group: "apps", Kind: "Deployment", Namespace: p.operator.Deployment.Namespace, Name: p.operator.Deployment.Name})
	}
	return refs
}

// configuration is a digest of the ConfigMaps and Secrets that the operator reads.
func (p *plan) configuration() string {
	var read []*unstructured.Unstructured
	for _, object := range p.early {
		if p.operator.Reads(object) {
			read = append(read, object.Unstructured)
		}
	}
	return digest(read)
}

func annotate(object *unstructured.Unstructured, key, value string) {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{key: value}))
}

var (
	kindCRD       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	kindNamespace = schema.GroupKind{Kind: "Namespace"}
)

func is(object manifest.Object, kind schema.GroupKind) bool {
	return object.GroupVersionKind().GroupKind() == kind
}

// missingNamespaces returns a Namespace for each one that is used, but defined neither there nor by a dependency.
func (d *Deployer) missingNamespaces(objects []manifest.Object, operator string) []manifest.Object {
	used := map[string]bool{operator: true}
	for _, object := range objects {
		used[object.GetNamespace()] = true
	}
	for _, object := range objects {
		if is(object, kindNamespace) {
			delete(used, object.GetName())
		}
	}
	var missing []manifest.Object
	for _, name := range slices.Sorted(maps.Keys(used)) {
		if name != "" && name != corev1.NamespaceDefault && name != inventoryNamespace && !slices.Contains(d.theirs, ref{Kind: kindNamespace.Kind, Name: name}) {
			namespace := &corev1.Namespace{}
			namespace.Name = name
			missing = append(missing, manifest.FromTyped(namespace, "devloop"))
		}
	}
	return missing
}

func copyObjects(objects []manifest.Object) []manifest.Object {
	objects = slices.Clone(objects)
	for i := range objects {
		objects[i].Unstructured = objects[i].DeepCopy()
	}
	return objects
}
