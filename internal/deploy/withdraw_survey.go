package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// found is an object in the cluster.
type found struct {
	kube.Listable
	metav1.ObjectMeta
}

func (f found) ref() ref {
	return ref{Group: f.Group, Kind: f.Kind, Namespace: f.Namespace, Name: f.Name}
}

// definition is one of the project's CRDs.
type definition struct {
	// Listable has the version in which objects are stored, which needs no conversion webhook.
	kube.Listable
	crd *unstructured.Unstructured
}

// survey finds the cluster's kinds and the project's CRDs, and returns all that devloop applied.
func (w *Withdrawal) survey(ctx context.Context) ([]found, error) {
	if err := w.findDefinitions(ctx); err != nil {
		return nil, err
	}
	// A group that does not answer is an aggregated API's, which keeps its objects elsewhere.
	kinds, err := w.kube.Listables(ctx)
	if err != nil {
		return nil, err
	}
	w.resources = nil
	for _, r := range kinds {
		if r.Kind != "Event" {
			w.resources = append(w.resources, r)
		}
	}
	objects, unlisted := w.list(ctx, w.resources, metav1.NamespaceAll, kube.LabelCheckout+"="+w.checkout)
	objects = slices.DeleteFunc(objects, func(f found) bool { return !made(&f, w.checkout) })
	for _, object := range objects {
		w.made[object.ref()], w.owners[object.UID] = true, ours
	}
	for kind, err := range unlisted {
		// Somebody else's broken kind must not keep devloop in the cluster.
		if slices.ContainsFunc(w.inventory, func(r ref) bool { return r.kind() == kind }) {
			return nil, fmt.Errorf("list every %s: %w", kind, err)
		}
	}
	return objects, ctx.Err()
}

// findDefinitions takes the CRDs that devloop made, and those of the manifests that were there before.
func (w *Withdrawal) findDefinitions(ctx context.Context) error {
	stored, err := w.kube.CoreV1().ConfigMaps(inventoryNamespace).Get(ctx, inventoryName(w.checkout), metav1.GetOptions{})
	if ignoreNotFound(err) != nil {
		return err
	}
	// Without it, the labels still tell what to remove.
	_ = json.Unmarshal([]byte(stored.Data[inventoryKey]), &w.inventory)
	headers, err := w.kube.Metadata.Resource(kube.CRDs).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	w.definitions = nil
	for _, header := range headers.Items {
		if !made(&header, w.checkout) && !slices.Contains(w.inventory, ref{Group: kindCRD.Group, Kind: kindCRD.Kind, Name: header.Name}) {
			continue
		}
		crd, err := w.kube.Dynamic.Resource(kube.CRDs).Get(ctx, header.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		spec := nested[map[string]any](crd.Object, "spec")
		w.definitions = append(w.definitions, definition{crd: crd, Listable: kube.Listable{
			GroupVersionResource: kube.Stored(crd),
			Kind:                 kube.Text(spec, "names", "kind"), Namespaced: kube.Text(spec, "scope") == "Namespaced"}})
	}
	return nil
}

// list returns the objects of these resources, and why any kind could not be listed.
func (w *Withdrawal) list(ctx context.Context, resources []kube.Listable, namespace, selector string) (objects []found, unlisted map[schema.GroupKind]error) {
	lists, errs := make([]*metav1.PartialObjectMetadataList, len(resources)), make([]error, len(resources))
	var requests errgroup.Group
	requests.SetLimit(8)
	for i, r := range resources {
		if r.Namespaced || namespace == metav1.NamespaceAll {
			requests.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, settleTimeout)
				defer cancel()
				lists[i], errs[i] = w.kube.Metadata.Resource(r.GroupVersionResource).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
				return nil
			})
		}
	}
	_ = requests.Wait()
	unlisted = map[schema.GroupKind]error{}
	for i, r := range resources {
		if ignoreNotFound(errs[i]) != nil {
			unlisted[schema.GroupKind{Group: r.Group, Kind: r.Kind}] = errs[i]
		} else if errs[i] == nil && lists[i] != nil {
			for _, item := range lists[i].Items {
				objects = append(objects, found{r, item.ObjectMeta})
			}
		}
	}
	return objects, unlisted
}
