package test

import (
	"errors"
	"fmt"
	"maps"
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
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// recoveryPort is where the operator of testdata/recovery answers.
const recoveryPort = 18080

// newRecoveryProject returns an operator that builds quickly, in a very long path with spaces and accents.
// Wrappers on its PATH let blockCommand block any run of Go's tools or of a container engine.
func newRecoveryProject(t testing.TB) *project {
	t.Helper()
	p := newProject(t)
	tools := filepath.Join(filepath.Dir(p.dir), "tools")
	must(t, os.Mkdir(tools, 0o755))
	long := strings.Repeat("très longue allée à côté ", 6) + "d'été"
	p.dir = filepath.Join(p.dir, long, long, long, "mon opérateur (copie)")
	p.write("go.mod", "module example.com/steady\n\ngo 1.24\n")
	p.write("word.txt", "")
	p.write("check/check_test.go", "package check\n\nimport \"testing\"\n\nfunc TestPasses(*testing.T) {}\n")
	p.install("recovery/main.go.txt", "main.go")
	p.install("recovery/operator.yaml", "deploy/operator.yaml")
	p.install("recovery/devloop.yaml", config.FileName)
	p.moveDebugPorts()

	hold, err := os.ReadFile("testdata/recovery/hold.sh")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(tools, "hold"), hold, 0o755))
	for _, name := range []string{"go", "docker", "podman", "nerdctl"} {
		if path, err := exec.LookPath(name); err == nil {
			script := "#!/bin/sh\n"
			if name == "go" {
				script += `[ "$1" != build ] || { shift; set -- build -toolexec=hold "$@"; }` + "\n"
			}
			must(t, os.WriteFile(filepath.Join(tools, name), fmt.Appendf(nil, "%sexec hold %q \"$@\"\n", script, path), 0o755))
		}
	}
	p.env = append(p.env, "PROJECT="+p.dir, "PATH="+tools+":"+os.Getenv("PATH"))
	t.Cleanup(p.unblockCommand)
	return p
}

// blockCommand makes a change, and returns once that has started a command that matches a shell pattern. The
// command stays blocked until unblockCommand is called.
func (p *project) blockCommand(pattern string, change func()) (pid int) {
	p.t.Helper()
	_ = os.Remove(p.path("arrived"))
	p.write("shut", pattern)
	change()
	testenv.Eventually(p.t, "a command like "+pattern, func() error {
		content, _ := os.ReadFile(p.path("arrived"))
		_, err := fmt.Sscan(string(content), &pid)
		return err
	})
	return pid
}

func (p *project) unblockCommand() { _ = os.Remove(p.path("shut")) }

// say edits the operator so that it logs word, and answers with it.
func (p *project) say(word string) {
	p.t.Helper()
	p.edit("main.go", `const word = .*`, fmt.Sprintf("const word = %q", word))
}

// word returns the word in the operator's source, whichever step wrote it.
func (p *project) word() string {
	p.t.Helper()
	return p.constant("main.go", "word")
}

// processes holds command lines by pid.
type processes map[int]string

func (p *project) processes() (all processes, parents map[int]int) {
	p.t.Helper()
	all, parents = processes{}, map[int]int{}
	for line := range strings.Lines(p.sh("ps", "-A", "-ww", "-o", "pid=,ppid=,args=")) {
		fields := strings.Fields(line)
		if pid, err := strconv.Atoi(fields[0]); err == nil && len(fields) > 2 {
			all[pid] = strings.Join(fields[2:], " ")
			parents[pid], _ = strconv.Atoi(fields[1])
		}
	}
	return all, parents
}

// running returns the processes whose command line has a path that starts with .devloop/ and below. ps may
// garble accents, so the project is recognised by its temporary folder.
func (p *project) running(below string) processes {
	p.t.Helper()
	all, _ := p.processes()
	base, _, _ := strings.Cut(p.dir, "très")
	maps.DeleteFunc(all, func(_ int, args string) bool {
		return !strings.Contains(args, base) || !strings.Contains(args, config.StateDirName+"/"+below)
	})
	return all
}

