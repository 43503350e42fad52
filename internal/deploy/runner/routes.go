package runner

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// Route is a Service port through which the API server calls the operator's webhooks or its aggregated API.
type Route struct {
	// Namespace, Service and Port are what the API server dials, and Target the container's port behind them.
	Namespace, Service string
	Port, Target       int
	// Holder is a webhook configuration, CRD or APIService that uses the route, and so has its CA bundle.
	// Version is the holder's API version.
	Holder  apply.Ref
	Version string
}

// RouteOf returns the Service and port that a webhook's clientConfig names. The other fields are zero.
func RouteOf(config map[string]any) Route {
	port, _, _ := unstructured.NestedInt64(config, "service", "port")
	return Route{Namespace: kube.Text(config, "service", "namespace"), Service: kube.Text(config, "service", "name"), Port: cmp.Or(int(port), 443)}
}

// Serves reports whether a webhook's clientConfig uses the route.
func (r Route) Serves(config map[string]any) bool {
	return RouteOf(config) == Route{Namespace: r.Namespace, Service: r.Service, Port: r.Port}
}

// IsService reports whether object is the route's Service.
func (r Route) IsService(object manifest.Object) bool {
	return apply.IsKind(object, schema.GroupKind{Kind: "Service"}) && object.GetNamespace() == r.Namespace && object.GetName() == r.Service
}

// labelProbe is the label by which a dry run selects the probe's webhook for one route.
const labelProbe = kube.LabelPrefix + "probe"

// probeRoutes checks that the API server really reaches the operator on each route, which covers endpoints, proxy
// rules and the certificate.
func (o *Options) probeRoutes(ctx context.Context, routes []Route) error {
	var webhooks []Route
	for _, r := range routes {
		if r.Holder.GroupKind() != apply.KindAPIService {
			webhooks = append(webhooks, r)
		} else if err := o.probeAPI(ctx, r.Holder.Name); err != nil {
			return err
		}
	}
	if len(webhooks) == 0 {
		return nil
	}
	return o.probeWebhooks(ctx, webhooks)
}

var apiServices = schema.GroupVersionResource{Group: apply.KindAPIService.Group, Version: "v1", Resource: "apiservices"}

// probeAPI asks the API server for the resources of an APIService, whose name is its version and its group.
func (o *Options) probeAPI(ctx context.Context, name string) error {
	version, group, _ := strings.Cut(name, ".")
	err := o.Kube.Discovery().RESTClient().Get().AbsPath("/apis", group, version).Timeout(probeTimeout).MaxRetries(0).Do(ctx).Error()
	if err == nil {
		return nil
	}
	// The answer says only that the API is unavailable. The APIService's condition says why.
	if live, getErr := o.Kube.Dynamic.Resource(apiServices).Get(ctx, name, metav1.GetOptions{}); getErr == nil {
		for _, item := range apply.Nested[[]any](live.Object, "status", "conditions") {
			if condition, _ := item.(map[string]any); kube.Text(condition, "status") == string(metav1.ConditionFalse) {
				err = errors.New(kube.Text(condition, "message"))
			}
		}
	}
	return fmt.Errorf("its APIService %s does not answer: %w", name, err)
}

// suspendRoutes keeps the API server from calling an operator that does not run, until its manifests are applied again.
// It deletes the checkout's APIServices, since Kubernetes removes no namespace while one of them does not answer.
func suspendRoutes(ctx context.Context, client *kube.Client, checkout string) error {
	if err := apply.SuspendAdmission(ctx, client, checkout); err != nil {
		return err
	}
	resource := client.Dynamic.Resource(apiServices)
	list, err := resource.List(ctx, metav1.ListOptions{LabelSelector: kube.LabelCheckout + "=" + checkout + "," + kube.LabelRole + "!=" + kube.RoleDependency})
	if apierrors.IsForbidden(err) {
		// A user who may not list APIServices has not applied any.
		return nil
	} else if err != nil {
		return err
	}
	for _, live := range list.Items {
		if len(apply.ClientConfigs(manifest.Object{Unstructured: &live})) == 0 {
			continue
		}
		if err := resource.Delete(ctx, live.GetName(), metav1.DeleteOptions{}); apply.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete APIService %s: %w", live.GetName(), err)
		}
	}
	return nil
}

