package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// CRDs is the resource of CustomResourceDefinitions.
var CRDs = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// RootCAConfigMap holds the cluster's CA in every namespace.
const RootCAConfigMap = "kube-root-ca.crt"

// InEveryNamespace reports whether Kubernetes itself puts the object of this core kind into each
// namespace, which it does in its own time.
func InEveryNamespace(kind, name string) bool {
	return kind == "ServiceAccount" && name == "default" || kind == "ConfigMap" && name == RootCAConfigMap
}

// Text returns the string at a path in an object, or nothing.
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

// Listables asks the server anew. It leaves out the groups that do not answer, such as that of an
// absent metrics server, and the one that shows the core group's events once more.
func (c *Client) Listables(ctx context.Context) ([]Listable, error) {
	lists, err := discovery.ServerPreferredResourcesWithContext(ctx, discovery.NewDiscoveryClient(c.Discovery().RESTClient()))
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	var kinds []Listable
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil || version.Group == "events.k8s.io" {
			continue
		}
		for _, r := range list.APIResources {
			kinds = append(kinds, Listable{version.WithResource(r.Name), r.Kind, r.Namespaced})
		}
	}
	return kinds, nil
}
