package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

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

func (d *Deployer) makePlan(ctx context.Context, r *Release) (*plan, error) {
	objects, notice := manifest.WithWorkload(r.Objects, "devloop-operator-"+d.Project.ID)
	d.notice(notice)
	operator, objects, err := manifest.FindOperator(objects, r.Settings.Deployment, r.Settings.Image)
	if err != nil {
		return nil, &ManifestError{err}
	}
	objects = copyObjects(objects)
	if operator, err = d.useImages(ctx, r.Images, operator, objects); err != nil {
		return nil, err
	}
	operator = operator.WithoutElection().With(r.Settings.Settings).With(r.Profile.Settings)
	if objects, err = d.supplyCertificates(objects); err != nil {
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
	p.early = missingNamespaces(objects, operator.Deployment.Namespace)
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
		if r.Visiting && is(object, kindCRD) {
			annotate(object.Unstructured, annotationVisiting, "true")
		}
	}
	return p, nil
}

// refs lists every object of the plan.
func (p *plan) refs() []ref {
	var refs []ref
	for _, object := range slices.Concat(p.early, p.late) {
		refs = append(refs, refOf(object.Unstructured))
	}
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

// useImages loads the further programs, and names their images in objects, which it changes, and
// in the operator that it returns.
func (d *Deployer) useImages(ctx context.Context, images []Image, operator manifest.Operator, objects []manifest.Object) (_ manifest.Operator, err error) {
	for _, image := range images {
		// With no pod to run it, the operator may still insist on a name.
		name := repositoryOf(image.Program)
		if d.shipper != nil {
			if name, err = d.shipper.ship(ctx, parcel{Program: image.Program}); err != nil {
				return operator, err
			}
		}
		if image.Env != "" {
			operator = operator.With(config.Settings{Env: map[string]string{image.Env: name}})
		}
		if image.Replaces == "" {
			continue
		}
		replacement, used := manifest.Replacement{Name: image.Replaces, Image: name, Entrypoint: image.Recipe.Entrypoint()}, false
		operator, used = operator.Replacing(replacement)
		for _, object := range objects {
			used = used || object.Runs(image.Replaces)
			object.Replace(replacement)
		}
		if !used {
			d.notice(fmt.Sprintf("no container but the operator's runs the image %s, which `images` names", image.Replaces))
		}
	}
	own := manifest.Repository(operator.Container().Image)
	for _, object := range objects {
		if d.shipper != nil && object.Runs(own) {
			d.notice(fmt.Sprintf("%s %s runs the operator's image as published; to have it run your code, add {main: FOLDER, image: %s} to `images` in %s",
				object.GetKind(), object.GetName(), own, config.FileName))
		}
	}
	return operator, nil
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

func text(object map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(object, path...)
	return value
}

// customKinds returns the kinds that objects define, and whether each is namespaced.
func customKinds(objects []manifest.Object) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, o := range objects {
		if is(o, kindCRD) {
			kind := schema.GroupKind{Group: text(o.Object, "spec", "group"), Kind: text(o.Object, "spec", "names", "kind")}
			kinds[kind] = text(o.Object, "spec", "scope") == "Namespaced"
		}
	}
	return kinds
}

// placeInNamespaces gives each object the namespace that it will really have, so that it has one
// identity. It leaves out the optional objects that the cluster cannot hold.
func (d *Deployer) placeInNamespaces(objects []manifest.Object, custom map[schema.GroupKind]bool) ([]manifest.Object, error) {
	var placed []manifest.Object
	for _, object := range objects {
		kind := object.GroupVersionKind().GroupKind()
		if d.absent[kind] {
			continue
		}
		namespaced, known := custom[kind]
		if !known {
			mapping, err := d.kube.Mapping(object.GroupVersionKind())
			if meta.IsNoMatchError(err) && d.optional(kind, custom) {
				d.absent[kind] = true
				d.notice(fmt.Sprintf("skipping every %s, since the cluster has no CRD for %s; to apply them, add it to `dependencies` in %s", kind.Kind, kind, config.FileName))
				continue
			} else if meta.IsNoMatchError(err) {
				return nil, refused(object, errors.New("the cluster has no such kind in "+object.GetAPIVersion()+"; check its spelling, or add its CRD to the manifests"))
			} else if err != nil {
				return nil, err
			}
			namespaced = mapping.Scope.Name() == meta.RESTScopeNameNamespace
		}
		if !namespaced {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace(corev1.NamespaceDefault)
		}
		placed = append(placed, object)
	}
	return placed, nil
}

// optional reports whether a kind that the cluster lacks is another project's, rather than a
// misspelling of a built-in kind, of one of the operator's own, or of a version.
func (d *Deployer) optional(kind schema.GroupKind, custom map[schema.GroupKind]bool) bool {
	for own := range custom {
		if own.Group == kind.Group || own.Kind == kind.Kind {
			return false
		}
	}
	for builtIn := range scheme.Scheme.AllKnownTypes() {
		if builtIn.Group == kind.Group || builtIn.Kind == kind.Kind && strings.HasSuffix(kind.Group, "k8s.io") {
			return false
		}
	}
	_, err := d.kube.Mapping(kind.WithVersion(""))
	return meta.IsNoMatchError(err) && strings.Contains(kind.Group, ".") && kind.Group != kindCRD.Group
}

// forgetKinds has the cluster asked again what it can hold.
func (d *Deployer) forgetKinds() { d.certManager, d.absent = nil, map[schema.GroupKind]bool{} }

// missingNamespaces returns a Namespace for each one that is used but not defined.
func missingNamespaces(objects []manifest.Object, operator string) []manifest.Object {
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
		if name != "" && name != corev1.NamespaceDefault && name != inventoryNamespace {
			namespace := &corev1.Namespace{}
			namespace.Name = name
			missing = append(missing, asObject(namespace, "devloop"))
		}
	}
	return missing
}
