package cluster

import (
	"context"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Nodes are the containers of a running kind cluster, for a process other than the loop.
type Nodes struct {
	// IDs holds the ID of each container by its name.
	IDs  map[string]string
	kind *kindCluster
}

// OpenNodes finds the containers of a kind cluster. It changes nothing. scratch is a folder that no other Nodes use.
func OpenNodes(ctx context.Context, info Info, env []string, scratch string) (*Nodes, error) {
	path, err := child.LookPath(env, info.Engine)
	if err != nil {
		return nil, err
	}
	e := engine{name: info.Engine, path: path, arch: info.Arch, env: env}
	found, err := e.nodes(ctx, info.Name)
	if err != nil {
		return nil, err
	}
	n := &Nodes{map[string]string{}, &kindCluster{o: Options{StateDir: scratch}, engine: e, images: &nodeImages{engine: e, cluster: info.Name}}}
	n.kind.images.setNodes(found)
	for _, node := range found {
		n.IDs[node.Name] = node.ID
	}
	return n, nil
}

// LoadImage copies an image from the container engine to every node. It returns false if the engine has no such image.
func (n *Nodes) LoadImage(ctx context.Context, image string) (found bool, err error) {
	if source, _ := n.kind.engine.image(ctx, image); source.ID == "" {
		return false, nil
	}
	return true, n.kind.Preload(ctx, image, func() {})
}

// LoadArchive imports a docker-style tarball on every node.
func (n *Nodes) LoadArchive(ctx context.Context, archive string) error {
	return n.kind.images.Load(ctx, archive)
}
