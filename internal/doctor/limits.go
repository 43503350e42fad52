package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/watch"
)

const (
	// These are what kind advises. Its nodes draw on the limits of the machine.
	kindWatches   = 524288
	kindInstances = 512

	gib = 1 << 30
	// A node image and a cold build of an operator take some GiB between them.
	roomyDisk = 5 * gib
	fullDisk  = 1 * gib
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

// disk is the room for one of the folders that devloop fills.
type disk struct {
	folder string
	free   uint64
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// findDisks takes a folder that is yet to be made for its nearest parent.
func findDisks(folders ...string) (disks []disk) {
	for _, folder := range folders {
		for at := folder; filepath.IsAbs(at); at = filepath.Dir(at) {
			var stat syscall.Statfs_t
			err := syscall.Statfs(at, &stat)
			if err == nil {
				disks = append(disks, disk{folder, stat.Bavail * uint64(stat.Bsize)})
			}
			if !errors.Is(err, syscall.ENOENT) || at == "/" {
				break
			}
		}
	}
	return disks
}

func (f facts) checkDisk() Check {
	const t topic = "disk"
	if len(f.disks) == 0 {
		return t.found(Warning, "the free space cannot be read", "check with `df -h` that some GiB are free")
	}
	fullest := slices.MinFunc(f.disks, func(a, b disk) int { return cmp.Compare(a.free, b.free) })
	detail := fmt.Sprintf("%.1f GiB are free for %s", float64(fullest.free)/gib, fullest.folder)
	if fullest.free >= roomyDisk {
		return t.okf("%s", detail)
	}
	return t.found(failedIf(fullest.free < fullDisk), detail,
		fmt.Sprintf("make room for %d GiB: `devloop down` in projects that you have left, `go clean -cache`, or remove unused images from the engine", roomyDisk/gib))
}
