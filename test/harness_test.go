package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// project is an operator in a temporary folder. Its cluster is deleted when the test that made it ends.
type project struct {
	t   testing.TB
	dir string
	env []string
	// needs holds the steps without which this value's own steps are skipped.
	needs []stepResult
}

// userKubeconfig is deliberately invalid, so that any command that reads the user's kubeconfig fails.
const userKubeconfig = "this is the user's: [\n"

func newProject(t testing.TB) *project {
	t.Helper()
	base, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	p := &project{t: t, dir: filepath.Join(base, "operator")}
	must(t, os.Mkdir(p.dir, 0o755))
	kubeconfig := filepath.Join(base, "kubeconfig")
	must(t, os.WriteFile(kubeconfig, []byte(userKubeconfig), 0o600))
	p.env = append(os.Environ(), "KUBECONFIG="+kubeconfig)
	t.Cleanup(func() {
		if _, err := os.Stat(p.path(config.StateDirName)); err == nil {
			if t.Failed() {
				p.logState("at the end")
			}
			if r := p.try("down"); r.code != 0 {
				t.Errorf("devloop down: %s", r)
			}
		}
		if content, _ := os.ReadFile(kubeconfig); string(content) != userKubeconfig {
			t.Errorf("the user's kubeconfig was changed to:\n%s", content)
		}
	})
	return p
}

func (p *project) logState(when string) {
	p.t.Logf("status %s:\n%s\nthe operator's last lines:\n%s", when, p.try("status").stdout, lastLines(p.try("logs").stdout, 30))
}

func newAppliance(t testing.TB) *project {
	t.Helper()
	return newExample(t, "appliance")
}

// newExample copies an example, and gives it a debugger port of its own.
func newExample(t testing.TB, name string) *project {
	t.Helper()
	p := newProject(t)
	source := filepath.Join(repository, "examples", name)
	must(t, filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if entry.IsDir() && (entry.Name() == "bin" || entry.Name() == config.StateDirName) {
			return filepath.SkipDir
		} else if entry.IsDir() {
			return nil
		}
		content, err := os.ReadFile(path)
		p.write(strings.TrimPrefix(path, source), string(content))
		return err
	}))
	p.write("go.mod", strings.ReplaceAll(p.read("go.mod"), "../../e2e", fmt.Sprintf("%q", filepath.Join(repository, "e2e"))))
	p.write(config.LocalFileName, fmt.Sprintf("operator: {debug: {port: %d}}\n", freePort(t)))
	p.env = append(p.env, "CONTROLLER_GEN="+tool(t, "controller-gen", controllerGenPackage))
	return p
}

// in returns a copy of the project that reports failures to t, for use in a subtest.
func (p *project) in(t testing.TB) *project { return &project{t: t, dir: p.dir, env: p.env} }

