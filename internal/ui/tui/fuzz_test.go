package tui

import (
	"strings"
	"testing"
	"time"
	"unicode"
)

// No log line may reach the terminal as a control sequence.
func FuzzParseLine(f *testing.F) {
	f.Add("2026-01-02T03:04:05Z\tERROR\tctl\tfailed\t{\"name\": \"a\\u001b[2J\", \"stacktrace\": \"a\\nb\"}")
	f.Add(`E0102 03:04:05.000000       1 a.go:1] "failed" err="a b" n={"a":1}`)
	f.Add(`{"level":"info","msg":"a","v":2,"a":[1,{}]}`)
	f.Add("time=1 level=WARN msg=\"a\\\"b\" c=\x1b[0m")
	f.Fuzz(func(t *testing.T, text string) {
		e := parseLine(time.Time{}, text)
		for _, shown := range append([]string{e.Logger, e.Controller, e.Object(), e.Message, e.Details}, e.Trace...) {
			if strings.ContainsFunc(shown, unicode.IsControl) {
				t.Errorf("%q holds a control character", shown)
			}
		}
	})
}
