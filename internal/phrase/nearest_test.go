package phrase

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	among := []string{"operator", "mode", "main", "kindConfig", "env", "image", "name", "scale-up", "scale-down"}
	for word, want := range map[string]string{
		"opreator": "operator", "mian": "main", "KIND_CONFIG": "kindConfig", "environment": "env",
		"scale-dwn": "scale-down", "scale": "scale-up", "mode": "mode", "nmae": "name",
		"": "", "x": "", "zz": "", "kubernetes": "", strings.Repeat("env", 100): "",
	} {
		if got, ok := Nearest(word, among); got != want || ok != (want != "") {
			t.Errorf("Nearest(%q) = %q, %v; want %q", word, got, ok, want)
		}
	}
}
