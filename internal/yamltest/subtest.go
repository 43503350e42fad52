package yamltest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Both tools run their tests as subtests of Go's testing package, and pass their filters to its -run and -skip flags.
// That package does not export how it names and matches subtests, so this file follows its documentation.

var space = regexp.MustCompile(`[\s\pZ]`)

// subtests counts how often each name has been used under one parent.
type subtests map[string]int

// add returns the name that the next subtest gets.
func (s subtests) add(name string) string {
	name = space.ReplaceAllString(name, "_")
	s[name]++
	if s[name] > 1 {
		return fmt.Sprintf("%s#%02d", name, s[name]-1)
	}
	return name
}

func exactly(subtest string) string { return "^" + regexp.QuoteMeta(subtest) + "$" }

// filter is a list of alternatives, each with an expression for each level of a subtest's name.
type filter [][]*regexp.Regexp

func parseFilter(pattern string) (filter, error) {
	if pattern == "" {
		return nil, nil
	}
	f, start := filter{nil}, 0
	for i, char := range pattern + "/" {
		if char != '/' && char != '|' {
			continue
		}
		// In brackets or after a backslash, the character separates nothing, and the text before it does not compile.
		level, err := regexp.Compile(space.ReplaceAllString(pattern[start:i], "_"))
		if err == nil {
			f[len(f)-1], start = append(f[len(f)-1], level), i+1
			if char == '|' {
				f = append(f, nil)
			}
		} else if i == len(pattern) {
			return nil, fmt.Errorf("the filter %q is invalid: %w; correct it in the args or the tool's configuration", pattern, err)
		}
	}
	return f, nil
}

// selects reports whether a subtest runs with these values of -run and -skip.
func selects(run, skip filter, name string) bool {
	levels := strings.Split(name, "/")
	matches := func(expressions []*regexp.Regexp) bool {
		common := min(len(expressions), len(levels))
		return slices.EqualFunc(expressions[:common], levels[:common], (*regexp.Regexp).MatchString)
	}
	skips := func(expressions []*regexp.Regexp) bool {
		return len(expressions) <= len(levels) && matches(expressions)
	}
	return (run == nil || slices.ContainsFunc(run, matches)) && !slices.ContainsFunc(skip, skips)
}
