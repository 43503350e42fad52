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

// Terms say what a failpoint does each time that it is reached, in gofail's language. They count
// down as they are used, so they are not safe for concurrent use.
type Terms struct{ terms []term }

type term struct {
	// left is how many more times it acts; negative is without end. chance is from 0 to 1.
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
		case err != nil:
		case after == "":
			terms.terms = append(terms.terms, t)
			return terms, nil
		case rest == after:
			err = fmt.Errorf("expected -> or the end at %#q", after)
		case endless:
			err = fmt.Errorf("%s has no count, so what follows it would never be used", t.action.Kind)
		}
		if err != nil {
			return nil, fmt.Errorf("bad terms %#q: %w; terms look like `2*off->1*return(\"full\")` or `10%%sleep(\"1s\")`", text, err)
		}
		terms.terms = append(terms.terms, t)
	}
}

func parseTerm(text string) (t term, rest string, err error) {
	t = term{left: -1, chance: 1}
	for counted, chanced := false, false; ; {
		if m := chancePrefix.FindStringSubmatch(text); m != nil && !chanced {
			percent, err := strconv.ParseFloat(m[1], 64)
			if err != nil || percent <= 0 || percent > 100 {
				return t, "", fmt.Errorf("%s is not above 0%% and at most 100%%", m[0])
			}
			t.chance, text, chanced = percent/100, text[len(m[0]):], true
		} else if m := countPrefix.FindStringSubmatch(text); m != nil && !counted {
			if t.left, err = strconv.Atoi(m[1]); err != nil || t.left == 0 {
				return t, "", fmt.Errorf("%s is no count of 1 or more", m[1])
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
	if rest, err = parseValue(text[len(a.Kind):], a); err != nil || a.Kind != "sleep" {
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
	number, notNumber := strconv.Atoi(word)
	switch {
	case !closed || a.String != nil && word != "":
		return "", fmt.Errorf("expected one value and then ) at %#q", text)
	case word == "true" || word == "false":
		a.Bool = new(word == "true")
	case notNumber == nil:
		a.Int = &number
	case word != "":
		return "", fmt.Errorf("%#q is not an int, a bool or a string in double quotes", word)
	}
	return rest, nil
}

// Fit reports a return whose value a marker of the given type could not take.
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

// Next returns what to do this time; nil is nothing.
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

// Random reports whether chance has a part in what they do.
func (t *Terms) Random() bool {
	return slices.ContainsFunc(t.terms, func(t term) bool { return t.chance < 1 })
}
