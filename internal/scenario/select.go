package scenario

import (
	"errors"
	"fmt"
	"path"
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
	// by "#variant" and by "/subtest". The test that runs a Ginkgo suite stands for all its specs. A name that matches
	// nothing else may be a folder.
	Names []string
	// Labels keeps the scenarios that have any of these labels. "!label" drops the scenarios that have that label.
	Labels []string
	Shard  Shard
	// IDs, unless nil, keeps only the scenarios that they name.
	IDs []string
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

// Select returns the wanted scenarios, each once, in the order of all. It adds the specs that come before a wanted
// one in an Ordered container. A name or a label that matches nothing is an error. The result is empty only if the
// shard is, or if none has one of the IDs.
func Select(all []Scenario, want Selection) ([]Scenario, error) {
	if len(all) == 0 {
		return nil, ErrNoScenarios
	}
	chosen, err := byName(all, want.Names)
	if err != nil {
		return nil, err
	}
	wanted, unwanted, err := splitLabels(all, want.Labels)
	if err != nil {
		return nil, err
	}
	excluded := func(s Scenario) bool { return s.hasLabel(unwanted) }
	// The labels of a suite that does not compile are unknown, and it must not be left out in silence.
	chosen = slices.DeleteFunc(chosen, func(s Scenario) bool {
		return excluded(s) || wanted != nil && !s.hasLabel(wanted) && s.listError() == nil
	})
	if len(chosen) == 0 {
		return nil, errors.New("no scenario fits all of these names and labels; `devloop test --list` shows what there is")
	}
	var part []Scenario
	for i, unit := range units(chosen) {
		for _, s := range unit {
			s.inWhole = s.inWhole && len(want.Labels) == 0 && (want.IDs == nil || slices.Contains(want.IDs, s.suiteID()))
			if (want.Shard.Count == 0 || i%want.Shard.Count == want.Shard.Index-1) && (want.IDs == nil || slices.ContainsFunc(want.IDs, s.hasID)) {
				part = append(part, s)
			}
		}
	}
	return widen(slices.DeleteFunc(slices.Clone(all), excluded), part), nil
}

// ErrNoScenarios is Select's error for a project that has none.
var ErrNoScenarios = fmt.Errorf("this project has no scenarios; add e2e tests in test/e2e, or name your tests under `scenarios` in %s", config.FileName)

// units splits scenarios into the parts that stay together: the specs of an Ordered container, and each other scenario.
func units(scenarios []Scenario) (parts [][]Scenario) {
	for _, s := range scenarios {
		if last := len(parts) - 1; last >= 0 && s.orderedWith(parts[last][0]) {
			parts[last] = append(parts[last], s)
		} else {
			parts = append(parts, []Scenario{s})
		}
	}
	return parts
}

// widen returns the chosen scenarios with those of all that come before one of them in an Ordered container.
func widen(all, chosen []Scenario) (widened []Scenario) {
	byID := map[string]Scenario{}
	for _, s := range chosen {
		byID[s.ID] = s
	}
	var later Scenario
	for _, s := range slices.Backward(all) {
		if picked, ok := byID[s.ID]; ok {
			widened, later = append(widened, picked), picked
		} else if s.orderedWith(later) {
			s.needed = true
			widened = append(widened, s)
		}
	}
	slices.Reverse(widened)
	return widened
}

// unmatched returns the names that match no scenario or, if there are no names, such IDs.
func (want Selection) unmatched(all []Scenario) Selection {
	if len(want.Names) > 0 {
		return Selection{Names: slices.DeleteFunc(slices.Clone(want.Names), func(name string) bool { return len(matching(all, name)) > 0 })}
	}
	return Selection{IDs: slices.DeleteFunc(slices.Clone(want.IDs), func(id string) bool {
		return slices.ContainsFunc(all, func(s Scenario) bool { return s.hasID(id) })
	})}
}

func (s Scenario) hasID(id string) bool { return id == s.ID || id == s.suiteID() }

func byName(all []Scenario, patterns []string) (chosen []Scenario, _ error) {
	picked := map[string]Scenario{}
	for _, pattern := range patterns {
		matched := matching(all, pattern)
		if len(matched) == 0 {
			var names []string
			for _, s := range all {
				names = append(names, s.Name)
			}
			return nil, unknown("no scenario matches", pattern, api.ScenarioName(topOf(pattern)), names)
		}
		for _, s := range matched {
			earlier, again := picked[s.ID]
			if again && (earlier.Only == nil || s.Only == nil) {
				s.Only = nil
			} else {
				s.Only = append(earlier.Only, s.Only...)
			}
			s.inWhole = s.inWhole || earlier.inWhole
			picked[s.ID] = s
		}
	}
	for _, s := range all {
		if len(patterns) == 0 {
			s.inWhole = true
			chosen = append(chosen, s)
		} else if match, ok := picked[s.ID]; ok {
			chosen = append(chosen, match)
		}
	}
	return chosen, nil
}

// matching returns the scenarios that one name selects, with Only and inWhole set.
func matching(all []Scenario, pattern string) (matched []Scenario) {
	var inFolder []Scenario
	for _, s := range all {
		s.Only, s.inWhole = nil, s.matchesSuite(pattern)
		subtest, ok := s.match(pattern)
		switch {
		case ok && subtest != "":
			s.Only = []string{subtest}
			matched = append(matched, s)
		case ok, s.inWhole:
			matched = append(matched, s)
		case s.inFolder(pattern):
			s.inWhole = true
			inFolder = append(inFolder, s)
		}
	}
	if matched == nil {
		return inFolder
	}
	return matched
}

// match reports whether a pattern names the scenario, and returns the rest of the pattern, which selects subtests.
func (s Scenario) match(pattern string) (subtest string, ok bool) {
	if !s.isGoTest() {
		return "", s.matchesName(pattern)
	}
	top, subtest, _ := strings.Cut(s.withoutPackage(pattern), "/")
	top, variant, numbered := strings.Cut(top, "#")
	if numbered && !globMatches(variant, strconv.Itoa(s.Variant)) {
		return "", false
	}
	ok = globMatches(top, api.ScenarioName(s.Test)) || globMatches(top, s.Test) ||
		top != "" && globMatches(top, strings.TrimPrefix(s.Test, "Test"))
	// The testing package spells a subtest's spaces as underscores.
	return strings.ReplaceAll(strings.TrimSuffix(subtest, "/"), " ", "_"), ok
}

// withoutPackage removes the scenario's package from a pattern such as "test/e2e:backup" or "./test/e2e:backup".
func (s Scenario) withoutPackage(pattern string) string {
	if name, ok := strings.CutPrefix(pattern, "./"+s.Package+":"); ok {
		return name
	}
	return strings.TrimPrefix(pattern, s.Package+":")
}

// matchesName is match for a scenario that has no subtests, and whose name may have any character.
func (s Scenario) matchesName(pattern string) bool {
	name := s.withoutPackage(pattern)
	return pattern == s.ID || globMatches(name, s.base) || globMatches(name, s.Test) || s.Variant > 0 && globMatches(name, fmt.Sprint(s.base, "#", s.Variant))
}

// matchesSuite reports whether a pattern names the Go test that runs a spec.
func (s Scenario) matchesSuite(pattern string) bool {
	g, isSpec := s.suite.(*ginkgoSuite)
	if !isSpec {
		return false
	}
	s.Test, s.spec = g.Test, nil
	subtest, ok := s.match(pattern)
	return ok && subtest == ""
}

// inFolder reports whether a pattern is the scenario's folder, or one above it that ends in "/...". A tool whose tests
// are folders needs no such end.
func (s Scenario) inFolder(pattern string) bool {
	folder, below := strings.CutSuffix(pattern, "/...")
	folder, below = path.Clean(folder), below || s.Kind == Chainsaw || s.Kind == Kuttl
	return pattern != "" && s.Package != "" && (s.Package == folder || below && (folder == "." || strings.HasPrefix(s.Package, folder+"/")))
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

// splitLabels separates the labels that start with "!". Only the others must exist.
func splitLabels(all []Scenario, labels []string) (wanted, unwanted []string, _ error) {
	var known []string
	for _, s := range all {
		known = append(known, s.Labels...)
	}
	for _, label := range labels {
		if label, negated := strings.CutPrefix(label, "!"); negated {
			unwanted = append(unwanted, label)
		} else if slices.Contains(known, label) || ListError(all) != nil {
			wanted = append(wanted, label)
		} else {
			return nil, nil, unknown("no scenario has the label", label, label, known)
		}
	}
	return wanted, unwanted, nil
}

func (s Scenario) hasLabel(among []string) bool {
	return slices.ContainsFunc(among, func(label string) bool { return slices.Contains(s.Labels, label) })
}

func unknown(complaint, typed, word string, among []string) error {
	if near, ok := phrase.Nearest(word, among); ok {
		return fmt.Errorf("%s %.80q; did you mean %q?", complaint, typed, near)
	}
	return fmt.Errorf("%s %.80q; `devloop test --list` shows what there is", complaint, typed)
}
