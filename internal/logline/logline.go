// Package logline parses the operator's log, and rewrites it for reading. It knows the formats of zap, klog and slog,
// Go's stack traces, and controller-runtime's messages about starting, reconciling and panicking.
package logline

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/colour"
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

// LevelNames has the name of each Level, in their order.
var LevelNames = []string{"debug", "info", "warn", "error"}

func (l Level) String() string { return [...]string{"DBG", "INF", "WRN", "ERR"}[l] }

// ParseLevel reads a level as a user types it: its name, or its abbreviation in a view.
func ParseLevel(word string) (Level, error) {
	for level, name := range LevelNames {
		if strings.EqualFold(word, name) || strings.EqualFold(word, Level(level).String()) {
			return Level(level), nil
		}
	}
	if strings.EqualFold(word, "warning") {
		return Warn, nil
	}
	return Info, fmt.Errorf("%.80q is not one of debug, info, warn and error", word)
}

// parseLevel reads a level's name, or klog's letter for it. For any other word it returns Info and false.
func parseLevel(word string) (Level, bool) {
	word, _, _ = strings.Cut(strings.ToLower(word), "+")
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

	// Time is as the line has it, unless that is a number.
	Time                                string
	Logger, Controller, Namespace, Name string
	Message                             string
	// Details are the other fields as key=value pairs, with the error first.
	Details string
	// Trace is the stack trace, line by line.
	Trace []string
}

// Parse reads a line in zap's console format, klog's format, JSON, or the key=value pairs of logr and slog.
// It drops the line's colours.
func Parse(text string) Line {
	l, _, _ := parse(text)
	return l
}

func parse(text string) (l Line, details, omitted []field) {
	text = colour.Drop(text)
	for _, format := range []func(string) ([]field, bool){jsonFields, zapFields, klogFields, slogFields, logfmtFields} {
		if fields, ok := format(text); ok {
			return fromFields(fields)
		}
	}
	if StartsCrash(text) {
		return Line{Level: Error, Message: text}, nil, nil
	}
	return Line{Level: Info, Message: text}, nil, nil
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

// fromFields sorts fields into a Line, its details, and the fields that the views omit, such as those that
// controller-runtime repeats on every line. If a key repeats, its later values are details.
func fromFields(fields []field) (l Line, details, omitted []field) {
	l = Line{Level: Info, Structured: true}
	kind, hasLevel := valueOf(fields, "controllerKind"), false
	into := map[string]*string{
		"msg": &l.Message, "logger": &l.Logger, "controller": &l.Controller, "namespace": &l.Namespace, "name": &l.Name,
		"ts": &l.Time, "time": &l.Time, "timestamp": &l.Time,
	}
	// In a line that has "msg", "message" is an ordinary field.
	if valueOf(fields, "msg") == "" {
		into["message"] = &l.Message
	}
	for _, f := range fields {
		switch {
		case into[f.key] != nil && *into[f.key] == "":
			*into[f.key] = f.value
		case !hasLevel && (f.key == "level" || f.key == "severity" || f.key == "v"):
			verbosity, err := strconv.Atoi(f.value)
			hasLevel = true
			if err != nil {
				l.Level, hasLevel = parseLevel(f.value)
			} else if verbosity > 0 {
				l.Level = Debug
			}
			if !slices.Contains(plainLevels, strings.ToLower(f.value)) {
				omitted = append(omitted, f)
			}
		case (f.key == "stacktrace" || f.key == "errorVerbose") && strings.Contains(f.value, "\n"):
			l.Trace = append(l.Trace, strings.Split(f.value, "\n")...)
		case f.key == kind && kind != "":
			// controller-runtime repeats the namespace and the name under the kind.
			kind = ""
		case slices.Contains([]string{"caller", "pid", "controllerGroup", "controllerKind", "reconcileID", "requestID"}, f.key):
			omitted = append(omitted, f)
		case f.key == "error" || f.key == "err":
			// logr writes no level for an error, only this field.
			if !hasLevel {
				l.Level = Error
			}
			details = slices.Insert(details, 0, f)
		default:
			details = append(details, f)
		}
	}
	if l.Controller != "" && l.Logger != "" {
		omitted = append(omitted, field{"logger", l.Logger})
	}
	l.Time, l.Details = readableTime(l.Time), join(details, field.String)
	return l, details, omitted
}

// plainLevels are the spellings that say no more than a Level does.
var plainLevels = slices.Concat(LevelNames, []string{"warning", "i", "w", "e", "0"})

// readableTime rewrites a time since 1970, in seconds or in a smaller unit, as a date. Any other time stays as it is.
func readableTime(text string) string {
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds > 1e9 && seconds < 1e20) {
		return text
	}
	for seconds > 1e11 {
		seconds /= 1000
	}
	return time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC().Format(time.RFC3339Nano)
}
