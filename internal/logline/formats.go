package logline

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/colour"
)

type field struct{ key, value string }

func (f field) String() string {
	if f.value == "" || strings.Contains(f.value, " ") && f.value[0] != '{' && f.value[0] != '[' {
		return f.key + `="` + f.value + `"`
	}
	return f.key + "=" + f.value
}

// quoted is like String, but escapes a value's quotes and line breaks.
func (f field) quoted() string {
	if f.value == "" || strings.ContainsAny(f.value, " \"\t\n") && !json.Valid([]byte(f.value)) {
		return f.key + "=" + strconv.Quote(colour.Drop(f.value))
	}
	return f.key + "=" + f.value
}

func join(fields []field, format func(field) string) string {
	var words []string
	for _, f := range fields {
		words = append(words, format(f))
	}
	return strings.Join(words, " ")
}

func valueOf(fields []field, key string) string {
	if i := slices.IndexFunc(fields, func(f field) bool { return f.key == key }); i >= 0 {
		return fields[i].value
	}
	return ""
}

// jsonFields reads a JSON object. It keeps the order of the fields, which a map would lose.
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

// zapFields reads zap's console format, whose parts are separated by tabs:
// time, level, [logger], [caller], message, [JSON object].
func zapFields(text string) ([]field, bool) {
	parts := strings.Split(text, "\t")
	if len(parts) < 3 {
		return nil, false
	}
	if _, ok := parseLevel(parts[1]); !ok {
		return nil, false
	}
	fields, words := []field{{"time", parts[0]}, {"level", parts[1]}}, parts[2:]
	more, ok := jsonFields(words[len(words)-1])
	if ok && len(words) > 1 {
		words = words[:len(words)-1]
	} else {
		more = nil
	}
	for ; len(words) > 1 && !strings.Contains(words[0], " "); words = words[1:] {
		if strings.Contains(words[0], ".go:") {
			fields = append(fields, field{"caller", words[0]})
		} else {
			fields = append(fields, field{"logger", words[0]})
		}
	}
	return append(append(fields, field{"msg", strings.Join(words, " ")}), more...), true
}

var klogHeader = regexp.MustCompile(`^([IWEF])(\d{4} [\d:.]+) +(\d+) (\S+)\] `)

// klogFields reads klog's header, followed by plain text or by a quoted message and key=value pairs.
func klogFields(text string) ([]field, bool) {
	header := klogHeader.FindStringSubmatch(text[:min(len(text), 200)])
	if header == nil {
		return nil, false
	}
	fields, rest := []field{{"level", header[1]}, {"time", header[2]}, {"pid", header[3]}, {"caller", header[4]}}, text[len(header[0]):]
	if message, after, ok := cutValue(rest, " "); ok && strings.HasPrefix(rest, `"`) {
		if more, ok := pairs(after); ok {
			return append(append(fields, field{"msg", message}), more...), true
		}
	}
	return append(fields, field{"msg", rest}), true
}

var (
	slogHeader = regexp.MustCompile(`^(\d{4}/\d\d/\d\d [\d:.]+) ((?:DEBUG|INFO|WARN|ERROR)(?:[+-]\d+)?) `)
	firstPair  = regexp.MustCompile(` [\w.]+=`)
)

// slogFields reads what slog writes if it is given no handler: time, level, an unquoted message, and key=value pairs.
func slogFields(text string) ([]field, bool) {
	header := slogHeader.FindStringSubmatch(text[:min(len(text), 200)])
	if header == nil {
		return nil, false
	}
	fields, rest := []field{{"time", header[1]}, {"level", header[2]}}, text[len(header[0]):]
	if at := firstPair.FindStringIndex(rest); at != nil {
		if more, ok := pairs(rest[at[0]:]); ok {
			return append(append(fields, field{"msg", rest[:at[0]]}), more...), true
		}
	}
	return append(fields, field{"msg", rest}), true
}

// logfmtFields reads a line of key=value pairs, one of which must be "msg".
func logfmtFields(text string) ([]field, bool) {
	fields, ok := pairs(text)
	return fields, ok && slices.ContainsFunc(fields, func(f field) bool { return f.key == "msg" })
}

// pairs reads key=value pairs. Both keys and values may be quoted.
func pairs(text string) (fields []field, ok bool) {
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimLeft(text, " ") {
		var f field
		f.key, text, ok = cutValue(text, "= ")
		if !ok || !strings.HasPrefix(text, "=") {
			return nil, false
		}
		f.value, text, ok = cutValue(text[1:], " ")
		if !ok {
			return nil, false
		}
		fields = append(fields, f)
	}
	return fields, true
}

// cutValue cuts from the start of text a quoted string, a JSON value, or everything before one of the bytes in ends.
func cutValue(text, ends string) (value, rest string, ok bool) {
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

// keyValue matches a key with its value in the formats of zap, slog and klog. A quoted value is
// matched whole, so text inside it is never read as another field.
var keyValue = regexp.MustCompile(`"?([\w.]+)"?\s*[:=]\s*("(?:[^"\\]|\\.)*"|[^\s",{}]+)`)

// Fields returns every key and value that it finds in a line, nested ones included. If a key
// repeats, the first value wins. Unlike Parse, it also reads lines that are in no known format.
func Fields(line string) map[string]string {
	fields := map[string]string{}
	for _, match := range keyValue.FindAllStringSubmatch(line, -1) {
		key, value := match[1], match[2]
		if unquoted, err := strconv.Unquote(value); err == nil {
			value = unquoted
		}
		if _, repeated := fields[key]; !repeated {
			fields[key] = value
		}
	}
	return fields
}
