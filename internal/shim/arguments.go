package shim

import (
	"slices"
	"strings"
)

// arguments are a command line, split into its flags and its other words.
type arguments struct {
	words []string
	// flags holds each flag's values, by its name without dashes.
	flags map[string][]string
}

// parse splits a command line as getopt does. The real programs have too many flags, which differ by version, to declare
// them all for a flag library.
func parse(args []string, takesValue func(flag string) bool) arguments {
	a := arguments{flags: map[string][]string{}}
	for i := 0; i < len(args); i++ {
		name, value, joined := "", "", false
		switch arg := args[i]; {
		case arg == "--":
			a.words = append(a.words, args[i+1:]...)
			return a
		case strings.HasPrefix(arg, "--"):
			name, value, joined = strings.Cut(arg[2:], "=")
		case len(arg) > 1 && arg[0] == '-':
			for name, value = arg[1:2], arg[2:]; value != "" && value[0] != '=' && !takesValue(name); name, value = value[:1], value[1:] {
				a.flags[name] = append(a.flags[name], "")
			}
			value, joined = strings.TrimPrefix(value, "="), value != ""
		default:
			a.words = append(a.words, arg)
			continue
		}
		if !joined && takesValue(name) && i+1 < len(args) {
			i++
			value = args[i]
		}
		a.flags[name] = append(a.flags[name], value)
	}
	return a
}

// oneOf returns a test for the names in a list that is separated by spaces.
func oneOf(names string) func(string) bool {
	return func(name string) bool { return slices.Contains(strings.Fields(names), name) }
}

func noneOf(names string) func(string) bool {
	return func(name string) bool { return !oneOf(names)(name) }
}

// word returns the word at index i, or "".
func (a arguments) word(i int) string {
	if i >= len(a.words) {
		return ""
	}
	return a.words[i]
}

func (a arguments) all(flags ...string) (values []string) {
	for _, flag := range flags {
		values = append(values, a.flags[flag]...)
	}
	return values
}

func (a arguments) last(flags ...string) string { return last(a.all(flags...)) }

func last(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return words[len(words)-1]
}

// every reports whether there are items, and all pass the test.
func every[T any](items []T, test func(T) bool) bool {
	return len(items) > 0 && !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}

// variables returns the entries that have the form NAME=VALUE.
func variables(entries []string) map[string]string {
	values := map[string]string{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			values[name] = value
		}
	}
	return values
}
