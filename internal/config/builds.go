package config

import (
	"maps"
	"slices"
	"strings"
)

// BuiltMains returns the folders of the main packages that a Dockerfile builds in the folder context, with these build
// arguments. If the image's entry point is one of them, it returns only that. dir is the module's folder, and tags are the
// build tags that its main packages need.
func BuiltMains(dir string, tags []string, dockerfile, context string, args map[string]string) []string {
	r := buildReader{dir: dir, mains: detector{dir: dir, tags: tags}.mainPackages(), makefile: readMakefile(dir)}
	return r.dockerfile(dockerfile, context, args)
}

// Makefile is what can be read of a Makefile without running anything. It takes every branch of a conditional, and a
// value that only make can work out is a NUL character.
type Makefile struct{ read makefile }

// ReadMakefile reads the Makefile in dir, as make would with these variables in its environment and on its command line.
func ReadMakefile(dir string, env, commandLine map[string]string) Makefile {
	m := readMakefileWith(dir, env)
	maps.Copy(m.vars, commandLine)
	return Makefile{m}
}

// Value returns the value of a variable.
func (m Makefile) Value(name string) string { return m.read.vars.expand(m.read.vars[name]) }

// Rule returns a target's prerequisites, and the words of each command or pipeline of its recipe.
func (m Makefile) Rule(target string) (prerequisites []string, commands [][]string) {
	rule := m.read.rules[target]
	if rule == nil {
		return nil, nil
	}
	for _, line := range rule.recipe {
		for _, command := range commandSeparator.Split(strings.TrimLeft(m.read.vars.expand(line), "@-\t "), -1) {
			commands = append(commands, shellWords(command))
		}
	}
	commands = slices.DeleteFunc(commands, func(words []string) bool { return len(words) == 0 })
	return strings.Fields(m.read.vars.expand(strings.Join(rule.prerequisites, " "))), commands
}
