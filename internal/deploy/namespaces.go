package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// customKinds returns the kinds that objects define, and whether each is namespaced.
func customKinds(objects []manifest.Object) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, o := range apply.CRDs(objects) {
		kind := schema.GroupKind{Group: kube.Text(o.Object, "spec", "group"), Kind: kube.Text(o.Object, "spec", "names", "kind")}
		kinds[kind] = kube.Text(o.Object, "spec", "scope") == "Namespaced"
	}
	return kinds
}

// placeInNamespaces gives each object the namespace that it will have in the cluster, so that its ref
// is always the same. It returns the objects of optional kinds that the cluster lacks apart, as absent.
func (pl *planner) placeInNamespaces(objects []manifest.Object) (placed, absent []manifest.Object, _ error) {
	custom := customKinds(objects)
	for _, object := range objects {
		kind := object.GroupVersionKind()
		namespaced, known := custom[kind.GroupKind()]
		if !known && slices.Contains(pl.absent, kind) {
			absent = append(absent, object)
			continue
		}
		var err error
		if !known {
			namespaced, err = pl.env.isNamespaced(kind)
		}
		if meta.IsNoMatchError(err) {
			if pl.optional(kind.GroupKind(), custom) {
				pl.absent, absent = append(pl.absent, kind), append(absent, object)
				continue
			}
			// The kind may have appeared just now.
			namespaced, err = pl.env.isNamespaced(kind)
		}
		switch {
		case meta.IsNoMatchError(err):
			return nil, nil, noSuchKind(object)
		case err != nil:
			return nil, nil, err
		case !namespaced:
			object.SetNamespace("")
		case object.GetNamespace() == "":
			object.SetNamespace(corev1.NamespaceDefault)
		}
		placed = append(placed, object)
	}
	// Two definitions of one object may have differed in their namespace until now.
	placed, _ = manifest.KeepLast(placed)
	return placed, absent, nil
}

func noSuchKind(object manifest.Object) error {
	return apply.ObjectError(object, fmt.Errorf("the cluster has no such kind in %s; check its spelling, or add its CRD to the manifests",
		object.GetAPIVersion()))
}

// optional reports whether a kind that the cluster lacks belongs to another project or may be registered later, so that
// its objects can be skipped until then. Otherwise it is probably a misspelling of a built-in kind or of one of the operator's.
func (pl *planner) optional(kind schema.GroupKind, custom map[schema.GroupKind]bool) bool {
	for own := range custom {
		if own.Kind == kind.Kind || own.Group == kind.Group && levenshtein.ComputeDistance(own.Kind, kind.Kind) == 1 {
			return false
		}
	}
	for builtIn := range scheme.Scheme.AllKnownTypes() {
		if builtIn.Group == kind.Group || builtIn.Kind == kind.Kind && strings.HasSuffix(kind.Group, "k8s.io") {
			return false
		}
	}
	_, err := pl.env.isNamespaced(kind.WithVersion(""))
	return meta.IsNoMatchError(err) && strings.Contains(kind.Group, ".") && kind.Group != apply.KindCRD.Group
}

// forgetKinds clears what the planner has cached about the cluster's kinds and cert-manager.
func (pl *planner) forgetKinds() { pl.certManager, pl.absent = nil, nil }

// missingNamespaces returns a Namespace for each one that objects or the operators use, and that neither objects
// nor the dependencies define.
func missingNamespaces(objects []manifest.Object, dependencies []apply.Ref, operators ...manifest.Operator) []manifest.Object {
	used := sets.New[string]()
	for _, operator := range operators {
		used.Insert(operator.Deployment.Namespace)
	}
	for _, object := range objects {
		used.Insert(object.GetNamespace())
	}
	defined := append(apply.RefsOf(objects), dependencies...)
	var missing []manifest.Object
	for _, name := range sets.List(used.Delete("", corev1.NamespaceDefault, metav1.NamespaceSystem)) {
		if !slices.Contains(defined, apply.NamespaceRef(name)) {
			missing = append(missing, manifest.FromTyped(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, "devloop"))
		}
	}
	return missing
}