// probeWebhooks registers a webhook of its own for each route, which matches only a labelled dry run and calls a
// path that the operator is unlikely to serve. Any HTTP answer proves the route.
//
// A dry run passes both if the operator allows it and if the API server does not know the registration yet. One more
// webhook, whose Service does not exist, tells these apart: it fails as soon as the registration is in effect.
func (o *Options) probeWebhooks(ctx context.Context, routes []Route) error {
	var hooks []admissionv1.ValidatingWebhook
	for _, r := range routes {
		bundle, err := o.caBundle(ctx, r)
		if err != nil {
			return err
		}
		hooks = append(hooks, probeWebhook(apply.Digest([]string{apply.Digest(r), string(bundle)}), r, bundle))
	}
	failing := probeWebhook(apply.Digest(hooks), Route{Namespace: apply.InventoryNamespace, Service: "devloop-no-such-service", Port: 443}, nil)
	probe := &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: probeName(o.Checkout, o.Name)}, Webhooks: append(slices.Clone(hooks), failing),
	}
	if err := o.Applier.Apply(ctx, manifest.FromTyped(probe, "devloop")); err != nil {
		return err
	}
	for _, hook := range hooks {
		err := o.callWebhook(ctx, hook)
		if err == nil {
			if err := o.callWebhook(ctx, failing); err == nil || !strings.Contains(err.Error(), failing.Name) {
				return cmp.Or(err, errors.New("the API server does not call the operator's webhooks yet"))
			}
			// The registration may have taken effect only after the first call.
			err = o.callWebhook(ctx, hook)
		}
		if err == nil {
			continue
		}
		if _, cause, failed := strings.Cut(err.Error(), `Post "`); failed {
			return fmt.Errorf("its webhooks do not answer: \"%s", cause)
		} else if !strings.Contains(err.Error(), hook.Name) {
			return err
		}
	}
	return nil
}

// probeWebhook returns a webhook that calls a route. id is a digest of its content, so that an earlier registration
// cannot supply the answer.
func probeWebhook(id string, r Route, bundle []byte) admissionv1.ValidatingWebhook {
	return admissionv1.ValidatingWebhook{
		Name: id + ".probe.devloop.dev",
		ClientConfig: admissionv1.WebhookClientConfig{CABundle: bundle, Service: &admissionv1.ServiceReference{
			Namespace: r.Namespace, Name: r.Service, Port: new(int32(r.Port)), Path: new("/devloop-probe")}},
		Rules: []admissionv1.RuleWithOperations{{Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule: admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}}}},
		ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{labelProbe: id}},
		SideEffects:             new(admissionv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(1)),
		AdmissionReviewVersions: []string{"v1"},
	}
}

// callWebhook sends the dry run that one of the probe's webhooks matches.
func (o *Options) callWebhook(ctx context.Context, hook admissionv1.ValidatingWebhook) error {
	_, err := o.Kube.CoreV1().ConfigMaps(apply.InventoryNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: "devloop-probe", Labels: labels.Merge(hook.ObjectSelector.MatchLabels, labels.Set{kube.LabelRole: kube.RoleRecord}),
	}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// caBundle reads a route's bundle from the cluster, since cert-manager or the operator may inject it.
func (o *Options) caBundle(ctx context.Context, r Route) ([]byte, error) {
	resource, err := o.Kube.Resource(r.Holder.GroupKind().WithVersion(r.Version), "")
	if err != nil {
		return nil, err
	}
	live, err := resource.Get(ctx, r.Holder.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, config := range apply.ClientConfigs(manifest.Object{Unstructured: live}) {
		if bundle := kube.Text(config, "caBundle"); bundle != "" && r.Serves(config) {
			return base64.StdEncoding.DecodeString(bundle)
		}
	}
	return nil, fmt.Errorf("%s has no caBundle; give it a cert-manager.io/inject-ca-from annotation that names a Certificate in the manifests",
		r.Holder)
}
