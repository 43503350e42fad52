package manifest

import (
	"context"
	"fmt"
	"slices"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// askCluster returns what a chart may know of the cluster, and adds lookup to its functions.
// The chart's own CRDs count as present, because Helm installs them before it renders.
func askCluster(ctx context.Context, o Options, crds []Object, functions template.FuncMap) (*common.Capabilities, error) {
	capabilities := common.DefaultCapabilities.Copy()
	if o.Cluster == nil {
		return capabilities, nil
	}
	kubeconfig, err := o.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return nil, err
	}
	info, err := client.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("ask the cluster for its version: %w", err)
	}
	version, err := common.ParseKubeVersion(info.GitVersion)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's version: %w", err)
	}
	// As in Helm, an aggregated API that is down does not hold up the rest.
	_, lists, err := client.Discovery().ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("ask the cluster for its kinds: %w", err)
	}
	served := servedBy(crds)
	for _, list := range lists {
		served = append(served, list.GroupVersion)
		for _, resource := range list.APIResources {
			served = append(served, list.GroupVersion+"/"+resource.Kind)
		}
	}
	slices.Sort(served)
	capabilities.KubeVersion, capabilities.APIVersions = *version, slices.Compact(served)

	functions["lookup"] = func(apiVersion, kind, namespace, name string) (map[string]any, error) {
		found, err := lookup(ctx, client, schema.FromAPIVersionAndKind(apiVersion, kind), namespace, name)
		// An unknown kind may be one of the chart's own, which is not applied yet.
		if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			return map[string]any{}, nil
		} else if err != nil {
			return nil, err
		}
		return found.UnstructuredContent(), nil
	}
	return capabilities, nil
}

func lookup(ctx context.Context, client *kube.Client, kind schema.GroupVersionKind, namespace, name string) (runtime.Unstructured, error) {
	resource, err := client.Resource(kind, namespace)
	if err != nil {
		return nil, err
	} else if name == "" {
		return resource.List(ctx, metav1.ListOptions{})
	}
	return resource.Get(ctx, name, metav1.GetOptions{})
}

// servedBy names the versions and kinds that CRDs define, as .Capabilities.APIVersions does.
func servedBy(crds []Object) []string {
	var served []string
	for _, crd := range crds {
		group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
		field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
		versions, _ := field.([]any)
		for _, item := range versions {
			if version, _ := item.(map[string]any); version["served"] == true {
				name := fmt.Sprint(group, "/", version["name"])
				served = append(served, name, name+"/"+kind)
			}
		}
	}
	return served
}
