package scenario

import "testing"

func TestAReplayTakesTheNameAsText(t *testing.T) {
	for name, want := range map[string]string{
		"scale-up/size=1": "scale-up/size=1", "it's $(id)": `'it'\''s $(id)'`, "--down": "-- --down", "a\nb": `$'a\012b'`,
	} {
		if got := (Stress{Name: name}).replay(7); got != "devloop test --stress --seed 7 "+want {
			t.Errorf("%q is replayed with %s", name, got)
		}
	}
}
