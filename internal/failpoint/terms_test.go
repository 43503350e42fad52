package failpoint

import (
	"fmt"
	"strings"
	"testing"
)

// passes returns what terms do the first four times that a failpoint is reached.
func passes(terms *Terms) string {
	var shown []string
	for range 4 {
		switch a := terms.Next(); {
		case a == nil:
			shown = append(shown, "-")
		case a.Int != nil:
			shown = append(shown, fmt.Sprintf("%s(%d)", a.Kind, *a.Int))
		case a.String != nil:
			shown = append(shown, fmt.Sprintf("%s(%q)", a.Kind, *a.String))
		case a.Bool != nil:
			shown = append(shown, fmt.Sprintf("%s(%t)", a.Kind, *a.Bool))
		default:
			shown = append(shown, a.Kind)
		}
	}
	return strings.Join(shown, " ")
}

var goodTerms = map[string]string{
	`off`:                             `- - - -`,
	`return()`:                        `return return return return`,
	`1*return("a)->b=\"")`:            `return("a)->b=\"") - - -`,
	`2*off -> 1*return(-3)->panic`:    `- - return(-3) panic`,
	`100%1*print->100.0%return(true)`: `print return(true) return(true) return(true)`,
	`1*sleep(5)->1*sleep("1s")`:       `sleep(5) sleep("1s") - -`,
}

var badTerms = map[string]string{
	``:                             "expected off, return",
	`1*`:                           "expected off, return",
	`1*off->`:                      "expected off, return",
	`break`:                        "at `break`",
	`1*2*return`:                   "at `2*return`",
	`0*return`:                     "1 or more",
	`99999999999999999999999*off`:  "1 or more",
	`101%return`:                   "at most 100%",
	`return(x)`:                    "double quotes",
	`return("x"`:                   "one value",
	`return("x"1)`:                 "one value",
	`return panic`:                 "expected -> or the end",
	`return->panic`:                "never be used",
	`sleep`:                        "milliseconds or a duration",
	`sleep("soon")`:                "milliseconds or a duration",
	`1*sleep(1)->sleep(-1)->print`: "milliseconds or a duration",
}

func TestTerms(t *testing.T) {
	for text, want := range goodTerms {
		if terms, err := ParseTerms(text); err != nil {
			t.Error(err)
		} else if got := passes(terms); got != want {
			t.Errorf("%s does %s; want %s", text, got, want)
		}
	}
	for text, want := range badTerms {
		if _, err := ParseTerms(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestATermWithAProbabilityCountsDownOnlyWhenItFires(t *testing.T) {
	terms, err := ParseTerms("50%3*return")
	if err != nil {
		t.Fatal(err)
	}
	acted := 0
	for range 1000 {
		if terms.Next() != nil {
			acted++
		}
	}
	if acted != 3 || !terms.Random() || terms.Idle() {
		t.Errorf("acted %d times; random: %t, idle: %t", acted, terms.Random(), terms.Idle())
	}
}

func TestFit(t *testing.T) {
	for _, test := range []struct{ terms, markerType, want string }{
		{`return`, "struct{}", ""},
		{`1*sleep(1)->return("x")`, "string", ""},
		{`return(1)`, "any", ""},
		{`panic`, "error", ""},
		{`1*return(1)->return`, "int", "write return(1)"},
		{`return(true)`, "string", "the terms return bool"},
		{`return("x")`, "error", "only int, bool"},
	} {
		terms, err := ParseTerms(test.terms)
		if err != nil {
			t.Fatal(err)
		}
		if err := terms.Fit(test.markerType); (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s for %s: got %v, want %q", test.terms, test.markerType, err, test.want)
		}
	}
}

func FuzzParseTerms(f *testing.F) {
	for _, seeds := range []map[string]string{goodTerms, badTerms} {
		for text := range seeds {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		terms, err := ParseTerms(text)
		if err != nil {
			return
		}
		if a := terms.Next(); a != nil && (a.Kind == kindOff || !strings.Contains(text, a.Kind) || terms.Idle()) {
			t.Errorf("%q does %+v", text, a)
		}
	})
}
