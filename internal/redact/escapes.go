package redact

import (
	"html"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/devloop-k8s/devloop/internal/colour"
)

// unescape undoes one level of the escapes of URLs, Go, JSON, YAML, XML and HTML.
func unescape(text string) (plain decoded, changed bool) {
	if !hasEscape(text) {
		return decoded{text: text}, false
	}
	d := newDecoder(len(text))
	for i := 0; i < len(text); {
		meaning, width := escapeAt(text[i:])
		if width == 0 {
			meaning, width = text[i:i+1], 1
		}
		for j := range len(meaning) {
			d.add(meaning[j], i, i+width)
		}
		i += width
	}
	return d.result(), true
}

func hasEscape(text string) bool {
	for i := range len(text) {
		if _, width := escapeAt(text[i:]); width > 0 {
			return true
		}
	}
	return false
}

// escapeAt reads the escape at the start of text. The width is zero if there is none.
func escapeAt(text string) (meaning string, width int) {
	const longestEntity = len("&#x10FFFF;")
	switch {
	case len(text) < 2:
	case text[0] == '\\':
		return backslashAt(text)
	case text[0] == '%' && len(text) >= 3:
		if b, err := strconv.ParseUint(text[1:3], 16, 8); err == nil {
			return string([]byte{byte(b)}), 3
		}
	case text[0] == '&':
		end := 1
		for end < longestEntity && (inWord(text, end) || end == 1 && text[end] == '#') {
			end++
		}
		if end < len(text) && text[end] == ';' {
			if meaning := html.UnescapeString(text[:end+1]); meaning != text[:end+1] {
				return meaning, end + 1
			}
		}
	}
	return "", 0
}

// yamlEscapes are those that YAML has and Go lacks.
var yamlEscapes = map[byte]string{'0': "\x00", 'e': "\x1b", 'N': "\u0085", 'L': "\u2028", 'P': "\u2029"}

func backslashAt(text string) (meaning string, width int) {
	const pair = len(`\ud83d\ude00`)
	if len(text) >= pair && text[1] == 'u' && text[6:8] == `\u` {
		high, _ := strconv.ParseUint(text[2:6], 16, 16)
		low, _ := strconv.ParseUint(text[8:pair], 16, 16)
		if c := utf16.DecodeRune(rune(high), rune(low)); c != unicode.ReplacementChar {
			return string(c), pair
		}
	}
	c, multibyte, rest, err := strconv.UnquoteChar(text, '"')
	next := text[1]
	switch {
	case err == nil && multibyte:
		return string(c), len(text) - len(rest)
	case err == nil:
		return string([]byte{byte(c)}), len(text) - len(rest)
	case next == '\n':
		// YAML continues a quoted string on the next line.
		return "", len(text) - len(strings.TrimLeft(text[2:], " "))
	case yamlEscapes[next] != "":
		return yamlEscapes[next], 2
	case next < utf8.RuneSelf && !inWord(text, 1) && next != '%' && next != '&':
		// JSON, shells and regular expressions escape punctuation. % and & may start another escape.
		return text[1:2], 2
	}
	return "", 0
}

// withoutColours removes the colour codes, which may split a value and which the views drop or do not show.
func withoutColours(text string) (plain decoded, changed bool) {
	if _, code, _ := colour.Cut(text); code == "" {
		return decoded{text: text}, false
	}
	d := newDecoder(len(text))
	for from := 0; from < len(text); {
		before, _, after := colour.Cut(text[from:])
		for i := from; i < from+len(before); i++ {
			d.add(text[i], i, i+1)
		}
		from = len(text) - len(after)
	}
	return d.result(), true
}

// spacing is what encoders change without an escape. YAML folds and indents lines and doubles
// quotes, and a URL's query has a plus for a space.
const spacing = " \t\r\n+'\""

func withoutSpacing(text string) decoded {
	if !strings.ContainsAny(text, spacing) {
		return decoded{text: text}
	}
	d := newDecoder(len(text))
	for i := range len(text) {
		if strings.IndexByte(spacing, text[i]) < 0 {
			d.add(text[i], i, i+1)
		}
	}
	return d.result()
}
