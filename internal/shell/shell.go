// Package shell quotes command lines that devloop prints for users to paste into a shell.
package shell

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"al.essio.dev/pkg/shellescape"
)

// Command returns one line of printable characters that a shell splits into exactly these words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

func quote(word string) string {
	if !strings.ContainsFunc(word, unprintable) {
		// zsh expands =name to the path of a program, so that needs quotes too. The quotes are written here because
		// shellescape spells an apostrophe as '"'"', which is hard to read.
		if shellescape.Quote(word) == word && word[0] != '=' {
			return word
		}
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// Inside plain quotes, unprintable characters would be sent to the terminal, or be replaced before they are shown.
	// Inside $'...' they can be written as octal escapes.
	var text strings.Builder
	for _, b := range []byte(word) {
		if b < ' ' || b > '~' || strings.IndexByte(`'\!`, b) >= 0 {
			_, _ = fmt.Fprintf(&text, `\%03o`, b)
		} else {
			text.WriteByte(b)
		}
	}
	return "$'" + text.String() + "'"
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
