package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	kindcluster "sigs.k8s.io/kind/pkg/cluster"
	"sigs.k8s.io/kind/pkg/cluster/constants"
	kindlog "sigs.k8s.io/kind/pkg/log"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	engineVariable = "KIND_EXPERIMENTAL_PROVIDER"
	probeTimeout   = 20 * time.Second

	clusterLabel = "io.x-k8s.kind.cluster"
	roleLabel    = "io.x-k8s.kind.role"
)

// engineNames are in kind's order of preference, so that its CLI finds the same cluster.
var engineNames = []string{"docker", "nerdctl", "finch", "nerdctl.lima", "podman"}

func isEngine(name string) bool { return slices.Contains(engineNames, name) }

// engine is the CLI of a container engine that has answered.
type engine struct {
	name, path, arch string
	env              []string
}

// noEngineError says that no engine answers, as opposed to a bad setting.
type noEngineError struct {
	// installed is false where not even a CLI was found.
	installed bool
	reason    string
}

func (e *noEngineError) Error() string { return "no container engine answers: " + e.reason }

// ProbeEngine returns the name of the container engine that a new cluster would use.
func ProbeEngine(ctx context.Context, env []string) (string, error) {
	e, err := findEngine(ctx, env, "")
	return e.name, err
}

// EngineAbsence classifies an error of ProbeEngine. noAnswer is true if no engine answers, and false for
// a bad setting. installed is true if an engine's CLI was found all the same.
func EngineAbsence(err error) (noAnswer, installed bool) {
	none, noAnswer := errors.AsType[*noEngineError](err)
	return noAnswer, noAnswer && none.installed
}

// findEngine returns the engine that the cluster was created with, if remembered names one,
// or else the one that env names, or else the first that answers.
func findEngine(ctx context.Context, env []string, remembered string) (engine, error) {
	names := engineNames
	missing := "none of docker, podman and nerdctl is in PATH"
	if only := cmp.Or(remembered, child.Getenv(env, engineVariable)); only != "" {
		if !isEngine(only) {
			return engine{}, fmt.Errorf("%s is %q; unset it, or use one of %s", engineVariable, only, strings.Join(engineNames, ", "))
		}
		names, missing = []string{only}, only+" is not in PATH"
	}
	var reasons []string
	for _, name := range names {
		path, err := child.LookPath(env, name)
		if err != nil {
			continue
		}
		e := engine{name: name, path: path, env: env}
		e.arch, err = e.probe(ctx)
		if err == nil {
			return e, nil
		}
		if ctx.Err() != nil {
			return engine{}, ctx.Err()
		}
		reasons = append(reasons, name+": "+err.Error())
	}
	if len(reasons) == 0 {
		return engine{}, &noEngineError{reason: missing}
	}
	return engine{}, &noEngineError{installed: true, reason: strings.Join(reasons, "; ")}
}

// probe returns the engine's architecture, which shows that it is running. kind's own check accepts a stopped engine.
func (e engine) probe(ctx context.Context) (string, error) {
	args := []string{"info", "--format", "{{.Architecture}}"}
	switch e.name {
	case "docker":
		args = []string{"version", "--format", "{{.Server.Arch}}"}
	case "podman":
		args = []string{"info", "--format", "{{.Host.Arch}}"}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	out, err := e.run(ctx, args...)
	var failed *commandError
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "", fmt.Errorf("no reply in %v", probeTimeout)
	case errors.As(err, &failed) && failed.output != "":
		return "", errors.New(strings.Join(strings.Fields(failed.output), " "))
	case err != nil:
		return "", err
	}
	switch arch := strings.TrimSpace(out); arch {
	case "":
		return "", errors.New("it reports no architecture")
	case "x86_64":
		return "amd64", nil
	case "aarch64":
		return "arm64", nil
	default:
		return arch, nil
	}
}

func (e engine) run(ctx context.Context, args ...string) (string, error) {
	return output(ctx, e.env, nil, e.path, args...)
}

// exec runs a command in a node. stdin may be nil.
func (e engine) exec(ctx context.Context, n node, stdin io.Reader, command ...string) (string, error) {
	args := []string{"exec", "--privileged"}
	if stdin != nil {
		args = append(args, "-i")
	}
	return output(ctx, e.env, stdin, e.path, slices.Concat(args, []string{n.Name}, command)...)
}

func (e engine) kind(logger kindlog.Logger) *kindcluster.Provider {
	option := kindcluster.ProviderWithNerdctl(e.name)
	switch e.name {
	case "docker":
		option = kindcluster.ProviderWithDocker()
	case "podman":
		option = kindcluster.ProviderWithPodman()
	}
	return kindcluster.NewProvider(kindcluster.ProviderWithLogger(logger), option)
}

// node is a container of a kind cluster, with the fields of `inspect` that all engines have.
type node struct {
	ID    string
	Name  string
	State struct {
		Running, Paused bool
		StartedAt       string
	}
	Config struct{ Labels map[string]string }
	Mounts []struct{ Destination string }
}

func (n node) cluster() string { return n.Config.Labels[clusterLabel] }

func (n node) isControlPlane() bool {
	return n.Config.Labels[roleLabel] == constants.ControlPlaneNodeRoleValue
}

// kubernetesNodes leaves out the load balancer that kind puts before several control planes.
func kubernetesNodes(nodes []node) []node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n node) bool {
		return !n.isControlPlane() && n.Config.Labels[roleLabel] != constants.WorkerNodeRoleValue
	})
}

// nodes returns a cluster's containers, including stopped ones, sorted by name. "" means every kind cluster.
func (e engine) nodes(ctx context.Context, cluster string) ([]node, error) {
	filter := "label=" + clusterLabel
	if cluster != "" {
		filter += "=" + cluster
	}
	// A container that is being created or removed is listed, but cannot be inspected. Docker and Podman then still describe
	// the others. nerdctl prints nothing, so try again.
	const attempts = 20
	for attempt := 1; ; attempt++ {
		out, err := e.run(ctx, "ps", "--all", "--quiet", "--filter", filter)
		if err != nil {
			return nil, fmt.Errorf("%w\ncheck that %s is running", err, e.name)
		}
		ids := strings.Fields(out)
		if len(ids) == 0 {
			return nil, nil
		}
		out, err = e.run(ctx, append([]string{"container", "inspect"}, ids...)...)
		gone := err != nil && strings.Contains(strings.ToLower(err.Error()), "no such")
		if err == nil || gone && json.Valid([]byte(out)) {
			return parseNodes(out)
		} else if !gone || attempt == attempts {
			return nil, err
		}
		if err := sleep.For(ctx, 2*pollInterval); err != nil {
			return nil, err
		}
	}
}

func parseNodes(inspected string) ([]node, error) {
	var nodes []node
	if err := json.Unmarshal([]byte(inspected), &nodes); err != nil {
		return nil, fmt.Errorf("read the engine's description of the nodes: %w", err)
	}
	for i := range nodes {
		nodes[i].Name = strings.TrimPrefix(nodes[i].Name, "/")
	}
	slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, nil
}
