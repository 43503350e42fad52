package doctor

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/watch"
)

const (
	// These are what kind advises. Its nodes draw on the limits of the machine.
	kindWatches   = 524288
	kindInstances = 512
)

type inotifyFacts struct {
	watches, instances int
	// folders is the most that the loop would watch in the project.
	folders int
	// err says why the limits cannot be read, and refusal why no instance can be had now.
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
	const t topic = "inotify"
	n := f.inotify
	// A limit is never lowered.
	raise := func(watches, instances int) string {
		return fmt.Sprintf("run `sudo sysctl fs.inotify.max_user_watches=%d fs.inotify.max_user_instances=%d`, and put both settings in /etc/sysctl.d",
			max(watches, n.watches, kindWatches), max(instances, n.instances, kindInstances))
	}
	limits := fmt.Sprintf("the limits are %d watches and %d instances", n.watches, n.instances)
	switch {
	case n.refusal != nil:
		return t.found(Warning, "devloop would poll for changes, as "+n.refusal.Error(), raise(0, 2*n.instances))
	case n.err != nil:
		return t.found(Warning, "the limits cannot be read: "+n.err.Error(), "if `devloop up` says that it polls, "+raise(0, 0))
	// An editor watches the same folders.
	case n.watches < 2*n.folders:
		return t.found(Warning, fmt.Sprintf("%s; with an editor open on the project's %d folders, devloop may have to poll for changes", limits, n.folders), raise(4*n.folders, 0))
	case f.usesKind() && (n.watches < kindWatches || n.instances < kindInstances):
		return t.found(Warning, limits+`; with several kind nodes or clusters, pods may fail with "too many open files"`, raise(0, 0))
	}
	return t.okf("%s", limits)
}
