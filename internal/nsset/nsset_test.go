package nsset

import "testing"

func TestNamedBy(t *testing.T) {
	set := Set{"scale-up-x7k2", "test", "my-test"}
	for value, want := range map[string]bool{
		"scale-up-x7k2": true, "reader:scale-up-x7k2-role": true, "test": true,
		"scale-up": false, "latest": false, "my-test-role": false, "": false,
	} {
		if got := set.NamedBy(value); got != want {
			t.Errorf("NamedBy(%q) = %v, want %v", value, got, want)
		}
	}
}

func TestMentionedIn(t *testing.T) {
	for text, want := range map[string]bool{
		`{"namespace":"test"}`: true, "reconciling test/web": true, "role-of-db-x7k2z": true,
		"the latest": false, "in test-2": false, "": false,
	} {
		if got := (Set{"test", "db-x7k2"}).MentionedIn(text); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}
