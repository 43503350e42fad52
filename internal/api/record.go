package api

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// ReconcileError is an error that a controller returned again and again for one object.
type ReconcileError struct {
	// Message is the error's latest text, redacted. It may have several lines, and control characters.
	Message    string `json:"message"`
	Count      int    `json:"count"`
	Controller string `json:"controller,omitempty"`
	// Object is "namespace/name", or only the name of a cluster-scoped object.
	Object string `json:"object,omitempty"`
}

// String puts the message first, as in "no disk (7 times, controller widget, shop/one)".
func (e ReconcileError) String() string {
	facts := []string{fmt.Sprint(e.Count, " times")}
	if e.Controller != "" {
		facts = append(facts, "controller "+e.Controller)
	}
	if e.Object != "" {
		facts = append(facts, e.Object)
	}
	return e.Message + " (" + strings.Join(facts, ", ") + ")"
}

// Ended is when the scenario ended.
func (r Record) Ended() time.Time {
	return r.Began.Add(time.Duration(r.Seconds * float64(time.Second)))
}

// AllNamespaces returns the scenario's namespaces, which are one or more.
func (r Record) AllNamespaces() []string {
	if len(r.Namespaces) == 0 && r.Namespace != "" {
		return []string{r.Namespace}
	}
	return r.Namespaces
}

// Shares reports whether the scenario used the namespace whose record is given. A test may use one name in every run.
func (r Record) Shares(namespace Record) bool {
	return (namespace.Run == "" || namespace.Run == r.Run) && slices.Contains(r.AllNamespaces(), namespace.Namespace)
}

// Matches reports whether a word from the command line names the record: its namespace, its
// scenario or test or a parent of theirs, or a glob of those.
func (r Record) Matches(word string) bool {
	// The record of a test's first variant has no number.
	pattern, err := regexp.Compile(`^` + GlobRegexp(word) + `(/|$)`)
	names := []string{r.Scenario, r.Scenario + "#1", r.Test, ScenarioName(r.Test) + r.Variant}
	return err == nil && word != "" && (slices.ContainsFunc(names, pattern.MatchString) || word == r.Namespace)
}

// Of reports whether the record is that of a test in dir, or of one of its subtests. Two packages may
// have tests of one name.
func (r Record) Of(dir, test string) bool {
	return (r.Test == test || strings.HasPrefix(r.Test, test+"/")) && (r.Dir == "" || r.Dir == dir || disk.Same(r.Dir, dir))
}

// GlobRegexp turns a glob of names, in which * matches anything, into an expression with no anchors.
func GlobRegexp(glob string) string {
	return strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.ToValidUTF8(glob, "?")))
}

// ScenarioName is a test's name for people: scale-up for TestScaleUp, and tls-peer/size=1 for
// TestTLSPeer/size=1. A name that is not that of a Go test stays as it is.
func ScenarioName(test string) string {
	top, _, _ := strings.Cut(test, "/")
	rest, isTest := strings.CutPrefix(top, "Test")
	letters := []rune(rest)
	foreign := func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	if !isTest || len(letters) > 0 && unicode.IsLower(letters[0]) || strings.ContainsFunc(rest, foreign) {
		return test
	}
	var spaced strings.Builder
	for i, r := range letters {
		if i > 0 && unicode.IsUpper(r) && startsWord(letters[i-1], letters[i+1:]) {
			spaced.WriteByte('_')
		}
		spaced.WriteRune(unicode.ToLower(r))
	}
	name := cmp.Or(strings.Join(strings.FieldsFunc(spaced.String(), func(r rune) bool { return r == '_' }), "-"), "test")
	return name + test[len(top):]
}

// startsWord reports whether a capital letter begins a word, judging by the letters around it.
func startsWord(before rune, after []rune) bool {
	lowerAt := func(i int) bool { return i < len(after) && unicode.IsLower(after[i]) }
	switch {
	case unicode.IsDigit(before):
		// E2E is one word, and V2Upgrade two.
		return lowerAt(0)
	case unicode.IsUpper(before):
		// The plural CRDs is one word, and TLSPeer two.
		return lowerAt(0) && (after[0] != 's' || lowerAt(1))
	}
	return true
}
