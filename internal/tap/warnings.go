package tap

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// The API server's ways of saying which permission is missing.
var (
	deniedResource = regexp.MustCompile(`cannot (\w+) resource "([^"]+)" in API group "([^"]*)"`)
	deniedPath     = regexp.MustCompile(`cannot (\w+) path "([^"]+)"`)
	deniedGrant    = regexp.MustCompile(`\{APIGroups:\[(.*?)\], Resources:\[(.*?)\],.*?Verbs:\[(.*?)\]\}`)
)

// markersFor returns the markers that would lift a refusal. One that is not RBAC's has none.
func markersFor(refusal string) []string {
	marker := func(groups, resources, verbs string) string {
		return fmt.Sprintf("// +kubebuilder:rbac:groups=%s,resources=%s,verbs=%s", cmp.Or(groups, `""`), resources, verbs)
	}
	if m := deniedResource.FindStringSubmatch(refusal); m != nil {
		// An informer that may list but not watch, or the reverse, would only fail at its next step.
		if m[1] == "list" || m[1] == "watch" {
			m[1] = "list;watch"
		}
		return []string{marker(m[3], m[2], m[1])}
	}
	if m := deniedPath.FindStringSubmatch(refusal); m != nil {
		return []string{fmt.Sprintf("// +kubebuilder:rbac:urls=%s,verbs=%s", m[2], m[1])}
	}
	// A role cannot be given what its author does not hold.
	var markers []string
	list := strings.NewReplacer(`"`, "", " ", ";").Replace
	for _, m := range deniedGrant.FindAllStringSubmatch(refusal, -1) {
		markers = append(markers, marker(list(m[1]), list(m[2]), list(m[3])))
	}
	return markers
}

// A hot loop is hotWrites changes of one field within hotWindow. Timestamps alone must come
// faster than any heartbeat would: then each write is setting off the next.
const (
	hotWrites     = 20
	hotWindow     = 10 * time.Second
	hotTimeWindow = time.Second
)

// streak is an object's latest changes.
type streak struct {
	writes []Write
}

// followStreak returns a warning if w is part of a hot loop.
func (t *Tap) followStreak(w Write) string {
	if !w.Effective || len(w.Changes) == 0 || w.Bookkeeping() {
		return ""
	}
	if len(t.streaks) > 1000 {
		maps.DeleteFunc(t.streaks, func(_ wire.Target, s *streak) bool { return w.Time.Sub(s.writes[len(s.writes)-1].Time) > hotWindow })
	}
	s := t.streaks[w.Target]
	// Someone else who keeps changing the spec gives the operator good reason to write.
	if s == nil || s.writes[len(s.writes)-1].generations[1] != w.generations[0] {
		s = &streak{}
		t.streaks[w.Target] = s
	}
	if s.writes = append(s.writes[max(0, len(s.writes)-hotWrites+1):], w); len(s.writes) < hotWrites {
		return ""
	}
	took := w.Time.Sub(s.writes[0].Time)
	var fields []string
	for _, c := range w.Changes {
		always := !slices.ContainsFunc(s.writes, func(earlier Write) bool {
			return !slices.ContainsFunc(earlier.Changes, func(e Change) bool { return e.Path == c.Path })
		})
		if always && (took < hotTimeWindow || took < hotWindow && !c.Time) {
			fields = append(fields, c.Path)
		}
	}
	if len(fields) == 0 {
		return ""
	}
	return fmt.Sprintf("hot loop: the operator keeps rewriting %s, changing %s each time", w.Object(), strings.Join(fields, ", "))
}
