package phrase

import (
	"strings"
	"testing"
)

func TestFew(t *testing.T) {
	items := []string{"a", "b", "c"}
	for most, want := range []string{"and 3 more", "a, and 2 more", "a, b, and 1 more", "a, b, c", "a, b, c"} {
		if got := strings.Join(Few(items, most), ", "); got != want {
			t.Errorf("Few(%q, %d) = %s, want %s", items, most, got, want)
		}
	}
}
