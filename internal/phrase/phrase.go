// Package phrase helps to write messages: it finds the name for a "did you mean", and shortens long lists.
package phrase

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// longestWord limits the time of a comparison, which is quadratic in the length.
const longestWord = 256

// Nearest returns the name in among that is closest to word, ignoring case. Of equally close names it returns the
// first. It reports false if no name is close enough for word to be a likely typo.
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
			distance = 1 // Two swapped letters are one typo.
		}
		typo := distance <= max(2, length/3) && distance < length
		part := min(len(word), len(lower)) >= 3 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		if (typo || part) && (least < 0 || distance < least) {
			best, least = name, distance
		}
	}
	return best, least >= 0
}

func letters(word string) []byte {
	return slices.Sorted(slices.Values([]byte(word)))
}

// Few returns the first most items, followed by "and N more" if any are left out. It does not change items.
func Few(items []string, most int) []string {
	if len(items) <= most {
		return items
	}
	return append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
}
