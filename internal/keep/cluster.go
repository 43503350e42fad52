package keep

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// customKinds returns those among kinds that a CRD defines.
func (a *api) customKinds(ctx context.Context, kinds []kube.Listable) ([]kube.Listable, error) {
	list, err := a.Metadata.Resource(kube.CRDs).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(kinds), func(k kube.Listable) bool {
		return !slices.ContainsFunc(list.Items, func(crd metav1.PartialObjectMetadata) bool { return crd.Name == k.GroupResource().String() })
	}), nil
}
