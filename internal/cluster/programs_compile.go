package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const kubernetesModule = "k8s.io/kubernetes"

// etcdMain is a main package for etcd, whose own is in a module that cannot be required. The server's version is the one
// that the Kubernetes release requires.
const etcdMain = `package main

import (
	"os"

	server "go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	server.Main(os.Args)
}
`

// compiler builds the control plane of one Kubernetes release from its Go modules.
type compiler struct {
	o       Options
	version string
}

func (c *compiler) compile(ctx context.Context, scratch, name string) error {
	c.o.progressf(ctx, "compiling %s for Kubernetes %s; this happens once, and takes minutes", name, c.version)
	err := c.build(ctx, scratch, name)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("compile %s: %w\ncheck that Go can reach its module proxy, or set %s to a folder that holds the program",
			name, err, assetsVariable)
	}
	return ctx.Err()
}

func (c *compiler) build(ctx context.Context, scratch, name string) error {
	goTool, err := child.LookPath(c.o.Env, "go")
	if err != nil {
		return err
	}
	env := c.o.Env
	if env == nil {
		env = exec.Command(goTool).Environ()
	}
	// Otherwise use the same settings as an operator's build, so that its cached packages are reused.
	env = slices.Concat(env, []string{"CGO_ENABLED=0", "GOOS=" + runtime.GOOS, "GOARCH=" + runtime.GOARCH, "GOWORK=off", "GOFLAGS=-mod=mod"})
	module := filepath.Join(scratch, "module")
	if !disk.Exists(module) {
		if err := c.writeModule(ctx, goTool, env, module); err != nil {
			return err
		}
	}
	pkg := kubernetesModule + "/cmd/" + name
	if name == etcd {
		pkg = "."
	}
	// Without these stamps, the API server reports a version that clients cannot parse.
	const stamp = " -X k8s.io/component-base/version."
	minor := strings.TrimPrefix(semver.MajorMinor(c.version), "v1.")
	ldflags := "-ldflags=-s -w" + stamp + "gitVersion=" + c.version + stamp + "gitMajor=1" + stamp + "gitMinor=" + minor
	cmd := child.Group(ctx, module, env, goTool, "build", "-v", "-buildvcs=false", ldflags, "-o", filepath.Join(scratch, name), pkg)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	text := followBuild(stderr, 10*time.Second, func(modules, packages int) {
		c.o.progressf(ctx, "compiling %s: %d modules fetched, %d packages compiled", name, modules, packages)
	})
	if err := cmd.Wait(); err != nil {
		return &commandError{command: "go build " + pkg, output: text, err: err}
	}
	return nil
}

func (c *compiler) writeModule(ctx context.Context, goTool string, env []string, dir string) error {
	goMod := filepath.Join(dir, "go.mod")
	// This placeholder go.mod keeps `go list` from using one in a parent folder.
	err := errors.Join(os.Mkdir(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "main.go"), []byte(etcdMain), 0o644),
		os.WriteFile(goMod, []byte("module controlplane\n"), 0o644))
	if err != nil {
		return err
	}
	path, err := output(ctx, env, nil, goTool, "-C", dir, "list", "-m", "-f={{.GoMod}}", kubernetesModule+"@"+c.version)
	if err != nil {
		return err
	}
	upstream, err := os.ReadFile(strings.TrimSpace(path))
	if err != nil {
		return err
	}
	content, err := scratchModule(upstream, c.version)
	if err != nil {
		return fmt.Errorf("the go.mod of %s@%s: %w", kubernetesModule, c.version, err)
	}
	return os.WriteFile(goMod, content, 0o644)
}

// scratchModule returns a go.mod in which Kubernetes builds. Kubernetes' own go.mod replaces the staging modules with
// folders that are not published, so this one uses their releases: v0.x.y for Kubernetes v1.x.y.
func scratchModule(upstream []byte, version string) ([]byte, error) {
	theirs, err := modfile.Parse("go.mod", upstream, nil)
	if err != nil {
		return nil, err
	}
	if theirs.Go == nil {
		return nil, errors.New("no Go version is set")
	}
	var ours modfile.File
	errs := []error{ours.AddModuleStmt("controlplane"), ours.AddGoStmt(theirs.Go.Version), ours.AddRequire(kubernetesModule, version)}
	for _, setting := range theirs.Godebug {
		errs = append(errs, ours.AddGodebug(setting.Key, setting.Value))
	}
	for _, r := range theirs.Replace {
		to := r.New
		if to.Version == "" {
			to.Path, to.Version = r.Old.Path, "v0"+strings.TrimPrefix(version, "v1")
		}
		errs = append(errs, ours.AddReplace(r.Old.Path, r.Old.Version, to.Path, to.Version))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return ours.Format()
}

// followBuild counts the modules and packages in the output of `go build -v`, and reports them at most once per interval.
// It returns the last lines of all other output.
func followBuild(stderr io.Reader, interval time.Duration, report func(modules, packages int)) string {
	var modules, packages int
	var text strings.Builder
	reported := time.Now()
	for reader := bufio.NewReader(stderr); ; {
		line, err := reader.ReadString('\n')
		switch {
		case line == "":
		case strings.HasPrefix(line, "go: downloading "):
			modules++
		case !strings.ContainsAny(line, " \t:"):
			packages++
		default:
			text.WriteString(line)
		}
		if err != nil {
			return lastLines(text.String())
		}
		if time.Since(reported) >= interval {
			report(modules, packages)
			reported = time.Now()
		}
	}
}
