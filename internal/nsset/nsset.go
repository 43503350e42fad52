// Package nsset decides whether a cluster-scoped object or a text belongs to a test's namespaces.
package nsset

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// randomSuffix matches the end of a name that devloop or Kubernetes generated. The alphabet is
// that of apimachinery's rand.String, which has no vowels.
var randomSuffix = regexp.MustCompile(`-[bcdfghjklmnpqrstvwxz2456789]{4,}$`)

// Set holds names of namespaces.
type Set []string

// MentionedIn reports whether a word of a text, such as a log line, refers to one of the namespaces.
func (s Set) MentionedIn(text string) bool {
	separates := func(r rune) bool { return r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	contains := func(name string) bool { return strings.Contains(text, name) }
	return slices.ContainsFunc(s, contains) && slices.ContainsFunc(strings.FieldsFunc(text, separates), s.NamedBy)
}

// NamedBy reports whether a value, such as an object's name or label, refers to one of the
// namespaces. A name with a random suffix may be any part of the value. Any other name, such as
// "test", could be there by chance, so it must be the whole value.
func (s Set) NamedBy(value string) bool {
	return slices.ContainsFunc(s, func(name string) bool {
		return value == name || strings.Contains(value, name) && randomSuffix.MatchString(name)
	})
}
