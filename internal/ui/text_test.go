package ui

import "testing"

func TestInert(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext é\nnext": "plain\ttext é\nnext",
		"\x1b[2J\a":           `\x1b[2J\a`,
		"over\rwrite\r\n":     `over\rwrite` + "\n",
		"\u009b31m\u202e":     `\u009b31m\u202e`,
		"\x9b31m":             `\ufffd31m`,
	} {
		if got := Inert(text); got != want {
			t.Errorf("Inert(%q) = %q, want %q", text, got, want)
		}
	}
}
