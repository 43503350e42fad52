// Package objdiff finds the fields in which two decoded JSON objects differ.
package objdiff

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Field is one difference. From or To is nil where the field is absent.
type Field struct {
	// Path is written like status.conditions[Ready].reason.
	Path     string
	From, To any
}

// Options adjust a comparison.
type Options struct {
	// Skip lists paths to leave out, with everything below them.
	Skip []string
	// Deep also descends into a map that only one side has, and into two lists of equal length.
	// Without it, each of those is one Field.
	Deep bool
}

// Compare returns the differences, with the keys of each map in sorted order.
func Compare(from, to map[string]any, o Options) []Field { return o.walk("", from, to) }

func (o Options) walk(path string, from, to any) (found []Field) {
	if slices.Contains(o.Skip, path) || reflect.DeepEqual(from, to) {
		return nil
	}
	fromMap, fromIsMap := from.(map[string]any)
	toMap, toIsMap := to.(map[string]any)
	fromList, fromIsList := from.([]any)
	toList, toIsList := to.([]any)
	oneSidedMap := from == nil && len(toMap) > 0 || to == nil && len(fromMap) > 0
	switch {
	case fromIsMap && toIsMap, o.Deep && oneSidedMap:
		for _, key := range Keys(fromMap, toMap) {
			found = append(found, o.walk(Join(path, key), fromMap[key], toMap[key])...)
		}
	case o.Deep && fromIsList && toIsList && len(fromList) == len(toList):
		for i, item := range toList {
			found = append(found, o.walk(fmt.Sprintf("%s[%s]", path, itemKey(item, i)), fromList[i], item)...)
		}
	default:
		found = []Field{{Path: path, From: from, To: to}}
	}
	return found
}

// Leaves passes each value below path to yield, with the path that a Deep comparison gives it. The plain values in a list
// share its path. It leaves out nulls, empty maps and lists, and the paths in skip.
func Leaves(path string, value any, skip []string, yield func(path string, value any)) {
	if value == nil || slices.Contains(skip, path) {
		return
	}
	switch value := value.(type) {
	case map[string]any:
		for key, below := range value {
			Leaves(Join(path, key), below, skip, yield)
		}
	case []any:
		for i, item := range value {
			if _, isMap := item.(map[string]any); isMap {
				Leaves(path+"["+itemKey(item, i)+"]", item, skip, yield)
			} else {
				yield(path, item)
			}
		}
	default:
		yield(path, value)
	}
}

// itemKey names a list item as people do: a condition by its type, a container by its name.
func itemKey(item any, index int) string {
	fields, _ := item.(map[string]any)
	for _, key := range []string{"type", "name"} {
		if name, ok := fields[key].(string); ok {
			return name
		}
	}
	return strconv.Itoa(index)
}

// Join returns the path of a key in the map at path.
func Join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

// Keys returns the keys that are in either map, sorted.
func Keys[M ~map[string]V, V any](a, b M) []string {
	return sets.List(sets.KeySet(a).Union(sets.KeySet(b)))
}
