package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/watch"
)

const (
	// kind recommends these limits, because its nodes share them with the host.
	kindWatches   = 524288
	kindInstances = 512
)

type inotifyFacts struct {
	watches, instances int
	// folders is an upper bound on the number of folders that the loop would watch.
	folders int
	// err says why the limits cannot be read, and refusal why no inotify instance can be created now.
	err, refusal error
}

func findInotify(root string) inotifyFacts {
	n := inotifyFacts{folders: watch.Folders(watch.Trees(root)), refusal: watch.CheckEvents()}
	limit := func(name string) int {
		content, readErr := os.ReadFile("/proc/sys/fs/inotify/" + name)
		value, err := strconv.Atoi(strings.TrimSpace(string(content)))
		n.err = cmp.Or(n.err, readErr, err)
		return value
	}
	n.watches, n.instances = limit("max_user_watches"), limit("max_user_instances")
	return n
}

// checkInotify never fails, since the loop polls where it cannot watch.
func (f facts) checkInotify() Check {
	n := f.inotify
	// The suggested command never lowers a limit.
	raise := func(watches, instances int) string {
		return fmt.Sprintf("run `sudo sysctl fs.inotify.max_user_watches=%d fs.inotify.max_user_instances=%d`, "+
			"and put both settings in /etc/sysctl.d",
			max(watches, n.watches, kindWatches), max(instances, n.instances, kindInstances))
	}
	limits := fmt.Sprintf("the limits are %d watches and %d instances", n.watches, n.instances)
	switch {
	case n.refusal != nil:
		return problem(Warning, "devloop would poll for changes, as "+n.refusal.Error(), raise(0, 2*n.instances))
	case n.err != nil:
		return problem(Warning, "the limits cannot be read: "+n.err.Error(), "if `devloop up` says that it polls, "+raise(0, 0))
	// An editor watches the same folders.
	case n.watches < 2*n.folders:
		detail := fmt.Sprintf("%s; with an editor open on the project's %d folders, devloop may have to poll for changes", limits, n.folders)
		return problem(Warning, detail, raise(4*n.folders, 0))
	case f.usesKind() && (n.watches < kindWatches || n.instances < kindInstances):
		return problem(Warning, limits+`; with several kind nodes or clusters, pods may fail with "too many open files"`, raise(0, 0))
	}
	return okf("%s", limits)
}

// port is a local port that devloop would listen on.
type port struct {
	address string
	// purpose says what the port is for, and key is the configuration key that sets it.
	purpose, key string
	// needed is false if the program that uses the port may be devloop itself. A port in use is then only a warning.
	needed bool
	// ours is set if the project's loop uses the port.
	ours bool
	err  error
}

func findPorts(project *config.Project, status api.Status) []port {
	const debugKey = "operator.debug.port"
	debugger := project.Operator.Debug.Address()
	ports := []port{
		{address: debugger, purpose: "the debugger", key: debugKey, needed: project.Root != "", ours: status.Debug.Address == debugger},
		// The loop does not know of a `devloop test --debug`.
		{address: scenario.DebugAddress(project), purpose: "debugging a scenario", key: debugKey},
	}
	for i, o := range project.AllOperators()[1:] {
		address := o.Debug.Address()
		ports = append(ports, port{
			address: address, purpose: "the debugger of " + o.Name, key: fmt.Sprintf("operators[%d].debug.port", i),
			needed: true, ours: status.For(o.Name).Debug.Address == address,
		})
	}
	for i, forward := range project.Forward {
		ports = append(ports, port{
			address: fmt.Sprint("127.0.0.1:", forward.Local), purpose: "a forward", key: fmt.Sprintf("forward[%d].local", i),
			needed: true, ours: status.Running,
		})
	}
	for i, p := range ports {
		// Do not probe the loop's own ports: the loop may be about to open one, and would find it taken.
		if p.ours {
			continue
		}
		listener, err := net.Listen("tcp", p.address)
		ports[i].err = err
		if err == nil {
			_ = listener.Close()
		}
	}
	return ports
}

func (p port) check() Check {
	subject := p.address + ", for " + p.purpose + ","
	another := "choose another with " + p.key + " in " + config.LocalFileName
	switch {
	case p.ours:
		return okf("%s is left to this project's running loop", subject)
	case errors.Is(p.err, syscall.EADDRINUSE):
		return problem(failedIf(p.needed), subject+" is taken", "stop the program that has it (`lsof -i @"+p.address+"` names it), or "+another)
	case p.err != nil:
		return problem(failedIf(p.needed), subject+" cannot be opened: "+p.err.Error(), another)
	}
	return okf("%s is free", subject)
}

const (
	gib = 1 << 30
	// A node image and a cold build of an operator take several GiB together.
	roomyDisk = 5 * gib
	fullDisk  = 1 * gib
)

// space is the free space for one of the folders that devloop writes to.
type space struct {
	folder string
	free   uint64
}

// findDisks measures the free space for each folder. For one that does not exist yet, it measures the nearest parent.
func findDisks(folders ...string) (disks []space) {
	for _, folder := range folders {
		for at := folder; filepath.IsAbs(at); at = filepath.Dir(at) {
			var stat syscall.Statfs_t
			err := syscall.Statfs(at, &stat)
			if err == nil {
				disks = append(disks, space{folder, stat.Bavail * uint64(stat.Bsize)})
			}
			if !errors.Is(err, syscall.ENOENT) || at == "/" {
				break
			}
		}
	}
	return disks
}

func (f facts) checkDisk() Check {
	if len(f.disks) == 0 {
		return problem(Warning, "the free space cannot be read", "check with `df -h` that some GiB are free")
	}
	fullest := slices.MinFunc(f.disks, func(a, b space) int { return cmp.Compare(a.free, b.free) })
	detail := fmt.Sprintf("%.1f GiB are free for %s", float64(fullest.free)/gib, fullest.folder)
	if fullest.free >= roomyDisk {
		return okf("%s", detail)
	}
	return problem(failedIf(fullest.free < fullDisk), detail,
		fmt.Sprintf("make room for %d GiB: `devloop down` in projects that you no longer use, `go clean -cache`, "+
			"or remove unused images from the engine", roomyDisk/gib))
}
