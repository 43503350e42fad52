package logline

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/devloop-k8s/devloop/internal/colour"
)

// Continues reports whether a line belongs to the entry before it, which has the given level. Such a line is part of
// a stack trace, or of a value or a message that has several lines.
func Continues(level Level, text string) bool {
	text = colour.Drop(text)
	// Only a warning or an error is likely to have a stack trace, and a plain line can look like part of one.
	likely := level >= Warn && LooksLikeTrace(text) || goroutineLine.MatchString(text) ||
		strings.HasPrefix(text, "\t") || strings.HasPrefix(text, " ") || strings.Contains(text, "\t{\"")
	return likely && !Parse(text).Structured
}

var goroutineLine = regexp.MustCompile(`^goroutine \d+ .*:$`)

// Entry is a line of a log, with the lines that continue it.
type Entry struct {
	Lines []string
	first Line
	// traced is set once a stack trace has begun.
	traced bool
}

// Add appends a line to the entry and returns the entry. If the line does not continue it, or if the entry is nil,
// Add returns a new one.
func (e *Entry) Add(text string) *Entry {
	continues := e != nil && (Continues(e.first.Level, text) || e.traced && LooksLikeTrace(text))
	if !continues {
		return &Entry{Lines: []string{text}, first: Parse(text)}
	}
	e.Lines, e.traced = append(e.Lines, text), e.traced || goroutineLine.MatchString(text)
	return e
}

// Filter selects entries. The zero value selects all.
type Filter struct {
	// Level is the lowest level.
	Level     Level
	Namespace string
}

// Passes reports whether an entry's latest line makes the filter select the entry, so call it after each Add until
// it is true. An entry that has no field for its namespace passes if a line has the name as a word.
func (f Filter) Passes(e *Entry) bool {
	if e.first.Level < f.Level {
		return false
	} else if f.Namespace == "" || e.first.Namespace != "" {
		return f.Namespace == "" || f.Namespace == e.first.Namespace
	}
	line := colour.Drop(e.Lines[len(e.Lines)-1])
	outsideName := func(r rune) bool { return r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	// The folders and packages in a stack trace are not namespaces.
	return (len(e.Lines) == 1 || !LooksLikeTrace(line)) && slices.Contains(strings.FieldsFunc(line, outsideName), f.Namespace)
}

var timeOfDay = regexp.MustCompile(`\d\d:\d\d:\d\d`)

// Brief rewrites a line as the views show it: the time of day, the level, the source, the object, the message, and
// then the details. A stack trace in a field follows on further lines. A line in no known format stays as it is.
func Brief(text string) []string {
	l := Parse(text)
	if !l.Structured || l.Message == "" {
		return []string{text}
	}
	return l.lines(timeOfDay.FindString(l.Time), l.Message, l.Details)
}

// Full is like Brief, but loses nothing, so that a script can search it: it has the date and every field, and
// values are quoted as in Go. A line that ended with its message still does.
func Full(text string) []string {
	l, details, omitted := parse(text)
	switch {
	case !l.Structured || l.Message == "":
		return []string{text}
	case len(details) == 0 && strings.HasSuffix(colour.Drop(text), l.Message):
		return l.lines(l.Time, join(omitted, field.quoted), l.Message)
	}
	return l.lines(l.Time, l.Message, join(append(details, omitted...), field.quoted))
}

func (l *Line) lines(time string, words ...string) []string {
	words = slices.DeleteFunc(append([]string{time, l.Level.String(), l.Source(), l.Object()}, words...), func(w string) bool { return w == "" })
	return append([]string{strings.Join(words, " ")}, l.Trace...)
}
