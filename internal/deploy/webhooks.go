package deploy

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// route is a way by which the API server calls the operator.
type route struct {
	// Namespace, Service and Port are what the API server dials, and Target the container's port behind them.
	Namespace, Service string
	Port, Target       int
	// Holder is an object that configures such a call, and so has its CA bundle.
	Holder  ref
	Version string
}

func isWebhookConfiguration(object manifest.Object) bool {
	return object.GroupVersionKind().Group == admissionv1.GroupName && strings.HasSuffix(object.GetKind(), "WebhookConfiguration")
}

// nested returns the part of an object at path, not a copy, or the zero value.
func nested[T map[string]any | []any](object map[string]any, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	part, _ := value.(T)
	return part
}

func admissionWebhooks(object manifest.Object) []map[string]any {
	var hooks []map[string]any
	if isWebhookConfiguration(object) {
		for _, item := range nested[[]any](object.Object, "webhooks") {
			if hook, ok := item.(map[string]any); ok {
				hooks = append(hooks, hook)
			}
		}
	}
	return hooks
}

// clientConfigs returns, not as copies, the settings by which an object has a webhook called.
func clientConfigs(object manifest.Object) []map[string]any {
	hooks := admissionWebhooks(object)
	if is(object, kindCRD) {
		hooks = append(hooks, nested[map[string]any](object.Object, "spec", "conversion", "webhook"))
	}
	var configs []map[string]any
	for _, hook := range hooks {
		if config := nested[map[string]any](hook, "clientConfig"); config != nil {
			configs = append(configs, config)
		}
	}
	return configs
}

// dialled returns a route with only what the API server dials for a client configuration.
func dialled(config map[string]any) route {
	port, _, _ := unstructured.NestedInt64(config, "service", "port")
	return route{Namespace: kube.Text(config, "service", "namespace"), Service: kube.Text(config, "service", "name"), Port: cmp.Or(int(port), 443)}
}

func (r route) serves(config map[string]any) bool {
	return dialled(config) == route{Namespace: r.Namespace, Service: r.Service, Port: r.Port}
}

func (r route) isService(object manifest.Object) bool {
	return is(object, schema.GroupKind{Kind: "Service"}) && object.GetNamespace() == r.Namespace && object.GetName() == r.Service
}

// findRoutes returns the distinct Service ports through which webhooks reach the operator.
func findRoutes(objects []manifest.Object, operator manifest.Operator) []route {
	var routes []route
	for _, holder := range objects {
		for _, config := range clientConfigs(holder) {
			r := dialled(config)
			i := slices.IndexFunc(objects, r.isService)
			var service corev1.Service
			if i < 0 || runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, &service) != nil ||
				slices.ContainsFunc(routes, func(known route) bool { return known.serves(config) }) ||
				service.Namespace != operator.Deployment.Namespace || len(service.Spec.Selector) == 0 ||
				!labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(operator.Deployment.Spec.Template.Labels)) {
				continue
			}
			for _, port := range service.Spec.Ports {
				if int(port.Port) == r.Port {
					r.Target = cmp.Or(resolvePort(operator, port.TargetPort), r.Port)
					r.Holder, r.Version = refOf(holder.Unstructured), holder.GroupVersionKind().Version
					routes = append(routes, r)
				}
			}
		}
	}
	return routes
}

// exemptDevloop keeps admission webhooks away from the operator's own pod and from devloop's
// records. Otherwise a webhook on pods or Secrets would keep its own server from being replaced.
func exemptDevloop(objects []manifest.Object) {
	for _, object := range objects {
		for _, hook := range admissionWebhooks(object) {
			exempt := map[string]any{"key": kube.LabelRole, "operator": string(metav1.LabelSelectorOpDoesNotExist)}
			// It fails only on a malformed selector, which the API server will name.
			_ = unstructured.SetNestedSlice(hook, append(nested[[]any](hook, "objectSelector", "matchExpressions"), exempt), "objectSelector", "matchExpressions")
		}
	}
}

