package testrun

import (
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

const (
	// namespaceWord replaces each of the scenario's own namespaces in a Point's Name.
	namespaceWord = "NAMESPACE"
	// longestDirectGap is the pause between two writes after which the cluster may have moved on by itself.
	longestDirectGap = 250 * time.Millisecond
	// mostWakeUpBytes allows for a few wake-ups of Go's network poller, which reads back each byte that it writes for one.
	mostWakeUpBytes = 64
)

// tracer records the operator's writes for one scenario, and gives each a name that is the same in every run.
type tracer struct {
	// scope returns the scenario's namespaces so far.
	scope func() evidence.Scope
	steps []api.Step
	// written describes each step with the real names of the namespaces.
	written []string
	// counts holds the number of equal writes so far. Its keys have no Fault and no Nth.
	counts map[api.Point]int
	// prefixes remembers each object's generateName, because the response to a delete does not always have it.
	prefixes map[objectKey]string
	began    time.Time
	// latest is the latest step, unless the operator has written since. direct is the point of the write that it is making
	// straight after that step, if any.
	latest *tap.Write
	direct api.Point
}

type objectKey struct{ group, resource, namespace, name string }

func newTracer(scope func() evidence.Scope) *tracer {
	return &tracer{scope: scope, counts: map[api.Point]int{}, prefixes: map[objectKey]string{}, began: time.Now()}
}

// observe returns the point of a write, with no Fault, or false if the write is not a step of this scenario.
// It counts a write only after it has been made, because the API server may still refuse it before.
func (t *tracer) observe(moment api.Moment, w tap.Write) (api.Point, bool) {
	scope := t.scope()
	if !w.Step() || !w.Concerns(scope.Namespaces) {
		if w.Effective && !w.Bookkeeping() {
			t.latest = nil
		}
		return api.Point{}, false
	}
	object, name := objectKey{group: w.Group, resource: w.Resource, namespace: w.Namespace, name: w.Name}, w.Name
	if w.GenerateName != "" {
		t.prefixes[object] = w.GenerateName
	}
	if prefix, ok := t.prefixes[object]; ok {
		name = prefix + "*"
	}
	name = scope.Qualify(w.Namespace, name)
	key := api.Point{Verb: w.Verb, Group: w.Group, Resource: w.Resource, Subresource: w.Subresource, Name: scope.Anonymiser(namespaceWord, "")(name)}
	p := key
	p.Nth = t.counts[key] + 1
	if moment == api.Before {
		if t.latest != nil && followsDirectly(*t.latest, w) {
			t.direct = p
		}
		t.latest = nil
		return p, true
	}
	t.counts[key]++
	t.steps = append(t.steps, api.Step{
		Point: p, Text: w.String(), Seconds: time.Since(t.began).Seconds(),
		Conditional: w.Circumstances.Conditional, Watched: w.Circumstances.Watched, Direct: t.direct == p,
	})
	t.written = append(t.written, w.Verb+" "+api.JoinResource(w.Resource, "", w.Subresource)+" "+name)
	t.latest, t.direct = &w, api.Point{}
	return p, true
}

// followsDirectly reports whether an operator is known to have done nothing between two writes that would outlast a crash.
func followsDirectly(first, second tap.Write) bool {
	from, to := first.Circumstances.IOAfter, second.Circumstances.IOBefore
	if from == nil || to == nil || first.Operator != second.Operator || second.Time.Sub(first.Time) > longestDirectGap {
		return false
	}
	between := wire.OtherIO{Read: to.Read - from.Read, Written: to.Written - from.Written}
	return between.Written == 0 || between.Written == between.Read && between.Written > 0 && between.Written <= mostWakeUpBytes && between.Written%8 == 0
}
