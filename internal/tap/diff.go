package tap

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Change is one field that a write changed.
type Change struct {
	Path string
	// From and To are short JSON, or empty where the field is absent. A Secret's are never given.
	From string
	To   string
	// Time is set where one timestamp took the place of another.
	Time bool
}

func (c Change) String() string {
	switch {
	case c.From == "" && c.To == "":
		return c.Path
	case c.To == "":
		return c.Path + " removed"
	case c.From == "":
		return c.Path + " = " + c.To
	}
	return c.Path + " " + c.From + " -> " + c.To
}

// serverFields change with every write, or differ between encodings.
var serverFields = []string{"apiVersion", "kind", "metadata.resourceVersion", "metadata.managedFields", "metadata.generation"}

// diff lists the fields in which two decoded objects differ.
func diff(before, after map[string]any, secret bool) []Change {
	var changes []Change
	var walk func(path string, a, b any)
	walk = func(path string, a, b any) {
		if slices.Contains(serverFields, path) || reflect.DeepEqual(a, b) {
			return
		}
		fieldsA, isMapA := a.(map[string]any)
		fieldsB, isMapB := b.(map[string]any)
		itemsA, isListA := a.([]any)
		itemsB, isListB := b.([]any)
		switch {
		case (isMapA || a == nil) && (isMapB || b == nil):
			names := slices.Concat(slices.Collect(maps.Keys(fieldsA)), slices.Collect(maps.Keys(fieldsB)))
			slices.Sort(names)
			for _, name := range slices.Compact(names) {
				walk(strings.TrimPrefix(path+"."+name, "."), fieldsA[name], fieldsB[name])
			}
		case isListA && isListB && len(itemsA) == len(itemsB):
			for i := range itemsA {
				walk(fmt.Sprintf("%s[%s]", path, itemKey(itemsB[i], i)), itemsA[i], itemsB[i])
			}
		case secret:
			changes = append(changes, Change{Path: path, Time: isTime(a) && isTime(b)})
		default:
			changes = append(changes, Change{Path: path, From: short(a), To: short(b), Time: isTime(a) && isTime(b)})
		}
	}
	walk("", before, after)
	return changes
}

// itemKey names an item of a list as people do: a condition by its type, a container by its name.
func itemKey(item any, index int) string {
	fields, _ := item.(map[string]any)
	for _, key := range []string{"type", "name"} {
		if name, ok := fields[key].(string); ok {
			return name
		}
	}
	return fmt.Sprint(index)
}

// short gives a value only if it fits whole: part of a secret would escape redaction.
func short(value any) string {
	if value == nil {
		return ""
	}
	const most = 48
	encoded, _ := json.Marshal(value)
	if items, isList := value.([]any); len(encoded) > most && isList {
		return fmt.Sprintf("(%d items)", len(items))
	} else if len(encoded) > most {
		return fmt.Sprintf("(%d bytes)", len(encoded))
	}
	return string(encoded)
}

func isTime(value any) bool {
	text, _ := value.(string)
	_, err := time.Parse(time.RFC3339Nano, text)
	return err == nil
}
