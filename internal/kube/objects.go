package kube

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// CRDs is the resource of CustomResourceDefinitions.
var CRDs = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// RootCAConfigMap holds the cluster's CA in every namespace.
const RootCAConfigMap = "kube-root-ca.crt"

// InEveryNamespace reports whether Kubernetes creates this core object in every namespace, soon after the namespace.
func InEveryNamespace(kind, name string) bool {
	return kind == "ServiceAccount" && name == "default" || kind == "ConfigMap" && name == RootCAConfigMap
}

// Text returns the string at a path in an object, or "" if there is none.
func Text(object map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(object, path...)
	return value
}

// Listable is a kind whose objects can be listed and deleted.
type Listable struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// GroupKind returns the API group and the kind.
func (l Listable) GroupKind() schema.GroupKind { return schema.GroupKind{Group: l.Group, Kind: l.Kind} }

// Listables returns the listable kinds, bypassing the discovery cache. It leaves out groups that do not answer, such as
// that of an absent metrics server, and events.k8s.io, which repeats the core events. A CRD's kind is given in its storage
// version.
func (c *Client) Listables(ctx context.Context) ([]Listable, error) {
	server := discovery.NewDiscoveryClient(c.Discovery().RESTClient())
	lists, err := discovery.ServerPreferredResourcesWithContext(ctx, server)
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	groups, err := server.ServerGroupsWithContext(ctx)
	if err != nil {
		return nil, err
	}
	var kinds []Listable
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil || version.Group == "events.k8s.io" {
			continue
		}
		// CRDs are large, so read them only in groups that have several versions.
		several := slices.ContainsFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == version.Group && len(g.Versions) > 1 })
		for _, r := range list.APIResources {
			resource := version.WithResource(r.Name)
			if several {
				if crd, err := c.Dynamic.Resource(CRDs).Get(ctx, resource.GroupResource().String(), metav1.GetOptions{}); err == nil {
					resource = Stored(crd)
				}
			}
			kinds = append(kinds, Listable{resource, r.Kind, r.Namespaced})
		}
	}
	return kinds, nil
}

// Stored returns a CRD's resource in its storage version, or in the first served version if that is not served. The
// storage version needs no conversion webhook, whose operator may have crashed or be paused in a debugger.
func Stored(crd *unstructured.Unstructured) (resource schema.GroupVersionResource) {
	resource.Resource, resource.Group, _ = strings.Cut(crd.GetName(), ".")
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any)
	for _, item := range versions {
		if version, _ := item.(map[string]any); version["served"] == true && (resource.Version == "" || version["storage"] == true) {
			resource.Version = Text(version, "name")
		}
	}
	return resource
}
