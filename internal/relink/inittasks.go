package relink

import (
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// initTask is the symbol that lists a package's initialisers; see cmd/link/internal/ld/inittask.go.
type initTask struct {
	symbol id
	name   string
	after  []id
}

// A task without functions has emptyTaskSize, and exists only to order others.
const taskSuffix, emptyTaskSize = "..inittask", 8

// isInitOrder reports whether r is an R_INITORDER, whose number changes with each release.
func isInitOrder(src source, r goobj.Reloc) bool {
	return r.Size == 0 && strings.HasSuffix(src.Name(), taskSuffix)
}

// readInitTasks notes the tasks of the fresh packages, so that later patches need not read those packages.
func readInitTasks(p *program) {
	for _, o := range p.fresh {
		name := o.pkg.prefix + taskSuffix
		s := p.lookup(name, goobj.ABI0)
		if o.number != o.pkg.firstObject || !p.defined(s) {
			continue
		}
		o.pkg.task = initTask{symbol: s, name: name}
		src := p.source(s)
		for j := range src.NumRelocs() {
			if r := src.Reloc(j); isInitOrder(src, r) {
				o.pkg.task.after = append(o.pkg.task.after, p.resolve(src.in, r.Target))
			}
		}
	}
}

// initOrder returns the tasks that a package needs, in the order that they run: of those whose imports have run,
// always the first by name.
func initOrder(p *program, root string) (order []id) {
	tasks := map[id]*initTask{}
	for _, k := range p.packages {
		tasks[k.task.symbol] = &k.task
	}
	waiting, waiters := map[*initTask]int{}, map[*initTask][]*initTask{}
	var ready []*initTask
	release := func(t *initTask) {
		if waiting[t] == 0 {
			i, _ := slices.BinarySearchFunc(ready, t, func(a, b *initTask) int { return strings.Compare(a.name, b.name) })
			ready = slices.Insert(ready, i, t)
		}
	}
	var visit func(t *initTask)
	visit = func(t *initTask) {
		if _, seen := waiting[t]; seen {
			return
		}
		waiting[t] = len(t.after)
		release(t)
		for _, s := range t.after {
			waiters[tasks[s]] = append(waiters[tasks[s]], t)
			visit(tasks[s])
		}
	}
	visit(&p.packages[root].task)
	for len(ready) > 0 {
		t := ready[0]
		ready = ready[1:]
		if p.symbols[t.symbol].now.size > emptyTaskSize {
			order = append(order, t.symbol)
		}
		for _, waiter := range waiters[t] {
			waiting[waiter]--
			release(waiter)
		}
	}
	return order
}
