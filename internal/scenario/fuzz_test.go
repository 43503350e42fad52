package scenario

import (
	"strings"
	"testing"
)

func FuzzTranscript(f *testing.F) {
	f.Add("\x16=== RUN   TestA\n\x16=== PAUSE TestA/b\nsaid\x16    --- FAIL: TestA/b (0.10s)\npanic: x\n\x16=== NAME\n\x16FAIL")
	f.Add("\x16=== RUN   TestOther\n\x16--- PASS: TestA (1..s)\n\x16PASS")
	f.Fuzz(func(t *testing.T, output string) {
		heard := newTranscript([]Scenario{{Kind: Library, Test: "TestA"}}, true, ignoreOutput)
		say(t, heard, output)
		for name, test := range heard.tests {
			if topOf(name) != "TestA" || test.status == Passed && !strings.Contains(output, "--- PASS: "+name+" ") {
				t.Errorf("made up %+v", test)
			}
		}
	})
}

func FuzzParseShard(f *testing.F) {
	f.Add("2/3")
	f.Add("1/-1")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := ParseShard(text); err == nil && (s.Index < 1 || s.Index > s.Count) {
			t.Errorf("accepted %+v", s)
		}
	})
}
