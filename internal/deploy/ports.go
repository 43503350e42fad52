package deploy

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// hostPorts maps a port of the operator's container to the one it listens on, on this machine.
type hostPorts map[int]int

func (h hostPorts) onHost(port int) int { return cmp.Or(h[port], port) }

// implicitPort is a port that a kubebuilder operator binds without being told to.
type implicitPort struct {
	flag   string
	port   int
	format string
}

var implicitPorts = []implicitPort{{flagWebhookPort, 9443, "%d"}, {flagProbeAddress, 8081, ":%d"}}

// listenName matches the flags and variables that can name something to listen on.
var listenName = regexp.MustCompile(`(?i)(bind|listen|addr|port$)`)

// choosePorts returns the operator as the host will run it, listening on loopback and on ports
// that are free. A choice holds for as long as the operator works there, since it occupies the
// port itself.
func (d *Deployer) choosePorts(p *plan) (manifest.Operator, error) {
	if d.local == nil || d.monitor != nil && d.monitor.crashed() {
		d.releasePorts()
	}
	d.forwards.spokenFor = localPorts(p.Release)
	operator := p.operator.With(p.Settings.Host)
	declared := map[int]bool{}
	for _, port := range operator.Container().Ports {
		declared[int(port.ContainerPort)] = true
	}
	for _, r := range p.routes {
		declared[r.Target] = true
	}
	if probe := operator.Container().ReadinessProbe; probe != nil && probe.HTTPGet != nil {
		declared[resolvePort(operator, probe.HTTPGet.Port)] = true
	}

	var failure error
	place := func(port int) int {
		if _, chosen := d.ports[port]; !chosen {
			free, err := d.reservePort(port)
			if err != nil {
				failure = err
				return port
			} else if free != port {
				d.Report.Notice(fmt.Sprintf("port %d is taken on this machine, so the operator listens on %d", port, free))
			}
			d.ports[port] = free
		}
		return d.ports[port]
	}
	for _, implicit := range implicitPorts {
		if _, named := operator.Flag(implicit.flag); declared[implicit.port] && !named && d.needsFlag(implicit, p.Operator.Flags) {
			operator = operator.With(config.Settings{Args: []string{"--" + implicit.flag + "=" + fmt.Sprintf(implicit.format, implicit.port)}})
		}
	}
	c := operator.Container()
	for _, args := range [][]string{c.Command, c.Args} {
		for i, arg := range args {
			if name, value, joined := strings.Cut(arg, "="); joined {
				args[i] = name + "=" + movePort(name, value, declared, place)
			} else if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") {
				args[i] = movePort(args[i-1], arg, declared, place)
			}
		}
	}
	for i, variable := range c.Env {
		c.Env[i].Value = movePort(variable.Name, variable.Value, declared, place)
	}
	return operator, failure
}

// needsFlag reports whether an implicit port has to move, and the operator has the flag to move it.
func (d *Deployer) needsFlag(implicit implicitPort, flags []string) bool {
	if chosen, ok := d.ports[implicit.port]; ok {
		return chosen != implicit.port
	}
	if d.reserve(implicit.port) {
		d.ports[implicit.port] = implicit.port
		return false
	}
	if slices.Contains(flags, implicit.flag) {
		return true
	}
	d.Report.Notice(fmt.Sprintf("port %d is taken on this machine, and the operator has no --%s flag with which to move it", implicit.port, implicit.flag))
	d.ports[implicit.port] = implicit.port
	return false
}

// movePort rewrites a value that says where to listen. A bare number counts only if the
// container declares it, and an address only if it is no one else's, since either could be
// something to dial.
func movePort(name, value string, declared map[int]bool, place func(int) int) string {
	if !listenName.MatchString(name) {
		return value
	}
	if port, err := strconv.Atoi(value); err == nil && declared[port] {
		return strconv.Itoa(place(port))
	}
	host, digits, _ := net.SplitHostPort(value)
	port, _ := strconv.Atoi(digits)
	everywhere := host == "" || host == "0.0.0.0" || host == "::"
	local := (host == "127.0.0.1" || host == "localhost") && (declared[port] || strings.Contains(strings.ToLower(name), "bind"))
	if port > 0 && (everywhere || local) {
		return fmt.Sprintf("127.0.0.1:%d", place(port))
	}
	return value
}

// Spare ports are below those that the system hands out, which any program could be given while
// the operator restarts.
const firstSparePort, lastSparePort = 29000, 29999

// reservePort returns port if it is free, and otherwise a spare one.
func (d *Deployer) reservePort(port int) (int, error) {
	if d.reserve(port) {
		return port, nil
	}
	for spare := firstSparePort; spare <= lastSparePort; spare++ {
		if d.reserve(spare) {
			return spare, nil
		}
	}
	return 0, fmt.Errorf("port %d is taken on this machine, and so are %d to %d; end what listens there", port, firstSparePort, lastSparePort)
}

// reserve takes a port that nothing listens on. The lock keeps another project's loop from
// taking it in the moment between two of this operator's processes.
func (d *Deployer) reserve(port int) bool {
	if slices.Contains(d.forwards.spokenFor, port) {
		return false
	}
	address := fmt.Sprintf("127.0.0.1:%d", port)
	lock := flock.New(filepath.Join(d.RunDir, fmt.Sprintf("port-%d.lock", port)))
	if locked, _ := lock.TryLock(); !locked {
		return false
	}
	d.portLocks = append(d.portLocks, lock)
	// macOS lets a loopback listener share its port with one on every address, so it is dialled too.
	if conn, err := net.Dial("tcp", address); err == nil {
		_ = conn.Close()
		return false
	}
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func (d *Deployer) releasePorts() {
	for _, lock := range d.portLocks {
		_ = lock.Close()
	}
	d.ports, d.portLocks = hostPorts{}, nil
}
