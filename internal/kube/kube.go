// Package kube makes the Kubernetes clients for a checkout's cluster, from devloop's private kubeconfig only.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/deadline"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// FieldManager owns the fields that devloop applies.
const FieldManager = "devloop"

// answerTimeout is longer than the API server's own limit of a minute, whose error says more.
const answerTimeout = 70 * time.Second

// Client holds the clients of one cluster.
type Client struct {
	kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	Config   *rest.Config
	// Namespace is that of the kubeconfig's context, or else "default".
	Namespace string
	mapper    meta.ResettableRESTMapper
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
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return deadline.Transport{Next: next, Server: "the API server", Limit: answerTimeout}
	})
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
	namespace := metav1.NamespaceDefault
	if file, err := clientcmd.Load(content); err == nil && file.Contexts[file.CurrentContext] != nil {
		namespace = cmp.Or(file.Contexts[file.CurrentContext].Namespace, namespace)
	}
	return &Client{Namespace: namespace, Interface: typed, Dynamic: dyn, Metadata: headers, Config: config, mapper: mapper}, nil
}

// Ping returns nil if the API server is ready. It allows a slow server 30 seconds, as during a cold build, because the
// caller restarts the operator when it takes the cluster to be gone.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		err := c.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		// /readyz returns an internal error while etcd is slow.
		if !apierrors.IsInternalError(err) || sleep.For(ctx, time.Second) != nil {
			return err
		}
	}
}

// Mapping returns a kind's resource, refreshing discovery once if the kind is unknown. An empty version means the
// preferred one.
func (c *Client) Mapping(gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := c.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if meta.IsNoMatchError(err) {
		c.mapper.Reset()
		mapping, err = c.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	}
	return mapping, err
}

// Resolve finds a kind by what kubectl takes for one: its name, plural or short name, in any case, with or without a group.
func (c *Client) Resolve(word string) (*meta.RESTMapping, error) {
	// A kind that is newer than the cache could otherwise lose to an older one of the same name.
	c.mapper.Reset()
	mapper := restmapper.NewShortcutExpander(c.mapper, c.Discovery(), nil)
	versioned, resource := schema.ParseResourceArg(strings.ToLower(word))
	kind, err := mapper.KindFor(resource.WithVersion(""))
	if err != nil && versioned != nil {
		kind, err = mapper.KindFor(*versioned)
	}
	if err != nil {
		return nil, err
	}
	return c.Mapping(kind)
}

// kindFor returns a resource's kind, refreshing discovery once if the resource is unknown.
func (c *Client) kindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	kind, err := c.mapper.KindFor(resource)
	if meta.IsNoMatchError(err) {
		c.mapper.Reset()
		kind, err = c.mapper.KindFor(resource)
	}
	return kind, err
}

// KindOf returns the name of a resource's kind, or "" if that cannot be found.
func (c *Client) KindOf(resource schema.GroupResource) string {
	kind, _ := c.kindFor(resource.WithVersion(""))
	return kind.Kind
}

// Namespaced reports whether a resource's objects live in namespaces.
func (c *Client) Namespaced(resource schema.GroupVersionResource) (bool, error) {
	kind, err := c.kindFor(resource)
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

// Retry calls do again for as long as its error is temporary, up to timeout. It calls do at least once, and returns its last error.
func Retry(ctx context.Context, timeout time.Duration, temporary func(error) bool, do func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		err = do()
		return err == nil || !temporary(err), nil
	})
	return err
}

// IsWebhookFailure reports whether a request failed because an admission webhook did not answer.
func IsWebhookFailure(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed calling webhook")
}
