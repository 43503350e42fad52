package tui

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/golog"
	"github.com/devloop-k8s/devloop/internal/loop"
)

type level int

const (
	levelDebug level = iota
	levelInfo
	levelWarn
	levelError
)

var levelNames = []string{"DBG", "INF", "WRN", "ERR"}

var levels = map[string]level{
	"trace": levelDebug, "debug": levelDebug, "info": levelInfo, "warn": levelWarn, "warning": levelWarn,
	"error": levelError, "dpanic": levelError, "panic": levelError, "fatal": levelError,
	"i": levelInfo, "w": levelWarn, "e": levelError, "f": levelError,
}

func parseLevel(word string) (level, bool) {
	word = strings.ToLower(word)
	// zap writes logr's V(2) as "Level(-2)", and slog as "DEBUG+2".
	if strings.HasPrefix(word, "level(-") || strings.HasPrefix(word, "debug") {
		return levelDebug, true
	}
	l, ok := levels[word]
	return pick(ok, l, levelInfo), ok
}

type field struct{ key, value string }

// entry is a log line with what follows from it. All its text but raw is clean.
type entry struct {
	time  time.Time
	level level
	// structured is whether its format was recognised, and own whether devloop said it.
	structured, own bool
	// round makes it the mark of a reload.
	round *loop.Round

	logger, controller, namespace, name string
	message, fields                     string
	raw                                 string
	trace                               []string
	// searched is all of it in lower case.
	searched string
	// seq numbers the entries of a pane.
	seq int
}

var (
	klogHeader = regexp.MustCompile(`^([IWEF])\d{4} [\d:.]+ +\d+ \S+\] `)
	timeOfDay  = regexp.MustCompile(`\d\d:\d\d:\d\d`)
	traceLine  = regexp.MustCompile(`^(goroutine \d+ .*:|created by .*|\[signal .*|panic\(.*\)|[\w./%~-]+\.[\w.()*\[\]-]+(\(.*\))?)$`)
)

// inTrace reports whether a line looks like part of a Go stack trace.
func inTrace(line string) bool {
	return line == "" || line[0] == '\t' || len(line) < 500 && traceLine.MatchString(line)
}

// parseLine reads zap's console format, klog's, JSON, and the key=value pairs of logr and slog.
// Anything else stays as it is.
func parseLine(at time.Time, text string) *entry {
	text = clip(text, maxLineBytes)
	e := &entry{time: at, level: levelInfo, raw: text}
	fields, ok := jsonFields(text)
	if !ok {
		fields, ok = zapFields(text)
	}
	if !ok {
		fields, ok = klogFields(text)
	}
	if !ok {
		fields, ok = pairs(text)
		ok = ok && slices.ContainsFunc(fields, func(f field) bool { return f.key == "msg" })
	}
	if e.structured = ok; ok {
		e.take(fields)
	} else if e.message = clean(text); golog.StartsCrash(text) {
		e.level = levelError
	}
	e.index()
	return e
}

func (e *entry) index() {
	e.searched = strings.ToLower(strings.Join(append([]string{e.logger, e.controller, e.object(), e.message, e.fields}, e.trace...), " "))
}

func (e *entry) object() string {
	return e.namespace + pick(e.namespace != "" && e.name != "", "/", "") + e.name
}

// take sorts the fields. What controller-runtime repeats on every line is left to the raw text.
func (e *entry) take(fields []field) {
	value := func(key string) string {
		if i := slices.IndexFunc(fields, func(f field) bool { return f.key == key }); i >= 0 {
			return fields[i].value
		}
		return ""
	}
	kind, leveled := value("controllerKind"), false
	var rest []string
	for _, f := range fields {
		switch f.key {
		case "level", "severity", "v":
			if n, err := strconv.Atoi(f.value); err == nil {
				e.level, leveled = pick(n > 0, levelDebug, e.level), true
			} else {
				e.level, leveled = parseLevel(f.value)
			}
		case "msg", "message":
			// Beside "msg", "message" is a field like any other.
			if f.key == "message" && value("msg") != "" {
				rest = append(rest, f.key+"="+quoted(f.value))
			} else {
				e.message = clean(f.value)
			}
		case "logger":
			e.logger = clean(f.value)
		case "controller":
			e.controller = clean(f.value)
		case "namespace":
			e.namespace = clean(f.value)
		case "name":
			e.name = clean(f.value)
		case "stacktrace":
			for line := range strings.SplitSeq(f.value, "\n") {
				e.trace = append(e.trace, clean(line))
			}
		case "ts", "time", "timestamp", "caller", "controllerGroup", "controllerKind", "reconcileID", "requestID", kind:
		case "error", "err":
			// logr has no level for an error but this field.
			e.level = pick(leveled, e.level, levelError)
			rest = slices.Insert(rest, 0, f.key+"="+quoted(f.value))
		default:
			rest = append(rest, f.key+"="+quoted(f.value))
		}
	}
	e.fields = clean(strings.Join(rest, " "))
}

