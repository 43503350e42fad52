package loop

import (
	"slices"
	"sync"

	"github.com/devloop-k8s/devloop/internal/watch"
)

// inputs are the named sets of files that results depend on, each with what was last seen of it.
// It is safe for concurrent use.
type inputs struct {
	scanner *watch.Scanner
	watcher *watch.Watcher

	mu   sync.Mutex
	sets map[string]input
}

type input struct {
	set  watch.Set
	seen watch.Snapshot
}

func newInputs(notice func(string)) *inputs {
	return &inputs{scanner: watch.NewScanner(), watcher: watch.NewWatcher(notice), sets: map[string]input{}}
}

// track makes set the input of that name, and looks at it. No later change to it is missed.
func (i *inputs) track(name string, set watch.Set) watch.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.sets[name] = input{set: set}
	var all []watch.Set
	for _, input := range i.sets {
		all = append(all, input.set)
	}
	i.watcher.Watch(watch.Union(all...))
	return i.scan(name)
}

// look takes the present content of an input as seen.
func (i *inputs) look(name string) watch.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.scan(name)
}

func (i *inputs) scan(name string) watch.Snapshot {
	input := i.sets[name]
	input.seen = i.scanner.Scan(input.set)
	i.sets[name] = input
	return input.seen
}

// reset forgets every input but one.
func (i *inputs) reset(keep string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.sets = map[string]input{keep: i.sets[keep]}
}

// changed returns the files whose content is not what was last seen. With accept, it is now.
func (i *inputs) changed(accept bool) []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	var files []string
	for name, input := range i.sets {
		now := i.scanner.Scan(input.set)
		files = append(files, now.Changed(input.seen)...)
		if input.seen = now; accept {
			i.sets[name] = input
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}
