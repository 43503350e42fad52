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

// These match the API server's messages about which permission is missing.
var (
	deniedResource = regexp.MustCompile(`cannot (\w+) resource "([^"]+)" in API group "([^"]*)"`)
	deniedPath     = regexp.MustCompile(`cannot (\w+) path "([^"]+)"`)
	deniedGrant    = regexp.MustCompile(`\{APIGroups:\[(.*?)\], Resources:\[(.*?)\],.*?Verbs:\[(.*?)\]\}`)
)

// markersFor returns the kubebuilder RBAC markers that would allow a refused request, or nil if RBAC did not refuse it.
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
	// The API server also refuses a role that grants permissions which its author lacks.
	var markers []string
	list := strings.NewReplacer(`"`, "", " ", ";").Replace
	for _, m := range deniedGrant.FindAllStringSubmatch(refusal, -1) {
		markers = append(markers, marker(list(m[1]), list(m[2]), list(m[3])))
	}
	return markers
}

// A hot loop is hotWrites changes of one field within hotWindow. For a timestamp the limit is
// hotTimeWindow, which is faster than any heartbeat, so each write must be triggering the next.
const (
	hotWrites     = 20
	hotWindow     = 10 * time.Second
	hotTimeWindow = time.Second
)

// warner gives each warning once. Every build gets a new warner.
type warner struct {
	notice  func(string)
	given   map[string]bool
	streaks streaks
}

func newWarner(notice func(string)) warner { return warner{notice, map[string]bool{}, streaks{}} }

// warn ignores an empty text.
func (w warner) warn(text string) {
	if text != "" && !w.given[text] {
		w.given[text] = true
		w.notice(text)
	}
}

// streaks holds the operator's latest consecutive changes to each object, at most hotWrites of them.
type streaks map[wire.Target][]Write

// add returns a warning if w is part of a hot loop.
func (s streaks) add(w Write) string {
	if !w.Effective || len(w.Changes) == 0 || w.Bookkeeping() {
		return ""
	}
	if len(s) > 1000 {
		maps.DeleteFunc(s, func(_ wire.Target, writes []Write) bool { return w.Time.Sub(writes[len(writes)-1].Time) > hotWindow })
	}
	writes := s[w.Target]
	// If someone else has changed the spec since the last write, the operator has good reason to write again.
	if len(writes) > 0 && writes[len(writes)-1].generations[1] != w.generations[0] {
		writes = nil
	}
	writes = append(writes[max(0, len(writes)-hotWrites+1):], w)
	s[w.Target] = writes
	if len(writes) < hotWrites {
		return ""
	}
	took := w.Time.Sub(writes[0].Time)
	var fields []string
	for _, c := range w.Changes {
		always := !slices.ContainsFunc(writes, func(earlier Write) bool {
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
