package testproxy

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// sentence is a note's text, before and after the names of its objects.
type sentence struct{ before, after string }

var (
	noteCreate         = sentence{"skipped creating ", ", which devloop has deployed already"}
	noteDelete         = sentence{"skipped deleting ", ", which devloop deployed"}
	noteChange         = sentence{"the test's change to ", " was not applied, because devloop deployed that"}
	noteChangeOperator = sentence{"the test's change to the operator, ", ", was not applied, so the operator was not scaled, restarted or replaced"}
	noteRemoved        = sentence{"removed ", ", kept from an earlier test, because this one uses the same name"}
)

func noteUnrecorded(err error) sentence {
	return sentence{"cannot record ", ", so the next run may fail to remove or to keep that: " + err.Error()}
}

// noteDelay is how long a note waits for further objects, as when kubectl applies a folder.
const noteDelay = time.Second

type topic struct {
	scenario string
	sentence
}

type note struct {
	topic
	objects []string
}

// notes joins the objects that a sentence is about into one note. It is safe for concurrent use.
type notes struct {
	runner Runner
	// sent holds each pair of a topic and an object that the suite has noted.
	sent *sync.Map

	mu      sync.Mutex
	pending []note
}

// describe names an object as kubectl takes it.
func describe(o remove.Object) string { return o.Resource + "/" + o.Name }

// identify returns a key that is the same for an object and for a later one of its name.
func identify(o remove.Object) string {
	return o.GroupResource().String() + "/" + o.Namespace + "/" + o.Name
}

func (n *notes) add(scenario string, s sentence, o remove.Object) {
	t := topic{scenario, s}
	if _, repeated := n.sent.LoadOrStore(fmt.Sprint(t, identify(o)), true); repeated {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.pending) == 0 {
		time.AfterFunc(noteDelay, n.flush)
	}
	if i := slices.IndexFunc(n.pending, func(other note) bool { return other.topic == t }); i >= 0 {
		n.pending[i].objects = append(n.pending[i].objects, describe(o))
	} else {
		n.pending = append(n.pending, note{t, []string{describe(o)}})
	}
}

func (n *notes) flush() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, pending := range n.pending {
		n.runner.Note(pending.scenario, pending.before+strings.Join(phrase.Few(pending.objects, 3), ", ")+pending.after)
	}
	n.pending = nil
}
