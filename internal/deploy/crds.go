package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// shownLosses bounds a message about thousands of objects.
const shownLosses = 20

// crdVersion returns the first of a CRD's versions that is chosen, or nil.
func crdVersion(crd *unstructured.Unstructured, chosen func(map[string]any) bool) map[string]any {
	for _, item := range nested[[]any](crd.Object, "spec", "versions") {
		if version, ok := item.(map[string]any); ok && chosen(version) {
			return version
		}
	}
	return nil
}

func called(name string) func(map[string]any) bool {
	return func(version map[string]any) bool { return version["name"] == name }
}

func isStorage(version map[string]any) bool { return version["storage"] == true }

func shapeOf(version map[string]any) map[string]any {
	return nested[map[string]any](version, "schema", "openAPIV3Schema")
}

// keepStoredVersions adds to crd the versions that it lacks and in which the cluster may hold
// objects. The API server would refuse to drop them.
func (a *applier) keepStoredVersions(ctx context.Context, crds dynamic.ResourceInterface, crd *unstructured.Unstructured) error {
	live, err := crds.Get(ctx, crd.GetName(), metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	stored, _, _ := unstructured.NestedStringSlice(live.Object, "status", "storedVersions")
	var kept []string
	for _, name := range stored {
		if version := crdVersion(live, called(name)); version != nil && crdVersion(crd, called(name)) == nil {
			a.report.Notice(fmt.Sprintf("CRD %s keeps its version %s, in which objects may be stored", crd.GetName(), name))
			version["storage"], kept = false, append(kept, name)
			annotate(crd, annotationKept, strings.Join(kept, ","))
			if err := unstructured.SetNestedSlice(crd.Object, append(nested[[]any](crd.Object, "spec", "versions"), version), "spec", "versions"); err != nil {
				return err
			}
		}
	}
	return nil
}

// LossError holds back CRDs by which stored objects would lose, until the user confirms them.
type LossError struct{ losses []string }

func (e *LossError) Error() string {
	return "a CRD change is held, because stored objects would lose by it; undo it, or apply it with `devloop reload --confirm`\n" + strings.Join(phrase.Few(e.losses, shownLosses), "\n")
}

// refuseLosses looks at the CRDs that are about to change.
func (d *Deployer) refuseLosses(ctx context.Context, objects []manifest.Object) error {
	var losses []string
	for _, crd := range objects {
		if !is(crd, kindCRD) || d.applier.current(crd) {
			continue
		}
		live, err := d.liveCRD(ctx, crd)
		if err != nil {
			return err
		} else if live == nil || live.GetAnnotations()[annotationVersion] != "" {
			// The working version comes back whatever happens.
			continue
		}
		lost, err := d.losses(ctx, crd, live, droppedVersions(crd, live))
		if err != nil && ctx.Err() == nil {
			// As when they need a conversion webhook that is not running.
			lost = []string{fmt.Sprintf("the objects of %s cannot be checked: %v", crd.GetName(), err)}
		}
		losses = append(losses, lost...)
	}
	if len(losses) > 0 {
		return &ManifestError{&LossError{losses}}
	}
	return ctx.Err()
}

// droppedVersions returns the stored versions that crd lacks, less those that an earlier one lacked too.
func droppedVersions(crd manifest.Object, live *unstructured.Unstructured) []string {
	stored, _, _ := unstructured.NestedStringSlice(live.Object, "status", "storedVersions")
	return slices.DeleteFunc(stored, func(name string) bool {
		return crdVersion(crd.Unstructured, called(name)) != nil || slices.Contains(strings.Split(live.GetAnnotations()[annotationKept], ","), name)
	})
}

// CheckLosses refuses another version whose CRDs would strip fields from objects in the cluster.
func (d *Deployer) CheckLosses(ctx context.Context, r *Release) error {
	var losses []string
	for _, crd := range r.Objects {
		if !is(crd, kindCRD) {
			continue
		}
		live, err := d.liveCRD(ctx, crd)
		if err != nil {
			return err
		} else if live == nil {
			continue
		}
		lost, err := d.losses(ctx, crd, live, nil)
		if err != nil {
			return fmt.Errorf("list %s: %w", crd.GetName(), err)
		}
		losses = append(losses, lost...)
	}
	if len(losses) == 0 {
		return nil
	}
	return fmt.Errorf("its CRDs would strip fields from these objects; remove kept namespaces with `devloop clean`, and delete any others:\n%s", strings.Join(phrase.Few(losses, shownLosses), "\n"))
}

// liveCRD is nil where the cluster does not have it yet.
func (d *Deployer) liveCRD(ctx context.Context, crd manifest.Object) (*unstructured.Unstructured, error) {
	crds, err := d.kube.Resource(crd.GroupVersionKind(), "")
	if err != nil {
		return nil, err
	}
	live, err := crds.Get(ctx, crd.GetName(), metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return live, nil
}

// losses lists what the cluster's objects would lose if crd replaced live. The objects of the
// manifests do not count, nor those of transient namespaces.
func (d *Deployer) losses(ctx context.Context, crd manifest.Object, live *unstructured.Unstructured, dropped []string) ([]string, error) {
	storage := crdVersion(live, isStorage)
	reader := crdVersion(crd.Unstructured, called(kube.Text(storage, "name")))
	if reader == nil {
		// It has no conversion for a version that it does not know, and takes the objects for its own.
		reader = crdVersion(crd.Unstructured, isStorage)
	}
	writer := crdVersion(crd.Unstructured, isStorage)
	if kube.Text(crd.Object, "spec", "conversion", "strategy") == "Webhook" {
		// What becomes of a field in another version is then up to the operator.
		writer = reader
	}
	if len(dropped) == 0 && covers(shapeOf(reader), shapeOf(storage)) && covers(shapeOf(writer), shapeOf(storage)) {
		return nil, nil
	}
	resource := schema.GroupVersionResource{Group: kube.Text(live.Object, "spec", "group"), Version: kube.Text(storage, "name"), Resource: kube.Text(live.Object, "spec", "names", "plural")}
	objects, err := d.kube.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	transient, err := d.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: d.Transient})
	if err != nil {
		return nil, err
	}
	if err := d.applier.enlist(ctx, nil); err != nil {
		return nil, err
	}
	counted := slices.DeleteFunc(objects.Items, func(object unstructured.Unstructured) bool {
		return object.GetDeletionTimestamp() != nil || slices.Contains(d.applier.inventory, refOf(&object)) ||
			slices.ContainsFunc(transient.Items, func(namespace corev1.Namespace) bool {
				return object.GetNamespace() == namespace.Name || object.GetNamespace() == "" && strings.Contains(object.GetName(), namespace.Name)
			})
	})
	var losses []string
	if len(dropped) > 0 && len(counted) > 0 {
		losses = append(losses, fmt.Sprintf("%s drops the version %s, in which objects may be stored", crd.GetName(), strings.Join(dropped, " and ")))
	}
	for _, object := range counted {
		fields := append(unknownFields(object.Object, shapeOf(reader), "", true), unknownFields(object.Object, shapeOf(writer), "", true)...)
		if fields = slices.Compact(slices.Sorted(slices.Values(fields))); len(fields) > 0 {
			losses = append(losses, fmt.Sprintf("%s: %s", refOf(&object), strings.Join(fields, ", ")))
		}
	}
	return losses, nil
}
