package testrun

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// namespaceWord replaces each of the scenario's own namespaces in a Point's Name.
const namespaceWord = "NAMESPACE"

// tracer records the operator's writes for one scenario, and gives each a name that is the same in every run.
type tracer struct {
	// scope returns the scenario's namespaces so far.
	scope func() evidence.Scope
	steps []api.Step
	// written describes each step with the real names of the namespaces.
	written []string
	// counts holds the number of equal writes so far. Its keys have no Moment and no Nth.
	counts map[api.Point]int
	// prefixes remembers each object's generateName, because the response to a delete does not always have it.
	prefixes map[objectKey]string
}

type objectKey struct{ group, resource, namespace, name string }

func newTracer(scope func() evidence.Scope) *tracer {
	return &tracer{scope: scope, counts: map[api.Point]int{}, prefixes: map[objectKey]string{}}
}

// observe returns the crash point of a write, or false if the write is not a step of this scenario.
// It counts a write only after it has been made, because the API server may still refuse it before.
func (t *tracer) observe(moment api.Moment, w tap.Write) (api.Point, bool) {
	scope := t.scope()
	if !w.Step() || !w.Concerns(scope.Namespaces) {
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
	if moment == api.After {
		t.counts[key]++
		t.steps = append(t.steps, api.Step{Point: p, Text: w.String()})
		t.written = append(t.written, w.Verb+" "+api.JoinResource(w.Resource, "", w.Subresource)+" "+name)
	}
	p.Moment = moment
	return p, true
}

// timeline lists the operators' writes in some namespaces, one on each line, with who wrote if there are several. It
// leaves out events and lease renewals, and folds repeated lines into a count.
func timeline(ctx context.Context, t tapped, namespaces []string, since time.Time) string {
	writes, err := t.Writes(ctx, since)
	var lines []string
	if errors.Is(err, tap.ErrOff) {
		lines = []string{err.Error() + "\n"}
		if !t.Several() {
			return lines[0]
		}
	}
	last, repeats := "", 0
	for _, w := range writes {
		if !w.Concerns(namespaces) || w.Bookkeeping() {
			continue
		}
		at := w.Time.Format("15:04:05.000")
		if len(namespaces) == 1 {
			w.Namespace = "" // It is the same on every line.
		}
		text := w.String()
		if t.Several() {
			text = w.Operator + ": " + text
		}
		repeats++
		if text != last {
			last, repeats = text, 0
			lines = append(lines, at+" "+last+"\n")
		} else if repeats == 1 {
			lines = append(lines, at+" the same again\n")
		} else {
			lines[len(lines)-1] = fmt.Sprintf("%s the same again, %d times\n", at, repeats)
		}
	}
	return strings.Join(lines, "")
}
