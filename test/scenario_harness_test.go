package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// meeting returns a copy of the project in which each pair of fixture scenarios waits until both have a
// namespace.
func (p *project) meeting() *project {
	return &project{t: p.t, dir: p.dir, env: append(slices.Clone(p.env), "MEET=1")}
}

// scenarios runs `devloop test`, which must end with code, and returns the results by name.
func (p *project) scenarios(code int, args ...string) map[string]scenario.Result {
	p.t.Helper()
	r := p.try(append([]string{"test", "--json"}, args...)...)
	var report scenario.Report
	if err := json.Unmarshal([]byte(r.stdout), &report); err != nil || r.code != code || report.OK != (code == 0) {
		p.t.Fatalf("devloop test %v: want exit %d and a report (%v), got %s", args, code, err, r)
	}
	p.t.Log(r.stderr)
	results := map[string]scenario.Result{}
	for _, result := range report.Results {
		results[result.Name] = result
	}
	return results
}

// wantStatuses checks the results against strings of the form "name status", in alphabetical order.
func wantStatuses(t testing.TB, results map[string]scenario.Result, want ...string) {
	t.Helper()
	var got []string
	for name, r := range results {
		got = append(got, name+" "+string(r.Status))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Fatalf("the results are %q; want %q", got, want)
	}
}

// namespaces lists the namespaces that are not terminating.
func (p *project) namespaces() (names []string) {
	p.t.Helper()
	list, err := p.kube().CoreV1().Namespaces().List(p.t.Context(), metav1.ListOptions{})
	must(p.t, err)
	for _, namespace := range list.Items {
		if namespace.DeletionTimestamp == nil {
			names = append(names, namespace.Name)
		}
	}
	return names
}

func (p *project) awaitKept(namespace string) {
	p.t.Helper()
	p.awaitStatus(namespace+" to be kept", func(s api.Status) bool {
		return slices.ContainsFunc(s.Kept, func(k api.Kept) bool { return k.Namespace == namespace })
	})
	if !p.exists("v1", "Namespace", "", namespace) {
		p.t.Fatalf("the namespace %s is gone", namespace)
	}
}

func (p *project) wantNoCluster() {
	p.t.Helper()
	if s := p.status(); s.Running || s.Cluster.Name != "" {
		p.t.Fatalf("the status is %+v; want no loop and no cluster", s)
	}
	if processes := p.sh("ps", "-A", "-ww", "-o", "args"); strings.Contains(processes, p.path(config.StateDirName)) {
		p.t.Fatalf("a process of the project is left:\n%s", processes)
	}
}

// moveDebugPorts configures a debugger port that is free and has a free one above it, and returns it.
func (p *project) moveDebugPorts() int {
	p.t.Helper()
	port := freePort(p.t)
	p.write(config.LocalFileName, fmt.Sprintf("operator: {debug: {port: %d}}\n", port))
	return port
}

// awaitChild returns the process that hang.sh has put in the background.
func (p *project) awaitChild() (pid int) {
	p.t.Helper()
	testenv.Eventually(p.t, "the script's child", func() error {
		text, err := os.ReadFile(p.path("child.pid"))
		if err == nil {
			pid, err = strconv.Atoi(strings.TrimSpace(string(text)))
		}
		return err
	})
	return pid
}

func awaitGone(t testing.TB, pid int) {
	t.Helper()
	testenv.Eventually(t, "a scenario's child to end", func() error {
		if alive(pid) {
			return fmt.Errorf("process %d lives", pid)
		}
		return nil
	})
}

// filesIn returns the content of every file below dir.
func filesIn(t testing.TB, dir string) (all string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		all += string(content)
		return err
	}))
	return all
}

// job is devloop in a process group of its own, as a shell starts it.
type job struct {
	t     testing.TB
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

func (p *project) background(args ...string) *job {
	p.t.Helper()
	log, err := os.CreateTemp(p.t.TempDir(), "output")
	must(p.t, err)
	j := &job{t: p.t, cmd: p.command(devloopPath(), args...), log: log.Name(), ended: make(chan struct{})}
	j.cmd.Stdout, j.cmd.Stderr, j.cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	must(p.t, errors.Join(j.cmd.Start(), log.Close()))
	go func() {
		defer close(j.ended)
		_ = j.cmd.Wait()
	}()
	p.t.Cleanup(func() {
		_ = j.cmd.Process.Kill()
		<-j.ended
		j.t.Log(j.output())
	})
	return j
}

func (j *job) output() string {
	j.t.Helper()
	content, err := os.ReadFile(j.log)
	must(j.t, err)
	return string(content)
}

// await returns once the output holds text so many times.
func (j *job) await(text string, times int) {
	j.t.Helper()
	testenv.Eventually(j.t, fmt.Sprintf("%q %d times", text, times), func() error {
		ended := j.over()
		if strings.Count(j.output(), text) >= times {
			return nil
		} else if ended {
			j.t.Fatalf("devloop ended without saying %q", text)
		}
		return errors.New("it has not been said")
	})
}

func (j *job) over() bool {
	select {
	case <-j.ended:
		return true
	default:
		return false
	}
}

// interrupt does what Ctrl-C does.
func (j *job) interrupt() {
	if !j.over() {
		_ = syscall.Kill(-j.cmd.Process.Pid, syscall.SIGINT)
	}
}

// ends waits for the exit code, and returns the output.
func (j *job) ends(code int) string {
	j.t.Helper()
	<-j.ended
	got := j.cmd.ProcessState.ExitCode()
	if status := j.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		got = 128 + int(status.Signal())
	}
	if got != code {
		j.t.Fatalf("devloop ended with %d; want %d", got, code)
	}
	return j.output()
}
