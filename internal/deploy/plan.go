package deploy

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	routes      []route
	tap         tapping
	// pods is whether the operator's Deployment is applied at all.
	pods bool
	// onHost is the operator as this machine runs it, and ports are where it listens there.
	onHost manifest.Operator
	ports  hostPorts
}

func (d *Deployer) makePlan(ctx context.Context, r *Release) (*plan, error) {
	operator, objects, err := manifest.SplitOperator(r.Objects, r.Settings.Image)
	if err != nil {
		return nil, &ManifestError{err}
	}
	images, err := d.loadImages(ctx, r.Images)
	if err != nil {
		return nil, err
	}
	operator = operator.WithoutElection().With(config.Settings{Env: images}).With(r.Settings.Settings).With(r.Profile.Settings)
	for i, object := range objects {
		objects[i].Unstructured = object.DeepCopy()
	}
	if objects, err = d.supplyCertificates(objects); err != nil {
		return nil, err
	}
	custom := customKinds(objects)
	if err := d.placeInNamespaces(objects, custom); err != nil {
		return nil, err
	}

	p := &plan{Release: r, operator: operator, pods: d.shipper != nil, routes: findRoutes(objects, operator)}
	if p.tap, err = d.planTap(r); err != nil {
		return nil, err
	} else if p.tap.on() {
		p.operator = withMetrics(operator, r.Operator.Flags)
	}
	exemptDevloop(objects)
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
		if _, own := custom[object.GroupVersionKind().GroupKind()]; own && len(p.routes) > 0 {
			p.late = append(p.late, object)
		} else {
			p.early = append(p.early, object)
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

func (d *Deployer) loadImages(ctx context.Context, programs map[string]Program) (map[string]string, error) {
	images := map[string]string{}
	for _, variable := range slices.Sorted(maps.Keys(programs)) {
		if d.shipper == nil {
			// No pod will ever run it, but the operator may insist on a name.
			images[variable] = repositoryOf(programs[variable])
			continue
		}
		image, err := d.shipper.ship(ctx, parcel{Program: programs[variable]})
		if err != nil {
			return nil, err
		}
		images[variable] = image
	}
	return images, nil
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

// placeInNamespaces gives each object the namespace that it will really have, so that it has one identity.
func (d *Deployer) placeInNamespaces(objects []manifest.Object, custom map[schema.GroupKind]bool) error {
	for _, object := range objects {
		namespaced, known := custom[object.GroupVersionKind().GroupKind()]
		if !known {
			mapping, err := d.kube.Mapping(object.GroupVersionKind())
			if meta.IsNoMatchError(err) {
				return refused(object, errors.New("the cluster has no such kind in "+object.GetAPIVersion()+"; check its spelling, or add its CRD to the manifests"))
			} else if err != nil {
				return err
			}
			namespaced = mapping.Scope.Name() == meta.RESTScopeNameNamespace
		}
		if !namespaced {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace(corev1.NamespaceDefault)
		}
	}
	return nil
}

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
