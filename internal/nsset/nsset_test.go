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
