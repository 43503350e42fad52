package leftover

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// Graph is the metadata of a cluster's objects at one moment. It tells which objects the deletion of another takes with it.
type Graph struct {
	Objects []remove.Object
	byUID   map[types.UID]remove.Object
	byRef   map[ref]remove.Object
	// unlisted names the resources that could not be listed.
	unlisted sets.Set[string]
}

// ReadGraph lists the objects of the wanted kinds, or of all kinds if wanted is nil. It leaves out events.
func ReadGraph(ctx context.Context, client *kube.Client, wanted func(kube.Listable) bool) (Graph, error) {
	kinds, err := client.Listables(ctx)
	if err != nil {
		return Graph{}, err
	}
	kinds = slices.DeleteFunc(kinds, func(k kube.Listable) bool { return k.Group == "" && k.Kind == "Event" || wanted != nil && !wanted(k) })
	objects, failed := remove.List(ctx, client, kinds, "", "")
	// An aggregated API may serve objects with no UID, which could not be told apart.
	objects = slices.DeleteFunc(objects, func(o remove.Object) bool { return o.UID == "" })
	g := Graph{objects, map[types.UID]remove.Object{}, map[ref]remove.Object{}, sets.New[string]()}
	for _, o := range objects {
		g.byUID[o.UID], g.byRef[refOf(o)] = o, o
	}
	for _, kind := range kinds {
		if failed[kind.GroupKind()] != nil {
			g.unlisted.Insert(kind.GroupResource().String())
		}
	}
	return g, ctx.Err()
}

// parents returns an object's namespace and its owners.
func (g Graph) parents(o remove.Object) []types.UID {
	uids := []types.UID{g.byRef[namespaceRef(o.Namespace)].UID}
	for _, owner := range o.OwnerReferences {
		uids = append(uids, owner.UID)
	}
	return uids
}

// Needs returns the chosen objects and those whose deletion would delete them: their namespaces, owners and CRDs, transitively.
func (g Graph) Needs(chosen func(remove.Object) bool) sets.Set[types.UID] {
	found := sets.New[types.UID]()
	var visit func(types.UID)
	visit = func(uid types.UID) {
		if o, ok := g.byUID[uid]; ok && !found.Has(uid) {
			found.Insert(uid)
			for _, next := range append(g.parents(o), g.byRef[crdRef(o)].UID) {
				visit(next)
			}
		}
	}
	for _, o := range g.Objects {
		if chosen(o) {
			visit(o.UID)
		}
	}
	return found
}

// Under returns the chosen objects, and those that they own or, as namespaces, contain, transitively.
func (g Graph) Under(chosen func(remove.Object) bool) sets.Set[types.UID] {
	found := sets.New[types.UID]()
	for before := -1; len(found) > before; {
		before = len(found)
		for _, o := range g.Objects {
			if chosen(o) || found.HasAny(g.parents(o)...) {
				found.Insert(o.UID)
			}
		}
	}
	return found
}

// crdRef names the CRD that defines an object's kind, if that is custom.
func crdRef(o remove.Object) ref {
	return ref{resource: kube.CRDs.GroupResource(), name: o.GroupResource().String()}
}

// Contains reports whether outer is the namespace or the CRD of inner.
func Contains(outer, inner remove.Object) bool {
	return refOf(outer) == namespaceRef(inner.Namespace) || refOf(outer) == crdRef(inner)
}

// IsNamespace reports whether an object is a namespace.
func IsNamespace(o remove.Object) bool { return refOf(o) == namespaceRef(o.Name) }

// IsCRD reports whether an object is a CustomResourceDefinition.
func IsCRD(o remove.Object) bool { return o.GroupResource() == kube.CRDs.GroupResource() }

// IsCustom reports whether a kind is none of Kubernetes' own.
func IsCustom(kind kube.Listable) bool {
	return !scheme.Scheme.IsGroupRegistered(kind.Group) && kind.Group != kube.CRDs.Group && kind.Group != "apiregistration.k8s.io"
}
