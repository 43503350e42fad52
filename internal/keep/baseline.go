package keep

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Baseline is how a scenario ends when nothing disturbs it.
type Baseline struct {
	// Clean are the end states of two runs. What differs between them varies by itself.
	Clean [2]EndState `json:"clean"`
	// Ignore holds the user's exclusions, each as CheckIgnore takes it.
	Ignore []string `json:"ignore,omitempty"`
}

// Difference is an object, or one field of it, that is not as after a clean run.
type Difference struct {
	Object string `json:"object"`
	// Path is empty where the number of such objects differs; Clean and Got are then those numbers.
	Path string `json:"path,omitempty"`
	// Clean and Got are JSON, or empty where the field is absent.
	Clean string `json:"clean,omitempty"`
	Got   string `json:"got,omitempty"`
}

func (d Difference) String() string {
	switch {
	case d.Path == "" && d.Got == "0":
		return d.Object + " is missing"
	case d.Path == "" && d.Clean == "0":
		return d.Object + " is left over"
	case d.Path == "":
		return fmt.Sprintf("%s: there are %s, and %s after a clean run", d.Object, d.Got, d.Clean)
	}
	return fmt.Sprintf("%s %s: %.200s, and %.200s after a clean run", d.Object, d.Path, cmp.Or(d.Got, "absent"), cmp.Or(d.Clean, "absent"))
}

// exclusion matches objects, and paths with all that is below them.
type exclusion struct{ object, path *regexp.Regexp }

func parseExclusion(text string) (exclusion, error) {
	glob := func(pattern, end string) *regexp.Regexp {
		return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")), `\*`, ".*") + end)
	}
	words := strings.Fields(text)
	// A path may hold a slash too, in the key of a label, but only after a dot.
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
	return exclusion{}, fmt.Errorf("%.80q is none of PATH, Kind/name and 'Kind/name PATH', like status.restarts or 'Secret/* data.token'", text)
}

// CheckIgnore reports an exclusion that is not a path, a "Kind/name", or both with a space between.
func CheckIgnore(text string) error {
	_, err := parseExclusion(text)
	return err
}

// Compare lists where got departs from what both clean runs agree on. Of a field whose value
// varies, it still notices the absence.
func (b Baseline) Compare(got EndState) (differences []Difference) {
	var exclusions []exclusion
	for _, text := range b.Ignore {
		if e, err := parseExclusion(text); err == nil {
			exclusions = append(exclusions, e)
		}
	}
	ignored := func(id, path string) bool {
		return slices.ContainsFunc(exclusions, func(e exclusion) bool { return e.object.MatchString(id) && e.path.MatchString(path) })
	}
	first, second, got := b.regroup(b.Clean[0]), b.regroup(b.Clean[1]), b.regroup(got)
	for _, id := range keysOf(first, got) {
		if count := len(first[id][pathKind]); ignored(id, "") || count != len(second[id][pathKind]) {
			continue
		} else if n := len(got[id][pathKind]); n != count {
			differences = append(differences, Difference{Object: id, Clean: fmt.Sprint(count), Got: fmt.Sprint(n)})
			continue
		}
		for _, path := range keysOf(first[id], got[id]) {
			one, other, values := first[id][path], second[id][path], got[id][path]
			if slices.Equal(values, one) || ignored(id, path) || len(one) != len(other) || len(values) == len(one) && !slices.Equal(one, other) {
				continue
			}
			differences = append(differences, Difference{Object: id, Path: path, Clean: strings.Join(one, ", "), Got: strings.Join(values, ", ")})
		}
	}
	return differences
}

// Varying names what differs between the clean runs, in the form of exclusions.
func (b Baseline) Varying() (names []string) {
	first, second := b.regroup(b.Clean[0]), b.regroup(b.Clean[1])
	for _, id := range keysOf(first, second) {
		if len(first[id][pathKind]) != len(second[id][pathKind]) {
			names = append(names, id)
			continue
		}
		for _, path := range keysOf(first[id], second[id]) {
			if !slices.Equal(first[id][path], second[id][path]) {
				names = append(names, id+" "+path)
			}
		}
	}
	return names
}

// regroup joins the objects whose names the operator makes up. Such a name is in one clean run
// only, and the other has one of its own that differs just after the last dash.
func (b Baseline) regroup(state EndState) EndState {
	stem := func(id string) string { return id[:strings.LastIndexAny(id, "/-")+1] }
	ownStems := func(one, other EndState) map[string]bool {
		stems := map[string]bool{}
		for id := range one {
			if other[id] == nil {
				stems[stem(id)] = true
			}
		}
		return stems
	}
	first, second := ownStems(b.Clean[0], b.Clean[1]), ownStems(b.Clean[1], b.Clean[0])
	grouped := EndState{}
	for id, fields := range state {
		if first[stem(id)] && second[stem(id)] && (b.Clean[0][id] == nil || b.Clean[1][id] == nil) {
			id = stem(id) + "<random>"
		}
		if grouped[id] == nil {
			grouped[id] = Fields{}
		}
		for path, values := range fields {
			grouped[id][path] = slices.Sorted(slices.Values(slices.Concat(grouped[id][path], values)))
		}
	}
	return grouped
}

func keysOf[M ~map[string]V, V any](a, b M) []string {
	return sets.List(sets.KeySet(a).Union(sets.KeySet(b)))
}
