package test

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
)

// debugInPod is a step for the recovery project on kind. Its container is restricted, and has a probe
// and too little memory for Delve.
func debugInPod(t *testing.T, p *project) {
	p.devloop("mode", "pod")
	p.edit("main.go", `flag.Parse\(\)`, "flag.Parse()\n\tsaid := word\n\tfmt.Println(said)")
	undo := p.edit("deploy/operator.yaml", `command: `, `resources: {limits: {memory: 16Mi}},
        livenessProbe: {tcpSocket: {port: 18080}},
        securityContext: {runAsNonRoot: true, runAsUser: 1234, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false,
          capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}, command: `)
	p.devloop("mode", "debug", "--pod")
	status, pod := p.status(), p.pod()
	if c := pod.Spec.Containers[0]; status.Mode != config.ModeDebug || !status.DebugInPod || status.Operator.PID != 0 ||
		c.LivenessProbe != nil || !c.Resources.Limits.Memory().IsZero() {
		t.Fatalf("the status is %+v, and the container %+v", status, c)
	}

	// This line runs once, as the operator starts, so the stop is in the next build.
	editor, line := debugtest.DAP(t, status.Debug.Address), p.lineOf("main.go", "Println(said)")
	editor.Break(p.path("main.go"), line)
	editor.Continue()
	p.say("debugged")
	if stop := editor.WaitStopped(); stop.File != p.path("main.go") || stop.Line != line || editor.Local("said") != "debugged" {
		t.Errorf("stopped at %+v; want line %d of the new code", stop, line)
	}
	p.awaitStatus("the pause", func(s api.Status) bool { return s.Operator.State == api.Paused })
	debugged := func() []string { return strings.Fields(p.onNode("pgrep", "-f", "/devloop-builds/debug/").stdout) }
	if now := p.pod(); now.UID != pod.UID || len(debugged()) != 2 {
		t.Errorf("the pod %s is now %s; want one Delve and one operator among %v", pod.Name, now.Name, debugged())
	}

	undo()
	p.devloop("mode", "pod")
	p.wantOneOperator("debugged")
	if left := debugged(); len(left) > 0 {
		t.Errorf("Delve or its operator is left: %v", left)
	}
}
