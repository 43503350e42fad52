package deploy

import (
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// releaseIdlePorts forgets the ports of each operator that is not using them. A port stays chosen for as long as its
// operator runs, since the operator itself occupies it.
func (pl *planner) releaseIdlePorts() {
	maps.DeleteFunc(pl.ports, func(operator string, _ runner.HostPorts) bool { return pl.env.releaseIdlePorts(operator) })
}

// planHosts sets how the plan's operators that are not in pod mode run on this machine: listening on loopback, and on
// ports that are free and are not those of the forwards. objects are the release's other objects.
func (pl *planner) planHosts(p *plan, objects []manifest.Object) error {
	pl.releaseIdlePorts()
	onHost := slices.DeleteFunc(slices.Clone(p.operators), func(spec *runner.Spec) bool { return spec.Settings.InPod() })
	chooser := func(spec *runner.Spec) *portChooser {
		name := spec.Settings.Name
		if pl.ports[name] == nil {
			pl.ports[name] = runner.HostPorts{}
		}
		return &portChooser{settings: spec.Settings, env: pl.env, report: pl.report, chosen: pl.ports[name], forwarded: localPorts(p.Release)}
	}
	// The ports that cannot be moved come first, so that no operator takes one from another that has no choice.
	for _, spec := range onHost {
		for _, port := range listenersOf(spec, objects).fixed() {
			chooser(spec).keep(port)
		}
	}
	for _, spec := range onHost {
		l, ports := listenersOf(spec, objects), chooser(spec)
		spec.OnHost = l.moved(ports.place)
		if ports.err != nil {
			return config.ErrorAbout(spec.Settings.Name, ports.err)
		}
		if spec.Settings.Variant.Race {
			// The settings for the host may have replaced GORACE.
			spec.OnHost = spec.OnHost.ReportingRaces()
		}
		spec.Ports = maps.Clone(ports.chosen)
		// Another program may listen on a port that the operator did not get, and pods must not reach that one.
		spec.Served = slices.DeleteFunc(l.served, func(port int) bool { return spec.Ports[port] == 0 })
	}
	return nil
}

// listeners is what the manifests and the source say of the ports on which an operator listens.
type listeners struct {
	operator manifest.Operator
	// flags are those of release.KnownFlags that the operator has.
	flags []string
	// declared are the ports that are known to be the operator's. served are those that a Service leads to in its pod.
	declared map[int]bool
	served   []int
}

func listenersOf(spec *runner.Spec, objects []manifest.Object) listeners {
	l := listeners{operator: spec.Workload.With(spec.Settings.Host), flags: spec.Flags, declared: map[int]bool{}}
	c, sidecars := l.operator.Container(), l.operator.Sidecars()
	for _, port := range c.Ports {
		l.declared[int(port.ContainerPort)] = true
	}
	for _, r := range spec.Routes {
		l.declared[r.Target] = true
	}
	for _, probe := range []*corev1.Probe{c.ReadinessProbe, c.LivenessProbe, c.StartupProbe} {
		if probe != nil && probe.HTTPGet != nil {
			l.declared[runner.ResolvePort(l.operator, probe.HTTPGet.Port)] = true
		}
	}
	for _, port := range serviceTargets(objects, l.operator) {
		declares := func(sidecar corev1.Container) bool {
			return slices.ContainsFunc(sidecar.Ports, func(p corev1.ContainerPort) bool { return int(p.ContainerPort) == port })
		}
		if !slices.ContainsFunc(sidecars, declares) {
			// A sidecar need not declare its ports, so a Service proves one to be the operator's only if there is no sidecar.
			l.served, l.declared[port] = append(l.served, port), l.declared[port] || len(sidecars) == 0
		}
	}
	maps.DeleteFunc(l.declared, func(port int, declared bool) bool { return port == 0 || !declared })
	return l
}

// fixed returns the declared ports that no argument or variable can move.
func (l listeners) fixed() []int {
	fixed := maps.Clone(l.declared)
	l.moved(func(port int) int {
		delete(fixed, port)
		return port
	})
	return slices.Sorted(maps.Keys(fixed))
}

// moved returns the operator with arguments and variables that have it listen where place says, for each port that they
// name or that a known flag can move.
func (l listeners) moved(place func(port int) int) manifest.Operator {
	operator, named := l.operator.With(config.Settings{}), map[int]bool{}
	placeNamed := func(port int) int {
		named[port] = true
		return place(port)
	}
	c := operator.Container()
	for _, args := range [][]string{c.Command, c.Args} {
		for i, arg := range args {
			if name, value, joined := strings.Cut(arg, "="); joined {
				args[i] = name + "=" + movePort(name, value, l.declared, placeNamed)
			} else if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") {
				args[i] = movePort(args[i-1], arg, l.declared, placeNamed)
			}
		}
	}
	for i, variable := range c.Env {
		c.Env[i].Value = movePort(variable.Name, variable.Value, l.declared, placeNamed)
	}
	for _, d := range l.defaults() {
		if _, given := operator.Flag(d.flag); given || named[d.port] || !l.declared[d.port] || !slices.Contains(l.flags, d.flag) {
			continue
		}
		if to := placeNamed(d.port); to != d.port {
			c.Args = append(c.Args, fmt.Sprintf("--%s=%s%d", d.flag, d.prefix, to))
		}
	}
	return operator
}

