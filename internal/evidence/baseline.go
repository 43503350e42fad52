package evidence

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/objdiff"
)

// exclusion is a parsed --ignore value. It matches objects, and paths with everything below them.
type exclusion struct{ object, path *regexp.Regexp }

func parseExclusion(text string) (exclusion, error) {
	glob := func(pattern, end string) *regexp.Regexp {
		return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")), `\*`, ".*") + end)
	}
	words := strings.Fields(text)
	// A path can contain a slash too, in a label's key, as in metadata.labels.app.io/name, but only after a dot.
	isObject := func(word string) bool {
		kind, name, _ := strings.Cut(word, "/")
		return kind != "" && name != "" && !strings.Contains(kind, ".")
	}
	const below = `($|[.\[])`
	switch {
	case len(words) == 1 && isObject(words[0]):
		return exclusion{glob(words[0], "$"), glob("*", "")}, nil
	case len(words) == 1:
		return exclusion{glob("*", ""), glob(words[0], below)}, nil
	case len(words) == 2 && isObject(words[0]):
		return exclusion{glob(words[0], "$"), glob(words[1], below)}, nil
	}
	return exclusion{}, fmt.Errorf("cannot parse %.80q; use PATH, Kind/name or 'Kind/name PATH', "+
		"like status.restarts or 'Secret/* data.token'", text)
}

// CheckIgnore returns an error unless text is a path, a "Kind/name", or both with a space between.
func CheckIgnore(text string) error {
	_, err := parseExclusion(text)
	return err
}

// Compare lists where got, the objects that a run with a fault left, differs from what two runs with no fault
// (the clean runs) agree on. If a field's value varies between the clean runs, it is reported only when it is absent
// or empty in got. A field that only one clean run has is never reported.
func Compare(b api.Baseline, got api.EndState) (differences []api.Difference) {
	var exclusions []exclusion
	for _, text := range b.Ignore {
		if e, err := parseExclusion(text); err == nil {
			exclusions = append(exclusions, e)
		}
	}
	ignored := func(id, path string) bool {
		return slices.ContainsFunc(exclusions, func(e exclusion) bool { return e.object.MatchString(id) && e.path.MatchString(path) })
	}
	first, second, got := regroup(b, b.Clean[0]), regroup(b, b.Clean[1]), regroup(b, got)
	for _, id := range objdiff.Keys(first, got) {
		// Several objects can share an ID, and each has one value in its field "kind".
		count, otherCount, n := len(first[id][pathKind]), len(second[id][pathKind]), len(got[id][pathKind])
		// If the number of objects varies between the clean runs, report it only if both have some and got has none.
		if ignored(id, "") || count != otherCount && (n > 0 || min(count, otherCount) == 0) {
			continue
		} else if n != count {
			differences = append(differences, api.Difference{Object: id, Clean: fmt.Sprint(count), Got: fmt.Sprint(n)})
			continue
		}
		for _, path := range objdiff.Keys(first[id], got[id]) {
			one, other, values := first[id][path], second[id][path], got[id][path]
			// A missing or extra item is reported under its own path, and not again as a change of order.
			itemsDiffer := strings.HasSuffix(path, orderSuffix) && !slices.Equal(wordsOf(one), wordsOf(values))
			if ignored(id, path) || itemsDiffer || !differsFromBoth(one, other, values) {
				continue
			}
			difference := api.Difference{Object: id, Path: path, Clean: strings.Join(one, ", "), Got: strings.Join(values, ", ")}
			differences = append(differences, difference)
		}
	}
	return differences
}

// differsFromBoth reports whether a field's values differ from what the two clean runs have in common. A field has
// one value for each object that shares its ID.
func differsFromBoth(one, other, got []string) bool {
	switch {
	case len(got) == len(one) && slices.Equal(slices.Compact(slices.Clone(got)), []string{encode(presentGeneration)}):
		// An observedGeneration that is up to date is always right. The clean runs may show an older one, since
		// an operator that was delayed by a crash can first see an object at a later generation.
		return false
	case slices.Equal(one, other):
		return !slices.Equal(got, one)
	case len(one) != len(other):
		return false
	}
	return len(got) != len(one) || slices.Equal(empties(one), empties(other)) && !slices.Equal(empties(got), empties(one))
}

func empties(values []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !isEmpty(value) })
}

// wordsOf returns the sorted words of some JSON strings.
func wordsOf(values []string) []string {
	return slices.Sorted(strings.FieldsSeq(strings.ReplaceAll(strings.Join(values, " "), `"`, "")))
}

// Varying lists what differs between the two clean runs, written as --ignore values.
func Varying(b api.Baseline) (names []string) {
	first, second := regroup(b, b.Clean[0]), regroup(b, b.Clean[1])
	for _, id := range objdiff.Keys(first, second) {
		if len(first[id][pathKind]) != len(second[id][pathKind]) {
			names = append(names, id)
			continue
		}
		for _, path := range objdiff.Keys(first[id], second[id]) {
			if !slices.Equal(first[id][path], second[id][path]) {
				names = append(names, id+" "+path)
			}
		}
	}
	return names
}

// regroup gives one shared ID to the objects whose names the operator generates itself. A name counts as generated
// if only one clean run has it, and the other run has a name that differs only after the last dash.
func regroup(b api.Baseline, state api.EndState) api.EndState {
	stem := func(id string) string { return id[:strings.LastIndexAny(id, "/-")+1] }
	unmatchedStems := func(one, other api.EndState) map[string]bool {
		stems := map[string]bool{}
		for id := range one {
			if other[id] == nil {
				stems[stem(id)] = true
			}
		}
		return stems
	}
	first, second := unmatchedStems(b.Clean[0], b.Clean[1]), unmatchedStems(b.Clean[1], b.Clean[0])
	grouped := api.EndState{}
	for id, fields := range state {
		if first[stem(id)] && second[stem(id)] && (b.Clean[0][id] == nil || b.Clean[1][id] == nil) {
			id = stem(id) + "<random>"
		}
		if grouped[id] == nil {
			grouped[id] = api.Fields{}
		}
		for path, values := range fields {
			grouped[id][path] = slices.Sorted(slices.Values(slices.Concat(grouped[id][path], values)))
		}
	}
	return grouped
}
