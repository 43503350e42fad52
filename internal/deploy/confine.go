package deploy

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// confinement keeps the operator's admission webhooks and policies away from the requests of other people who use a cluster.
type confinement struct {
	checkout string
	// user is the user name of devloop and the scenarios, and accounts are the operators'.
	user     string
	accounts sets.Set[string]
	// groups are the API groups of the operator's CRDs, each in quotes.
	groups sets.Set[string]
	// outside are the groups whose custom resources the manifests put in namespaces that do not get devloop's label:
	// other people's namespaces, and those of dependencies.
	outside []string
}

// isAdmission reports whether an object is a webhook configuration, an admission policy or a policy's binding.
func isAdmission(object manifest.Object) bool {
	return object.GroupVersionKind().Group == admissionv1.GroupName
}

// confine changes objects in place, so that the operator's webhooks and policies leave other people's requests alone.
func (pl *planner) confine(ctx context.Context, operators []manifest.Operator, objects []manifest.Object) (err error) {
	c := confinement{checkout: pl.checkout, accounts: sets.New[string](), groups: sets.New[string]()}
	for _, operator := range operators {
		c.accounts.Insert(runner.ServiceAccountUser(operator))
	}
	if !slices.ContainsFunc(objects, isAdmission) {
		c.apply(objects)
		return nil
	}
	c.user, err = pl.env.userName(ctx)
	if err != nil {
		return fmt.Errorf("cannot ask the cluster for your user name, which keeps the operator's webhooks away from other people; "+
			"this needs Kubernetes 1.28: %w", err)
	}
	custom := customKinds(objects)
	for kind := range custom {
		c.groups.Insert(strconv.Quote(kind.Group))
	}
	for _, object := range objects {
		kind := object.GroupVersionKind().GroupKind()
		if !custom[kind] || slices.Contains(c.outside, kind.Group) {
			continue
		}
		namespace := apply.NamespaceRef(object.GetNamespace())
		foreign, err := pl.env.isForeignNamespace(ctx, namespace.Name)
		if err != nil {
			return err
		} else if foreign || !slices.Contains(apply.RefsOf(objects), namespace) {
			c.outside = append(c.outside, kind.Group)
		}
	}
	c.apply(objects)
	pl.report.NoticeOnce("on this cluster the operator's webhooks and admission policies get the requests of only devloop's " +
		"and the scenarios' namespaces; to add one: " + labelNamespace(pl.checkout))
	return nil
}

// apply changes objects in place. It labels the namespaces, and limits the webhooks and policies to namespaces with that label.
func (c confinement) apply(objects []manifest.Object) {
	for _, object := range objects {
		if apply.IsKind(object, apply.KindNamespace) {
			object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{kube.LabelNamespaceOf: c.checkout}))
		}
		if spec := apply.Nested[map[string]any](object.Object, "spec"); spec != nil && isAdmission(object) {
			c.narrowPolicy(object.GetKind(), spec)
		}
		for _, hook := range apply.AdmissionWebhooks(object) {
			if c.coversOutside(hook) {
				// A selector has no "or", so the manifests' own objects in other namespaces need a second entry.
				second := runtime.DeepCopyJSON(hook)
				second["name"] = "applied." + kube.Text(hook, "name")
				addRequirement(second, "namespaceSelector", kube.LabelNamespaceOf, metav1.LabelSelectorOpNotIn, c.checkout)
				addRequirement(second, "objectSelector", kube.LabelCheckout, metav1.LabelSelectorOpIn, c.checkout)
				addCondition(second, "namespaced", namespacedRequest)
				object.Object["webhooks"] = append(apply.Nested[[]any](object.Object, "webhooks"), second)
			}
			addRequirement(hook, "namespaceSelector", kube.LabelNamespaceOf, metav1.LabelSelectorOpIn, c.checkout)
			addCondition(hook, "own-requests", c.condition())
		}
	}
}

// narrowPolicy limits an admission policy by a match condition. A binding has no match conditions, so it gets a
// namespace selector.
func (c confinement) narrowPolicy(kind string, spec map[string]any) {
	if !strings.HasSuffix(kind, "Binding") {
		addCondition(spec, "own-requests", c.condition())
		return
	}
	if spec["matchResources"] == nil {
		spec["matchResources"] = map[string]any{}
	}
	if match := apply.Nested[map[string]any](spec, "matchResources"); match != nil {
		addRequirement(match, "namespaceSelector", kube.LabelNamespaceOf, metav1.LabelSelectorOpIn, c.checkout)
	}
}

func (c confinement) coversOutside(hook map[string]any) bool {
	for _, item := range apply.Nested[[]any](hook, "rules") {
		rule, _ := item.(map[string]any)
		groups := apply.Nested[[]any](rule, "apiGroups")
		if slices.ContainsFunc(c.outside, func(own string) bool { return slices.Contains(groups, any(own)) || slices.Contains(groups, "*") }) {
			return true
		}
	}
	return false
}

const namespacedRequest = `has(request.namespace) && request.namespace != ""`

// condition returns a CEL expression that limits requests for cluster-scoped objects, which pass every
// namespaceSelector. It matches objects that devloop applied, the operator's own requests, and the user's requests
// for the operator's kinds.
func (c confinement) condition() string {
	var byOperators []string
	for _, account := range sets.List(c.accounts) {
		byOperators = append(byOperators, fmt.Sprintf(`request.userInfo.username == %q`, account))
	}
	return strings.Join([]string{
		namespacedRequest,
		`request.resource.group == "" && request.resource.resource == "namespaces"`,
		strings.Join(byOperators, " || "),
		fmt.Sprintf(`request.userInfo.username == %q && request.resource.group in [%s]`, c.user, strings.Join(sets.List(c.groups), ", ")),
		fmt.Sprintf(`[object, oldObject].exists(o, o != null && has(o.metadata) && has(o.metadata.labels) && `+
			`%[1]q in o.metadata.labels && o.metadata.labels[%[1]q] == %[2]q)`, kube.LabelCheckout, c.checkout),
	}, " || ")
}

func addCondition(hook map[string]any, name, expression string) {
	hook["matchConditions"] = append(apply.Nested[[]any](hook, "matchConditions"),
		map[string]any{"name": kube.LabelPrefix + name, "expression": expression})
}

// labelNamespace returns the command that lets a checkout work in a namespace that it did not create.
func labelNamespace(checkout string) string {
	return `kubectl --kubeconfig "$(devloop kubeconfig)" label namespace NAME ` + kube.LabelNamespaceOf + "=" + checkout
}
