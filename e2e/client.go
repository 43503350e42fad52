package e2e

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"sync"

	"github.com/go-logr/logr"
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
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A cluster holds the clients that belong to no one scenario. They do not wait for a paused operator.
type cluster struct {
	config    *rest.Config
	mapper    meta.RESTMapper
	discovery *discovery.DiscoveryClient
	dynamic   *dynamic.DynamicClient
	core      *corev1client.CoreV1Client
}

// clusters is keyed by address, so that a process pays for discovery once.
var clusters = struct {
	sync.Mutex
	byHost map[string]*cluster
}{byHost: map[string]*cluster{}}

func sharedCluster(kubeconfig string) (*cluster, error) {
	// The usual loaders fall back on the environment, which may be another cluster.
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
		if clusters.byHost[config.Host], err = newCluster(config); err != nil {
			return nil, err
		}
	}
	return clusters.byHost[config.Host], nil
}

func newCluster(config *rest.Config) (*cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	if config.WarningHandler == nil && config.WarningHandlerWithContext == nil {
		// The default goes to a global logger, outside any test's output.
		config.WarningHandler = rest.NoWarnings{}
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", config.Host, err)
	}
	c := &cluster{config: config}
	if c.mapper, err = apiutil.NewDynamicRESTMapper(config, httpClient); err != nil {
		return nil, err
	}
	if c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.core, err = corev1client.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	return c, nil
}

// makeClients opens no connection: client-go shares one transport among equal TLS settings.
func (s *Scenario) makeClients() error {
	s.Config = rest.CopyConfig(s.cluster.config)
	s.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return gate{next: next, clock: s.clock, hold: s.hold, beforeWrite: func() {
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
	// Newer controller-runtimes have this option, and without it use their global logger, which
	// prints a stack trace if it is still unset after 30 seconds. That one is the user's to set.
	if field := reflect.ValueOf(&options).Elem().FieldByName("Log"); field.IsValid() && field.Type() == reflect.TypeFor[logr.Logger]() {
		field.Set(reflect.ValueOf(logr.New(log.NullLogSink{})))
	}
	base, err := client.NewWithWatch(s.Config, options)
	if err != nil {
		return err
	}
	s.Client = interceptor.NewClient(base, s.defaulting())
	return nil
}

// place puts a namespaced object that names no namespace into the scenario's. A kind that cannot
// be looked up is left for the request itself to report.
func (s *Scenario) place(obj client.Object) client.Object {
	if obj.GetNamespace() == "" {
		if namespaced, err := s.Client.IsObjectNamespaced(obj); err == nil && namespaced {
			obj.SetNamespace(s.Namespace)
		}
	}
	return obj
}

// defaulting differs from client.NewNamespacedClient in that other namespaces stay within reach.
// The client ignores the namespace of a key or a list for cluster-scoped kinds.
func (s *Scenario) defaulting() interceptor.Funcs {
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
			return c.Create(ctx, s.place(obj), opts...)
		},
		Update: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.UpdateOption) error {
			return c.Update(ctx, s.place(obj), opts...)
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return c.Patch(ctx, s.place(obj), patch, opts...)
		},
		Delete: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteOption) error {
			return c.Delete(ctx, s.place(obj), opts...)
		},
		DeleteAllOf: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteAllOfOption) error {
			return c.DeleteAllOf(ctx, obj, append([]client.DeleteAllOfOption{here}, opts...)...)
		},
		SubResourceGet: func(ctx context.Context, c client.Client, name string, obj, sub client.Object, opts ...client.SubResourceGetOption) error {
			return c.SubResource(name).Get(ctx, s.place(obj), sub, opts...)
		},
		SubResourceCreate: func(ctx context.Context, c client.Client, name string, obj, sub client.Object, opts ...client.SubResourceCreateOption) error {
			return c.SubResource(name).Create(ctx, s.place(obj), sub, opts...)
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, name string, obj client.Object, opts ...client.SubResourceUpdateOption) error {
			return c.SubResource(name).Update(ctx, s.place(obj), opts...)
		},
		SubResourcePatch: func(ctx context.Context, c client.Client, name string, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
			return c.SubResource(name).Patch(ctx, s.place(obj), patch, opts...)
		},
	}
}