// family returns a process and its descendants, but for the embedded cluster, which is meant to outlive it.
func (p *project) family(root int) processes {
	p.t.Helper()
	all, parents := p.processes()
	maps.DeleteFunc(all, func(pid int, args string) bool {
		for pid > 1 && pid != root {
			pid = parents[pid]
		}
		return pid != root || strings.Contains(args, config.StateDirName+"/embedded/")
	})
	return all
}

func (all processes) String() string {
	return strings.Join(slices.Sorted(maps.Values(all)), "\n")
}

// crash sends SIGKILL to one process only, and returns that process and its descendants. Their command lines
// must contain each of among.
func (p *project) crash(pid int, among ...string) processes {
	p.t.Helper()
	if pid == 0 {
		p.t.Fatal("there is no process to kill")
	}
	family := p.family(pid)
	contains(p.t, family.String(), among...)
	must(p.t, syscall.Kill(pid, syscall.SIGKILL))
	awaitGone(p.t, pid)
	return family
}

func (p *project) awaitAllGone(family processes) {
	p.t.Helper()
	testenv.Eventually(p.t, "the orphans to end", func() error {
		maps.DeleteFunc(family, func(pid int, _ string) bool { return !alive(pid) })
		if len(family) > 0 {
			return errors.New(family.String())
		}
		return nil
	})
}

// crashLoop kills the loop, waits until its descendants have exited, and only then unblocks a blocked command.
func (p *project) crashLoop(among ...string) {
	p.t.Helper()
	p.awaitAllGone(p.crash(p.status().PID, among...))
	p.unblockCommand()
}

// keepNamespace has a scenario fail, and returns a check that its namespace, with what it holds,
// and its evidence are as they were.
func (p *project) keepNamespace() (intact func(*project)) {
	p.t.Helper()
	p.scenarios(1, "fails")
	kept := p.awaitStatus("a kept namespace", func(s api.Status) bool { return len(s.Kept) == 1 }).Kept[0]
	clue := p.mustApply("{apiVersion: v1, kind: ConfigMap, metadata: {name: clue, namespace: " + kept.Namespace + "}}")
	evidence := filesIn(p.t, kept.Evidence)
	return func(p *project) {
		p.t.Helper()
		p.awaitKept(kept.Namespace)
		now, err := p.kube().CoreV1().ConfigMaps(kept.Namespace).Get(p.t.Context(), "clue", metav1.GetOptions{})
		must(p.t, err)
		if now.UID != clue.GetUID() || filesIn(p.t, kept.Evidence) != evidence {
			p.t.Fatalf("the objects or the evidence of %s changed", kept.Namespace)
		}
	}
}

// wantOneOperator checks that exactly one operator runs, in the place that the mode calls for, and that it logs
// word.
func (p *project) wantOneOperator(word string) {
	p.t.Helper()
	s := p.status()
	if s.Operator.State != api.Running || s.Operator.Stale || s.Problem != nil {
		p.t.Fatalf("the operator is %+v, with the problem %v", s.Operator, s.Problem)
	}
	logs := p.devloop("logs")
	contains(p.t, logs[max(0, strings.LastIndex(logs, "Starting workers")):], "saying "+word+".")
	onHost, inPods := p.running("host/bin/steady"), 0
	maps.DeleteFunc(onHost, func(_ int, args string) bool { return strings.HasPrefix(args, devloopPath()) })
	if s.Cluster.Provider == config.ProviderKind {
		inPods = p.recoveryOperatorsInPods()
	}
	if len(onHost)+inPods != 1 || (inPods == 1) != (s.Mode == config.ModePod) {
		p.t.Fatalf("in %s mode, %d operators run in pods, and on the host:\n%s", s.Mode, inPods, onHost)
	}
}

func (p *project) recoveryOperatorsInPods() int {
	p.t.Helper()
	return len(strings.Fields(p.onNode("pgrep", "-f", "^/steady").stdout))
}
