// Package namespace creates, keeps and removes the namespaces in which tests run.
//
// A namespace's labels say whether it is in use, kept or being removed, so commands can work with
// them when no loop is running.
package namespace

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// Cluster gives access to one checkout's scenario namespaces. It is safe for concurrent use.
type Cluster struct {
	// StateDir is the project's .devloop folder, and Kubeconfig the path of the cluster's private kubeconfig.
	StateDir, Kubeconfig string
	// Checkout is the project's ID.
	Checkout string

	mu sync.Mutex
	// client was made when the kubeconfig had this content.
	client  *kube.Client
	content []byte
}

// Of returns a project's scenario namespaces. It connects to the cluster when it is first used.
func Of(root config.Root) *Cluster {
	return &Cluster{StateDir: root.StateDir(), Kubeconfig: cluster.KubeconfigPath(root.StateDir()), Checkout: root.ID}
}

// Client returns the same client until the kubeconfig changes, as it does when the cluster is recreated.
func (c *Cluster) Client() (*kube.Client, error) {
	content, err := c.readKubeconfig()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil && bytes.Equal(c.content, content) {
		return c.client, nil
	}
	client, err := kube.Connect(c.Kubeconfig)
	if err != nil {
		return nil, err
	}
	c.client, c.content = client, content
	return client, nil
}

func (c *Cluster) readKubeconfig() ([]byte, error) {
	content, err := os.ReadFile(c.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("this project has no cluster; `devloop up` makes one: %w", err)
	}
	return content, nil
}

// kubeconfigDir holds one kubeconfig for each namespace, under the namespace's name.
func (c *Cluster) kubeconfigDir() string { return filepath.Join(c.StateDir, "namespaces") }

// writeKubeconfig writes a kubeconfig that has namespace as its default, and returns its path.
func (c *Cluster) writeKubeconfig(namespace string) (string, error) {
	content, err := c.readKubeconfig()
	if err != nil {
		return "", err
	}
	kubeconfig, err := clientcmd.Load(content)
	if err != nil {
		return "", err
	}
	for _, entry := range kubeconfig.Contexts {
		entry.Namespace = namespace
	}
	path := filepath.Join(c.kubeconfigDir(), namespace)
	return path, clientcmd.WriteToFile(*kubeconfig, path)
}

// RemoveKubeconfigs removes every namespace's kubeconfig, since they hold the user's credentials.
func (c *Cluster) RemoveKubeconfigs() error { return os.RemoveAll(c.kubeconfigDir()) }

// PruneKubeconfigs removes the kubeconfigs of the namespaces that are not needed.
func (c *Cluster) PruneKubeconfigs(needed func(namespace string) bool) {
	files, _ := os.ReadDir(c.kubeconfigDir())
	for _, file := range files {
		if !needed(file.Name()) {
			_ = os.Remove(filepath.Join(c.kubeconfigDir(), file.Name()))
		}
	}
}
