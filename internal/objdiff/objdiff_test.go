package objdiff

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestCompare(t *testing.T) {
	type object = map[string]any
	notReady, ready := []any{object{"type": "Ready", "status": "False"}}, []any{object{"type": "Ready", "status": "True"}}
	from := object{"conditions": notReady, "same": 1, "version": 1}
	to := object{"conditions": ready, "same": 1, "version": 2, "spec": object{"size": 3}}
	for deep, want := range map[bool][]Field{
		false: {{"conditions", notReady, ready}, {"spec", nil, object{"size": 3}}},
		true:  {{"conditions[Ready].status", "False", "True"}, {"spec.size", nil, 3}},
	} {
		got := Compare(from, to, Options{Skip: []string{"version"}, Deep: deep})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("Deep: %v (-want +got):\n%s", deep, diff)
		}
	}
}
