// Package shell writes command lines for people to paste.
package shell

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"al.essio.dev/pkg/shellescape"
)

// Command returns one line of printable characters from which a shell gets just these words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

func quote(word string) string {
	if !strings.ContainsFunc(word, unprintable) {
		// zsh takes =name for the path of a program.
		if shellescape.Quote(word) == word && word[0] != '=' {
			return word
		}
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// Between plain quotes these would reach the terminal, or be respelt on the way to it.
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
