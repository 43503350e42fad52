package test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// withOpenUmask runs devloop under a umask that protects nothing, and returns its standard error.
func (p *project) withOpenUmask(code int, args ...string) string {
	p.t.Helper()
	r := p.exec("sh", append([]string{"-c", `umask 0 && exec "$@"`, "sh", devloopPath()}, args...)...)
	if r.code != code {
		p.t.Fatalf("devloop %s: want exit %d, got %s", strings.Join(args, " "), code, r)
	}
	return r.stderr
}

// privateOnHost checks file modes and listening ports. It expects a loop that withOpenUmask started on the
// embedded cluster.
func privateOnHost(t *testing.T, p *project) {
	var found string
	for _, mode := range []string{"debug", "host"} {
		p.devloop("mode", mode)
		family := p.family(p.status().PID)
		found += p.wantPrivateFiles(regexp.MustCompile(`/\S*devloop-dlv-\d+`).FindAllString(family.String(), 1)...)
		maps.Copy(family, p.running("embedded/"))
		// etcd has two ports; then the API server, the controller manager, the tap, the failpoints and the operator.
		p.wantLoopback(family, map[string]int{"host": 7, "debug": 8}[mode])
	}
	contains(t, found, ".devloop/kubeconfig", "host/token", "pki/admin.key", "namespaces/", "certs/ca.json", "-supervisor.sock", "devloop-dlv-")
}

// secret matches a key in PEM, plain or in base64, and a ServiceAccount's token.
var secret = regexp.MustCompile(`PRIVATE KEY-----|client-key-data|"key":\s*"LS0t|eyJ[\w-]+\.eyJ`)

// wantPrivateFiles looks for sockets and secrets wherever devloop writes, and returns their paths.
func (p *project) wantPrivateFiles(more ...string) string {
	p.t.Helper()
	root, err := config.FindRoot(p.dir)
	must(p.t, err)
	cache, err := testenv.ControlPlane()
	must(p.t, err)
	closed := func(path string) {
		if info, err := os.Lstat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
			p.t.Errorf("%s has the mode %v", path, info.Mode())
		}
	}
	closed(root.StateDir())
	var found []string
	for _, dir := range append(more, root.StateDir(), filepath.Dir(api.SocketPath(root)), cache) {
		must(p.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			var info fs.FileInfo
			if err == nil {
				info, err = entry.Info()
			}
			switch {
			case path == filepath.Join(cache, "versions"):
				// These are other projects' sources, as git has them.
				return filepath.SkipDir
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return err
			case info.Mode()&fs.ModeSocket != 0:
				// Not every system heeds a socket's own mode.
				closed(filepath.Dir(path))
				found = append(found, path)
			case info.Mode().IsRegular() && info.Size() < 1<<20:
				if content, _ := os.ReadFile(path); secret.Match(content) {
					closed(path)
					found = append(found, path)
				}
			}
			return nil
		}))
	}
	contains(p.t, strings.Join(found, "\n"), api.SocketPath(root))
	return strings.Join(found, "\n")
}

// listener is a line of Linux's /proc/net/tcp or tcp6.
type listener struct {
	address, inode string
	port           int
}

func (l listener) onLoopback() bool {
	return slices.Contains([]string{"0100007F", "00000000000000000000000001000000"}, l.address)
}

func listenersIn(table string) (all []listener) {
	const listening = "0A"
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > 9 && fields[3] == listening {
			address, digits, _ := strings.Cut(fields[1], ":")
			port, _ := strconv.ParseUint(digits, 16, 16)
			all = append(all, listener{address: address, port: int(port), inode: fields[9]})
		}
	}
	return all
}

// wantLoopback checks every port on which the processes listen, of which there must be at least so many.
func (p *project) wantLoopback(all processes, atLeast int) {
	p.t.Helper()
	if runtime.GOOS != "linux" {
		p.t.Log("listeners are read from /proc, so they are checked on Linux only")
		return
	}
	owners := map[string]string{}
	for pid, args := range all {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			owners[target] = args
		}
	}
	count := 0
	for _, l := range listenersIn(p.exec("cat", "/proc/net/tcp", "/proc/net/tcp6").stdout) {
		if owner, ours := owners["socket:["+l.inode+"]"]; ours {
			count++
			if !l.onLoopback() {
				p.t.Errorf("port %d is open on the address %s, in: %s", l.port, l.address, owner)
			}
		}
	}
	if count < atLeast {
		p.t.Errorf("found %d listeners; want at least %d among:\n%s", count, atLeast, all)
	}
}

// privateInPod checks file modes, and that another pod cannot reach the supervisor. It expects a loop that
// withOpenUmask started in pod mode.
func privateInPod(t *testing.T, p *project, neighbour *corev1.Pod) {
	s := p.status()
	contains(t, p.wantPrivateFiles(), ".devloop/kubeconfig")
	p.wantLoopback(p.family(s.PID), 0)
	for line := range strings.Lines(p.sh(s.Cluster.Engine, "port", s.Cluster.Name+"-control-plane")) {
		contains(t, line, "-> 127.0.0.1:")
	}

	operator := p.pod().Status.PodIP
	_, container, _ := strings.Cut(neighbour.Status.ContainerStatuses[0].ContainerID, "://")
	call := func(port int) result {
		return p.onNode("crictl", "exec", container, "timeout", "5", "nc", operator, strconv.Itoa(port))
	}
	// The operator's own port proves that the second pod can reach it. Its answer names the ports of the tap and
	// the failpoints.
	var word, failpoints string
	var tapPort int
	answer := call(recoveryPort)
	if _, err := fmt.Sscan(answer.stdout, &word, &tapPort, &failpoints); err != nil {
		t.Fatalf("the operator answered the second pod with %s", answer)
	}
	endpoint, err := url.Parse(failpoints)
	must(t, err)
	failpointPort, err := strconv.Atoi(endpoint.Port())
	must(t, err)

	var ports []int
	for _, l := range listenersIn(p.onNode("sh", "-c", `cat /proc/$(pgrep -f ^/steady)/net/tcp*`).stdout) {
		if l.port == recoveryPort {
			continue
		} else if r := call(l.port); !l.onLoopback() || !strings.Contains(r.stderr, "Connection refused") {
			t.Errorf("port %d is on the address %s, and the second pod got: %s", l.port, l.address, r)
		}
		ports = append(ports, l.port)
	}
	if want := []int{wire.PodPort, tapPort, failpointPort}; !slices.Equal(slices.Sorted(slices.Values(ports)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the supervisor listens on %v; want %v", ports, want)
	}
}
