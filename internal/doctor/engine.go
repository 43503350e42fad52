package doctor

import (
	"context"
	"strings"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

type engineFacts struct {
	name string
	// folder is where the engine keeps containers, if that is on this machine.
	folder string
	// cgroupV1 is set if the engine's host uses cgroup v1.
	cgroupV1 bool
	err      error
	// silent is set if err means that no engine answers. Otherwise err is about an environment variable.
	silent, installed bool
}

func (m machine) findEngine(ctx context.Context) (e engineFacts) {
	e.name, e.err = cluster.ProbeEngine(ctx, m.env)
	e.silent, e.installed = cluster.EngineAbsence(e.err)
	if format, ok := map[string]string{"docker": "{{.DockerRootDir}}", "podman": "{{.Store.GraphRoot}}"}[e.name]; ok {
		if folder := m.ask(ctx, m.find(e.name), "info", "--format", format); disk.Exists(folder) {
			e.folder = folder
		}
	}
	if e.err == nil {
		format := "{{.CgroupVersion}}"
		if e.name == "podman" {
			format = "{{.Host.CgroupsVersion}}"
		}
		e.cgroupV1 = strings.TrimPrefix(m.ask(ctx, m.find(e.name), "info", "--format", format), "v") == "1"
	}
	return e
}

// usesKind reports whether the project's cluster is a kind cluster, or would be one once created.
func (f facts) usesKind() bool {
	return f.provider == config.ProviderKind || f.provider == config.ProviderAuto && (f.engine.err == nil || f.engine.installed)
}

func (f facts) checkEngine() Check {
	e := f.engine
	var remedy string
	switch {
	case e.cgroupV1 && f.usesKind():
		// The default node image is too new for cgroup v1. One that the user has chosen may be old enough.
		defaultImage := f.project.Cluster.Image == "" && f.project.Cluster.KindConfig == ""
		return problem(failedIf(defaultImage), e.name+" uses cgroup v1, on which nodes of Kubernetes 1.35 and later do not start",
			"switch its host to cgroup v2, set cluster.image to a node image of Kubernetes 1.34 or earlier, or use `--cluster embedded`")
	case e.err == nil:
		return okf("%s answers", e.name)
	case f.provider != config.ProviderKind && f.provider != config.ProviderAuto:
		return okf("none answers, and the %s cluster needs none", f.provider)
	case !e.silent:
		return problem(Failed, e.err.Error(), "correct the variable in your shell's profile")
	case !e.installed:
		remedy = "install Docker, Podman or nerdctl"
	case f.os == "linux" && strings.Contains(strings.ToLower(e.err.Error()), "permission denied"):
		remedy = "get access to its socket: for Docker, run `sudo usermod -aG docker \"$USER\"` and log in again"
	case f.os == "darwin":
		remedy = "start it: open Docker Desktop, or run `colima start` or `podman machine start`"
	default:
		remedy = "start it, for example with `sudo systemctl start docker`, and check DOCKER_HOST"
	}
	if f.provider == config.ProviderAuto && e.installed {
		remedy += ". Or use `--cluster embedded`, which runs no pods"
	} else if f.provider == config.ProviderAuto {
		remedy += ". Without one, devloop creates an embedded cluster, which runs no pods, and keeps it until `devloop down`"
	}
	return problem(failedIf(f.usesKind()), e.err.Error(), remedy)
}
