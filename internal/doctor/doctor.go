// Package doctor checks that a machine and a project can run devloop, and says how to fix what is
// wrong. It gathers facts first and judges them afterwards, and changes nothing.
package doctor

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
)

// Status is the verdict of a check.
type Status string

// The statuses.
const (
	OK Status = "ok"
	// Warning means that the loop runs, but some part of devloop does not, or not well.
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Check is one finding. It has a remedy unless its status is OK.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// reportFormat is the version of a Report's JSON. Within a version, fields are only added.
const reportFormat = 1

// Report is what `devloop doctor --json` prints.
type Report struct {
	Version int `json:"version"`
	// OK means that no check has failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Options say what to examine.
type Options struct {
	// Root is the project. With the zero value, only the machine is checked.
	Root      config.Root
	Overrides config.Overrides
	Env       []string
	// CacheDir is devloop's cache, which need not exist.
	CacheDir string
}

// Examine runs every check, even if earlier ones fail.
func Examine(ctx context.Context, o Options) Report { return judge(gather(ctx, o)) }

func judge(f facts) Report {
	report := Report{Version: reportFormat, OK: true}
	add := func(name string, c Check) {
		c.Name = name
		report.Checks, report.OK = append(report.Checks, c), report.OK && c.Status != Failed
	}
	add("configuration", f.checkConfiguration())
	add("go", f.checkGo())
	add("engine", f.checkEngine())
	if f.os == "linux" {
		add("inotify", f.checkInotify())
	}
	for _, p := range f.ports {
		add("port", p.check())
	}
	add("delve", f.checkDelve())
	if f.os == "darwin" {
		add("debugserver", f.checkDebugserver())
		add("developer mode", f.checkDeveloperMode())
		add("rosetta", f.checkRosetta())
	}
	add("disk", f.checkDisk())
	return report
}

func okf(format string, args ...any) Check {
	return Check{Status: OK, Detail: fmt.Sprintf(format, args...)}
}

func problem(status Status, detail, remedy string) Check {
	return Check{Status: status, Detail: detail, Remedy: remedy}
}

// failedIf returns the status of a problem: Failed if the project needs what is broken, and otherwise Warning.
func failedIf(needed bool) Status {
	if needed {
		return Failed
	}
	return Warning
}

// askTimeout limits each call of a program and each request to the loop.
const askTimeout = 20 * time.Second

// facts are the input of the checks, which do no I/O themselves.
type facts struct {
	// os and arch are those of devloop's own binary.
	os, arch string
	// root is empty outside a project.
	root string
	// project holds the defaults outside a project, and when configErr is set.
	project   *config.Project
	configErr error
	// provider is that of the checkout's cluster, or else the configured one.
	provider config.Provider

	golang  goFacts
	delve   delveFacts
	engine  engineFacts
	inotify inotifyFacts
	ports   []port
	mac     macFacts
	disks   []space
}

func gather(ctx context.Context, o Options) facts {
	f := facts{os: runtime.GOOS, arch: runtime.GOARCH, root: o.Root.Path, provider: config.ProviderAuto, project: &config.Project{
		Dir:      o.Root.Path,
		Operator: config.Operator{Debug: config.Debug{Port: config.DefaultDebugPort}},
	}}
	var status api.Status
	if f.root != "" {
		project, err := config.Load(o.Root, o.Overrides)
		f.configErr = err
		if err == nil {
			f.project, f.provider = project, project.Cluster.Provider
		}
		if info, ok := cluster.Recorded(o.Root.StateDir()); ok {
			f.provider = info.Provider
		}
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		status, _ = api.NewClient(o.Root).Status(asking)
	}
	m := machine{o.Env}
	f.golang, f.delve, f.engine = m.findGo(ctx, f.project.Dir), m.findDelve(f.project.Operator.Debug), m.findEngine(ctx)
	f.ports = findPorts(f.project, status)
	if f.os == "darwin" {
		f.mac = m.findMac(ctx)
	} else {
		f.inotify = findInotify(f.root)
	}
	f.disks = findDisks(f.root, o.CacheDir, f.golang.cache, f.engine.folder)
	return f
}

func (f facts) checkConfiguration() Check {
	switch {
	case f.root == "":
		return problem(Warning, "no project was found, so only the machine is checked", "run devloop in your operator's folder, or name it with -C")
	case f.configErr != nil:
		return problem(Failed, f.configErr.Error(), "fix the configuration; `devloop schema` describes every key. The other checks assume the defaults")
	}
	return okf("the operator is %s", f.project.Operator.Main)
}

// machine finds and runs programs in the given environment, not in this process's.
type machine struct{ env []string }

// find returns the path of the first of the programs that exists, or "".
func (m machine) find(programs ...string) string {
	for _, program := range programs {
		if path, err := child.LookPath(m.env, program); err == nil {
			// child.LookPath does not check a program that is given as a path.
			if _, err := exec.LookPath(path); err == nil {
				return path
			}
		}
	}
	return ""
}

// ask returns what a program prints, or "" if it fails.
func (m machine) ask(ctx context.Context, path string, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.WaitDelay = m.env, time.Second
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(out))
}
