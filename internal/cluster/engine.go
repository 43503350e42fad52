package cluster

import (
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

// findEngine returns the remembered engine, else the one that env asks for, else the first that
// answers.
func findEngine(ctx context.Context, env []string, remembered string) (engine, error) {
	names := engineNames
	missing := "none of docker, podman and nerdctl is in PATH"
	only := remembered
	if only == "" {
		only = child.Getenv(env, engineVariable)
	}
	if only != "" {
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
		if e.arch, err = e.probe(ctx); err == nil {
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

// probe asks for the architecture, which only a running engine can tell. kind's own detection
// passes a stopped one.
func (e engine) probe(ctx context.Context) (arch string, err error) {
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
	case errors.As(err, &failed) && failed.said != "":
		return "", errors.New(strings.Join(strings.Fields(failed.said), " "))
	case err != nil:
		return "", err
	}
	switch arch = strings.TrimSpace(out); arch {
	case "":
		return "", errors.New("it reports no architecture")
	case "x86_64":
		return "amd64", nil
	case "aarch64":
		return "arm64", nil
	}
	return arch, nil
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

// node is the part of `inspect` that all engines agree on.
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

// nodes returns a cluster's containers by name, stopped ones included. An empty name stands for
// every kind cluster.
func (e engine) nodes(ctx context.Context, cluster string) ([]node, error) {
	filter := "label=" + clusterLabel
	if cluster != "" {
		filter += "=" + cluster
	}
	out, err := e.run(ctx, "ps", "--all", "--quiet", "--filter", filter)
	if err != nil {
		return nil, fmt.Errorf("%w\ncheck that %s is running", err, e.name)
	}
	ids := strings.Fields(out)
	if len(ids) == 0 {
		return nil, nil
	}
	// A container that is being created or removed is listed, but cannot be inspected. The engine
	// then fails, and still describes the others.
	out, err = e.run(ctx, append([]string{"container", "inspect"}, ids...)...)
	if err != nil && (!strings.Contains(strings.ToLower(err.Error()), "no such") || !json.Valid([]byte(out))) {
		return nil, err
	}
	return parseNodes(out)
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
