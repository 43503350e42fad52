package failpoint

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Terms say, in gofail's syntax, what a failpoint does each time that the code reaches it. Next counts them down,
// so they are not safe for concurrent use.
type Terms struct{ terms []term }

type term struct {
	// left is how many more times the term can fire, or negative for no limit. chance is from 0 to 1.
	left   int
	chance float64
	action wire.Action
}

const kindOff = "off"

var (
	chancePrefix = regexp.MustCompile(`^(\d+(?:\.\d*)?)%`)
	countPrefix  = regexp.MustCompile(`^(\d+)\*`)
	wordPrefix   = regexp.MustCompile(`^\w*`)
)

// ParseTerms reads terms such as `2*off->1*return("full")`.
func ParseTerms(text string) (*Terms, error) {
	terms := &Terms{}
	for rest := text; ; {
		t, after, err := parseTerm(strings.TrimSpace(rest))
		after = strings.TrimSpace(after)
		rest = strings.TrimPrefix(after, "->")
		switch endless := t.left < 0 && t.chance == 1; {
		case err != nil || after == "":
		case rest == after:
			err = fmt.Errorf("expected -> or the end at %#q", after)
		case endless:
			err = fmt.Errorf("%s has no count, so what follows it would never be used", t.action.Kind)
		}
		if err != nil {
			return nil, fmt.Errorf("bad terms %#q: %w; terms look like `2*off->1*return(\"full\")` or `10%%sleep(\"1s\")`", text, err)
		}
		terms.terms = append(terms.terms, t)
		if after == "" {
			return terms, nil
		}
	}
}

func parseTerm(text string) (t term, rest string, err error) {
	t = term{left: -1, chance: 1}
	for counted, chanced := false, false; ; {
		if m := chancePrefix.FindStringSubmatch(text); m != nil && !chanced {
			percent, err := strconv.ParseFloat(m[1], 64)
			if err != nil || percent <= 0 || percent > 100 {
				return t, "", fmt.Errorf("the probability %s must be above 0%% and at most 100%%", m[0])
			}
			t.chance, text, chanced = percent/100, text[len(m[0]):], true
		} else if m := countPrefix.FindStringSubmatch(text); m != nil && !counted {
			t.left, err = strconv.Atoi(m[1])
			if err != nil || t.left == 0 {
				return t, "", fmt.Errorf("the count %s must be a whole number of 1 or more", m[1])
			}
			text, counted = text[len(m[0]):], true
		} else {
			break
		}
	}
	a := &t.action
	a.Kind = wordPrefix.FindString(text)
	if !slices.Contains([]string{kindOff, "return", "sleep", "panic", "print"}, a.Kind) {
		return t, "", fmt.Errorf("expected off, return, sleep, panic or print at %#q", text)
	}
	rest, err = parseValue(text[len(a.Kind):], a)
	if err != nil || a.Kind != "sleep" {
		return t, rest, err
	}
	if a.String != nil {
		if d, err := time.ParseDuration(*a.String); err == nil && d >= 0 {
			return t, rest, nil
		}
	} else if a.Int != nil && *a.Int >= 0 {
		return t, rest, nil
	}
	return t, "", errors.New(`sleep needs milliseconds or a duration, as in sleep(500) or sleep("2s")`)
}

// parseValue reads the value in parentheses at the start of text, if there is one, into a.
func parseValue(text string, a *wire.Action) (rest string, err error) {
	inner, ok := strings.CutPrefix(text, "(")
	if !ok {
		return text, nil
	}
	if quoted, err := strconv.QuotedPrefix(inner); err == nil && quoted[0] != '\'' {
		value, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it.
		a.String, inner = &value, inner[len(quoted):]
	}
	word, rest, closed := strings.Cut(inner, ")")
	number, numberErr := strconv.Atoi(word)
	switch {
	case !closed || a.String != nil && word != "":
		return "", fmt.Errorf("expected one value and then ) at %#q", text)
	case word == "true" || word == "false":
		a.Bool = new(word == "true")
	case numberErr == nil:
		a.Int = &number
	case word != "":
		return "", fmt.Errorf("%#q is not an int, a bool or a string in double quotes", word)
	}
	return rest, nil
}

// Fit returns an error if a return term has a value that does not match the marker's type.
func (t *Terms) Fit(markerType string) error {
	forms := map[string]string{"struct{}": "return", "int": "return(1)", "bool": "return(true)", "string": `return("text")`}
	for _, term := range t.terms {
		given := "struct{}"
		switch a := term.action; {
		case a.Kind != "return" || markerType == "any" || markerType == "interface{}":
			continue
		case a.Int != nil:
			given = "int"
		case a.Bool != nil:
			given = "bool"
		case a.String != nil:
			given = "string"
		}
		if form, ok := forms[markerType]; !ok {
			return fmt.Errorf("its marker has the type %s, and terms can return only int, bool, string or struct{}", markerType)
		} else if given != markerType {
			return fmt.Errorf("its marker has the type %s, but the terms return %s; write %s", markerType, given, form)
		}
	}
	return nil
}

// Next returns the action for this time that the failpoint is reached, or nil to do nothing.
func (t *Terms) Next() *wire.Action {
	for i := range t.terms {
		term := &t.terms[i]
		if term.left == 0 || rand.Float64() >= term.chance {
			continue
		}
		if term.left > 0 {
			term.left--
		}
		if term.action.Kind == kindOff {
			return nil
		}
		return new(term.action)
	}
	return nil
}

// Idle reports whether every term is off.
func (t *Terms) Idle() bool {
	return !slices.ContainsFunc(t.terms, func(t term) bool { return t.action.Kind != kindOff })
}

// Random reports whether any term has a probability below 100%.
func (t *Terms) Random() bool {
	return slices.ContainsFunc(t.terms, func(t term) bool { return t.chance < 1 })
}
