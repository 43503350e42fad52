package doctor

import (
	"context"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// askTimeout bounds each question to a program or to the loop.
const askTimeout = 20 * time.Second

// facts are all that the checks know.
type facts struct {
	// os and arch are those of devloop's own binary.
	os, arch string
	// root is empty outside a project.
	root string
	// project holds the defaults where there is none, or where configErr says why it cannot be read.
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
	f := facts{os: runtime.GOOS, arch: runtime.GOARCH, root: o.Root.Path, project: &config.Project{
		Dir:      o.Root.Path,
		Cluster:  config.Cluster{Provider: config.ProviderAuto},
		Operator: config.Operator{Debug: config.Debug{Port: config.DefaultDebugPort}},
	}}
	f.provider = f.project.Cluster.Provider
	var status loop.Status
	if f.root != "" {
		var project *config.Project
		if project, f.configErr = config.Load(o.Root, o.Overrides); f.configErr == nil {
			f.project, f.provider = project, project.Cluster.Provider
		}
		if info, ok := cluster.Recorded(loop.StateDir(o.Root)); ok {
			f.provider = info.Provider
		}
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		status, _ = loop.NewClient(o.Root).Status(asking)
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
	const t topic = "configuration"
	switch {
	case f.root == "":
		return t.found(Warning, "this is no project, so only the machine is checked", "run devloop in your operator's folder, or name that with -C")
	case f.configErr != nil:
		return t.found(Failed, f.configErr.Error(), "correct that; `devloop schema` describes every key. The other checks assume the defaults")
	}
	return t.okf("the operator is %s", f.project.Operator.Main)
}

// machine finds and runs programs in the given environment, not in this process's.
type machine struct{ env []string }

// find returns the path of the first of the programs that exists, or nothing.
func (m machine) find(programs ...string) string {
	for _, program := range programs {
		if path, err := child.LookPath(m.env, program); err == nil {
			// One that was given as a path has not been looked at yet.
			if _, err := exec.LookPath(path); err == nil {
				return path
			}
		}
	}
	return ""
}

// ask returns what a program prints, or nothing if it fails.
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
