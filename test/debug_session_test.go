package test

import (
	"crypto/sha256"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	delve "github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
)

func TestDebuggerStaysAttached(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.write("go.mod", "module example.com/attached\n\ngo 1.25\n")
	p.write("main.go", `package main

import (
	"os"
	"time"
)

const word = "first"

func main() {
	said := word + os.Getenv("SUFFIX")
	println("Starting workers", said) // The breakpoint.
	for range time.Tick(20 * time.Millisecond) {
		if asked, _ := os.ReadFile(".devloop/asked"); len(asked) > 0 {
			for _, namespace := range []string{"a", "another-namespace", string(asked)} {
				reconcile(request{namespace})
			}
			os.Remove(".devloop/asked")
		}
	}
}

type request struct{ Namespace string }

func reconcile(req request) {
	println(req.Namespace) // In reconcile.
}
`)
	// Both scenarios fail once the operator has reconciled their namespace.
	p.write("ask.sh", `printf %s "$DEVLOOP_NAMESPACE" >.devloop/asking; mv .devloop/asking .devloop/asked
while test -e .devloop/asked; do sleep 0.05; done; exit 1`)
	p.write("suite/suite_test.go", `package suite

import (
	"os/exec"
	"testing"
)

func TestWrittenInGo(t *testing.T) { panic(exec.Command("sh", "-c", "cd .. && sh ask.sh").Run()) }
`)
	p.write(config.FileName, `cluster: {provider: embedded}
profiles: {loud: {env: {SUFFIX: "!"}}}
scenarios: [{go: ./suite}, {name: a-script, command: [sh, ask.sh]}]
`)
	p.install("recovery/operator.yaml", "deploy/operator.yaml")
	p.moveDebugPorts()
	p.devloop("up", "--detach", "--mode", "debug")
	address := p.status().Debug.Address
	editor := debugtest.DAP(t, address)
	editor.Break(p.path("main.go"), p.lineOf("main.go", "// The breakpoint."))
	editor.Continue()
	save := func(word string, want api.RoundOutcome) {
		t.Helper()
		// Each save moves the breakpoint's line.
		change := func() { p.edit("main.go", `const word = .*`, "// One more line.\nconst word = "+word) }
		if round := p.roundOf(change); round.Outcome != want {
			t.Fatalf("the round for %s %s; want %s", word, round.Outcome, want)
		}
	}
	wantStop := func(word string) {
		t.Helper()
		if stop := editor.WaitStopped(); stop.Line != p.lineOf("main.go", "// The breakpoint.") || editor.Local("said") != word {
			t.Fatalf("stopped at %+v with %q; want %q", stop, editor.Local("said"), word)
		}
	}

	save(`broken`, api.RoundFailed)
	save(`"second"`, api.RoundSucceeded)
	wantStop("second")

	save(`"third"`, api.RoundDeferred)
	contains(t, p.try("status").stdout, "the new build waits")
	editor.Continue()
	wantStop("third")

	editor.Continue()
	running := p.awaitStatus("the continue", func(s api.Status) bool { return s.Operator.State == api.Running && s.Round == nil })
	must(t, syscall.Kill(running.Operator.PID, syscall.SIGKILL))
	wantStop("third")

	save(`"fourth"`, api.RoundDeferred)
	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer func() { _ = conn.Close() }()
	_, err = rpc2.NewClientFromConn(conn).Restart(false)
	must(t, err)
	wantStop("fourth")
	must(t, conn.Close())

	editor.Continue()
	grant, err := p.loop().Begin(t.Context(), api.Begin{Test: "TestLoud", Alone: true, Profile: "loud"})
	must(t, err)
	wantStop("fourth!")
	editor.Continue()
	_, err = api.Call[struct{}](t.Context(), p.loop(), api.PathScenarios+"/"+grant.ID+api.PathRestart, struct{}{})
	must(t, err)
	wantStop("fourth!")
	editor.Continue()
	_, err = p.loop().End(t.Context(), grant.ID, api.End{Outcome: api.Passed})
	must(t, err)

	p.devloop("mode", "host")
	if s := p.status(); s.Operator.State != api.Running || s.Debug.Address != "" {
		t.Errorf("after the session the status is %+v", s)
	}

	p.fails(1, "test", "a-script")
	p.fails(1, "test", "written-in-go")
	contains(t, rerunToBreakpoint(p, "written-in-go", true), "panic: exit status 1", "back in host mode")
	contains(t, rerunToBreakpoint(p, "a-script", false, "a-script"), "stays under the debugger")
	if mode := p.status().Mode; mode != config.ModeDebug {
		t.Errorf("with an editor attached, the mode has become %s", mode)
	}
}

// rerunToBreakpoint runs `test --debug`, attaches only to the operator, and stops there by the condition that the command
// prints beforehand. It returns the command's output.
func rerunToBreakpoint(p *project, name string, detach bool, args ...string) string {
	p.t.Helper()
	run := p.background(append([]string{"test", "--debug"}, args...)...)
	run.await("It starts once", 1)
	address := p.awaitStatus("the debugger", func(s api.Status) bool { return s.Debug.Address != "" }).Debug.Address
	contains(p.t, run.output(), name+" waits for a debugger", "dlv connect "+address)
	_, condition, _ := strings.Cut(run.output(), "only for this scenario, use the condition: ")
	condition, _, _ = strings.Cut(condition, "\n")

	conn, err := net.Dial("tcp", address)
	must(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	defer time.AfterFunc(2*time.Minute, func() { _ = conn.Close() }).Stop()
	editor := rpc2.NewClientFromConn(conn)
	_, err = editor.CreateBreakpoint(&delve.Breakpoint{File: p.path("main.go"), Line: p.lineOf("main.go", "// In reconcile."), Cond: condition})
	must(p.t, err)
	must(p.t, (<-editor.Continue()).Err)
	namespace, err := editor.EvalVariable(delve.EvalScope{GoroutineID: -1}, "req.Namespace", delve.LoadConfig{MaxStringLen: 64})
	must(p.t, err)
	if !strings.HasPrefix(namespace.Value, name+"-") {
		p.t.Fatalf("the condition %s stopped for the namespace %q", condition, namespace.Value)
	}
	run.await(fmt.Sprintf("req.Namespace == %q", namespace.Value), 1)
	paused := p.awaitStatus("the pause", func(s api.Status) bool { return s.Debug.Paused }).Debug
	if built := fmt.Sprintf("%x", sha256.Sum256([]byte(p.read("main.go")))); paused.FileSum != built {
		p.t.Errorf("the pause is %+v; want the sum %s", paused, built)
	}
	if detach {
		must(p.t, conn.Close())
	} else {
		editor.Continue()
	}
	return run.ends(1)
}
