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
