package scenario

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// Selection says which scenarios are wanted. The zero value is all of them.
type Selection struct {
	// Names are names, test functions or IDs, with * and ? as wildcards, each optionally followed
	// by "#variant" and by "/subtest".
	Names []string
	// Labels keeps the scenarios that have any of these labels. "!label" drops the scenarios that have that label.
	Labels []string
	Shard  Shard
}

// Shard is part Index, from 1, of Count. The zero value is the whole.
type Shard struct{ Index, Count int }

// ParseShard reads "I/N".
func ParseShard(text string) (Shard, error) {
	before, after, _ := strings.Cut(text, "/")
	index, err1 := strconv.Atoi(before)
	count, err2 := strconv.Atoi(after)
	if err1 != nil || err2 != nil || index < 1 || index > count {
		return Shard{}, fmt.Errorf("%.80q is not of the form I/N with I from 1 to N, like 2/3", text)
	}
	return Shard{index, count}, nil
}

// Select returns the wanted scenarios, each once, in the order of all. A name or a label that
// matches nothing is an error. The result is empty only if the shard is.
func Select(all []Scenario, want Selection) ([]Scenario, error) {
	if len(all) == 0 {
		return nil, fmt.Errorf("this project has no scenarios; write a test in test/e2e/scenarios that imports %s, "+
			"or name your tests under `scenarios` in %s", libraryPath, config.FileName)
	}
	chosen, err := byName(all, want.Names)
	if err != nil {
		return nil, err
	}
	chosen, err = byLabel(all, chosen, want.Labels)
	if err != nil {
		return nil, err
	} else if len(chosen) == 0 {
		return nil, errors.New("no scenario fits all of these names and labels; `devloop test --list` shows what there is")
	}
	var part []Scenario
	for i, s := range chosen {
		if want.Shard.Count == 0 || i%want.Shard.Count == want.Shard.Index-1 {
			part = append(part, s)
		}
	}
	return part, nil
}

func byName(all []Scenario, patterns []string) ([]Scenario, error) {
	if len(patterns) == 0 {
		return slices.Clone(all), nil
	}
	var chosen []Scenario
	var names []string
	used := map[string]bool{}
	for _, s := range all {
		names = append(names, s.Name)
		whole := false
		s.Only = nil
		for _, pattern := range patterns {
			if subtest, ok := s.match(pattern); ok && subtest == "" {
				used[pattern], whole = true, true
			} else if ok {
				used[pattern], s.Only = true, append(s.Only, subtest)
			}
		}
		if whole {
			s.Only = nil
		}
		if whole || s.Only != nil {
			chosen = append(chosen, s)
		}
	}
	for _, pattern := range patterns {
		if !used[pattern] {
			return nil, unknown("no scenario matches", pattern, api.ScenarioName(topOf(pattern)), names)
		}
	}
	return chosen, nil
}

// match reports whether a pattern names the scenario, and returns the rest of the pattern, which selects subtests.
func (s Scenario) match(pattern string) (subtest string, ok bool) {
	if s.Kind == Command {
		return "", globMatches(pattern, s.Name)
	}
	top, subtest, _ := strings.Cut(strings.TrimPrefix(pattern, s.Package+":"), "/")
	top, variant, numbered := strings.Cut(top, "#")
	if numbered && !globMatches(variant, strconv.Itoa(s.Variant)) {
		return "", false
	}
	ok = globMatches(top, api.ScenarioName(s.Test)) || globMatches(top, s.Test) ||
		top != "" && globMatches(top, strings.TrimPrefix(s.Test, "Test"))
	// The testing package spells a subtest's spaces as underscores.
	return strings.ReplaceAll(strings.TrimSuffix(subtest, "/"), " ", "_"), ok
}

func globRegexp(glob string) string {
	return "^" + api.GlobRegexp(glob) + "$"
}

func globMatches(glob, name string) bool {
	if !strings.ContainsAny(glob, "*?") {
		return glob == name
	}
	matched, _ := regexp.MatchString(globRegexp(glob), name)
	return matched
}

func byLabel(all, chosen []Scenario, labels []string) ([]Scenario, error) {
	var known, wanted, unwanted []string
	for _, s := range all {
		known = append(known, s.Labels...)
	}
	for _, label := range labels {
		label, negated := strings.CutPrefix(label, "!")
		if !slices.Contains(known, label) {
			return nil, unknown("no scenario has the label", label, label, known)
		} else if negated {
			unwanted = append(unwanted, label)
		} else {
			wanted = append(wanted, label)
		}
	}
	return slices.DeleteFunc(chosen, func(s Scenario) bool {
		has := func(label string) bool { return slices.Contains(s.Labels, label) }
		return wanted != nil && !slices.ContainsFunc(wanted, has) || slices.ContainsFunc(unwanted, has)
	}), nil
}

func unknown(complaint, typed, word string, among []string) error {
	if near, ok := phrase.Nearest(word, among); ok {
		return fmt.Errorf("%s %.80q; did you mean %q?", complaint, typed, near)
	}
	return fmt.Errorf("%s %.80q; `devloop test --list` shows what there is", complaint, typed)
}
