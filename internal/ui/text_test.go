package ui

import "testing"

func TestInert(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext é\nnext":      "plain\ttext é\nnext",
		"\x1b[2J\a":                `\x1b[2J\a`,
		"over\rwrite\r\n":          `over\rwrite` + "\n",
		"\u009b31m\u202e":          `\u009b31m\u202e`,
		"\x1b[1;32mok\x1b(B\x1b[m": "ok",
		"\x9b31m":                  `\ufffd31m`,
	} {
		if got := Inert(text); got != want {
			t.Errorf("Inert(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestInColour(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[31mred\r\nplain":        "\x1b[31mred\x1b[m\nplain",
		"\x1b[01m\x1b[Kgrep":          "\x1b[01mgrep\x1b[m",
		"\x1b[2J\x1b[>4;2m\x1b]0;a\a": `\x1b[2J\x1b[>4;2m\x1b]0;a\a`,
		"\x1b[\x1b[0m2J":              `\x1b[` + "\x1b[0m2J\x1b[m",
	} {
		if got := InColour(text); got != want {
			t.Errorf("InColour(%q) = %q, want %q", text, got, want)
		}
	}
}
