package watch

import (
	"testing"
)

// For any source, however broken, adding a comment at the end must not change its shape.
func FuzzGoFacts(f *testing.F) {
	f.Add("package a\n\nimport \"b\"\n\n// +kubebuilder:rbac\nfunc (r *R) F() {}\n\n// +m\ntype T struct {\n\t// +optional\n\tA int\n}\n")
	f.Add("//go:build a\npackage a\n// +m\nfunc (")
	f.Fuzz(func(t *testing.T, source string) {
		if before, after := goFacts([]byte(source+"\n")), goFacts([]byte(source+"\n// note\n")); before.shape != after.shape {
			t.Errorf("the facts were %+v, and are %+v", before, after)
		}
	})
}
