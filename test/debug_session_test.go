package test

import (
	"net"
	"syscall"
	"testing"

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

import "time"

const word = "first"

func main() {
	said := word
	println("Starting workers", said) // The breakpoint.
	time.Sleep(time.Hour)
}
`)
	p.write(config.FileName, "cluster: {provider: embedded}\n")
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

	p.devloop("mode", "host")
	if s := p.status(); s.Operator.State != api.Running || s.Debug.Address != "" {
		t.Errorf("after the session the status is %+v", s)
	}
}
