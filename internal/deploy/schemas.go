package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// covers reports whether a schema surely keeps every field that old keeps, so that no object has
// to be read.
func covers(shape, old map[string]any) bool {
	if old == nil {
		return true
	}
	for _, open := range []string{"x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource", "additionalProperties"} {
		if old[open] == true && shape[open] != true {
			return false
		}
	}
	for name := range nested[map[string]any](old, "properties") {
		if !covers(nested[map[string]any](shape, "properties", name), nested[map[string]any](old, "properties", name)) {
			return false
		}
	}
	// A field that gains a schema where anything was kept may lose what lies below it.
	grown := old["x-kubernetes-preserve-unknown-fields"] == true && len(nested[map[string]any](shape, "properties")) != len(nested[map[string]any](old, "properties"))
	return shape != nil && !grown && covers(nested[map[string]any](shape, "items"), nested[map[string]any](old, "items")) &&
		covers(nested[map[string]any](shape, "additionalProperties"), nested[map[string]any](old, "additionalProperties"))
}

// unknownFields returns the paths in value that the API server would prune under a structural
// schema. A resource has the type's fields and metadata whatever its schema says.
func unknownFields(value any, shape map[string]any, path string, resource bool) (unknown []string) {
	switch value := value.(type) {
	case []any:
		if items := nested[map[string]any](shape, "items"); items != nil {
			for i, item := range value {
				unknown = append(unknown, unknownFields(item, items, fmt.Sprintf("%s[%d]", path, i), false)...)
			}
		}
	case map[string]any:
		resource = resource || shape["x-kubernetes-embedded-resource"] == true
		for _, name := range slices.Sorted(maps.Keys(value)) {
			below, field := strings.TrimPrefix(path+"."+name, "."), nested[map[string]any](shape, "properties", name)
			if field == nil {
				field = nested[map[string]any](shape, "additionalProperties")
			}
			switch {
			case resource && (name == "apiVersion" || name == "kind" || name == "metadata"):
			case field != nil:
				unknown = append(unknown, unknownFields(value[name], field, below, false)...)
			case shape["x-kubernetes-preserve-unknown-fields"] != true && shape["additionalProperties"] != true:
				unknown = append(unknown, below)
			}
		}
	}
	return unknown
}