// withoutEngine makes devloop look only for a container engine that is not installed.
func (p *project) withoutEngine() { p.env = append(p.env, "KIND_EXPERIMENTAL_PROVIDER=nerdctl.lima") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var portsGiven atomic.Int32

// freePort returns a free port whose successor is free too. Both are below the system's ephemeral range, so they
// stay free until they are used, which may be minutes later.
func freePort(t testing.TB) int {
	t.Helper()
	free := func(port int) bool { return debug.CheckPort(config.Debug{Port: port}.Address()) == nil }
	for range 1000 {
		if port := 20000 + os.Getpid()%40*200 + 2*int(portsGiven.Add(1)); free(port) && free(port+1) {
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

func lastLines(text string, n int) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// contains fails the test unless text holds every part.
func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) read(name string) string {
	p.t.Helper()
	content, err := os.ReadFile(p.path(name))
	must(p.t, err)
	return string(content)
}

// write saves a file as many editors do, by renaming a new one over it.
func (p *project) write(name, content string) {
	p.t.Helper()
	must(p.t, os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
	must(p.t, os.WriteFile(p.path(name)+"~", []byte(content), 0o644))
	must(p.t, os.Rename(p.path(name)+"~", p.path(name)))
}

// install copies a file of testdata into the project.
func (p *project) install(fixture, name string) {
	p.t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", fixture))
	must(p.t, err)
	p.write(name, string(content))
}

// edit replaces the first match of a pattern, and returns what undoes that.
func (p *project) edit(name, pattern, replacement string) (undo func()) {
	p.t.Helper()
	before := p.read(name)
	at := regexp.MustCompile(pattern).FindStringIndex(before)
	if at == nil {
		p.t.Fatalf("%s has nothing like %q", name, pattern)
	}
	p.write(name, before[:at[0]]+replacement+before[at[1]:])
	return func() { p.write(name, before) }
}

// constant returns the value of a string constant, as a Go file has it now.
func (p *project) constant(file, name string) string {
	p.t.Helper()
	match := regexp.MustCompile(`const ` + name + ` = "(.+)"`).FindStringSubmatch(p.read(file))
	if match == nil {
		p.t.Fatalf("%s has no string constant %s", file, name)
	}
	return match[1]
}

// lineOf returns the number of the first line that holds text.
func (p *project) lineOf(name, text string) int {
	p.t.Helper()
	before, _, found := strings.Cut(p.read(name), text)
	if !found {
		p.t.Fatalf("%s has no %q", name, text)
	}
	return strings.Count(before, "\n") + 1
}

type result struct {
	stdout, stderr string
	code           int
}

func (r result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.code, r.stderr, r.stdout) }

func (p *project) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = p.dir, p.env
	return cmd
}

func (p *project) exec(program string, args ...string) result {
	p.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := p.command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			p.t.Fatal(err)
		}
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// sh runs a program that must succeed, and returns its standard output.
func (p *project) sh(program string, args ...string) string {
	p.t.Helper()
	r := p.exec(program, args...)
	if r.code != 0 {
		p.t.Fatalf("%s %s: %s", filepath.Base(program), strings.Join(args, " "), r)
	}
	return r.stdout
}

// try runs devloop and returns its result, whether or not it succeeds.
func (p *project) try(args ...string) result {
	p.t.Helper()
	return p.exec(devloopPath(), args...)
}

// devloop runs a command that must succeed, and returns its standard output.
func (p *project) devloop(args ...string) string {
	p.t.Helper()
	return p.sh(devloopPath(), args...)
}

// fails runs a command that must end with code, and returns its standard error.
func (p *project) fails(code int, args ...string) string {
	p.t.Helper()
	r := p.try(args...)
	if r.code != code {
		p.t.Fatalf("devloop %s: want exit %d, got %s", strings.Join(args, " "), code, r)
	}
	return r.stderr
}

func (p *project) status() api.Status {
	p.t.Helper()
	var status api.Status
	must(p.t, json.Unmarshal([]byte(p.devloop("status", "--json")), &status))
	return status
}

func (p *project) loop() *api.Client {
	p.t.Helper()
	root, err := config.FindRoot(p.dir)
	must(p.t, err)
	return api.NewClient(root)
}

// awaitStatus waits until the loop's status is as wanted.
func (p *project) awaitStatus(what string, wanted func(api.Status) bool) (status api.Status) {
	p.t.Helper()
	client := p.loop()
	testenv.Eventually(p.t, what, func() (err error) {
		status, err = client.Status(p.t.Context())
		if err == nil && !wanted(status) {
			seen, _ := json.Marshal(status)
			return fmt.Errorf("the status is %s", seen)
		}
		return err
	})
	return status
}

// awaitPrepared returns once the loop has done all the work that follows a reload.
func (p *project) awaitPrepared() api.Status {
	p.t.Helper()
	return p.awaitStatus("the work that follows a reload", func(s api.Status) bool { return s.Last != nil && !s.Preparing })
}

// roundOf makes a change, and returns the round that the loop starts for it without being asked.
func (p *project) roundOf(change func()) api.Round {
	p.t.Helper()
	before := p.awaitStatus("an idle loop", func(s api.Status) bool { return s.Round == nil }).Last.Number
	change()
	return *p.awaitStatus("a round", func(s api.Status) bool {
		return s.Round == nil && s.Last.Number > before && s.Last.Outcome != api.RoundSuperseded
	}).Last
}

// wantStages fails the test unless the round succeeded with exactly these stages, not counting "ready" and
// "wait".
func wantStages(t testing.TB, round api.Round, want ...string) {
	t.Helper()
	var got []string
	for _, stage := range round.Stages {
		if stage.Name != "ready" && stage.Name != "wait" {
			got = append(got, stage.Name)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if round.Outcome != api.RoundSucceeded || !slices.Equal(got, want) {
		t.Fatalf("the round for %s %s with the stages %v; want success with %v", round.Cause, round.Outcome, got, want)
	}
}
