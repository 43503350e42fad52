package cluster

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
)

const kindAPIVersion = "kind.x-k8s.io/v1alpha4"

// kindConfig returns the configuration for kind, and its origin, by which a later change is detected.
func kindConfig(o Options) (*v1alpha4.Cluster, origin, error) {
	cfg, from := &v1alpha4.Cluster{}, origin{Image: o.Config.Image}
	if file := o.Config.KindConfig; file != "" {
		var err error
		cfg, err = readKindConfig(file)
		if err != nil {
			return nil, origin{}, fmt.Errorf("kind config %s: %w", file, err)
		}
		settings, err := json.Marshal(cfg)
		if err != nil {
			return nil, origin{}, err
		}
		from.KindConfig = fmt.Sprintf("%x", sha256.Sum256(settings))
	}
	cfg.Name = o.Config.Name
	if len(cfg.Nodes) == 0 {
		cfg.Nodes = []v1alpha4.Node{{Role: v1alpha4.ControlPlaneRole}}
	}
	for i := range cfg.Nodes {
		n := &cfg.Nodes[i]
		n.Image = cmp.Or(o.Config.Image, n.Image)
		// kind would resolve a relative path against the working directory, which differs from run to run.
		for j, mount := range n.ExtraMounts {
			if !filepath.IsAbs(mount.HostPath) {
				n.ExtraMounts[j].HostPath = filepath.Join(o.Checkout, mount.HostPath)
			}
		}
		n.ExtraMounts = append(n.ExtraMounts, ownerMount(o.Checkout))
	}
	return cfg, from, nil
}

// hasLoadBalancer reports whether kind adds a load balancer, which it does for several control planes.
func hasLoadBalancer(cfg *v1alpha4.Cluster) bool {
	controlPlanes := 0
	for _, n := range cfg.Nodes {
		if n.Role != v1alpha4.WorkerRole {
			controlPlanes++
		}
	}
	return controlPlanes > 1
}

func readKindConfig(file string) (*v1alpha4.Cluster, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var cfg v1alpha4.Cluster
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	if err := decoder.Decode(&cfg); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if cfg.Kind != "Cluster" || cfg.APIVersion != kindAPIVersion {
		return nil, fmt.Errorf("it must begin with `kind: Cluster` and `apiVersion: %s`", kindAPIVersion)
	}
	controlPlane := len(cfg.Nodes) == 0
	for i, n := range cfg.Nodes {
		switch n.Role {
		case "", v1alpha4.ControlPlaneRole:
			controlPlane = true
		case v1alpha4.WorkerRole:
		default:
			return nil, fmt.Errorf("node %d has the role %q; use control-plane or worker", i+1, n.Role)
		}
	}
	if !controlPlane {
		return nil, errors.New("it has only workers; add a node with `role: control-plane`")
	}
	return &cfg, nil
}