// defaultPort is a port that an operator is likely to bind unless a flag says otherwise. The flag's value is prefix and a port.
type defaultPort struct {
	flag, prefix string
	port         int
}

// defaults returns the ports of kubebuilder's scaffold. If the container lacks the one for metrics, a port's name may give another.
func (l listeners) defaults() []defaultPort {
	const loopback = "127.0.0.1:"
	metrics, ports := 8080, l.operator.Container().Ports
	if i := slices.IndexFunc(ports, func(p corev1.ContainerPort) bool { return strings.Contains(p.Name, "metrics") }); i >= 0 && !l.declared[metrics] {
		metrics = int(ports[i].ContainerPort)
	}
	return []defaultPort{
		{release.FlagWebhookPort, "", 9443}, {release.FlagProbeAddress, loopback, 8081},
		{release.FlagMetrics, loopback, metrics}, {release.FlagMetricsAddr, loopback, metrics}, {release.FlagMetricsListen, loopback, metrics},
	}
}

var (
	// addressName matches the names of flags and variables that may hold an address or a port, to listen on or to dial.
	addressName = regexp.MustCompile(`(?i)(bind|listen|addr|port$)`)
	// listenName matches those of them that are surely about listening.
	listenName = regexp.MustCompile(`(?i)bind|listen`)
)

// movePort rewrites the value of a flag or variable if it says where to listen. The value could also be something to
// dial, so a bare number or a local address counts only if that port is declared, or if the name leaves no doubt.
func movePort(name, value string, declared map[int]bool, place func(int) int) string {
	if !addressName.MatchString(name) {
		return value
	}
	listens := listenName.MatchString(name)
	if port, _ := strconv.Atoi(value); port > 0 && (declared[port] || listens && strings.HasSuffix(strings.ToLower(name), "port")) {
		return strconv.Itoa(place(port))
	}
	host, digits, _ := net.SplitHostPort(value)
	port, _ := strconv.Atoi(digits)
	everywhere := host == "" || host == "0.0.0.0" || host == "::"
	local := (host == "127.0.0.1" || host == "localhost") && (declared[port] || listens)
	if port > 0 && (everywhere || local) {
		return fmt.Sprintf("127.0.0.1:%d", place(port))
	}
	return value
}

// portChooser reserves ports of this machine for one operator.
type portChooser struct {
	settings config.Operator
	env      environment
	report   apply.Progress
	// chosen holds the ports that are reserved.
	chosen runner.HostPorts
	// forwarded are the ports that the user's port-forwards have, or are about to take.
	forwarded []int
	// err is set once a port could not be placed.
	err error
}

// keep reserves a port that cannot be moved, or tells the user that it is taken.
func (c *portChooser) keep(port int) {
	if c.chosen[port] == port || c.reserve(port) {
		c.chosen[port] = port
		return
	}
	delete(c.chosen, port)
	c.report.NoticeOnce(config.About(c.settings.Name, fmt.Sprintf("port %d is taken on this machine, and no argument names it, so it cannot be moved; "+
		"if the operator needs it, free it and restart the loop, or pass its flag with %s in %s", port, c.settings.Key("host"), config.FileName)))
}

// Spare ports lie below the system's ephemeral range, from which another program could get one while the operator restarts.
const firstSparePort, lastSparePort = 29000, 29999

// place returns where a port of the container listens on this machine: on the same port if that is
// free, and otherwise on a spare one.
func (c *portChooser) place(port int) int {
	if chosen, ok := c.chosen[port]; ok {
		return chosen
	}
	if c.reserve(port) {
		c.chosen[port] = port
		return port
	}
	for spare := firstSparePort; spare <= lastSparePort; spare++ {
		if c.reserve(spare) {
			c.report.Notice(config.About(c.settings.Name, fmt.Sprintf("port %d is taken on this machine, so the operator listens on %d", port, spare)))
			c.chosen[port] = spare
			return spare
		}
	}
	c.err = fmt.Errorf("port %d is taken on this machine, and so are %d to %d; stop what listens there", port, firstSparePort, lastSparePort)
	return port
}

func (c *portChooser) reserve(port int) bool {
	return !slices.Contains(c.forwarded, port) && c.env.reservePort(c.settings.Name, port)
}
