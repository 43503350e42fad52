package tap

import (
	"strings"
	"testing"
)

func FuzzParseFailure(f *testing.F) {
	f.Add(`ERROR	Reconciler error	{"controller": "a", "namespace": "b", "name": "c", "error": "d \"e\""}`)
	f.Add(`msg="Reconciler error" name=a err="\q"`)
	f.Fuzz(func(t *testing.T, line string) {
		if got, ok := parseFailure(line); ok != strings.Contains(line, "Reconciler error") || got.reason != "" && !strings.Contains(line, "err") {
			t.Errorf("got %+v, %v", got, ok)
		}
	})
}

func FuzzParseLoad(f *testing.F) {
	f.Add("controller_runtime_active_workers{controller=\"a}\"} 1\nworkqueue_depth{} NaN\n{")
	f.Fuzz(func(t *testing.T, text string) {
		if got := parseLoad([]byte(text)); got.known && !strings.Contains(text, "controller_runtime_active_workers{") {
			t.Errorf("got %+v", got)
		}
	})
}
