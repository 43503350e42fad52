package keep

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/tap"
)

// namespaceWord stands for the scenario's namespace in a Point's Name.
const namespaceWord = "NAMESPACE"

var (
	writeVerbs = []string{"create", "update", "patch", "delete", "deletecollection"}
	// unsafeInName also takes in the separator, which the names of RBAC objects may hold.
	unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)
)

// String gives MOMENT:VERB:RESOURCE[.GROUP][/SUBRESOURCE]:NAME:NTH, which needs no quotes in a
// shell: the "*" of a generated name is written "+", and other odd characters as in a URL. An
// empty Moment is left out.
func (p Point) String() string {
	stem, generated := strings.CutSuffix(p.Name, "*")
	name := unsafeInName.ReplaceAllStringFunc(stem, func(odd string) (escaped string) {
		for _, b := range []byte(odd) {
			escaped += fmt.Sprintf("%%%02X", b)
		}
		return escaped
	})
	if generated {
		name += "+"
	}
	return strings.TrimPrefix(fmt.Sprintf("%s:%s:%s:%s:%d", p.Moment, p.Verb, joinResource(p.Resource, p.Group, p.Subresource), name, p.Nth), ":")
}

// ParsePoint reads what Point.String gives for a point that has a Moment.
func ParsePoint(text string) (Point, error) {
	bad := func(reason error) (Point, error) {
		return Point{}, fmt.Errorf("%q is no crash point: %w; one looks like after:create:deployments.apps:web:1", text, reason)
	}
	parts := strings.Split(text, ":")
	if len(parts) != 5 {
		return bad(fmt.Errorf("it has %d parts between colons, not 5", len(parts)))
	}
	p := Point{Moment: tap.Moment(parts[0]), Verb: parts[1]}
	p.Resource, p.Group, p.Subresource = splitResource(parts[2])
	name := parts[3]
	if stem, generated := strings.CutSuffix(name, "+"); generated {
		name = stem + "*"
	}
	var err error
	if p.Name, err = url.PathUnescape(name); err != nil {
		return bad(err)
	}
	if p.Nth, err = strconv.Atoi(parts[4]); err != nil {
		return bad(fmt.Errorf("%q is no number", parts[4]))
	}
	if err := p.check(); err != nil {
		return bad(err)
	}
	return p, nil
}

func (p Point) check() error {
	switch {
	case p.Moment != tap.Before && p.Moment != tap.After:
		return fmt.Errorf("the moment is %q, not before or after", p.Moment)
	case !slices.Contains(writeVerbs, p.Verb):
		return fmt.Errorf("the verb is %q, not one of %s", p.Verb, strings.Join(writeVerbs, ", "))
	case p.Resource == "":
		return fmt.Errorf("the %s names no resource", p.Verb)
	case p.Nth < 1:
		return fmt.Errorf("writes are counted from 1, not from %d", p.Nth)
	}
	return nil
}

func joinResource(resource, group, subresource string) string {
	return strings.TrimSuffix(strings.TrimSuffix(resource+"."+group, ".")+"/"+subresource, "/")
}

func splitResource(text string) (resource, group, subresource string) {
	text, subresource, _ = strings.Cut(text, "/")
	resource, group, _ = strings.Cut(text, ".")
	return resource, group, subresource
}

// tracer names a scenario's writes in a way that holds from one run to the next.
type tracer struct {
	namespace string
	steps     []Step
	// counts is by a Point with no Moment and no Nth.
	counts map[Point]int
	// prefixes are those of generated names, which the answer to a delete does not always show.
	prefixes map[[3]string]string
}

func newTracer(namespace string) *tracer {
	return &tracer{namespace: namespace, counts: map[Point]int{}, prefixes: map[[3]string]string{}}
}

// see returns the point of a write, or false if it is no step of this scenario. A write counts
// only once it has been made, since one that was foreseen may yet be refused.
func (t *tracer) see(moment tap.Moment, w tap.Write) (Point, bool) {
	if !w.Step() || !w.Concerns(t.namespace) {
		return Point{}, false
	}
	object, name := [3]string{w.Group, w.Resource, w.Name}, w.Name
	if w.GenerateName != "" {
		t.prefixes[object] = w.GenerateName
	}
	if prefix, ok := t.prefixes[object]; ok {
		name = prefix + "*"
	}
	key := Point{Verb: w.Verb, Group: w.Group, Resource: w.Resource, Subresource: w.Subresource, Name: strings.ReplaceAll(name, t.namespace, namespaceWord)}
	p := key
	p.Nth = t.counts[key] + 1
	if moment == tap.After {
		t.counts[key]++
		t.steps = append(t.steps, Step{Point: p, Text: w.String()})
	}
	p.Moment = moment
	return p, true
}