// routePromptly has the operator's webhook Services lead to its pod whether or not that is ready,
// so that a sidecar in trouble does not stand in the way.
func routePromptly(objects []manifest.Object, routes []route) {
	for _, r := range routes {
		if i := slices.IndexFunc(objects, r.isService); i >= 0 {
			nested[map[string]any](objects[i].Object, "spec")["publishNotReadyAddresses"] = true
		}
	}
}

// unanswered reports whether a request failed because a webhook did not answer.
func unanswered(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed calling webhook")
}

// routeToHost has an API server on this machine call the operator directly. An ExternalName
// Service, unlike a URL, keeps the name that the operator's certificate was issued for.
func routeToHost(objects []manifest.Object, routes []route, ports hostPorts) {
	for i, r := range routes {
		routes[i].Port = ports.onHost(r.Target)
		for _, object := range objects {
			if r.isService(object) {
				object.Object["spec"] = map[string]any{"type": string(corev1.ServiceTypeExternalName), "externalName": "127.0.0.1"}
			}
			for _, config := range clientConfigs(object) {
				if r.serves(config) {
					nested[map[string]any](config, "service")["port"] = int64(routes[i].Port)
				}
			}
		}
	}
}

// labelProbe picks the probe's webhook for one route.
const labelProbe = kube.LabelPrefix + "probe"

// webhookProbe returns a check that the API server really reaches the operator on each route:
// endpoints, service rules and certificate included. For each it registers a webhook of its own, on
// a path that the operator does not serve and for nothing but a labelled dry run. Any HTTP answer is proof.
func (d *Deployer) webhookProbe(routes []route) func(context.Context) error {
	return func(ctx context.Context) error {
		probe := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "devloop-probe-" + d.Project.ID}}
		for _, r := range routes {
			bundle, err := d.caBundle(ctx, r)
			if err != nil {
				return err
			}
			// Named by content, so that an answer cannot come through an earlier registration.
			id := digest([]string{digest(r), string(bundle)})
			probe.Webhooks = append(probe.Webhooks, admissionv1.ValidatingWebhook{
				Name: id + ".probe.devloop.dev",
				ClientConfig: admissionv1.WebhookClientConfig{CABundle: bundle, Service: &admissionv1.ServiceReference{
					Namespace: r.Namespace, Name: r.Service, Port: new(int32(r.Port)), Path: new("/devloop-probe")}},
				Rules: []admissionv1.RuleWithOperations{{Operations: []admissionv1.OperationType{admissionv1.Create},
					Rule: admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}}}},
				ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{labelProbe: id}},
				SideEffects:             new(admissionv1.SideEffectClassNone),
				TimeoutSeconds:          new(int32(1)),
				AdmissionReviewVersions: []string{"v1"},
			})
		}
		if err := d.applier.apply(ctx, manifest.FromTyped(probe, "devloop")); err != nil {
			return err
		}
		for _, hook := range probe.Webhooks {
			_, err := d.kube.CoreV1().ConfigMaps(inventoryNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
				Name: "devloop-probe", Labels: labels.Merge(hook.ObjectSelector.MatchLabels, labels.Set{kube.LabelRole: kube.RoleRecord}),
			}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil {
				return errors.New("the API server does not call its webhooks yet")
			}
			if _, cause, failed := strings.Cut(err.Error(), `Post "`); failed {
				return fmt.Errorf("its webhooks do not answer: \"%s", cause)
			} else if !strings.Contains(err.Error(), hook.Name) {
				return err
			}
		}
		return nil
	}
}

// caBundle reads a route's bundle from the cluster, since cert-manager or the operator may inject it.
func (d *Deployer) caBundle(ctx context.Context, r route) ([]byte, error) {
	resource, err := d.kube.Resource(r.Holder.kind().WithVersion(r.Version), "")
	if err != nil {
		return nil, err
	}
	live, err := resource.Get(ctx, r.Holder.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, config := range clientConfigs(manifest.Object{Unstructured: live}) {
		if bundle := kube.Text(config, "caBundle"); bundle != "" && r.serves(config) {
			return base64.StdEncoding.DecodeString(bundle)
		}
	}
	return nil, fmt.Errorf("%s has no caBundle; give it a cert-manager.io/inject-ca-from annotation that names a Certificate in the manifests", r.Holder)
}
