package apply

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// fieldsOf returns the fields that one manager owns.
func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 != nil {
		// This cannot fail: the API server encoded the fields with the same library.
		_ = fields.FromJSON(entry.FieldsV1.GetRawReader())
	}
	return fields
}

// othersFields returns the fields of an object that are owned by other managers than devloop.
func othersFields(object metav1.Object) *fieldpath.Set {
	fields := fieldpath.NewSet()
	for _, entry := range object.GetManagedFields() {
		if entry.Manager != kube.FieldManager {
			fields = fields.Union(fieldsOf(entry))
		}
	}
	return fields
}

// extractFields returns the given fields of an object. It copies a list whole if any of its items is among them.
func extractFields(object map[string]any, fields *fieldpath.Set) map[string]any {
	part := map[string]any{}
	for name, content := range object {
		element := fieldpath.PathElement{FieldName: &name}
		below := fields.WithPrefix(element)
		if inner, isMap := content.(map[string]any); isMap && !below.Empty() {
			part[name] = extractFields(inner, below)
		} else if fields.Members.Has(element) || !below.Empty() {
			part[name] = content
		}
	}
	return part
}

// foldStringData moves a Secret's stringData into its data. The API server does the same, but then
// a key that leaves stringData would stay in the Secret.
func foldStringData(secret *unstructured.Unstructured) error {
	texts := Nested[map[string]any](secret.Object, "stringData")
	for key, content := range texts {
		text, isText := content.(string)
		if !isText && content != nil {
			return fmt.Errorf("stringData.%s must be text; put its value in quotes", key)
		}
		if secret.Object["data"] == nil {
			delete(secret.Object, "data")
		}
		if err := unstructured.SetNestedField(secret.Object, base64.StdEncoding.EncodeToString([]byte(text)), "data", key); err != nil {
			return errors.New("data must be a map; write it like {key: value}")
		}
	}
	if texts != nil {
		delete(secret.Object, "stringData")
	}
	return nil
}

// leftField is a field that keeps the value that another manager gave it.
type leftField struct {
	path, manager string
	// placeholder is set where the manifests give no real value.
	placeholder bool
}

// leaveFilledIn puts back into merged what other clients filled in after devloop applied the object, so that applying
// it again does not undo that. It does not put back the fields that the manifests have changed since, or those that
// were edited by hand. It returns the fields that differ from the manifests as a result.
func leaveFilledIn(merged, desired, live *unstructured.Unstructured, previous history, hashes fieldHashes) (left []leftField) {
	kind := desired.GroupVersionKind().GroupKind()
	for _, entry := range live.GetManagedFields() {
		if entry.Manager == kube.FieldManager || entry.Subresource == "status" {
			continue
		}
		fields := fieldsOf(entry)
		leaves := fields.Leaves()
		fields.Iterate(func(path fieldpath.Path) {
			theirs, exists := lookup(live.Object, path)
			now, stays := lookup(merged.Object, path)
			isItem := path[len(path)-1].FieldName == nil
			if !exists || stays && (isItem || reflect.DeepEqual(now, theirs)) || !isItem && !leaves.Has(path) {
				return
			}
			given, isGiven := lookup(desired.Object, path)
			blank, credential, controller := isBlank(given), holdsCredentials(desired, path), !byHand(entry.Manager)
			var keep bool
			if isGiven {
				fillsPlaceholder := blank && (credential || !previous.applied)
				keep = fillsPlaceholder || previous.unchanged(hashes, path) && (blank || credential || controller)
			} else {
				// The merge removed the field: along with its map or list, or because it left the manifests.
				_, wasGiven := lookup(previous.fields, path)
				keep = credential || controller && (kind == kindConfigMap && isData(path) || isCustom(kind) && !wasGiven)
			}
			// Outside data and custom resources, a field without its parent would be invalid.
			if keep && put(merged.Object, path, runtime.DeepCopyJSONValue(theirs), isData(path) || isCustom(kind)) {
				left = append(left, leftField{strings.TrimPrefix(path.String(), "."), entry.Manager, blank})
			}
		})
	}
	return left
}

// isData reports whether a path leads into the data of a Secret or ConfigMap.
func isData(path fieldpath.Path) bool {
	return slices.Contains([]string{".data", ".binaryData"}, path[:1].String())
}

// holdsCredentials reports whether a field is one that operators and setup jobs fill in, often
// through kubectl, and that devloop cannot make again.
func holdsCredentials(object *unstructured.Unstructured, path fieldpath.Path) bool {
	text, kind := path.String(), object.GroupVersionKind().GroupKind()
	return strings.HasSuffix(text, ".caBundle") ||
		kind == kindSecret && strings.HasPrefix(text, ".data") ||
		kind == KindCRD && strings.HasPrefix(text, ".spec.conversion")
}

// byHand reports whether a field manager is a person's tool or a test, rather than a controller.
func byHand(manager string) bool {
	return strings.HasPrefix(manager, "kubectl") || strings.HasSuffix(manager, ".test") ||
		slices.Contains([]string{"helm", "k9s", "oc", "devloop-e2e", "before-first-apply"}, manager)
}

// isBlank reports whether a value is empty, or white space in plain or in base64.
func isBlank(content any) bool {
	switch content := content.(type) {
	case string:
		decoded, err := base64.StdEncoding.DecodeString(content)
		return strings.TrimSpace(content) == "" || err == nil && len(bytes.TrimSpace(decoded)) == 0
	case []any:
		return len(content) == 0
	case map[string]any:
		return len(content) == 0
	}
	return content == nil
}

// lookup returns the part of content at path, not a copy.
func lookup(content any, path fieldpath.Path) (part any, found bool) {
	for _, element := range path {
		if element.FieldName != nil {
			fields, _ := content.(map[string]any)
			content, found = fields[*element.FieldName]
			if !found {
				return nil, false
			}
			continue
		}
		items, _ := content.([]any)
		i := slices.IndexFunc(items, func(item any) bool {
			return hasKey(item, element.Key) || element.Value != nil && value.Equals(value.NewValueInterface(item), *element.Value)
		})
		if i < 0 {
			return nil, false
		}
		content = items[i]
	}
	return content, true
}

// put sets the field at path, or adds the list item, and reports whether it could. With makeParents it adds the maps
// that are missing on the way, but never a list item.
func put(object map[string]any, path fieldpath.Path, content any, makeParents bool) bool {
	parentPath, name := path[:len(path)-1], path[len(path)-1].FieldName
	parent, _ := lookup(object, parentPath)
	if name == nil {
		items, _ := parent.([]any)
		return put(object, parentPath, append(items, content), makeParents)
	} else if fields, isMap := parent.(map[string]any); isMap {
		fields[*name] = content
		return true
	}
	return parent == nil && makeParents && parentPath[len(parentPath)-1].FieldName != nil &&
		put(object, parentPath, map[string]any{*name: content}, true)
}

// hasKey reports whether a list item matches a merge key. A field that the item lacks matches, since it has a
// default, as a port's protocol does.
func hasKey(item any, key *value.FieldList) bool {
	fields, isMap := item.(map[string]any)
	return isMap && key != nil && !slices.ContainsFunc(*key, func(part value.Field) bool {
		content, given := fields[part.Name]
		return given && !value.Equals(value.NewValueInterface(content), part.Value)
	})
}
