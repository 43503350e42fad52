package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestDisturbances(t *testing.T) {
	running, finished := workload{uid: "1", phase: corev1.PodRunning}, workload{uid: "1", phase: corev1.PodSucceeded}
	before := map[string]workload{"same": running, "done": running, "cleared": finished, "a": running, "b": running, "c": running, "d": running}
	after := map[string]workload{"same": running, "done": finished, "new": running, "b": {uid: "2"}, "c": {uid: "1", restarts: 1},
		"d": {uid: "1", phase: corev1.PodFailed}}
	const want = "a was deleted or replaced; b was deleted or replaced; c restarted; d failed"
	if got := strings.Join(disturbances(before, after), "; "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
