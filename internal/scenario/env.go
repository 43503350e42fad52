package scenario

import (
	"maps"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/keep"
)

// reserved are the variables that a scenario gets from the run alone.
var reserved = []string{"KUBECONFIG", keep.EnvSocket, keep.EnvRun, keep.EnvNamespace, keep.EnvUpdate, keep.EnvDebug, keep.EnvTimeout, keep.EnvAxes}

func withoutReserved(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(reserved, name)
	})
}

// environment is that of a scenario's process. grant is empty for a library package.
func (r *run) environment(s Scenario, grant keep.Grant) []string {
	var own []string
	for _, name := range slices.Sorted(maps.Keys(s.source.Env)) {
		own = append(own, name+"="+s.source.Env[name])
	}
	env := slices.Concat(r.env, withoutReserved(own), []string{"PWD=" + s.Dir, keep.EnvSocket + "=" + r.socket, keep.EnvRun + "=" + r.id})
	if grant.Namespace != "" {
		env = append(env, "KUBECONFIG="+grant.Kubeconfig, keep.EnvNamespace+"="+grant.Namespace)
	}
	for _, name := range slices.Sorted(maps.Keys(grant.Images)) {
		if _, set := s.source.Env[name]; !set {
			env = append(env, name+"="+grant.Images[name])
		}
	}
	if r.Update {
		env = append(env, keep.EnvUpdate+"=1")
	}
	if len(r.Axes) > 0 {
		env = append(env, keep.EnvAxes+"="+strings.Join(r.Axes, ","))
	}
	if r.Debug {
		return append(env, keep.EnvDebug+"=1")
	}
	return append(env, keep.EnvTimeout+"="+s.timeout().String())
}
