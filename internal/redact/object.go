package redact

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// Object redacts an object in place, and removes its managed fields. Its kind, namespace and UID
// stay, and its name and keys are redacted as by Name.
func (r *Redactor) Object(o *unstructured.Unstructured) {
	version, kind, name, namespace, uid := o.GetAPIVersion(), o.GetKind(), o.GetName(), o.GetNamespace(), o.GetUID()
	o.SetManagedFields(nil)
	// The hashes in this annotation would help to guess a weak password.
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", kube.AnnotationApplied)
	if version == "v1" && kind == "Secret" {
		data, _ := o.Object["data"].(map[string]any)
		for key := range data {
			data[key] = Marker
		}
		// kubectl and other tools keep a copy of the data in an annotation.
		annotations := o.GetAnnotations()
		for key, value := range annotations {
			if strings.Contains(value, `"data"`) || strings.Contains(value, `"stringData"`) {
				annotations[key] = Marker
			}
		}
		o.SetAnnotations(annotations)
	}
	o.Object = r.fields(o.Object)
	o.SetAPIVersion(version)
	o.SetKind(kind)
	o.SetName(r.Name(name))
	o.SetNamespace(namespace)
	o.SetUID(uid)
}

func (r *Redactor) fields(fields map[string]any) map[string]any {
	safe := make(map[string]any, len(fields))
	// Sort the keys, so that the same field survives each time if redaction makes two keys equal.
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		safe[r.Name(key)] = r.value(fields[key])
	}
	return safe
}

func (r *Redactor) value(value any) any {
	switch v := value.(type) {
	case string:
		return r.Text(v)
	case int64:
		// A short number is more likely a port or a size than a copy of a PIN.
		if digits := strconv.FormatInt(v, 10); len(digits) >= minInWord && r.Text(digits) == Marker {
			return Marker
		}
	case []any:
		for i := range v {
			v[i] = r.value(v[i])
		}
	case map[string]any:
		return r.fields(v)
	}
	return value
}
