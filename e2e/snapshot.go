package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// ignoredResources describe the cluster itself and not what an operator did, so golden files leave them out.
var ignoredResources = []string{
	"apiservices.apiregistration.k8s.io", "componentstatuses", "csinodes.storage.k8s.io",
	"customresourcedefinitions.apiextensions.k8s.io", "events", "events.events.k8s.io",
	"ipaddresses.networking.k8s.io", "namespaces", "nodes", "nodes.metrics.k8s.io",
	"pods.metrics.k8s.io", "volumeattachments.storage.k8s.io",
}

type resource struct {
	schema.GroupVersionResource
	namespaced bool
}

// listable returns the resources that a golden file may hold. It runs discovery each time, since a scenario may
// have installed a CRD.
func (c *cluster) listable() ([]resource, error) {
	lists, err := c.discovery.ServerPreferredResources()
	// An aggregated API that is down, such as metrics, leaves the other groups usable.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	var resources []resource
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			gvr := version.WithResource(r.Name)
			if slices.Contains(r.Verbs, "list") && !slices.Contains(ignoredResources, gvr.GroupResource().String()) {
				resources = append(resources, resource{gvr, r.Namespaced})
			}
		}
	}
	return resources, nil
}

// snapshot returns the objects that belong to a namespace, in no particular order.
func (c *cluster) snapshot(ctx context.Context, resources []resource, namespace string) ([]*unstructured.Unstructured, error) {
	found := make([][]*unstructured.Unstructured, len(resources))
	errs := make([]error, len(resources))
	slots := make(chan struct{}, 8)
	var wg sync.WaitGroup
	for i, r := range resources {
		slots <- struct{}{}
		wg.Add(1)
		go func(i int, r resource) {
			defer func() { <-slots; wg.Done() }()
			found[i], errs[i] = c.list(ctx, r, namespace)
		}(i, r)
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	var all []*unstructured.Unstructured
	for _, objects := range found {
		all = append(all, objects...)
	}
	return objectsOf(all, namespace), nil
}

func (c *cluster) list(ctx context.Context, r resource, namespace string) ([]*unstructured.Unstructured, error) {
	if !r.namespaced {
		namespace = ""
	}
	list, err := c.dynamic.Resource(r.GroupVersionResource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) { // Its CRD has gone since discovery.
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", r.GroupResource(), err)
	}
	objects := make([]*unstructured.Unstructured, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return objects, nil
}

// objectsOf keeps the objects that are in the namespace, refer to it, or are owned by such an object. It drops
// those that Kubernetes made.
func objectsOf(objects []*unstructured.Unstructured, namespace string) []*unstructured.Unstructured {
	objects = slices.DeleteFunc(objects, madeByKubernetes)
	kept := map[types.UID]bool{}
	for before := -1; before != len(kept); {
		before = len(kept)
		for _, u := range objects {
			owned := slices.ContainsFunc(u.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return kept[o.UID] })
			if u.GetNamespace() == namespace || owned || refersTo(u, namespace) {
				kept[u.GetUID()] = true
			}
		}
	}
	return slices.DeleteFunc(objects, func(u *unstructured.Unstructured) bool { return !kept[u.GetUID()] })
}

func refersTo(u *unstructured.Unstructured, namespace string) bool {
	texts := []string{u.GetName()}
	for _, values := range []map[string]string{u.GetLabels(), u.GetAnnotations()} {
		for _, value := range values {
			texts = append(texts, value)
		}
	}
	subjects, _ := u.Object["subjects"].([]any)
	for _, item := range subjects {
		if subject, _ := item.(map[string]any); subject["namespace"] == namespace {
			return true
		}
	}
	return slices.ContainsFunc(texts, func(text string) bool { return replaceWord(text, namespace, "") != text })
}

// madeByKubernetes picks out the objects whose presence depends on the cluster's controllers and nodes.
func madeByKubernetes(u *unstructured.Unstructured) bool {
	if !builtIn(u.GetAPIVersion()) {
		return false
	}
	owner := metav1.GetControllerOf(u)
	switch u.GetKind() {
	case "Pod", "ReplicaSet", "ControllerRevision", "Job", "EndpointSlice":
		return owner != nil && builtIn(owner.APIVersion)
	case "Endpoints":
		return owner == nil
	case "PersistentVolume":
		return u.GetAnnotations()["pv.kubernetes.io/provisioned-by"] != ""
	case "ServiceAccount":
		return u.GetName() == "default"
	case "ConfigMap":
		return u.GetName() == "kube-root-ca.crt"
	}
	return false
}

// builtIn reports whether an apiVersion belongs to Kubernetes itself. Being in client-go's scheme is not enough,
// because envtest suites add their own types to that scheme.
func builtIn(apiVersion string) bool {
	group, _, grouped := strings.Cut(apiVersion, "/")
	if !grouped || !strings.Contains(group, ".") {
		return true
	}
	return strings.HasSuffix(group, ".k8s.io") && clientgoscheme.Scheme.IsGroupRegistered(group)
}
