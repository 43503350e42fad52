package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// fragileOperator panics once for each time that the file "crash" appears. When it starts, it
// makes the file "started".
const fragileOperator = `package main

import (
	"os"
	"time"
)

const dir = %q

func main() {
	println("Starting workers controller=fragile")
	_ = os.WriteFile(dir+"/started", nil, 0o644)
	for os.Remove(dir+"/crash") != nil {
		time.Sleep(10 * time.Millisecond)
	}
	reconcileBadly()
}

func reconcileBadly() { panic("nobody asked") }
`

const fragilePassword = `c0rrect<horse>&"battery"`

// newFragileProject is a small operator with a Secret, on the embedded cluster, with this configuration.
func newFragileProject(t *testing.T, configuration string) *project {
	p := newProject(t)
	p.env = append(p.env, "DEVLOOP="+devloopPath(), "PASSWORD="+fragilePassword)
	p.write("go.mod", "module example.com/fragile\n\ngo 1.24\n")
	p.write("cmd/main.go", fmt.Sprintf(fragileOperator, p.dir))
	p.write("deploy/secret.yaml", fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: default}, stringData: {password: %q}}\n", fragilePassword))
	p.write(config.FileName, "cluster: {provider: embedded}\n"+configuration)
	return p
}

func (p *project) awaitFile(name string) {
	p.t.Helper()
	testenv.Eventually(p.t, "the file "+name, func() error {
		_, err := os.Stat(p.path(name))
		return err
	})
}

// reportsOf runs `devloop test`, which must end with code, and returns its JSON, JUnit and Markdown,
// and then what it printed for a person.
func (p *project) reportsOf(code int, args ...string) (reports []string, plain string) {
	p.t.Helper()
	r := p.try(append([]string{"test", "--json", "--junit", "reports/junit.xml", "--markdown", "reports/results.md"}, args...)...)
	if r.code != code {
		p.t.Fatalf("devloop test %v: want exit %d, got %s", args, code, r)
	}
	return []string{r.stdout, p.read("reports/junit.xml"), p.read("reports/results.md")}, r.stderr
}

func wantNoPassword(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(text, "c0rrect") || strings.Contains(text, "battery") {
			t.Errorf("the password is in:\n%s", text)
		}
	}
}

const leakySuite = `package suite

import (
	"os"
	"testing"
)

func TestLeak(t *testing.T) {
	t.Run(os.Getenv("PASSWORD"), func(t *testing.T) { t.Error("cannot log in with", os.Getenv("PASSWORD")) })
}

func TestSkip(t *testing.T) { t.Skip("cannot log in with", os.Getenv("PASSWORD")) }
`

