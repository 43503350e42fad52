package watch

import "errors"

// Folders returns how many folders a Watcher of the set watches. With inotify each costs one watch.
func Folders(set Set) int {
	dirs := map[string]bool{}
	w := walker{
		lookup: func(dir, _ string) { dirs[dir] = true },
		list:   func(dir string, _ position) { dirs[dir] = true },
	}
	w.walk(set)
	return len(dirs)
}

// CheckEvents reports why a Watcher that was made now would have to poll from the start.
func CheckEvents() error {
	source, err := systemBackend.open()
	if err != nil {
		return errors.New(explain(err))
	}
	return source.Close()
}
