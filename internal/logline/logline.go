// Package logline parses the operator's log: the formats of zap, klog and slog, Go's stack traces,
// and controller-runtime's messages about starting, reconciling and panicking.
package logline

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Level is the severity of a line.
type Level int

// The levels, from the least severe.
const (
	Debug Level = iota
	Info
	Warn
	Error
)

func (l Level) String() string { return [...]string{"DBG", "INF", "WRN", "ERR"}[l] }

// parseLevel reads a level's name, or klog's letter for it. For any other word it returns Info and false.
func parseLevel(word string) (Level, bool) {
	word = strings.ToLower(word)
	// zap writes logr's V(2) as "Level(-2)", and slog as "DEBUG+2".
	if word == "trace" || strings.HasPrefix(word, "level(-") || strings.HasPrefix(word, "debug") {
		return Debug, true
	}
	switch word {
	case "info", "i":
		return Info, true
	case "warn", "warning", "w":
		return Warn, true
	case "error", "dpanic", "panic", "fatal", "e", "f":
		return Error, true
	}
	return Info, false
}

// Line is a parsed line of the log. Its text may contain control characters.
type Line struct {
	Level Level
	// Structured is whether the format was recognised. If not, Message is the whole line.
	Structured bool

	Logger, Controller, Namespace, Name string
	Message                             string
	// Details are the other fields as key=value pairs, with the error first.
	Details string
	// Trace is the stack trace, line by line.
	Trace []string
}

// Parse reads a line in zap's console format, klog's format, JSON, or the key=value pairs of logr and slog.
func Parse(text string) Line {
	for _, format := range []func(string) ([]field, bool){jsonFields, zapFields, klogFields, logfmtFields} {
		if fields, ok := format(text); ok {
			return fromFields(fields)
		}
	}
	if StartsCrash(text) {
		return Line{Level: Error, Message: text}
	}
	return Line{Level: Info, Message: text}
}

// Source names the controller that wrote the line, or else the logger.
func (l *Line) Source() string {
	return cmp.Or(l.Controller, strings.TrimPrefix(l.Logger, "controller-runtime."))
}

// Object returns "namespace/name", or whichever of the two the line has.
func (l *Line) Object() string {
	if l.Namespace != "" && l.Name != "" {
		return l.Namespace + "/" + l.Name
	}
	return l.Namespace + l.Name
}

// fromFields sorts fields into a Line. It drops those that controller-runtime repeats on every line.
func fromFields(fields []field) Line {
	l := Line{Level: Info, Structured: true}
	kind, hasLevel := valueOf(fields, "controllerKind"), false
	var details []string
	for _, f := range fields {
		switch f.key {
		case "level", "severity", "v":
			verbosity, err := strconv.Atoi(f.value)
			hasLevel = true
			if err != nil {
				l.Level, hasLevel = parseLevel(f.value)
			} else if verbosity > 0 {
				l.Level = Debug
			}
		case "msg", "message":
			// In a line that has "msg", "message" is an ordinary field.
			if f.key == "message" && valueOf(fields, "msg") != "" {
				details = append(details, f.String())
			} else {
				l.Message = f.value
			}
		case "logger":
			l.Logger = f.value
		case "controller":
			l.Controller = f.value
		case "namespace":
			l.Namespace = f.value
		case "name":
			l.Name = f.value
		case "stacktrace":
			l.Trace = append(l.Trace, strings.Split(f.value, "\n")...)
		case "ts", "time", "timestamp", "caller", "controllerGroup", "controllerKind", "reconcileID", "requestID", kind:
		case "error", "err":
			// logr writes no level for an error, only this field.
			if !hasLevel {
				l.Level = Error
			}
			details = slices.Insert(details, 0, f.String())
		default:
			details = append(details, f.String())
		}
	}
	l.Details = strings.Join(details, " ")
	return l
}
