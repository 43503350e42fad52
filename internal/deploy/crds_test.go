package deploy

import (
	"fmt"
	"testing"
)

func TestUnknownFields(t *testing.T) {
	objects := decode(t, `
apiVersion: a/v1
kind: Schema
metadata: {name: s}
properties:
  spec:
    properties:
      known: {}
      list: {items: {properties: {a: {}}}}
      byName: {additionalProperties: {properties: {a: {}}}}
      free: {x-kubernetes-preserve-unknown-fields: true, properties: {strict: {properties: {a: {}}}}}
      inner: {x-kubernetes-embedded-resource: true}
---
apiVersion: a/v1
kind: Thing
metadata: {name: t}
spec:
  known: 1
  new: {deep: 1}
  list: [{a: 1}, {a: 1, b: 2}]
  byName: {x: {a: 1, b: 2}}
  free: {any: {thing: 1}, strict: {b: 2}}
  inner: {kind: K, metadata: {name: i}, other: 1}
status: {}
`)
	const want = "[spec.byName.x.b spec.free.strict.b spec.inner.other spec.list[1].b spec.new status]"
	if got := fmt.Sprint(unknownFields(objects[1].Object, objects[0].Object, "", true)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCovers(t *testing.T) {
	const open = "x-kubernetes-preserve-unknown-fields: true"
	for _, c := range []struct {
		old, shape string
		want       bool
	}{
		{"{properties: {a: {}}}", "{properties: {a: {}, b: {}}}", true},
		{"{properties: {a: {}, b: {}}}", "{properties: {a: {}}}", false},
		{"{items: {properties: {a: {}}}}", "{items: {properties: {b: {}}}}", false},
		{"{additionalProperties: {}}", "{properties: {a: {}}}", false},
		{"{" + open + "}", "{" + open + "}", true},
		{"{" + open + "}", "{}", false},
		{"{" + open + "}", "{" + open + ", properties: {a: {}}}", false},
	} {
		both := decode(t, fmt.Sprintf("{apiVersion: a/v1, kind: Both, metadata: {name: b}, old: %s, new: %s}", c.old, c.shape))[0].Object
		if got := covers(nested[map[string]any](both, "new"), nested[map[string]any](both, "old")); got != c.want {
			t.Errorf("%s covers %s: got %t", c.shape, c.old, got)
		}
	}
}
