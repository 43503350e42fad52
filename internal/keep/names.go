package keep

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	// maxStem leaves room within 63 characters for the names that operators derive from a namespace's.
	maxStem      = 30
	maxLabel     = 63
	suffixLength = 4
)

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// ScenarioName is a test's name for people: scale-up for TestScaleUp, and tls-peer/size=1 for
// TestTLSPeer/size=1. A name that is no Go test's stays as it is.
func ScenarioName(test string) string {
	top, sub, nested := strings.Cut(test, "/")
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
	if nested {
		return name + "/" + sub
	}
	return name
}

// startsWord decides for a capital letter, from what surrounds it.
func startsWord(before rune, after []rune) bool {
	lowerAt := func(i int) bool { return i < len(after) && unicode.IsLower(after[i]) }
	switch {
	case unicode.IsDigit(before):
		// E2E is one word, and V2Upgrade two.
		return lowerAt(0)
	case unicode.IsUpper(before):
		// So are the plural CRDs, and TLSPeer.
		return lowerAt(0) && (after[0] != 's' || lowerAt(1))
	}
	return true
}

// slug is the part of a scenario's name that is valid in a DNS label of the given length.
func slug(scenario string, length int) string {
	text := strings.Trim(notAlphanumeric.ReplaceAllString(strings.ToLower(scenario), "-"), "-")
	// Kubernetes reserves kube-, and a Service named after the namespace must start with a letter.
	if text == "" || text[0] <= '9' || strings.HasPrefix(text+"-", "kube-") {
		text = "test-" + text
	}
	return strings.TrimRight(text[:min(len(text), length)], "-")
}

func namespaceName(scenario string) string {
	return slug(scenario, maxStem) + "-" + rand.String(suffixLength)
}

// GlobRegexp turns a glob of names, in which * matches anything, into an expression with no anchors.
func GlobRegexp(glob string) string {
	return strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.ToValidUTF8(glob, "?")))
}

// Matches reports whether a word from the command line names the record: its namespace, its
// scenario or test or a parent of theirs, or a glob of those.
func (r Record) Matches(word string) bool {
	pattern, err := regexp.Compile(`^` + GlobRegexp(word) + `(/|$)`)
	return err == nil && word != "" && (pattern.MatchString(r.Scenario) || pattern.MatchString(r.Test) || word == r.Namespace)
}

// Of reports whether the record is that of a test in dir, or of one of its subtests. Two packages may
// have tests of one name.
func (r Record) Of(dir, test string) bool {
	return (r.Test == test || strings.HasPrefix(r.Test, test+"/")) && (r.Dir == "" || r.Dir == dir || disk.Same(r.Dir, dir))
}
