package manifest

import (
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/engine"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// Cluster is what a chart's templates can see of a cluster. The zero value shows them what `helm template` does.
type Cluster struct {
	capabilities *common.Capabilities
	helmLookup   func(apiVersion, kind, namespace, name string) (map[string]any, error)
	// incomplete makes `fail` and `required` do nothing, as in `helm lint`.
	incomplete bool
}

// ReadCluster asks a cluster for its version and its kinds.
func ReadCluster(client *kube.Client) (Cluster, error) {
	version, err := client.Discovery().ServerVersion()
	if err != nil {
		return Cluster{}, fmt.Errorf("ask the cluster for its version: %w", err)
	}
	capabilities := common.DefaultCapabilities.Copy()
	capabilities.KubeVersion = common.KubeVersion{Version: version.GitVersion, Major: version.Major, Minor: version.Minor}
	capabilities.APIVersions, err = action.GetVersionSet(client.Discovery())
	return Cluster{capabilities: capabilities, helmLookup: engine.NewLookupFunction(client.Config)}, err
}

// lookup is Helm's, except that it finds nothing of an unknown API group, where Helm's fails. That group may be one of
// crds/, which Helm applies before it renders, and devloop afterwards.
func (c Cluster) lookup(apiVersion, kind, namespace, name string) (map[string]any, error) {
	if c.helmLookup == nil {
		return map[string]any{}, nil
	}
	found, err := c.helmLookup(apiVersion, kind, namespace, name)
	if apierrors.IsNotFound(err) {
		return map[string]any{}, nil
	}
	return found, err
}

// Capabilities returns the templates' .Capabilities. The CRDs of crds/ and of earlier sources count as present, because
// a deployment without devloop applies those before Helm renders.
func (c *Chart) Capabilities(cluster Cluster) *common.Capabilities {
	if cluster.capabilities == nil {
		return common.DefaultCapabilities.Copy()
	}
	capabilities := cluster.capabilities.Copy()
	served := slices.Clone(capabilities.APIVersions)
	for _, crd := range slices.Concat(c.earlier, c.crds) {
		field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
		versions, _ := field.([]any)
		for _, item := range versions {
			if version, _ := item.(map[string]any); version["served"] == true {
				name := kube.Text(crd.Object, "spec", "group") + "/" + kube.Text(version, "name")
				served = append(served, name, name+"/"+kube.Text(crd.Object, "spec", "names", "kind"))
			}
		}
	}
	slices.Sort(served)
	capabilities.APIVersions = slices.Compact(served)
	return capabilities
}
