package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/remove"
)

const setRegistry = "set cluster.registry to a registry that the nodes can pull from"

// checkShared returns an error if a plan would disturb other people's objects in a shared cluster, or cannot work
// there. It applies nothing.
func (d *Deployer) checkShared(ctx context.Context, p *plan) error {
	if !d.planner.shared {
		return nil
	}
	if d.images == nil && len(p.routes()) > 0 {
		return &apply.ManifestError{Err: errors.New("the operator has webhooks or an APIService, which an existing cluster reaches through a pod; " + setRegistry)}
	} else if d.images == nil && len(p.Images) > 0 {
		return &apply.ManifestError{Err: errors.New("cannot load `images` into the nodes of an existing cluster; " + setRegistry)}
	}
	changed := slices.DeleteFunc(slices.Clone(p.early), d.applier.IsCurrent)
	if err := d.applier.CheckForeign(ctx, changed); err != nil {
		return err
	}
	// Check for each new build or CRD, but not when a scenario restarts the same build.
	var builds string
	for _, spec := range p.operators {
		builds += spec.Binary.Sum
	}
	if p.AllowForeignObjects || p.Version != "" || builds == d.checkedBuild && len(apply.CRDs(changed)) == 0 {
		return nil
	}
	if err := refuseForeignObjects(ctx, d.kube, d.Project.ID, slices.Concat(p.early, p.hooks)); err != nil {
		return err
	}
	d.checkedBuild = builds
	return nil
}

// checkNoOtherOperator returns an error if somebody else already runs the operator in a shared cluster, in any mode of devloop's.
func (d *Deployer) checkNoOtherOperator(ctx context.Context, r *release.Release) error {
	if !d.planner.shared {
		return nil
	}
	specs, _, err := d.planner.findOperators(r)
	if err != nil {
		return err
	}
	for _, spec := range specs {
		r := deploymentOf(spec)
		if d.plan != nil && slices.ContainsFunc(d.plan.operators, func(checked *runner.Spec) bool { return deploymentOf(checked) == r }) {
			continue
		}
		for _, r.Kind = range []string{"Deployment", "StatefulSet", "DaemonSet"} {
			if live, err := d.applier.Foreign(ctx, r); err != nil {
				return err
			} else if live != nil {
				return &apply.ManifestError{Err: fmt.Errorf("the cluster runs the operator already, as %s, %s; "+
					"two would fight over the same objects, so remove that one or use another cluster", r, apply.MadeBy(live))}
			}
		}
	}
	return nil
}

// refuseForeignObjects refuses an operator that would reconcile other people's objects of its CRDs.
func refuseForeignObjects(ctx context.Context, client *kube.Client, checkout string, objects []manifest.Object) error {
	var kinds []kube.Listable
	for _, crd := range apply.CRDs(objects) {
		live, err := apply.LiveCRD(ctx, client, crd.GetName())
		if err != nil {
			return err
		} else if live != nil && kube.Stored(live).Version != "" {
			kinds = append(kinds, definedKind(live))
		}
	}
	const allow = "set cluster.allowForeignObjects: true in " + config.LocalFileName
	instances, unlisted := remove.List(ctx, client, kinds, metav1.NamespaceAll, "")
	for kind, err := range unlisted {
		return fmt.Errorf("cannot tell whether other people have a %s, which the operator would reconcile; to start it anyway, %s\n%w",
			kind.Kind, allow, err)
	}
	if len(instances) == 0 {
		return nil
	}
	namespaces, unlisted := remove.List(ctx, client, []kube.Listable{remove.Namespaces}, metav1.NamespaceAll, "")
	if err := unlisted[apply.KindNamespace]; err != nil {
		return err
	}
	owners := newOwnership(client, checkout)
	var scenarios []string
	for _, namespace := range namespaces {
		if namespace.Labels[kube.LabelScenarioOf] == checkout {
			scenarios = append(scenarios, namespace.Name)
		}
		owners.namespaces[namespace.Name] = slices.Contains(scenarios, namespace.Name) ||
			namespace.Labels[kube.LabelNamespaceOf] == checkout || apply.IsAppliedBy(&namespace, checkout)
	}
	var foreign []string
	for _, f := range instances {
		ofScenario := f.Namespace == "" && slices.ContainsFunc(scenarios, func(name string) bool { return strings.Contains(f.Name, name) })
		if !ofScenario && owners.classify(ctx, &f) == theirs {
			foreign = append(foreign, f.String())
		}
	}
	if len(foreign) == 0 {
		return nil
	}
	return &apply.ManifestError{Err: fmt.Errorf("the operator would reconcile objects that devloop did not make: %s\n"+
		"To allow that, %s. If all that is in their namespace is yours, label it instead:\n  %s",
		strings.Join(phrase.Few(foreign, apply.MaxListed), ", "), allow, labelNamespace(checkout))}
}

// ownerKind says who an object belongs to. If an object has several owners, the greatest value counts.
type ownerKind int

const (
	// garbage marks an object whose owners are gone, so that Kubernetes is about to delete it.
	garbage ownerKind = iota
	ours
	theirs
)

// ownership tells a checkout's objects from other people's.
type ownership struct {
	kube     *kube.Client
	checkout string
	// namespaces holds the namespaces whose objects all belong to the checkout, and applied the objects that devloop applied.
	namespaces map[string]bool
	applied    map[apply.Ref]bool
	// owners caches the results of classify. An entry stays after its object is deleted, so that the object's
	// dependents can still be classified.
	owners map[types.UID]ownerKind
}

func newOwnership(client *kube.Client, checkout string) ownership {
	return ownership{client, checkout, map[string]bool{}, map[apply.Ref]bool{}, map[types.UID]ownerKind{}}
}

// classify finds out who an object belongs to, following its owner references if need be. In doubt, it is somebody else's.
func (w ownership) classify(ctx context.Context, object metav1.Object) ownerKind {
	if known, ok := w.owners[object.GetUID()]; ok {
		return known
	}
	// Store a result first, since owner references can form a cycle.
	w.owners[object.GetUID()] = theirs
	verdict := garbage
	switch certificate := object.GetAnnotations()["cert-manager.io/certificate-name"]; {
	case apply.IsAppliedBy(object, w.checkout), w.namespaces[object.GetNamespace()]:
		verdict = ours
	case w.applied[apply.Ref{Group: kindCertificate.Group, Kind: kindCertificate.Kind, Namespace: object.GetNamespace(), Name: certificate}]:
		// cert-manager gives a Certificate's Secret no owner.
		verdict = ours
	case len(object.GetOwnerReferences()) == 0:
		verdict = theirs
	default:
		for _, reference := range object.GetOwnerReferences() {
			verdict = max(verdict, w.classifyOwner(ctx, reference, object.GetNamespace()))
		}
	}
	w.owners[object.GetUID()] = verdict
	return verdict
}

func (w ownership) classifyOwner(ctx context.Context, reference metav1.OwnerReference, namespace string) ownerKind {
	if known, ok := w.owners[reference.UID]; ok {
		return known
	}
	resource, err := w.kube.Resource(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind), namespace)
	if err != nil {
		return theirs
	}
	parent, err := resource.Get(ctx, reference.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && parent.GetUID() != reference.UID:
		return garbage
	case err != nil:
		return theirs
	}
	return w.classify(ctx, parent)
}