func quoted(value string) string {
	if value == "" || strings.Contains(value, " ") && value[0] != '{' && value[0] != '[' {
		return `"` + value + `"`
	}
	return value
}

// jsonFields keeps the order of an object's fields, which a map would lose.
func jsonFields(text string) (fields []field, ok bool) {
	if !strings.HasPrefix(text, "{") || !strings.HasSuffix(text, "}") {
		return nil, false
	}
	in := json.NewDecoder(strings.NewReader(text))
	_, _ = in.Token()
	for in.More() {
		token, err := in.Token()
		key, isKey := token.(string)
		var raw json.RawMessage
		if err != nil || !isKey || in.Decode(&raw) != nil {
			return nil, false
		}
		value := string(raw)
		if raw[0] == '"' && !strings.Contains(value, `\`) {
			value = value[1 : len(value)-1]
		} else if raw[0] == '"' {
			_ = json.Unmarshal(raw, &value)
		}
		fields = append(fields, field{key, value})
	}
	return fields, len(fields) > 0 && in.InputOffset() >= int64(len(text)-2)
}

// zapFields reads a time, a level, maybe a logger and a caller, a message and maybe an object, with tabs between.
func zapFields(text string) ([]field, bool) {
	parts := strings.Split(text, "\t")
	if len(parts) < 3 {
		return nil, false
	} else if _, ok := parseLevel(parts[1]); !ok {
		return nil, false
	}
	fields, words := []field{{"level", parts[1]}}, parts[2:]
	more, ok := jsonFields(words[len(words)-1])
	if ok && len(words) > 1 {
		words = words[:len(words)-1]
	} else {
		more = nil
	}
	for ; len(words) > 1 && !strings.Contains(words[0], " "); words = words[1:] {
		fields = append(fields, field{pick(strings.Contains(words[0], ".go:"), "caller", "logger"), words[0]})
	}
	return append(append(fields, field{"msg", strings.Join(words, " ")}), more...), true
}

func klogFields(text string) ([]field, bool) {
	header := klogHeader.FindStringSubmatch(prefix(text, 200))
	if header == nil {
		return nil, false
	}
	fields, rest := []field{{"level", header[1]}}, text[len(header[0]):]
	if message, after, ok := word(rest, " "); ok && strings.HasPrefix(rest, `"`) {
		if more, ok := pairs(after); ok {
			return append(append(fields, field{"msg", message}), more...), true
		}
	}
	return append(fields, field{"msg", rest}), true
}

// pairs reads key=value pairs, where either may be quoted.
func pairs(text string) (fields []field, ok bool) {
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimLeft(text, " ") {
		var f field
		if f.key, text, ok = word(text, "= "); !ok || !strings.HasPrefix(text, "=") {
			return nil, false
		}
		if f.value, text, ok = word(text[1:], " "); !ok {
			return nil, false
		}
		fields = append(fields, f)
	}
	return fields, true
}

// word takes a quoted string, a JSON value, or all up to one of the bytes in ends.
func word(text, ends string) (value, rest string, ok bool) {
	if strings.HasPrefix(text, `"`) {
		literal, err := strconv.QuotedPrefix(text)
		value, _ = strconv.Unquote(literal)
		return value, text[len(literal):], err == nil
	}
	if strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		var raw json.RawMessage
		if json.NewDecoder(strings.NewReader(text)).Decode(&raw) == nil {
			return string(raw), text[len(raw):], true
		}
	}
	end := strings.IndexAny(text, ends)
	if end < 0 {
		end = len(text)
	}
	return text[:end], text[end:], true
}

// readable rewrites the lines of a log that are in a known format.
func readable(log string) string {
	var text strings.Builder
	for line := range strings.Lines(log) {
		if e := parseLine(time.Time{}, strings.TrimRight(line, "\n")); e.structured {
			parts := []string{timeOfDay.FindString(prefix(line, 80)), levelNames[e.level], e.source(), e.object(), e.message, e.fields}
			head := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
			line = strings.Join(append([]string{head}, e.trace...), "\n") + "\n"
		}
		text.WriteString(line)
	}
	return text.String()
}

// source is who wrote the entry, in a word.
func (e *entry) source() string {
	return cmp.Or(e.controller, strings.TrimPrefix(e.logger, "controller-runtime."))
}
