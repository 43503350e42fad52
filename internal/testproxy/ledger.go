package testproxy

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// history is what the processes of a suite have done to one object.
type history struct {
	object remove.Object
	// creator is the process that created the object, and scenario the State.Scenario in which it did so.
	creator  *Proxy
	scenario string
	// deleter is the last process that asked to delete the object. deleted says that the object and its dependents
	// were then really deleted.
	deleter *Proxy
	deleted bool
	// kept is set if the object shows a failure, or if its deletion would delete one that does.
	kept bool
}

// hiding hides an object from one process or, if from is nil, from the whole suite.
type hiding struct {
	uid  types.UID
	from *Proxy
	// namespace is the object's name, if it is a namespace.
	namespace string
}

// ledger is what the proxies of a suite know of the cluster's objects. It is safe for concurrent use.
type ledger struct {
	mu        sync.Mutex
	histories map[types.UID]history
	// made holds the UID of the latest namespace of each name that the suite created.
	made   map[string]types.UID
	hidden sets.Set[hiding]
	// changed is closed, and replaced, when hidden changes.
	changed chan struct{}
}

func newLedger(hidden []remove.Object) *ledger {
	l := &ledger{histories: map[types.UID]history{}, made: map[string]types.UID{}, hidden: sets.New[hiding](), changed: make(chan struct{})}
	for _, o := range hidden {
		l.hide(o, nil)
	}
	return l
}

func (l *ledger) history(uid types.UID) history {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.histories[uid]
}

// update changes the history of an object.
func (l *ledger) update(o remove.Object, change func(*history)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.histories[o.UID]
	// Annotations and managed fields can be large.
	h.object, h.object.Annotations, h.object.ManagedFields = o, nil, nil
	change(&h)
	l.histories[o.UID] = h
	if h.creator != nil && leftover.IsNamespace(o) {
		l.made[o.Name] = o.UID
	}
}

// where returns the objects whose history matches.
func (l *ledger) where(matches func(history) bool) (objects []remove.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range l.histories {
		if matches(h) {
			objects = append(objects, h.object)
		}
	}
	return objects
}

// isMade reports whether the suite created a namespace and has not deleted it.
func (l *ledger) isMade(namespace string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	uid, ok := l.made[namespace]
	return ok && !l.histories[uid].deleted
}

func (l *ledger) hide(o remove.Object, from *Proxy) {
	h := hiding{uid: o.UID, from: from}
	if leftover.IsNamespace(o) {
		h.namespace = o.Name
	}
	l.changeHidden(func() { l.hidden.Insert(h) })
}

// reveal ends the hidings that match.
func (l *ledger) reveal(matches func(hiding) bool) {
	l.changeHidden(func() { maps.DeleteFunc(l.hidden, func(h hiding, _ sets.Empty) bool { return matches(h) }) })
}

func (l *ledger) changeHidden(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := len(l.hidden)
	change()
	if len(l.hidden) != before {
		close(l.changed)
		l.changed = make(chan struct{})
	}
}
