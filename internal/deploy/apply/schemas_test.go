package apply

import (
	"errors"
	"flag"
	"testing"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults for the property tests, which the command line overrides.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

func drawSchema(t *rapid.T, depth int) *structural.Structural {
	if depth == 0 || rapid.IntRange(0, 2).Draw(t, "absent") == 0 {
		return nil
	}
	rare := func(label string) bool { return rapid.IntRange(0, 3).Draw(t, label) == 3 }
	s := &structural.Structural{Items: drawSchema(t, depth-1), Properties: map[string]structural.Structural{}}
	s.XPreserveUnknownFields, s.XEmbeddedResource = rare("open"), rare("embedded")
	if rare("map") {
		s.AdditionalProperties = &structural.StructuralOrBool{Bool: true, Structural: drawSchema(t, depth-1)}
	}
	for _, name := range []string{"a", "b"} {
		if property := drawSchema(t, depth-1); property != nil {
			s.Properties[name] = *property
		}
	}
	return s
}

// changeSchema returns a copy in which one part is drawn anew.
func changeSchema(t *rapid.T, old *structural.Structural, depth int) *structural.Structural {
	part := rapid.SampledFrom([]string{"all", "items", "a", "b"}).Draw(t, "part")
	if old == nil || part == "all" {
		return drawSchema(t, depth)
	}
	next := old.DeepCopy()
	if part == "items" {
		next.Items = changeSchema(t, old.Items, depth-1)
		return next
	}
	var was *structural.Structural
	if property, ok := old.Properties[part]; ok {
		was = &property
	}
	delete(next.Properties, part)
	if is := changeSchema(t, was, depth-1); is != nil {
		next.Properties[part] = *is
	}
	return next
}

// everyValue has each of drawSchema's fields, as lists or as maps by the bits of shape.
func everyValue(depth, shape int) any {
	switch {
	case depth == 0:
		return "text"
	case shape&1 == 1:
		return []any{everyValue(depth-1, shape>>1)}
	}
	return map[string]any{"a": everyValue(depth-1, shape>>1), "b": everyValue(depth-1, shape>>1), "kind": "text"}
}

func TestKeepsAllAgreesWithPruning(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			old := drawSchema(t, 3)
			next := changeSchema(t, old, 3)
			if !keepsAll(old, old) {
				t.Fatal("a schema does not keep its own fields")
			} else if !keepsAll(next, old) {
				continue
			}
			for shape := range 16 {
				stored := everyValue(4, shape)
				pruning.Prune(stored, old, false)
				if lost := pruning.PruneWithOptions(stored, next, false, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}); len(lost) > 0 {
					t.Fatalf("%v is lost", lost)
				}
			}
		}
	})
}
