package deploy

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// customKinds returns the kinds that objects define, and whether each is namespaced.
func customKinds(objects []manifest.Object) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, o := range objects {
		if is(o, kindCRD) {
			kind := schema.GroupKind{Group: kube.Text(o.Object, "spec", "group"), Kind: kube.Text(o.Object, "spec", "names", "kind")}
			kinds[kind] = kube.Text(o.Object, "spec", "scope") == "Namespaced"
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
		namespaced, known := custom[kind]
		if !known && d.absent[kind] {
			continue
		} else if !known {
			mapping, err := d.kube.Mapping(object.GroupVersionKind())
			if meta.IsNoMatchError(err) && d.optional(kind, custom) {
				d.absent[kind] = true
				d.Report.NoticeOnce(fmt.Sprintf("skipping every %s, since the cluster has no CRD for %s; to apply them, add it to `dependencies` in %s", kind.Kind, kind, config.FileName))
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
