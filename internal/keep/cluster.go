package keep

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// requestLimit bounds the requests that one job has under way.
const requestLimit = 4

// Cluster is the scenario namespaces of one checkout. It needs no loop, and is safe for concurrent use.
type Cluster struct {
	// StateDir is the project's .devloop, and Kubeconfig the cluster's private one.
	StateDir, Kubeconfig string
	// Checkout is the project's ID.
	Checkout string

	mu     sync.Mutex
	latest *api
}

// api is a connection, with the kubeconfig that it was made from.
type api struct {
	*kube.Client
	metadata   metadata.Interface
	kubeconfig []byte
}

// connect follows the kubeconfig, which changes when the cluster is made anew.
func (c *Cluster) connect() (*api, error) {
	content, err := os.ReadFile(c.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("this project has no cluster; `devloop up` makes one: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != nil && bytes.Equal(c.latest.kubeconfig, content) {
		return c.latest, nil
	}
	a := &api{kubeconfig: content}
	if a.Client, err = kube.Connect(c.Kubeconfig); err != nil {
		return nil, err
	}
	if a.metadata, err = metadata.NewForConfig(a.Config); err != nil {
		return nil, err
	}
	c.latest = a
	return a, nil
}

func (c *Cluster) kubeconfigDir() string { return filepath.Join(c.StateDir, "namespaces") }

func (c *Cluster) kubeconfigPath(namespace string) string {
	return filepath.Join(c.kubeconfigDir(), namespace)
}

// RemoveKubeconfigs removes those of the namespaces, which hold the user's credentials.
func (c *Cluster) RemoveKubeconfigs() error { return os.RemoveAll(c.kubeconfigDir()) }

// writeKubeconfig writes one that has namespace as its default, and returns its path.
func (c *Cluster) writeKubeconfig(a *api, namespace string) (string, error) {
	config, err := clientcmd.Load(a.kubeconfig)
	if err != nil {
		return "", err
	}
	for _, entry := range config.Contexts {
		entry.Namespace = namespace
	}
	return c.kubeconfigPath(namespace), clientcmd.WriteToFile(*config, c.kubeconfigPath(namespace))
}

// kind is a resource that can be listed.
type kind struct {
	schema.GroupVersionResource
	name       string
	namespaced bool
}

// kinds leaves out the groups that do not answer, such as that of an absent metrics server.
func (a *api) kinds(ctx context.Context) ([]kind, error) {
	lists, err := discovery.ServerPreferredResourcesWithContext(ctx, discovery.NewDiscoveryClient(a.Discovery().RESTClient()))
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	var kinds []kind
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		// That group shows the core group's events once more.
		if err != nil || version.Group == "events.k8s.io" {
			continue
		}
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "delete") && !strings.Contains(r.Name, "/") {
				kinds = append(kinds, kind{version.WithResource(r.Name), r.Kind, r.Namespaced})
			}
		}
	}
	return kinds, nil
}

var definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// customKinds returns those among kinds that a CRD defines.
func (a *api) customKinds(ctx context.Context, kinds []kind) ([]kind, error) {
	list, err := a.metadata.Resource(definitions).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool {
		return !slices.ContainsFunc(list.Items, func(crd metav1.PartialObjectMetadata) bool { return crd.Name == k.GroupResource().String() })
	}), nil
}
