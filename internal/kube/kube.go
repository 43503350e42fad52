// Package kube connects to a cluster through devloop's private kubeconfig, and no other.
package kube

import (
	"context"
	"fmt"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
)

// FieldManager owns the fields that devloop applies.
const FieldManager = "devloop"

// Client holds the clients of one cluster.
type Client struct {
	kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	Config   *rest.Config
	mapper   meta.ResettableRESTMapper
}

// Connect reads a kubeconfig. It sends no request.
func Connect(kubeconfig string) (*Client, error) {
	content, err := os.ReadFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubeconfig, err)
	}
	config.QPS = -1
	config.UserAgent = FieldManager
	config.WarningHandler = rest.NoWarnings{}
	typed, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	dyn, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	headers, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(typed.Discovery()))
	return &Client{Interface: typed, Dynamic: dyn, Metadata: headers, Config: config, mapper: mapper}, nil
}

// Ping reports whether the API server answers. It is patient with one that is slow, as beside a
// cold build, since the remedy for a cluster that has gone restarts the operator.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		err := c.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		// That is its answer while etcd is slow.
		if !apierrors.IsInternalError(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}

// Mapping finds a kind's resource, asking the server again before it gives up. An empty version
// means the preferred one.
func (c *Client) Mapping(gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := c.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if meta.IsNoMatchError(err) {
		c.mapper.Reset()
		mapping, err = c.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	}
	return mapping, err
}

// Namespaced reports whether a resource's objects live in namespaces.
func (c *Client) Namespaced(resource schema.GroupVersionResource) (bool, error) {
	kind, err := c.mapper.KindFor(resource)
	if meta.IsNoMatchError(err) {
		c.mapper.Reset()
		kind, err = c.mapper.KindFor(resource)
	}
	if err != nil {
		return false, err
	}
	mapping, err := c.Mapping(kind)
	return err == nil && mapping.Scope.Name() == meta.RESTScopeNameNamespace, err
}

// Resource returns the client for a kind. The namespace is ignored for a cluster-scoped one.
func (c *Client) Resource(gvk schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	mapping, err := c.Mapping(gvk)
	if err != nil {
		return nil, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return c.Dynamic.Resource(mapping.Resource), nil
	}
	return c.Dynamic.Resource(mapping.Resource).Namespace(namespace), nil
}
