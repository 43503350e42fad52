package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// suspendManager owns the match conditions that switch webhooks off, and nothing else.
const suspendManager = kube.FieldManager + "-suspend"

// SuspendAdmission makes the operator's admission webhooks match no request until they are applied again. It
// leaves those of dependencies alone. Deleting them instead would lose a caBundle that the operator or a chart's
// hook filled in.
func SuspendAdmission(ctx context.Context, client *kube.Client, checkout string) error {
	return eachAdmission(ctx, client, checkout, "switch off", suspend)
}

// WithoutAdmission calls do while the operator's admission webhooks are suspended. The API server needs a moment to
// stop calling them. Apply their configurations again afterwards, since an old cluster has had them deleted.
func (a *Applier) WithoutAdmission(ctx context.Context, do func() error) error {
	err := SuspendAdmission(ctx, a.kube, a.checkout)
	if err == nil {
		err = do()
	}
	for r := range a.applied.Range {
		if r.(Ref).Group == admissionv1.GroupName {
			a.applied.Delete(r)
		}
	}
	// Ignore cancellation, or the webhooks would stay off.
	resumeErr := eachAdmission(context.WithoutCancel(ctx), a.kube, a.checkout, "switch on",
		func(ctx context.Context, resource dynamic.ResourceInterface, live *unstructured.Unstructured) error {
			return resume(ctx, resource, live.GetName())
		})
	return cmp.Or(resumeErr, err)
}

// eachAdmission calls do for each webhook configuration of the operator. action names that in an error.
func eachAdmission(
	ctx context.Context, client *kube.Client, checkout, action string, do func(context.Context, dynamic.ResourceInterface, *unstructured.Unstructured) error,
) error {
	ours := metav1.ListOptions{LabelSelector: labels.Set{kube.LabelCheckout: checkout}.String() + "," + kube.LabelRole + "!=" + kube.RoleDependency}
	for _, name := range []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"} {
		resource := client.Dynamic.Resource(admissionv1.SchemeGroupVersion.WithResource(name))
		list, err := resource.List(ctx, ours)
		if err != nil {
			return err
		}
		for _, live := range list.Items {
			if err := do(ctx, resource, &live); IgnoreNotFound(err) != nil {
				return fmt.Errorf("%s %s: %w", action, RefOf(&live), err)
			}
		}
	}
	return nil
}

func suspend(ctx context.Context, resource dynamic.ResourceInterface, live *unstructured.Unstructured) error {
	var hooks []any
	for _, hook := range AdmissionWebhooks(manifest.Object{Unstructured: live}) {
		hooks = append(hooks, map[string]any{"name": hook["name"],
			"matchConditions": []any{map[string]any{"name": kube.LabelPrefix + "suspended", "expression": "false"}}})
	}
	if len(hooks) == 0 {
		return nil
	}
	patch := identityOf(live)
	patch.Object["webhooks"] = hooks
	result, err := resource.Apply(ctx, live.GetName(), patch, metav1.ApplyOptions{FieldManager: suspendManager, Force: true})
	if err == nil && AdmissionWebhooks(manifest.Object{Unstructured: result})[0]["matchConditions"] != nil {
		return nil
	} else if err != nil && !isRejected(err) {
		return err
	}
	// Before Kubernetes 1.28 there are no match conditions.
	return resource.Delete(ctx, live.GetName(), metav1.DeleteOptions{})
}

// resume switches a configuration's webhooks on again, if they are suspended.
func resume(ctx context.Context, resource dynamic.ResourceInterface, name string) error {
	live, err := resource.Get(ctx, name, metav1.GetOptions{})
	suspends := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == suspendManager }
	if err != nil || !slices.ContainsFunc(live.GetManagedFields(), suspends) {
		return IgnoreNotFound(err)
	}
	_, err = resource.Apply(ctx, name, identityOf(live), metav1.ApplyOptions{FieldManager: suspendManager})
	return err
}

// identityOf returns an apply configuration that identifies the object by UID and sets no field.
func identityOf(live *unstructured.Unstructured) *unstructured.Unstructured {
	identity := &unstructured.Unstructured{}
	identity.SetGroupVersionKind(live.GroupVersionKind())
	identity.SetName(live.GetName())
	identity.SetUID(live.GetUID())
	return identity
}
