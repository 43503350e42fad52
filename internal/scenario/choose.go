package scenario

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// SelectionError is a mistake in a Selection.
type SelectionError struct{ error }

func (e SelectionError) Unwrap() error { return e.error }

// Choose finds the scenarios, and returns those that are wanted. It compiles and lists the Ginkgo suites that may have
// any. For a name or an ID that matches nothing, it also looks in the envtest suites that are not configured.
func (f Finder) Choose(ctx context.Context, project *config.Project, want Selection) ([]Scenario, error) {
	if f.View == nil {
		f.View = func(Event) {}
	}
	s := &search{Finder: f, project: project}
	found, err := s.configured(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.list(ctx, found, want)
	if missing := want.unmatched(all); err == nil && len(missing.Names)+len(missing.IDs) > 0 {
		all, err = s.withEnvtest(ctx, found, missing)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range want.unmatched(all).Names {
		candidates := slices.DeleteFunc(slices.Clone(all), func(other Scenario) bool { return !s.mayBeIn(name, other.Package) })
		if err := ListError(candidates); err != nil {
			return nil, fmt.Errorf("no scenario matches %.80q, but not all specs are known, since %w", name, err)
		}
	}
	chosen, err := Select(all, want)
	if err != nil {
		return nil, SelectionError{err}
	}
	isChosen := func(a Scenario) bool {
		return slices.ContainsFunc(chosen, func(b Scenario) bool { return a.Dir == b.Dir })
	}
	if err := ListError(slices.DeleteFunc(all, isChosen)); err != nil {
		f.View(Event{Type: EventNotice, Text: "some specs may have been missed, since " + err.Error()})
	}
	return chosen, nil
}

// ListError says which of the scenarios' Ginkgo suites Choose could not list, because they do not compile.
func ListError(scenarios []Scenario) error {
	var errs []error
	for _, s := range scenarios {
		if err := s.listError(); err != nil && !slices.Contains(errs, err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// list brings the listings of Ginkgo suites up to date, as far as the selection needs, and returns all scenarios.
func (f *search) list(ctx context.Context, found []Scenario, want Selection) ([]Scenario, error) {
	for {
		all, err := withSpecs(found)
		if err != nil {
			return nil, err
		}
		// A new listing may lack a spec that was named, which must then be looked for elsewhere.
		changed := false
		for _, s := range found {
			if g, ok := s.suite.(*ginkgoSuite); ok {
				if needed := f.needs(g.whole, all, want); needed > g.freshness {
					changed = true
					g.list(ctx, f.Finder, needed)
				}
			}
		}
		if !changed || ctx.Err() != nil {
			return all, ctx.Err()
		}
	}
}

// needs says how fresh the listing of a Ginkgo suite must be. whole is the scenario that stands for that suite.
func (f *search) needs(whole Scenario, all []Scenario, want Selection) (needed freshness) {
	if len(want.Names) == 0 {
		inSuite := func(id string) bool { return strings.HasPrefix(id, whole.ID) }
		if want.IDs == nil || want.Shard.Count > 0 || slices.ContainsFunc(want.IDs, inSuite) {
			return listedNow
		}
	}
	for _, pattern := range want.Names {
		matched := matching(all, pattern)
		here := slices.DeleteFunc(slices.Clone(matched), func(s Scenario) bool { return !s.IsSpec() || s.Dir != whole.Dir })
		switch {
		case !f.mayBeIn(pattern, whole.Package):
		case len(matched) == 0, strings.ContainsAny(pattern, "*?"), len(here) > 0 && here[0].inWhole:
			return listedNow
		case len(here) > 0:
			needed = sameBinary
		}
	}
	return needed
}

// folderOf returns the folder that a name such as "test/e2e:backup" or "./test/..." starts with, or "".
func (f *search) folderOf(pattern string) string {
	folder, _, _ := strings.Cut(pattern, ":")
	if strings.ContainsAny(pattern, ":/") && disk.Exists(disk.Resolve(f.project.Dir, strings.TrimSuffix(folder, "/..."))) {
		return folder
	}
	return ""
}

// mayBeIn reports whether a name may be that of a scenario in a package.
func (f *search) mayBeIn(pattern, pkg string) bool {
	folder := f.folderOf(pattern)
	return folder == "" || Scenario{Package: pkg}.inFolder(folder)
}

// withEnvtest returns all scenarios, with those of the detected envtest suites that have something that is missing.
func (f *search) withEnvtest(ctx context.Context, found []Scenario, missing Selection) ([]Scenario, error) {
	for _, source := range config.DetectEnvtest(f.project.Dir) {
		pkg := path.Clean(source.Envtest)
		want := Selection{
			Names: slices.DeleteFunc(slices.Clone(missing.Names), func(name string) bool { return !f.mayBeIn(name, pkg) }),
			IDs:   slices.DeleteFunc(slices.Clone(missing.IDs), func(id string) bool { return !strings.HasPrefix(id, pkg+":") }),
		}
		if len(want.Names)+len(want.IDs) == 0 || slices.ContainsFunc(found, func(s Scenario) bool { return s.Package == pkg }) {
			continue
		}
		tests, err := f.entry(ctx, &source)
		var listed []Scenario
		if err == nil {
			want.Names = f.worthListing(tests, want.Names)
		}
		if err == nil && len(want.Names)+len(want.IDs) > 0 {
			listed, err = f.list(ctx, tests, want)
		}
		// A broken package that the user has not asked for must not hide a mistyped name.
		asked := len(want.IDs) > 0 || slices.ContainsFunc(want.Names, func(name string) bool { return f.folderOf(name) != "" })
		if err != nil && (asked || ctx.Err() != nil) {
			return nil, err
		} else if asked || len(want.unmatched(listed).Names) < len(want.Names) {
			found = append(found, tests...)
		}
	}
	return withSpecs(found)
}

// worthListing returns the names that a package of envtest tests may have, and says so if only compiling it can tell,
// which may take minutes. A spec that is generated from other words than the package's own is found only with its
// folder, or once it has been listed.
func (f *search) worthListing(tests []Scenario, names []string) (worth []string) {
	known, _ := withSpecs(tests)
	for _, name := range names {
		if f.folderOf(name) != "" || len(matching(known, name)) > 0 {
			worth = append(worth, name)
		} else if slices.ContainsFunc(tests, Scenario.IsSpec) && hasWords(tests[0].Dir, name) {
			worth = append(worth, name)
			f.View(Event{Type: EventNotice, Text: fmt.Sprintf("no e2e scenario matches %.80q; looking among the envtest specs of %s", name, tests[0].Package)})
		}
	}
	return worth
}

// hasWords reports whether each run of letters in a name occurs in the Go files of a folder, in any case.
func hasWords(dir, name string) bool {
	var source []byte
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".go" {
			text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
			source = append(source, text...)
		}
	}
	text, words := strings.ToLower(string(source)), strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
