// Package yamlfile reads YAML and JSON files in the encodings that editors save them in, limits their size, and
// reports errors with a line number.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Error is a mistake in a file's content.
type Error struct {
	// Line counts from 1. It is 0 if the mistake concerns the whole file.
	Line int
	// Reason holds the cause and the next step.
	Reason string
	// OverLimit says that the content is too large or too deeply nested to be passed to any other parser.
	OverLimit bool
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Reason
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Reason)
}

// Locate splits an error of this package into its line, 0 where it has none, and its reason.
func Locate(err error) (line int, reason string) {
	if cause, ok := errors.AsType[*Error](err); ok {
		return cause.Line, cause.Reason
	}
	if cause, ok := errors.AsType[*os.PathError](err); ok {
		return 0, fmt.Sprintf("cannot be read: %v; check the path and its permissions", cause.Err)
	}
	return 0, err.Error()
}

// Read returns the bytes of a regular file of at most maxMiB mebibytes.
func Read(path string, maxMiB int64) ([]byte, error) {
	// Opening a named pipe would block, so the kind of file is checked first.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &Error{Reason: "is not a regular file; put a YAML file in its place"}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxMiB<<20+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > maxMiB<<20 {
		return nil, &Error{Reason: fmt.Sprintf("is larger than the limit of %d MiB; shorten or split it", maxMiB), OverLimit: true}
	}
	return data, nil
}

// Normalize returns the text as UTF-8 with LF line ends and no byte order mark. Every line keeps
// its number.
func Normalize(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Error{Reason: fmt.Sprintf("cannot be decoded: %v; save the file as UTF-8", err)}
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// A file that was concatenated from several has a byte order mark at the start of each part.
	data = bytes.ReplaceAll(bytes.TrimLeft(data, "\ufeff"), []byte("\n\ufeff"), []byte("\n"))
	if err := checkText(data); err != nil {
		return nil, err
	}
	if json.Valid(data) {
		data = jsonAsYAML(data)
	}
	return data, nil
}

func checkText(data []byte) error {
	line := 1
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		switch {
		case r == '\n':
			line++
		case r == utf8.RuneError && size == 1, r == 0:
			return &Error{Line: line, Reason: fmt.Sprintf("the byte 0x%02x is not UTF-8 text; save the file as UTF-8", data[0])}
		case r < ' ' && r != '\t':
			return &Error{Line: line, Reason: fmt.Sprintf("YAML does not allow the control character %U; remove it", r)}
		}
		data = data[size:]
	}
	return nil
}

// jsonEscape matches the escapes that jsonAsYAML rewrites. It also matches an escaped backslash, so that the
// character after one is not mistaken for an escape.
var jsonEscape = regexp.MustCompile(`(?i)\\\\|\\/|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

// jsonAsYAML rewrites what is valid JSON but is refused by the YAML parser: tabs between values,
// escaped slashes and surrogate pairs.
func jsonAsYAML(data []byte) []byte {
	data = bytes.ReplaceAll(data, []byte("\t"), []byte(" "))
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		var text string
		if escape[1] == '\\' || json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) != nil {
			return escape
		}
		return []byte(text)
	})
}
