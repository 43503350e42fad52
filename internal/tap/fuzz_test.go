package tap

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/logline"
)

func FuzzReadLog(f *testing.F) {
	f.Add(`ERROR	Reconciler error	{"controller": "a", "namespace": "b", "name": "c", "error": "d \"e\""}`)
	f.Add(`msg="Reconciler error" name=a err="\q"`)
	f.Add(`"Observed a panic" panic="x" stacktrace=<`)
	f.Fuzz(func(t *testing.T, line string) {
		if got, _ := logline.ParseReconcile(line); got.Failed != strings.Contains(line, "Reconciler error") || got.Error != "" && !strings.Contains(line, "err") {
			t.Errorf("got %+v", got)
		}
		if got := new(panicTally).read(line); len(got) > strings.Count(line, "panic") {
			t.Errorf("got %+v", got)
		}
	})
}

func FuzzParseLoad(f *testing.F) {
	f.Add("controller_runtime_active_workers{controller=\"a}\"} 1\nworkqueue_depth{} NaN\n{")
	f.Fuzz(func(t *testing.T, text string) {
		if got := parseLoad([]byte(text)); got.hasWorkers && !strings.Contains(text, "controller_runtime_active_workers") {
			t.Errorf("got %+v", got)
		}
	})
}
