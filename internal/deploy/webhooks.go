package deploy

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// findRoutes returns the distinct Service ports through which webhooks and APIServices reach the operator.
func findRoutes(objects []manifest.Object, operator manifest.Operator) []runner.Route {
	var routes []runner.Route
	for _, holder := range objects {
		if apply.IsKind(holder, apply.KindCRD) && len(apply.Nested[[]any](holder.Object, "spec", "versions")) == 1 {
			// The API server never calls the conversion webhook of a CRD with one version, so nothing need inject its CA.
			continue
		}
		for _, config := range apply.ClientConfigs(holder) {
			r := runner.RouteOf(config)
			i := slices.IndexFunc(objects, r.IsService)
			if i < 0 || slices.ContainsFunc(routes, func(known runner.Route) bool { return known.Serves(config) }) {
				continue
			}
			for _, port := range portsInto(operator, objects[i]) {
				if int(port.Port) == r.Port {
					r.Target = cmp.Or(runner.ResolvePort(operator, port.TargetPort), r.Port)
					r.Holder, r.Version = apply.RefOf(holder.Unstructured), holder.GroupVersionKind().Version
					routes = append(routes, r)
				}
			}
		}
	}
	return routes
}

// portsInto returns the ports of object if it is a Service that selects the operator's pod.
func portsInto(operator manifest.Operator, object manifest.Object) []corev1.ServicePort {
	var service corev1.Service
	if !apply.IsKind(object, schema.GroupKind{Kind: "Service"}) || runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &service) != nil ||
		service.Namespace != operator.Deployment.Namespace || len(service.Spec.Selector) == 0 ||
		!labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(operator.Deployment.Spec.Template.Labels)) {
		return nil
	}
	return service.Spec.Ports
}

// serviceTargets returns the TCP ports of the operator's pod to which the Services among objects lead, in order. It leaves
// out a port that a Service knows by a name that the operator's container lacks.
func serviceTargets(objects []manifest.Object, operator manifest.Operator) (targets []int) {
	for _, object := range objects {
		for _, port := range portsInto(operator, object) {
			target := runner.ResolvePort(operator, cmp.Or(port.TargetPort, intstr.FromInt32(port.Port)))
			if target != 0 && cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
				targets = append(targets, target)
			}
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// withoutUnservedAPIs leaves out the APIServices that lead to another program than the operator, for a cluster that
// runs no pods. Kubernetes removes no namespace while an APIService does not answer.
func (pl *planner) withoutUnservedAPIs(objects []manifest.Object, routes []runner.Route) []manifest.Object {
	return slices.DeleteFunc(objects, func(object manifest.Object) bool {
		configs := apply.ClientConfigs(object)
		unserved := apply.IsKind(object, apply.KindAPIService) && len(configs) > 0 &&
			!slices.ContainsFunc(routes, func(r runner.Route) bool { return r.Serves(configs[0]) })
		if unserved {
			pl.report.NoticeOnce(fmt.Sprintf("leaving out %s, because this cluster runs no pod that could serve it", apply.RefOf(object.Unstructured)))
		}
		return unserved
	})
}

// exemptDevloop keeps admission webhooks away from the operator's own pod and from devloop's
// records. Otherwise a webhook on pods or Secrets would keep its own server from being replaced.
func exemptDevloop(objects []manifest.Object) {
	for _, object := range objects {
		for _, hook := range apply.AdmissionWebhooks(object) {
			addRequirement(hook, "objectSelector", kube.LabelRole, metav1.LabelSelectorOpDoesNotExist)
		}
	}
}

// addRequirement adds a requirement to one of a webhook's label selectors.
func addRequirement(hook map[string]any, selector, key string, operator metav1.LabelSelectorOperator, values ...any) {
	requirement := map[string]any{"key": key, "operator": string(operator)}
	if len(values) > 0 {
		requirement["values"] = values
	}
	if hook[selector] == nil {
		delete(hook, selector)
	}
	// This fails only for a malformed selector, which the API server will report.
	_ = unstructured.SetNestedSlice(hook, append(apply.Nested[[]any](hook, selector, "matchExpressions"), requirement), selector, "matchExpressions")
}

// publishNotReady makes the operator's webhook Services route to its pod even while that is not ready, so that a
// failing sidecar does not block the webhooks.
func publishNotReady(objects []manifest.Object, routes []runner.Route) {
	for _, r := range routes {
		if i := slices.IndexFunc(objects, r.IsService); i >= 0 {
			apply.Nested[map[string]any](objects[i].Object, "spec")["publishNotReadyAddresses"] = true
		}
	}
}

// routeToHost makes an API server on this machine call the operator directly. It uses an ExternalName Service
// because that, unlike a URL, keeps the name for which the operator's certificate was issued.
func routeToHost(objects []manifest.Object, routes []runner.Route, ports runner.HostPorts) {
	for i, r := range routes {
		routes[i].Port = ports.Lookup(r.Target)
		for _, object := range objects {
			if r.IsService(object) {
				object.Object["spec"] = map[string]any{"type": string(corev1.ServiceTypeExternalName), "externalName": "127.0.0.1"}
			}
			for _, config := range apply.ClientConfigs(object) {
				if r.Serves(config) {
					apply.Nested[map[string]any](config, "service")["port"] = int64(routes[i].Port)
				}
			}
		}
	}
}
