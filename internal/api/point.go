package api

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	writeVerbs = []string{"create", "update", "patch", "delete", "deletecollection"}
	// unsafeInName also matches the colon, which separates a point's parts and may be in the name of an RBAC object.
	unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._/-]+`)
)

// String gives FAULT:VERB:RESOURCE[.GROUP][/SUBRESOURCE]:NAME:NTH, which needs no quotes in a
// shell: the "*" of a generated name is written "+", and other odd characters as in a URL. An
// empty Fault is left out.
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
	return strings.TrimPrefix(fmt.Sprintf("%s:%s:%s:%s:%d", p.Fault, p.Verb, JoinResource(p.Resource, p.Group, p.Subresource), name, p.Nth), ":")
}

// ParsePoint reads what Point.String gives for a point that has a Fault.
func ParsePoint(text string) (Point, error) {
	bad := func(reason error) (Point, error) {
		return Point{}, fmt.Errorf("%q is not a point of a sweep: %w; one looks like after:create:deployments.apps:web:1", text, reason)
	}
	parts := strings.Split(text, ":")
	if len(parts) != 5 {
		return bad(fmt.Errorf("it has %d parts between colons, not 5", len(parts)))
	}
	p := Point{Fault: Injection(parts[0]), Verb: parts[1]}
	p.Resource, p.Group, p.Subresource = splitResource(parts[2])
	name := parts[3]
	if stem, generated := strings.CutSuffix(name, "+"); generated {
		name = stem + "*"
	}
	var err error
	p.Name, err = url.PathUnescape(name)
	if err != nil {
		return bad(err)
	}
	p.Nth, err = strconv.Atoi(parts[4])
	if err != nil {
		return bad(fmt.Errorf("%q is not a number", parts[4]))
	}
	if err := p.Check(); err != nil {
		return bad(err)
	}
	return p, nil
}

// Check returns an error unless the point names a fault, a write and which of those writes is meant.
func (p Point) Check() error {
	switch {
	case !slices.Contains(Injections, p.Fault):
		return fmt.Errorf("the fault is %q, not before or after for a crash, or conflict, refused, lost or stale", p.Fault)
	case !slices.Contains(writeVerbs, p.Verb):
		return fmt.Errorf("the verb is %q, not one of %s", p.Verb, strings.Join(writeVerbs, ", "))
	case p.Resource == "":
		return fmt.Errorf("the %s names no resource", p.Verb)
	case p.Nth < 1:
		return fmt.Errorf("writes are counted from 1, not from %d", p.Nth)
	}
	return nil
}

// JoinResource returns RESOURCE[.GROUP][/SUBRESOURCE].
func JoinResource(resource, group, subresource string) string {
	return strings.TrimSuffix(strings.TrimSuffix(resource+"."+group, ".")+"/"+subresource, "/")
}

func splitResource(text string) (resource, group, subresource string) {
	text, subresource, _ = strings.Cut(text, "/")
	resource, group, _ = strings.Cut(text, ".")
	return resource, group, subresource
}

// Check returns an error if no write could ever match the choice.
func (w *WriteChoice) Check() error {
	resource, _, _ := splitResource(w.Resource)
	err := Point{Fault: Injection(w.Moment), Verb: cmp.Or(w.Verb, writeVerbs[0]), Resource: resource, Nth: cmp.Or(w.Nth, 1)}.Check()
	if w.Moment != Before && w.Moment != After {
		err = fmt.Errorf("the moment is %q, not before or after", w.Moment)
	} else if resource == "" || resource != strings.ToLower(resource) {
		err = fmt.Errorf(`the resource is %q, not a plural in lower case such as "configmaps" or "widgets/status"`, w.Resource)
	}
	if err != nil {
		return fmt.Errorf("cannot crash at that write: %w", err)
	}
	return nil
}

// Matches reports whether the choice covers the write at p. name is the object's real name, since p has a pattern.
func (w *WriteChoice) Matches(p Point, name string) bool {
	resource, group, subresource := splitResource(w.Resource)
	prefix, open := strings.CutSuffix(w.Name, "*")
	return (w.Verb == "" || w.Verb == p.Verb) && resource == p.Resource && subresource == p.Subresource && (group == "" || group == p.Group) &&
		(w.Name == "" || w.Name == name || open && strings.HasPrefix(name, prefix))
}

func (w *WriteChoice) String() string {
	text := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", w.Moment, cmp.Or(w.Verb, "a write to"), w.Resource, w.Name))
	if w.Nth > 1 {
		text += fmt.Sprintf(" (number %d)", w.Nth)
	}
	return text
}

// Moment says whether the operator is intercepted before or after a write.
type Moment string

// The moments.
const (
	// Before is before the API server has the write, and After before the operator has its answer.
	Before Moment = "before"
	After  Moment = "after"
)
