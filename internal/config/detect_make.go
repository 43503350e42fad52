package config

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Makefiles are the names that make looks for, in its order.
var Makefiles = []string{"GNUmakefile", "makefile", "Makefile"}

// detectGenerator returns the make command that generates the project's CRDs and code, or nil if there is none.
func detectGenerator(dir string) []Generator {
	g := Generator{Markers: true, Detected: true}
	apis := slices.DeleteFunc([]string{"api", "apis", "pkg/apis"}, func(folder string) bool { return !isDir(filepath.Join(dir, folder)) })
	if len(apis) == 0 {
		// This is where `kubebuilder create api` will put the first one.
		apis = []string{"api"}
	}
	for _, folder := range apis {
		g.Watch = append(g.Watch, folder+"/**/*.go")
	}
	// API types that are a module of their own may have their own Makefile.
	for _, folder := range append([]string{"."}, apis...) {
		m := readMakefile(filepath.Join(dir, folder))
		targets := m.generatorTargets()
		if targets == nil {
			continue
		}
		g.Run = []string{"make"}
		if folder != "." {
			g.Run = append(g.Run, "-C", folder)
		}
		g.Run = append(g.Run, targets...)
		for _, target := range targets {
			// The files that are called Makefiles are watched in any case.
			if file := relative(dir, m.rules[target].file); filepath.IsLocal(file) && !slices.Contains(Makefiles, file) && !slices.Contains(g.Watch, file) {
				g.Watch = append(g.Watch, file)
			}
		}
		return []Generator{g}
	}
	return nil
}

// makefile is what detection reads of a Makefile and the files that it includes. It takes every branch of a
// conditional, and calls no function, since that could run a program.
type makefile struct {
	dir   string
	rules map[string]*makeRule
	vars  variables
	read  map[string]bool
}

type makeRule struct {
	// file is where the target's recipe is, or else its first rule.
	file                  string
	prerequisites, recipe []string
}

func readMakefile(dir string) makefile { return readMakefileWith(dir, nil) }

func readMakefileWith(dir string, env variables) makefile {
	m := makefile{dir, map[string]*makeRule{}, variables{"MAKE": "make", "CURDIR": "."}, map[string]bool{}}
	maps.Copy(m.vars, env)
	if at := slices.IndexFunc(Makefiles, func(name string) bool { return disk.Exists(filepath.Join(dir, name)) }); at >= 0 {
		m.add(filepath.Join(dir, Makefiles[at]))
	}
	return m
}

var (
	makeAssignment = regexp.MustCompile(`^(?:export\s+|override\s+)?([\w.-]+)\s*(\?|\+|:*)=\s*(.*)`)
	makeInclude    = regexp.MustCompile(`^[-s]?include\s+(.*)`)
	// makeTargets captures the targets and prerequisites of a rule, and does not match an assignment with := or ::=.
	makeTargets = regexp.MustCompile(`^([^:=]+)::?([^:=].*|$)`)
)

func (m makefile) add(file string) {
	if m.read[file] {
		return
	}
	m.read[file] = true
	var current []*makeRule
	for _, line := range logicalLines(file) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		if strings.HasPrefix(line, "\t") {
			for _, rule := range current {
				rule.file, rule.recipe = file, append(rule.recipe, line)
			}
			continue
		}
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if match := makeAssignment.FindStringSubmatch(line); match != nil {
			m.assign(match[1], match[2], match[3])
			current = nil
		} else if match := makeInclude.FindStringSubmatch(line); match != nil {
			m.include(match[1], filepath.Dir(file))
		} else if match := makeTargets.FindStringSubmatch(line); match != nil {
			current = nil
			for _, target := range strings.Fields(match[1]) {
				rule := cmp.Or(m.rules[target], &makeRule{file: file})
				rule.prerequisites = append(rule.prerequisites, strings.Fields(match[2])...)
				m.rules[target], current = rule, append(current, rule)
			}
		}
	}
}

func (m makefile) assign(name, operator, value string) {
	switch old, set := m.vars[name]; {
	case operator == "+":
		m.vars[name] = old + " " + value
	case operator != "?" || !set:
		m.vars[name] = value
	}
}

// include reads the files that an include directive in the folder from names. A value that only make can work out,
// such as $(shell pwd), is taken to be that folder or the top Makefile's.
func (m makefile) include(names, from string) {
	for _, pattern := range strings.Fields(m.vars.expand(names)) {
		for _, folder := range []string{m.dir, from} {
			files, _ := filepath.Glob(disk.Resolve(m.dir, strings.Replace(pattern, unknownValue, folder+"/", 1)))
			for _, file := range files {
				m.add(file)
			}
		}
	}
}

var (
	generatesCRDs = regexp.MustCompile(`(?i)controller.gen\b.*\scrd\b`)
	generatesCode = regexp.MustCompile(`(?i)controller.gen\b.*\sobject\b`)
)

// generatorTargets returns kubebuilder's targets, manifests and generate. Without generate, which is taken to
// generate everything, a missing one is replaced by the only target that runs controller-gen for the same purpose.
func (m makefile) generatorTargets() (targets []string) {
	add := func(usual string, command *regexp.Regexp) {
		if m.rules[usual] != nil {
			targets = append(targets, usual)
			return
		}
		if m.rules["generate"] != nil {
			return
		}
		found := slices.DeleteFunc(slices.Sorted(maps.Keys(m.rules)), func(target string) bool {
			return strings.ContainsAny(target, "$%") || !slices.ContainsFunc(m.rules[target].recipe, command.MatchString)
		})
		// A target with further commands may do more than generate, such as deploy.
		if len(found) == 1 && len(m.rules[found[0]].recipe) == 1 && !strings.ContainsAny(m.rules[found[0]].recipe[0], "|&") && !slices.Contains(targets, found[0]) {
			targets = append(targets, found[0])
		}
	}
	add("manifests", generatesCRDs)
	add("generate", generatesCode)
	return targets
}

// logicalLines returns the lines of a Makefile or Dockerfile, with continued lines joined and without the lines that
// are comments. An unreadable file has none.
func logicalLines(file string) (lines []string) {
	text, _ := os.ReadFile(file)
	pending := ""
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		start, continued := strings.CutSuffix(strings.TrimRight(line, " \r\n"), `\`)
		pending += start + " "
		if !continued {
			lines, pending = append(lines, pending), ""
		}
	}
	return lines
}

// variables are those of a Makefile or Dockerfile, by name.
type variables map[string]string

// unknownValue stands for the value of an undefined variable or of a function.
const unknownValue = "\x00"

// reference matches $NAME, and the $(…) and ${…} that hold no other reference.
var reference = regexp.MustCompile(`\$(\w+|\([^$()]*\)|\{[^${}]*\})`)

// expand replaces the references in text by their values. Its limits end a variable that refers to itself.
func (v variables) expand(text string) string {
	const mostRounds, mostBytes = 10, 1 << 16
	for round := 0; round < mostRounds && len(text) < mostBytes && strings.Contains(text, "$"); round++ {
		text = reference.ReplaceAllStringFunc(text, func(match string) string {
			name := strings.Trim(match, "$(){}")
			// These functions of make return the files that their argument names.
			if function, argument, _ := strings.Cut(name, " "); slices.Contains([]string{"wildcard", "sort", "abspath", "realpath"}, function) {
				return argument
			}
			name, fallback, _ := strings.Cut(name, ":-")
			return cmp.Or(v[name], fallback, unknownValue)
		})
	}
	return text
}