func TestVerdictsOnARunningLoop(t *testing.T) {
	t.Parallel()
	p := newFragileProject(t, `scenarios:
  - {name: upset, command: [sh, -c, "rm -f started; touch crash; until test -e started; do sleep 0.05; done"]}
  - {name: chatty, command: [sh, -c, "seq 100000; touch said"]}
  - {name: bad, command: ["false"]}
  - {go: ./suite}
  - {go: ./backends, env: {BACKEND: s3}}
  - {go: ./backends, env: {BACKEND: gcs}}
`)
	p.write("suite/suite_test.go", leakySuite)
	p.write("backends/backends_test.go", `package backends
import ("os"; "testing")
func TestBackup(t *testing.T) { if os.Getenv("BACKEND") == os.Getenv("BROKEN") { t.Fatal("it is broken") } }`)
	p.devloop("up", "--detach")

	t.Run("a crash of the operator fails the run", func(t *testing.T) {
		p := p.in(t)
		reports, plain := p.reportsOf(1, "upset")
		for _, report := range append(reports, plain) {
			contains(t, report, "panic: nobody asked", "main.reconcileBadly")
		}
		contains(t, reports[0], `"ok": false`, `"problems"`)
		stress := p.try("test", "upset", "--stress", "--count", "1", "--json")
		contains(t, stress.String(), "exit 1")
		contains(t, stress.stdout, `"ok": false`, "main.reconcileBadly")
	})

	t.Run("each entry of a package runs", func(t *testing.T) {
		p := p.in(t)
		broken := &project{t: t, dir: p.dir, env: append([]string{"BROKEN=gcs"}, p.env...)}
		wantStatuses(t, broken.scenarios(1, "backup"), "backup#1 passed", "backup#2 failed")
		wantStatuses(t, p.scenarios(0, "backup", "--failed"), "backup#2 passed")
		contains(t, p.read(".devloop/timings.jsonl"), `"scenario":"backup"`, `"scenario":"backup#2"`)
	})

	t.Run("no file has a Secret's value", func(t *testing.T) {
		p := p.in(t)
		reports, _ := p.reportsOf(1, "leak", "skip")
		for _, report := range reports {
			contains(t, report, "cannot log in with", "redacted")
		}
		stress := p.try("test", "leak", "--stress", "--count", "1", "--json")
		contains(t, stress.stdout, "cannot log in with [redacted]")
		wantNoPassword(t, append(reports, stress.stdout, p.read(".devloop/failures.json"))...)
	})

	t.Run("a scenario does not wait for the reader of the output", func(t *testing.T) {
		p := p.in(t)
		cmd := p.command(devloopPath(), "test", "--verbose", "chatty")
		output, err := cmd.StdoutPipe()
		must(t, err)
		cmd.Stderr = cmd.Stdout
		must(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Process.Kill() })
		p.awaitFile("said")
		text, err := io.ReadAll(output)
		must(t, err)
		must(t, cmd.Wait())
		if lines := bytes.Count(text, []byte("chatty | ")); lines != 100000 {
			t.Errorf("it has shown %d lines", lines)
		}
	})

	t.Run("--down deletes nothing when refused or declined", func(t *testing.T) {
		p := p.in(t)
		kept := p.scenarios(1, "bad")["bad"].Namespace
		for _, args := range [][]string{{"bda"}, {"--keep", "some"}, {"--mode", "debug"}, {"--junit", "go.mod/junit.xml"}, {"--stress"},
			{"--watch", "bda"}} {
			p.fails(2, append([]string{"test", "--down"}, args...)...)
		}
		for _, mistake := range []string{"scenario: []", "scenarios: [{go: ./cmd/missing}]"} {
			p.write(config.LocalFileName, mistake)
			p.fails(2, "test", "--down")
		}
		must(t, os.Remove(p.path(config.LocalFileName)))

		cmd := p.command(devloopPath(), "test", "--down", "bad")
		terminal, err := pty.Start(cmd)
		must(t, err)
		defer func() { _ = terminal.Close() }()
		_, err = terminal.WriteString("n\n")
		must(t, err)
		// Linux ends the reading of a terminal with an error.
		screen, _ := io.ReadAll(terminal)
		if cmd.Wait() == nil || bytes.Contains(screen, []byte("FAIL")) {
			t.Errorf("it went on:\n%s", screen)
		}
		contains(t, string(screen), kept, "[y/N]")
		p.awaitKept(kept)
	})
}

func TestVerdictsOnALoopOfTheRunsOwn(t *testing.T) {
	t.Parallel()
	p := newFragileProject(t, `prepare: [[cp, generated.txt, suite/generated_test.go]]
scenarios:
  - {name: status, command: [sh, -c, '"$DEVLOOP" status --json >status.json']}
  - {name: stopper, command: [sh, -c, 'echo "$PASSWORD"; "$DEVLOOP" status --json >status.json; touch waiting; sleep 600']}
  - {go: ./suite}
`)
	p.write("suite/suite_test.go", leakySuite)
	p.write("generated.txt", "package suite\nimport \"testing\"\nfunc TestSkipNot(*testing.T) {}\n")
	status := func(p *project) (s struct {
		PID    int
		Reload string
	}) {
		must(p.t, json.Unmarshal([]byte(p.read("status.json")), &s))
		return s
	}

	t.Run("it runs generated tests against an image, and redacts before --down", func(t *testing.T) {
		p := p.in(t)
		reports, _ := p.reportsOf(0, "--down", "status", "skip*")
		contains(t, reports[2], "| skip-not | passed |", "cannot log in with")
		wantNoPassword(t, reports...)
		if reload := status(p).Reload; reload != "image" {
			t.Errorf("the loop reloaded by %s", reload)
		}
		p.wantNoCluster()
	})

	t.Run("when the loop dies, the reports have no output", func(t *testing.T) {
		p := p.in(t)
		run := p.background("test", "stopper", "--reload", "swap", "--junit", "reports/junit.xml")
		p.awaitFile("waiting")
		loop, err := os.FindProcess(status(p).PID)
		must(t, err)
		must(t, loop.Kill())
		contains(t, run.ends(1), fragilePassword)
		contains(t, p.read("reports/junit.xml"), `name="stopper"`, "could not be redacted")
		wantNoPassword(t, p.read("reports/junit.xml"))
		if reload := status(p).Reload; reload != "swap" {
			t.Errorf("the loop reloaded by %s", reload)
		}
	})
}
