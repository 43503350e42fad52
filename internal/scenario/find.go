package scenario

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Finder lists a project's scenarios.
type Finder struct {
	// Env is the environment of the go command.
	Env []string
	// Self is devloop's executable.
	Self string
	// Variant is what the run's Debug, Race and Cover will ask for, so that it need not compile again.
	Variant config.Variant
	// View, if set, gets EventCompiling and EventNotice from Choose.
	View func(Event)
}

// search is one call of Find or Choose.
type search struct {
	Finder
	project *config.Project
	// tools is nil until a Go package needs it.
	tools *toolchain
}

// Find lists a project's scenarios in the order of its configuration and its source files. It compiles and runs
// nothing, so a Ginkgo suite has the specs that Choose last found there, or else one scenario that stands for all.
func (f Finder) Find(ctx context.Context, project *config.Project) ([]Scenario, error) {
	found, err := (&search{Finder: f, project: project}).configured(ctx)
	if err != nil {
		return nil, err
	}
	return withSpecs(found)
}

// configured returns the scenarios of all entries, with one for each Ginkgo suite.
func (f *search) configured(ctx context.Context) (all []Scenario, _ error) {
	for i := range f.project.Scenarios {
		found, err := f.entry(ctx, &f.project.Scenarios[i])
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (f *search) entry(ctx context.Context, source *config.Scenarios) ([]Scenario, error) {
	switch kind, _ := source.Suite(); kind {
	case config.SuiteCommand:
		return findCommand(f.project, source), nil
	case config.SuiteChainsaw, config.SuiteKuttl:
		return findYAMLTests(f.project, source)
	}
	if f.tools == nil {
		tools, err := newToolchain(ctx, f.project, f.Env, f.Self)
		if err != nil {
			return nil, err
		}
		f.tools = &tools
	}
	return findGoTests(ctx, *f.tools, f.project, source)
}

// withSpecs replaces each Ginkgo suite by its specs, as far as they are known, and gives all scenarios their final names.
func withSpecs(found []Scenario) ([]Scenario, error) {
	var all []Scenario
	for _, s := range found {
		if g, ok := s.suite.(*ginkgoSuite); ok {
			all = append(all, g.scenarios()...)
		} else {
			all = append(all, s)
		}
	}
	return distinguish(all)
}

// distinguish gives each scenario a unique ID and name. If several entries of the configuration cover
// a test, it runs once for each distinct set of env, args and tags, with the labels of all entries that
// share that set. A later entry that covers more packages, and adds no setting, does not run it again.
func distinguish(found []Scenario) ([]Scenario, error) {
	var all []Scenario
	byID, packages := map[string][]int{}, map[*config.Scenarios]sets.Set[string]{}
	for _, s := range found {
		if packages[s.source] == nil {
			packages[s.source] = sets.New[string]()
		}
		packages[s.source].Insert(s.Package)
	}
	replaces := func(first, later *config.Scenarios) bool {
		return hasSettings(first, later) && (hasSettings(later, first) || !packages[first].IsSuperset(packages[later]))
	}
	for _, s := range found {
		earlier := byID[s.ID]
		if len(earlier) > 0 && (s.Kind == Command || all[earlier[0]].Kind == Command) {
			return nil, misconfigured("the command %.80q has the ID of a test; rename it", s.ID)
		}
		if i := slices.IndexFunc(earlier, func(at int) bool { return replaces(all[at].source, s.source) }); i >= 0 {
			all[earlier[i]].Labels = distinct(slices.Concat(all[earlier[i]].Labels, s.Labels))
			continue
		}
		byID[s.ID], all = append(earlier, len(all)), append(all, s)
	}
	names := map[string]int{}
	for _, variants := range byID {
		names[all[variants[0]].Name]++
	}
	for _, variants := range byID {
		for n, at := range variants {
			s := &all[at]
			s.base = s.Name
			if names[s.Name] > 1 && s.Kind != Command {
				s.Name = s.Package + ":" + s.Name
			}
			if len(variants) > 1 {
				s.Variant = n + 1
				s.ID, s.Name = s.ID+s.variantSuffix(), fmt.Sprint(s.Name, "#", s.Variant)
			}
		}
	}
	return all, nil
}

// hasSettings reports whether an entry has all the env, args and tags of another.
func hasSettings(entry, other *config.Scenarios) bool {
	for name, wanted := range other.Env {
		if value, set := entry.Env[name]; !set || value != wanted {
			return false
		}
	}
	return (len(other.Args) == 0 || slices.Equal(entry.Args, other.Args)) && sets.New(entry.Tags...).HasAll(other.Tags...)
}

func misconfigured(format string, args ...any) error {
	return &config.Error{Reason: fmt.Sprintf(format, args...)}
}

func relative(base, path string) string {
	if rel, err := filepath.Rel(base, path); err == nil {
		return rel
	}
	return path
}

func distinct(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }
