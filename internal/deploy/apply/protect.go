package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// neverPruned are the kinds whose deletion takes other objects, or data, with it.
var neverPruned = []schema.GroupKind{KindCRD, KindNamespace, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}

// keepMarks are the annotations and labels by which Helm, Argo CD, Flux, kpt and kapp are told not to prune an object.
var keepMarks = [][2]string{
	{"helm.sh/resource-policy", "keep"},
	{"argocd.argoproj.io/sync-options", "Prune=false"},
	{"kustomize.toolkit.fluxcd.io/prune", "disabled"},
	{"cli-utils.sigs.k8s.io/on-remove", "keep"},
	{"client.lifecycle.config.k8s.io/deletion", "detach"},
	{"kapp.k14s.io/delete-strategy", "orphan"},
}

// isCustom reports whether a kind is none of Kubernetes' own.
func isCustom(kind schema.GroupKind) bool {
	return !scheme.Scheme.IsGroupRegistered(kind.Group) && kind.Group != KindCRD.Group && kind.Group != "apiregistration.k8s.io"
}

// protection says why devloop does not delete an object without confirmation. The zero value allows the deletion.
type protection struct {
	// reason completes a sentence that starts with "it", such as "may hold data".
	reason string
	// absolute forbids the deletion even with `reload --confirm`.
	absolute bool
}

// remedy tells the user how to delete the object anyway.
func (p protection) remedy() string {
	if p.absolute {
		return "delete it yourself if nothing needs it"
	}
	return "delete it with `devloop reload --confirm`"
}

// protectionOf returns the protection of the object itself, ignoring the objects that it owns.
func protectionOf(kind schema.GroupKind, object metav1.Object) protection {
	if slices.Contains(neverPruned, kind) {
		return protection{"may hold data", true}
	}
	for _, mark := range keepMarks {
		values := strings.Split(object.GetAnnotations()[mark[0]]+","+object.GetLabels()[mark[0]], ",")
		if slices.ContainsFunc(values, func(value string) bool { return strings.EqualFold(strings.TrimSpace(value), mark[1]) }) {
			return protection{reason: fmt.Sprintf("is marked %s: %s", mark[0], mark[1])}
		}
	}
	if isCustom(kind) {
		return protection{reason: "is a custom resource"}
	}
	if kind != kindSecret && kind != kindConfigMap {
		return protection{}
	}
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		return protection{reason: "has the finalizer " + finalizers[0]}
	}
	written := othersFields(object)
	for _, field := range []string{"data", "stringData", "binaryData"} {
		if !written.WithPrefix(fieldpath.PathElement{FieldName: &field}).Empty() {
			return protection{reason: "has data from another writer"}
		}
	}
	return protection{}
}

// dependents indexes objects by owner, to tell what the garbage collector would delete along with an object.
type dependents struct {
	byOwner map[types.UID][]remove.Object
	// unlisted is set if one of the checkout's own kinds could not be listed, so that any object may own more than is known.
	unlisted protection
}

// findDependents lists every object that an owner in namespace can have. It ignores a third party's kind that
// cannot be listed, since somebody else's broken CRD must not stop all pruning.
func findDependents(ctx context.Context, client *kube.Client, checkout, namespace string) (dependents, error) {
	kinds, err := client.Listables(ctx)
	if err != nil {
		return dependents{}, err
	}
	kinds = slices.DeleteFunc(kinds, func(kind kube.Listable) bool { return kind.Kind == "Event" })
	objects, unlisted := remove.List(ctx, client, kinds, namespace, "")
	d := dependents{byOwner: map[types.UID][]remove.Object{}}
	for _, object := range objects {
		for _, owner := range object.OwnerReferences {
			d.byOwner[owner.UID] = append(d.byOwner[owner.UID], object)
		}
	}
	for _, kind := range kinds {
		err := unlisted[kind.GroupKind()]
		if err == nil {
			continue
		} else if !isCustom(kind.GroupKind()) {
			return d, fmt.Errorf("list every %s: %w", kind.Kind, err)
		}
		crd, getErr := client.Metadata.Resource(kube.CRDs).Get(ctx, kind.GroupResource().String(), metav1.GetOptions{})
		if getErr == nil && IsAppliedBy(crd, checkout) {
			d.unlisted = protection{reason: fmt.Sprintf("may own a %s, and those cannot be listed (%v)", kind.Kind, err)}
		}
	}
	return d, ctx.Err()
}

// protection returns the strongest protection of anything that an object owns, directly or not.
func (d dependents) protection(owner types.UID) protection {
	var strongest protection
	seen := map[types.UID]bool{owner: true}
	for queue := slices.Clone(d.byOwner[owner]); len(queue) > 0; queue = queue[1:] {
		object := queue[0]
		// Skip pods: whatever a pod owns is deleted anyway each time the pod is replaced.
		if seen[object.UID] || object.GroupKind() == (schema.GroupKind{Kind: "Pod"}) {
			continue
		}
		seen[object.UID] = true
		if p := protectionOf(object.GroupKind(), &object); p.absolute && !strongest.absolute || p.reason != "" && strongest.reason == "" {
			strongest = protection{fmt.Sprintf("owns %s, which %s", object, p.reason), p.absolute}
		}
		queue = append(queue, d.byOwner[object.UID]...)
	}
	if strongest.reason == "" {
		return d.unlisted
	}
	return strongest
}

// deletionGuard decides which objects may be deleted. It caches each namespace's objects, so use a new one for each prune.
type deletionGuard struct {
	kube      *kube.Client
	checkout  string
	confirmed bool
	listed    map[string]dependents
}

func newDeletionGuard(client *kube.Client, checkout string, confirmed bool) deletionGuard {
	return deletionGuard{client, checkout, confirmed, map[string]dependents{}}
}

// check returns what forbids the deletion of an object, or the zero value.
func (g deletionGuard) check(ctx context.Context, kind schema.GroupKind, object metav1.Object) (protection, error) {
	own := protectionOf(kind, object)
	if own.absolute {
		return own, nil
	}
	d, listed := g.listed[object.GetNamespace()]
	if !listed {
		var err error
		d, err = findDependents(ctx, g.kube, g.checkout, object.GetNamespace())
		if err != nil {
			return protection{}, err
		}
		g.listed[object.GetNamespace()] = d
	}
	// Report an owned object first, since the user is less likely to expect that loss.
	for _, p := range []protection{d.protection(object.GetUID()), own} {
		if p.absolute || p.reason != "" && !g.confirmed {
			return p, nil
		}
	}
	return protection{}, nil
}
