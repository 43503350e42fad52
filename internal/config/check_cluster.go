package config

import (
	"regexp"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// registryPrefix starts with what Docker takes for a host.
var registryPrefix = regexp.MustCompile(`^(localhost|[^/]+[.:][^/]+)(/[^/]+)*$`)

const nameTheCluster = "devloop never takes the current context, so set both cluster.kubeconfig and cluster.context, as in " +
	"cluster: {provider: existing, kubeconfig: ~/.kube/config, context: dev}"

// checkCluster checks the keys of cluster against each other, once they are decoded.
func checkCluster(v value) error {
	c := v.project.Cluster
	if yamlfile.IsNull(v.node) {
		return nil
	}
	if c.Provider != ProviderExisting {
		for _, key := range []string{"kubeconfig", "context", "registry"} {
			if item := v.child(key); !yamlfile.IsNull(item.node) {
				return item.errorf("%s is for an existing cluster, but the provider is %s; set cluster.provider to existing, or remove it", item.key, c.Provider)
			}
		}
		return nil
	}
	switch provider := v.child("provider"); {
	case c.Kubeconfig == "":
		return provider.errorf("cluster.kubeconfig is missing; %s", nameTheCluster)
	case c.Context == "":
		return provider.errorf("cluster.context is missing; %s", nameTheCluster)
	case c.Registry == "":
		return nil
	}
	// A forgotten host would publish the operator on Docker Hub.
	if _, err := name.NewRepository(c.Registry + "/" + c.Name); err != nil || !registryPrefix.MatchString(c.Registry) {
		return v.child("registry").errorf("cluster.registry: %.80q is not a repository prefix; give a host and a path with no scheme or tag, like registry.example.com/me", c.Registry)
	}
	return nil
}

// checkOverride refuses an existing cluster that only a flag asks for.
func (c Cluster) checkOverride() error {
	if c.Provider == ProviderExisting && c.Context == "" {
		return errorf("%s names no existing cluster; %s", FileName, nameTheCluster)
	}
	return nil
}
