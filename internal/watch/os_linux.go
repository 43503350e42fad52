package watch

import "syscall"

const (
	watchLimit    = "the inotify watch limit is reached (raise it with `sudo sysctl fs.inotify.max_user_watches=524288`)"
	instanceLimit = "the inotify instance limit is reached (raise it with `sudo sysctl fs.inotify.max_user_instances=512`)"
)

func changeTime(st *syscall.Stat_t) int64 { return st.Ctim.Nano() }

// worthWatching reports whether to watch dir only to notice one name in it.
// With inotify a folder costs one watch, whatever it holds.
func worthWatching(_, _ string) bool { return true }
