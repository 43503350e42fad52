package deploy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/manifest"
)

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

// keepStoredVersions adds to crd the versions that it lacks and in which the cluster may hold
// objects. The API server would refuse to drop them.
func (a *applier) keepStoredVersions(ctx context.Context, crds dynamic.ResourceInterface, crd *unstructured.Unstructured) error {
	live, err := crds.Get(ctx, crd.GetName(), metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	stored, _, _ := unstructured.NestedStringSlice(live.Object, "status", "storedVersions")
	for _, name := range stored {
		if version := crdVersion(live, called(name)); version != nil && crdVersion(crd, called(name)) == nil {
			a.report.Notice(fmt.Sprintf("CRD %s keeps its version %s, in which objects may be stored", crd.GetName(), name))
			version["storage"] = false
			if err := unstructured.SetNestedSlice(crd.Object, append(nested[[]any](crd.Object, "spec", "versions"), version), "spec", "versions"); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckLosses refuses a release whose CRDs would strip fields from objects in the cluster. The
// objects of the manifests do not count, nor those of the namespaces that the label selector
// passing picks.
func (d *Deployer) CheckLosses(ctx context.Context, r *Release, passing string) error {
	namespaces, err := d.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: passing})
	if err != nil {
		return err
	}
	counts := func(object unstructured.Unstructured) bool {
		for _, namespace := range namespaces.Items {
			if object.GetNamespace() == namespace.Name || object.GetNamespace() == "" && strings.Contains(object.GetName(), namespace.Name) {
				return false
			}
		}
		return object.GetDeletionTimestamp() == nil && object.GetLabels()[labelCheckout] != d.Project.ID
	}
	var losses []string
	for _, crd := range r.Objects {
		if !is(crd, kindCRD) {
			continue
		}
		objects, shape, err := d.storedUnder(ctx, crd)
		if err != nil {
			return err
		}
		for _, object := range objects {
			if fields := unknownFields(object.Object, shape, "", true); len(fields) > 0 && counts(object) {
				losses = append(losses, fmt.Sprintf("%s: %s", refOf(&object), strings.Join(fields, ", ")))
			}
		}
	}
	if len(losses) == 0 {
		return nil
	}
	return fmt.Errorf("its CRDs would strip fields from these objects; remove kept namespaces with `devloop clean`, and delete any others:\n%s",
		strings.Join(losses[:min(len(losses), 20)], "\n"))
}

// storedUnder returns the cluster's objects of a CRD as they are stored, and the schema by which
// crd would read them.
func (d *Deployer) storedUnder(ctx context.Context, crd manifest.Object) ([]unstructured.Unstructured, map[string]any, error) {
	crds, err := d.kube.Resource(crd.GroupVersionKind(), "")
	if err != nil {
		return nil, nil, err
	}
	live, err := crds.Get(ctx, crd.GetName(), metav1.GetOptions{})
	if err != nil {
		return nil, nil, ignoreNotFound(err)
	}
	storage := text(crdVersion(live, isStorage), "name")
	reader := crdVersion(crd.Unstructured, called(storage))
	if reader == nil {
		// It has no conversion for a version that it does not know, and takes the objects for its own.
		reader = crdVersion(crd.Unstructured, isStorage)
	}
	resource := schema.GroupVersionResource{Group: text(live.Object, "spec", "group"), Version: storage, Resource: text(live.Object, "spec", "names", "plural")}
	list, err := d.kube.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("list %s: %w", crd.GetName(), err)
	}
	return list.Items, nested[map[string]any](reader, "schema", "openAPIV3Schema"), nil
}

// unknownFields returns the paths in value that the API server would prune under a structural
// schema. A resource has the type's fields and metadata whatever its schema says.
func unknownFields(value any, shape map[string]any, path string, resource bool) (unknown []string) {
	switch value := value.(type) {
	case []any:
		if items := nested[map[string]any](shape, "items"); items != nil {
			for i, item := range value {
				unknown = append(unknown, unknownFields(item, items, fmt.Sprintf("%s[%d]", path, i), false)...)
			}
		}
	case map[string]any:
		resource = resource || shape["x-kubernetes-embedded-resource"] == true
		for _, name := range slices.Sorted(maps.Keys(value)) {
			below, field := strings.TrimPrefix(path+"."+name, "."), nested[map[string]any](shape, "properties", name)
			if field == nil {
				field = nested[map[string]any](shape, "additionalProperties")
			}
			switch {
			case resource && (name == "apiVersion" || name == "kind" || name == "metadata"):
			case field != nil:
				unknown = append(unknown, unknownFields(value[name], field, below, false)...)
			case shape["x-kubernetes-preserve-unknown-fields"] != true && shape["additionalProperties"] != true:
				unknown = append(unknown, below)
			}
		}
	}
	return unknown
}
