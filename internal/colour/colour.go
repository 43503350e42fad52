// Package colour finds the escape sequences with which programs colour their output (SGR). The redactor and the
// views share it, so that a view never removes from a text what the redactor did not look through.
package colour

import (
	"regexp"
	"strings"
)

// Reset ends every colour and style.
const Reset = "\x1b[m"

// sequence captures an SGR sequence. It also matches what `tput sgr0` writes before one, and grep and gcc after one.
var sequence = regexp.MustCompile(`(?:\x1b\(B)?(\x1b\[\d*(?:[;:]\d*){0,15}m)(?:\x1b\[K)?`)

// Cut slices text around its first colour. code is the SGR sequence alone, or empty if there is none.
func Cut(text string) (before, code, after string) {
	if start := strings.IndexByte(text, '\x1b'); start >= 0 {
		if at := sequence.FindStringSubmatchIndex(text[start:]); at != nil {
			return text[:start+at[0]], text[start+at[2] : start+at[3]], text[start+at[1]:]
		}
	}
	return text, "", ""
}

// Drop returns text without its colours.
func Drop(text string) string {
	if !strings.Contains(text, "\x1b") {
		return text
	}
	return sequence.ReplaceAllString(text, "")
}
