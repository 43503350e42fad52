package apply

import (
	"fmt"
	"maps"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
)

// merge returns live as `kubectl apply` of desired would leave it, using kubectl's libraries. original holds the
// fields of the previous apply, which are removed if desired lacks them. merge changes none of its arguments.
func merge(original map[string]any, desired, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	kind := desired.GroupVersionKind()
	rules := rulesOf(kind)
	original, modified, current := runtime.DeepCopyJSON(original), desired.DeepCopy().Object, live.DeepCopy().Object
	rules.replaceAmbiguousLists(original, modified, current)
	var encoded [3][]byte
	for i, content := range []map[string]any{original, modified, current} {
		var err error
		encoded[i], err = json.Marshal(content)
		if err != nil {
			return nil, err
		}
	}
	var patch, result []byte
	var err error
	if isCustom(kind.GroupKind()) {
		patch, err = jsonmergepatch.CreateThreeWayJSONMergePatch(encoded[0], encoded[1], encoded[2])
		if err == nil {
			result, err = jsonpatch.MergePatch(encoded[2], patch)
		}
	} else {
		patch, err = strategicpatch.CreateThreeWayMergePatch(encoded[0], encoded[1], encoded[2], rules, true)
		if err == nil {
			result, err = strategicpatch.StrategicMergePatchUsingLookupPatchMeta(encoded[2], patch, rules)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("merge it with the cluster's object: %w", err)
	}
	merged := &unstructured.Unstructured{}
	return merged, merged.UnmarshalJSON(result)
}

// mergeRules says how the fields of one part of an object are merged. It accepts fields that client-go does not know,
// since the API server may be newer and reports a misspelt field better. The zero value replaces every list.
type mergeRules struct {
	known strategicpatch.LookupPatchMeta
}

func rulesOf(kind schema.GroupVersionKind) mergeRules {
	if isCustom(kind.GroupKind()) {
		return mergeRules{}
	}
	typed, err := scheme.Scheme.New(kind)
	if err != nil {
		// CRDs and APIServices have lists that merge only in their metadata.
		typed = &metav1.PartialObjectMetadata{}
	}
	// This fails only for a value that is not a struct.
	known, _ := strategicpatch.NewPatchMetaFromStruct(typed)
	return mergeRules{known}
}

// Name implements strategicpatch.LookupPatchMeta.
func (mergeRules) Name() string { return "object" }

// LookupPatchMetadataForStruct implements strategicpatch.LookupPatchMeta. It never fails.
func (r mergeRules) LookupPatchMetadataForStruct(name string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	inner, meta := r.field(name, strategicpatch.LookupPatchMeta.LookupPatchMetadataForStruct)
	return inner, meta, nil
}

// LookupPatchMetadataForSlice implements strategicpatch.LookupPatchMeta. It never fails.
func (r mergeRules) LookupPatchMetadataForSlice(name string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	inner, meta := r.field(name, strategicpatch.LookupPatchMeta.LookupPatchMetadataForSlice)
	return inner, meta, nil
}

func (r mergeRules) field(
	name string, lookup func(strategicpatch.LookupPatchMeta, string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error),
) (mergeRules, strategicpatch.PatchMeta) {
	if r.known != nil {
		if inner, meta, err := lookup(r.known, name); err == nil {
			return mergeRules{inner}, meta
		}
	}
	return mergeRules{}, strategicpatch.PatchMeta{}
}

// ofMap returns the rules for the content of a field that holds a map.
func (r mergeRules) ofMap(name string) mergeRules {
	inner, _ := r.field(name, strategicpatch.LookupPatchMeta.LookupPatchMetadataForStruct)
	return inner
}

// ofList returns the rules for the items of a list, the field that identifies an item, and whether the list is merged.
func (r mergeRules) ofList(name string) (items mergeRules, key string, merged bool) {
	items, meta := r.field(name, strategicpatch.LookupPatchMeta.LookupPatchMetadataForSlice)
	return items, meta.GetPatchMergeKey(), slices.Contains(meta.GetPatchStrategies(), "merge")
}

// replaceAmbiguousLists handles the lists in which the merge key does not identify an item, such as a variable that
// is given twice, or one port for TCP and UDP. kubectl creates those correctly, but its merge drops or mixes up their
// items. So each is moved from modified into current as it is, and the merge does not see it.
func (r mergeRules) replaceAmbiguousLists(original, modified, current map[string]any) {
	if current == nil || r.known == nil {
		return
	}
	for name, content := range modified {
		switch content := content.(type) {
		case map[string]any:
			r.ofMap(name).replaceAmbiguousLists(Nested[map[string]any](original, name), content, Nested[map[string]any](current, name))
		case []any:
			rules, key, _ := r.ofList(name)
			if key == "" {
				continue
			}
			before, wanted, now := indexBy(key, Nested[[]any](original, name)), indexBy(key, content), indexBy(key, Nested[[]any](current, name))
			if before == nil || wanted == nil || now == nil {
				current[name] = content
				delete(original, name)
				delete(modified, name)
				continue
			}
			for id, item := range wanted {
				rules.replaceAmbiguousLists(before[id], item, now[id])
			}
		}
	}
}

// indexBy maps the value of each item's key to the item. It returns nil if a value is missing or repeated.
func indexBy(key string, items []any) map[string]map[string]any {
	index := map[string]map[string]any{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		id := fmt.Sprint(fields[key])
		if fields[key] == nil || index[id] != nil {
			return nil
		}
		index[id] = fields
	}
	return index
}

// outline returns what merge needs of an object as its original: the names of its fields, its nulls, and the keys of
// the lists that are merged. Unlike kubectl's copy of the object, it holds no Secret's value and no CRD's schema.
func (r mergeRules) outline(object map[string]any) map[string]any {
	outline := maps.Clone(object)
	for name, content := range object {
		switch content := content.(type) {
		case nil:
		case map[string]any:
			outline[name] = r.ofMap(name).outline(content)
		case []any:
			outline[name] = r.outlineList(name, content)
		default:
			outline[name] = ""
		}
	}
	return outline
}

func (r mergeRules) outlineList(name string, items []any) []any {
	rules, key, merged := r.ofList(name)
	if !merged {
		return []any{}
	}
	items = slices.Clone(items)
	for i, item := range items {
		if fields, isMap := item.(map[string]any); isMap {
			outline := rules.outline(fields)
			outline[key] = fields[key]
			items[i] = outline
		}
	}
	return items
}
