// Package phrase helps to word messages: the name that a mistyped one was meant to be, and lists
// that would be too long.
package phrase

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// longestWord bounds the quadratic comparison. No name that a person mistypes is longer.
const longestWord = 256

// Nearest returns the name among the given ones that is closest to word, ignoring case, and the
// first of equally close ones. It reports false where none is close enough to be a likely slip.
func Nearest(word string, among []string) (string, bool) {
	if word == "" || len(word) > longestWord {
		return "", false
	}
	word = strings.ToLower(word)
	length := utf8.RuneCountInString(word)
	best, least := "", -1
	for _, name := range among {
		lower := strings.ToLower(name)
		distance := levenshtein.ComputeDistance(word, lower)
		if distance == 2 && slices.Equal(letters(word), letters(lower)) {
			distance = 1 // Two swapped letters are one slip.
		}
		slip := distance <= max(2, length/3) && distance < length
		part := min(len(word), len(lower)) >= 3 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		if (slip || part) && (least < 0 || distance < least) {
			best, least = name, distance
		}
	}
	return best, least >= 0
}

func letters(word string) []byte {
	return slices.Sorted(slices.Values([]byte(word)))
}
