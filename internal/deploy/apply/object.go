package apply

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// Ref identifies an object whatever its version.
type Ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// RefOf returns the Ref of an object.
func RefOf(o *unstructured.Unstructured) Ref {
	return Ref{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
}

// NamespaceRef returns the Ref of a Namespace.
func NamespaceRef(name string) Ref { return Ref{Kind: KindNamespace.Kind, Name: name} }

// RefOfListed returns the ref of an object that remove.List found.
func RefOfListed(o remove.Object) Ref {
	return Ref{Group: o.Group, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
}

// GroupKind returns the object's API group and kind.
func (r Ref) GroupKind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

func (r Ref) String() string {
	return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// RefsOf returns the Refs of all objects in the lists.
func RefsOf(lists ...[]manifest.Object) (refs []Ref) {
	for _, object := range slices.Concat(lists...) {
		refs = append(refs, RefOf(object.Unstructured))
	}
	return refs
}

// Without returns a copy of refs that has none of others.
func Without(refs, others []Ref) []Ref {
	return slices.DeleteFunc(slices.Clone(refs), sets.New(others...).Has)
}

// ManifestError is a mistake in the manifests. Retrying does not help until the user changes them.
type ManifestError struct{ Err error }

func (e *ManifestError) Error() string { return e.Err.Error() }

func (e *ManifestError) Unwrap() error { return e.Err }

// ObjectError returns a ManifestError that names the object and its source file.
func ObjectError(object manifest.Object, err error) error {
	return &ManifestError{fmt.Errorf("%s: %s: %w", object.Source, RefOf(object.Unstructured), err)}
}

// The kinds that get special treatment.
var (
	KindCRD       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	KindNamespace = schema.GroupKind{Kind: "Namespace"}
	kindSecret    = schema.GroupKind{Kind: "Secret"}
	kindConfigMap = schema.GroupKind{Kind: "ConfigMap"}
)

// IsKind reports whether an object is of the given kind, in any version.
func IsKind(object manifest.Object, kind schema.GroupKind) bool {
	return object.GroupVersionKind().GroupKind() == kind
}

// Annotate sets one annotation of an object.
func Annotate(object *unstructured.Unstructured, key, value string) {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{key: value}))
}

// Nested returns the part of an object at path, not a copy, or the zero value.
func Nested[T map[string]any | []any](object map[string]any, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	part, _ := value.(T)
	return part
}

// IsWebhookConfiguration reports whether an object configures mutating or validating admission webhooks.
func IsWebhookConfiguration(object manifest.Object) bool {
	return object.GroupVersionKind().Group == admissionv1.GroupName && strings.HasSuffix(object.GetKind(), "WebhookConfiguration")
}

// AdmissionWebhooks returns the entries of a webhook configuration, not copies. Other objects have none.
func AdmissionWebhooks(object manifest.Object) []map[string]any {
	var hooks []map[string]any
	if IsWebhookConfiguration(object) {
		for _, item := range Nested[[]any](object.Object, "webhooks") {
			if hook, ok := item.(map[string]any); ok {
				hooks = append(hooks, hook)
			}
		}
	}
	return hooks
}

// KindAPIService is the kind that has the API server pass an API on to a Service.
var KindAPIService = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}

// ClientConfigs returns the clientConfig of each admission or conversion webhook in an object, not copies. The spec
// of an APIService that names a Service counts as one, since it has the same fields service and caBundle.
func ClientConfigs(object manifest.Object) []map[string]any {
	if spec := Nested[map[string]any](object.Object, "spec"); IsKind(object, KindAPIService) && spec["service"] != nil {
		return []map[string]any{spec}
	}
	hooks := AdmissionWebhooks(object)
	if IsKind(object, KindCRD) {
		hooks = append(hooks, Nested[map[string]any](object.Object, "spec", "conversion", "webhook"))
	}
	var configs []map[string]any
	for _, hook := range hooks {
		if config := Nested[map[string]any](hook, "clientConfig"); config != nil {
			configs = append(configs, config)
		}
	}
	return configs
}

// Digest is a short, stable hash of anything that JSON can hold.
func Digest[T any](value T) string {
	data, _ := json.Marshal(value)
	return fmt.Sprintf("%.6x", sha256.Sum256(data))
}

// IgnoreNotFound returns nil for a NotFound error, and any other error as it is.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
