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
	// folder is where it keeps containers, if that is on this machine.
	folder string
	err    error
	// silent is false where err is about a setting.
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
	return e
}

// usesKind reports whether the project's cluster is, or would be, made of containers here.
func (f facts) usesKind() bool {
	return f.provider == config.ProviderKind || f.provider == config.ProviderAuto && f.engine.err == nil
}

func (f facts) checkEngine() Check {
	const t topic = "engine"
	e := f.engine
	var remedy string
	switch {
	case e.err == nil:
		return t.okf("%s answers", e.name)
	case f.provider != config.ProviderKind && f.provider != config.ProviderAuto:
		return t.okf("none answers, and the %s cluster needs none", f.provider)
	case !e.silent:
		return t.found(Failed, e.err.Error(), "correct the variable in your shell's profile")
	case !e.installed:
		remedy = "install Docker, Podman or nerdctl"
	case f.os == "linux" && strings.Contains(strings.ToLower(e.err.Error()), "permission denied"):
		remedy = "get access to its socket: for Docker, run `sudo usermod -aG docker \"$USER\"` and log in again"
	case f.os == "darwin":
		remedy = "start it: open Docker Desktop, or run `colima start` or `podman machine start`"
	default:
		remedy = "start it, as with `sudo systemctl start docker`, and check DOCKER_HOST"
	}
	if f.provider == config.ProviderAuto {
		remedy += ". Until then devloop uses the embedded cluster, which runs no pods"
	}
	return t.found(failedIf(f.usesKind()), e.err.Error(), remedy)
}
