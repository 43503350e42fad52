package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A path names an object or a field in it: `ConfigMap/web`, `Service/web spec.ports[0].name`,
// `ConfigMap/web data["app.conf"]`. Differences are reported by path, and ignored by path.

func objectID(u *unstructured.Unstructured) string { return u.GetKind() + "/" + u.GetName() }

var plainKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func keyPath(parent, key string) string {
	top := !strings.Contains(parent, " ")
	switch {
	case top:
		return parent + " " + key
	case plainKey.MatchString(key):
		return parent + "." + key
	}
	return fmt.Sprintf("%s[%q]", parent, key)
}

func indexPath(parent string, i int) string { return fmt.Sprintf("%s[%d]", parent, i) }

// diff returns a line for each path at which got differs from want.
func diff(want, got []*unstructured.Unstructured) []string {
	wanted, present := byID(want), byID(got)
	var lines []string
	for _, id := range sortedKeys(wanted, present) {
		switch {
		case present[id] == nil:
			lines = append(lines, id+": missing")
		case wanted[id] == nil:
			lines = append(lines, id+": unexpected")
		default:
			lines = append(lines, diffValues(id, wanted[id], present[id])...)
		}
	}
	return lines
}

// byID indexes objects by "Kind/name". Generated names become equal when they are normalised, so repeats get
// "#2", "#3" and so on.
func byID(objects []*unstructured.Unstructured) map[string]map[string]any {
	objects = slices.Clone(objects)
	sortObjects(objects)
	result, count := map[string]map[string]any{}, map[string]int{}
	for _, u := range objects {
		id := objectID(u)
		count[id]++
		if count[id] > 1 {
			id = fmt.Sprintf("%s#%d", id, count[id])
		}
		result[id] = u.Object
	}
	return result
}

// sortedKeys returns each key of the maps once.
func sortedKeys[V any](all ...map[string]V) []string {
	var keys []string
	for _, m := range all {
		for key := range m {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// diffValues returns a line for each difference at or below path. A nil value is one that is absent.
func diffValues(path string, want, got any) []string {
	var lines []string
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			for _, key := range sortedKeys(want, got) {
				lines = append(lines, diffValues(keyPath(path, key), want[key], got[key])...)
			}
			return lines
		}
	case []any:
		if got, ok := got.([]any); ok {
			for i := 0; i < max(len(want), len(got)); i++ {
				lines = append(lines, diffValues(indexPath(path, i), item(want, i), item(got, i))...)
			}
			return lines
		}
	}
	if render(want) == render(got) {
		return nil
	}
	return []string{fmt.Sprintf("%s: want %s, got %s", path, show(want), show(got))}
}

func item(list []any, i int) any {
	if i < len(list) {
		return list[i]
	}
	return nil
}

func show(value any) string {
	if value == nil {
		return "nothing"
	}
	return render(value)
}

// ignores matches the paths that a golden check leaves out.
type ignores []*regexp.Regexp

func parseIgnores(paths []string) (ignores, error) {
	var result ignores
	for _, path := range paths {
		if object, _, _ := strings.Cut(path, " "); !strings.Contains(object, "/") && object != "*" {
			return nil, fmt.Errorf(`cannot ignore %q: start with the object, as in "Job/*" or "* status.message"`, path)
		}
		expression, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(path), `\*`, `\S*`) + "$")
		if err != nil {
			return nil, fmt.Errorf("cannot ignore %q: %w", path, err)
		}
		result = append(result, expression)
	}
	return result, nil
}

func (ig ignores) match(path string) bool {
	return slices.ContainsFunc(ig, func(r *regexp.Regexp) bool { return r.MatchString(path) })
}

// apply removes what is ignored from objects, in place. Applying it again changes nothing.
func (ig ignores) apply(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	objects = slices.DeleteFunc(objects, func(u *unstructured.Unstructured) bool { return ig.match(objectID(u)) })
	for _, u := range objects {
		kind, name := u.GroupVersionKind(), u.GetName()
		ig.prune(objectID(u), u.Object)
		u.SetGroupVersionKind(kind)
		u.SetName(name)
	}
	sortObjects(objects)
	return objects
}

// prune removes the ignored paths below value. It reports whether that emptied a map, which its caller then
// removes too: an object that has only an ignored annotation must equal one that has no annotations.
func (ig ignores) prune(path string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		before := len(value)
		maps.DeleteFunc(value, func(key string, field any) bool {
			return ig.match(keyPath(path, key)) || ig.prune(keyPath(path, key), field)
		})
		return before > 0 && len(value) == 0
	case []any:
		for i := range value {
			if ig.match(indexPath(path, i)) {
				value[i] = "<ignored>" // Removing it would move the others to new paths.
			}
			ig.prune(indexPath(path, i), value[i])
		}
	}
	return false
}
