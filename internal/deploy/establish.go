package deploy

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// discoveryPatience ends a wait whose failure the next use of the kind reports.
const discoveryPatience = 10 * time.Second

// awaitEstablished returns once the CRDs can take objects.
func (a *applier) awaitEstablished(ctx context.Context, crds []manifest.Object) error {
	for _, crd := range crds {
		resource, err := a.kube.Resource(crd.GroupVersionKind(), "")
		if err != nil {
			return err
		}
		var why string
		err = wait.PollUntilContextTimeout(ctx, pollInterval, settleTimeout, true, func(ctx context.Context) (bool, error) {
			live, err := resource.Get(ctx, crd.GetName(), metav1.GetOptions{})
			if err != nil {
				return false, err
			}
			var status struct {
				Conditions []metav1.Condition `json:"conditions"`
			}
			content, _, _ := unstructured.NestedMap(live.Object, "status")
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &status)
			if names := meta.FindStatusCondition(status.Conditions, "NamesAccepted"); names != nil && names.Status == metav1.ConditionFalse {
				why = ": " + names.Message
			}
			return meta.IsStatusConditionTrue(status.Conditions, "Established"), err
		})
		if err != nil {
			a.applied.Delete(refOf(crd.Unstructured))
			return fmt.Errorf("%s: CRD %s is not established%s: %w", crd.Source, crd.GetName(), why, err)
		}
		a.awaitDiscovery(ctx, crd)
	}
	return nil
}

// awaitDiscovery gives the API server the moment that it needs to list an established CRD. Until
// then its kind would be taken for one that the cluster lacks.
func (a *applier) awaitDiscovery(ctx context.Context, crd manifest.Object) {
	kind := schema.GroupKind{Group: kube.Text(crd.Object, "spec", "group"), Kind: kube.Text(crd.Object, "spec", "names", "kind")}
	for _, entry := range nested[[]any](crd.Object, "spec", "versions") {
		if version, _ := entry.(map[string]any); version["served"] == true {
			_ = wait.PollUntilContextTimeout(ctx, pollInterval, discoveryPatience, true, func(context.Context) (bool, error) {
				_, err := a.kube.Mapping(kind.WithVersion(kube.Text(version, "name")))
				return !meta.IsNoMatchError(err), nil
			})
		}
	}
}
