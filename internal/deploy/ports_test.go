package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/release"
)

func TestMovePortLeavesWhatIsDialled(t *testing.T) {
	for flag, want := range map[string]string{
		"--metrics-bind-address=:8443": "127.0.0.1:8444", "--addr=0.0.0.0:80": "127.0.0.1:81", "--webhook-port=9443": "9444", "PROBE_ADDR=localhost:9443": "127.0.0.1:9444",
		"--metrics-bind-address=0": "0", "--db-port=5432": "5432", "--db-address=localhost:5432": "localhost:5432", "--peer-addr=peer:9443": "peer:9443", "--workers=9443": "9443",
		"--listen=127.0.0.1:7000": "127.0.0.1:7001", "LISTEN_PORT=7000": "7001", "--listeners=7000": "7000",
	} {
		name, value, _ := strings.Cut(flag, "=")
		if got := movePort(name, value, map[int]bool{9443: true}, func(port int) int { return port + 1 }); got != want {
			t.Errorf("%s became %s, want %s", flag, got, want)
		}
	}
}

// hostRelease returns a release with an operator in host mode for each pod. A pod is the rest of the operator's container,
// and then of its list of containers. flags are those of each operator's source.
func hostRelease(t *testing.T, flags []string, pods ...string) *release.Release {
	r := &release.Release{}
	for i, pod := range pods {
		name := []string{config.FirstOperator, "second"}[i]
		settings := config.Operator{Name: name, Mode: config.ModeHost, Deployment: name, NoTap: true}
		r.Operators = append(r.Operators, release.Operator{Settings: settings, Program: release.Program{Flags: flags}})
		r.Objects = append(r.Objects, decode(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, namespace: system},
  spec: {template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: manager, image: %[1]s, %s}]}}}}`, name, pod))...)
	}
	return r
}

func TestOperatorsOnTheHostShareNoPort(t *testing.T) {
	const named, fixed = "args: ['--listen=:8080'], ports: [{containerPort: 8080}]", "ports: [{containerPort: 8080}]"
	const metrics = "ports: [{name: http-metrics, containerPort: 9402}]"
	for _, c := range []struct {
		name, first, second string
		flags               []string
		// want is the arguments of each.
		want string
	}{
		{"a usual port under another flag", named, named, nil, "[[--listen=127.0.0.1:8080] [--listen=127.0.0.1:29000]]"},
		{"the one that can move gives way", named, fixed, nil, "[[--listen=127.0.0.1:29000] []]"},
		{"a port for metrics that no argument names", metrics, metrics, []string{release.FlagMetricsListen}, "[[] [--metrics-listen-address=127.0.0.1:29000]]"},
	} {
		pl, _ := newPlanner(t.TempDir())
		var args [][]string
		for _, spec := range mustPlan(t, pl, hostRelease(t, c.flags, c.first, c.second)).operators {
			args = append(args, spec.OnHost.Container().Args)
		}
		wantEqual(t, c.name, fmt.Sprint(args), c.want)
	}
}

func TestThePodRelaysWhatServicesLeadTo(t *testing.T) {
	for _, c := range []struct {
		name, pod, servicePorts string
		taken, want             []int
	}{
		{"by number, by name and by default", "ports: [{name: grpc, containerPort: 2}]", "{port: 80, targetPort: 1}, {port: 81, targetPort: grpc}, {port: 3}", nil, []int{1, 2, 3}},
		{"not UDP, or an unknown name", "args: []", "{port: 1, protocol: UDP}, {port: 2, targetPort: other}", nil, nil},
		{"not what may be a sidecar's", "args: ['--listen=:1', '--bind=127.0.0.1:2']}, {name: side, image: side, ports: [{containerPort: 2}]",
			"{port: 1}, {port: 2}, {port: 3}", nil, []int{1}},
		{"not a port of another program", "args: [--port=1]", "{port: 1}, {port: 2}", []int{1, 2}, []int{1}},
	} {
		pl, env := newPlanner(t.TempDir())
		env.taken = c.taken
		r := hostRelease(t, nil, c.pod)
		r.Objects = append(r.Objects, decode(t, `{apiVersion: v1, kind: Service, metadata: {name: own, namespace: system}, spec: {selector: {app: operator}, ports: [`+c.servicePorts+`]}}
---
{apiVersion: v1, kind: Service, metadata: {name: other, namespace: system}, spec: {selector: {app: other}, ports: [{port: 9}]}}`)...)
		wantEqual(t, c.name, mustPlan(t, pl, r).operators[0].Served, c.want)
	}
}
