package watch

import (
	"path/filepath"
	"strings"
	"syscall"
)

const (
	watchLimit    = "the system has no room for more file watches"
	instanceLimit = "the limit on open files is reached (raise it with `ulimit -n` and `sudo sysctl kern.maxfilesperproc`)"
)

func changeTime(st *syscall.Stat_t) int64 { return st.Ctimespec.Nano() }

// worthWatching reports whether to watch dir only to notice one name in it.
// kqueue opens every entry of a watched folder, and in a home folder that makes
// macOS ask for access to Desktop and Documents. So a folder that is this close
// to the root is watched only if the file already exists.
func worthWatching(dir, name string) bool {
	if strings.Count(dir, "/") > 2 {
		return true
	}
	_, isFile := statFile(filepath.Join(dir, name))
	return isFile
}
