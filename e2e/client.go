package e2e

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

// A cluster holds the clients that all scenarios share. Unlike a scenario's own clients, they do not wait while
// the operator is paused.
type cluster struct {
	config    *rest.Config
	mapper    meta.RESTMapper
	discovery *discovery.DiscoveryClient
	dynamic   *dynamic.DynamicClient
	core      *corev1client.CoreV1Client
}

// clusters is keyed by the API server's address, so that a process runs API discovery only once.
var clusters = struct {
	sync.Mutex
	byHost map[string]*cluster
}{byHost: map[string]*cluster{}}

func sharedCluster(kubeconfig string) (*cluster, error) {
	// client-go's default loading rules fall back on the environment, which may name another cluster.
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("read the scenario's kubeconfig: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", kubeconfig, err)
	}
	clusters.Lock()
	defer clusters.Unlock()
	if clusters.byHost[config.Host] == nil {
		clusters.byHost[config.Host], err = newCluster(config)
		if err != nil {
			return nil, err
		}
	}
	return clusters.byHost[config.Host], nil
}

func newCluster(config *rest.Config) (*cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	if config.WarningHandler == nil {
		// The default goes to a global logger, outside any test's output. A WarningHandlerWithContext still wins.
		config.WarningHandler = rest.NoWarnings{}
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", config.Host, err)
	}
	c := &cluster{config: config}
	c.mapper, err = apiutil.NewDynamicRESTMapper(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.core, err = corev1client.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// makeClients sets s.Config and s.Client. It opens no connection: client-go shares one transport among equal TLS
// settings.
func (s *Scenario) makeClients() error {
	s.Config = rest.CopyConfig(s.cluster.config)
	s.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return pausingTransport{next: next, clock: s.clock, hold: s.hold, beforeWrite: func() {
			if outcomeOf(s.t) == failed {
				s.saveEvidence()
			}
		}}
	})
	scheme := runtime.NewScheme()
	s.settings.scheme.Register(clientgoscheme.AddToScheme)
	if err := s.settings.scheme.AddToScheme(scheme); err != nil {
		return fmt.Errorf("e2e.Scheme: %w", err)
	}
	options := client.Options{Scheme: scheme, Mapper: s.cluster.mapper}
	avoidGlobalLogger(&options)
	base, err := client.NewWithWatch(s.Config, options)
	if err != nil {
		return err
	}
	defaults := s.namespaceDefaults()
	interceptApplies(&defaults, s.Namespace)
	s.Client = interceptor.NewClient(base, defaults)
	return nil
}

// defaultNamespace gives the scenario's namespace to a namespaced object that has none. If the object's kind
// cannot be looked up, the request that follows reports that.
func (s *Scenario) defaultNamespace(obj client.Object) client.Object {
	if obj.GetNamespace() == "" {
		if namespaced, err := s.Client.IsObjectNamespaced(obj); err == nil && namespaced {
			obj.SetNamespace(s.Namespace)
		}
	}
	return obj
}

// namespaceDefaults makes requests use the scenario's namespace unless they name another, which
// client.NewNamespacedClient would refuse. For cluster-scoped kinds the client ignores the namespace of a key or
// a list.
func (s *Scenario) namespaceDefaults() interceptor.Funcs {
	here := client.InNamespace(s.Namespace)
	return interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
			if key.Namespace == "" {
				key.Namespace = s.Namespace
			}
			return c.Get(ctx, key, obj, opts...)
		},
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			return c.List(ctx, list, append([]client.ListOption{here}, opts...)...)
		},
		Create: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
			return c.Create(ctx, s.defaultNamespace(obj), opts...)
		},
		Update: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.UpdateOption) error {
			return c.Update(ctx, s.defaultNamespace(obj), opts...)
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return c.Patch(ctx, s.defaultNamespace(obj), patch, opts...)
		},
		Delete: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteOption) error {
			return c.Delete(ctx, s.defaultNamespace(obj), opts...)
		},
		DeleteAllOf: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteAllOfOption) error {
			return c.DeleteAllOf(ctx, obj, append([]client.DeleteAllOfOption{here}, opts...)...)
		},
		SubResourceGet: func(ctx context.Context, c client.Client, name string, obj, sub client.Object, opts ...client.SubResourceGetOption) error {
			return c.SubResource(name).Get(ctx, s.defaultNamespace(obj), sub, opts...)
		},
		SubResourceCreate: func(ctx context.Context, c client.Client, name string, obj, sub client.Object, opts ...client.SubResourceCreateOption) error {
			return c.SubResource(name).Create(ctx, s.defaultNamespace(obj), sub, opts...)
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, name string, obj client.Object, opts ...client.SubResourceUpdateOption) error {
			return c.SubResource(name).Update(ctx, s.defaultNamespace(obj), opts...)
		},
		SubResourcePatch: func(ctx context.Context, c client.Client, name string, obj client.Object, patch client.Patch,
			opts ...client.SubResourcePatchOption) error {
			return c.SubResource(name).Patch(ctx, s.defaultNamespace(obj), patch, opts...)
		},
	}
}
