package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/watch"
)

// plan is a script, with what it was made from. While edits change only the code of the packages that it compiles,
// and not their imports or file lists, the go command would make the same calls again.
type plan struct {
	script
	// settings and libraries are the shortcut's digests of those names.
	settings, libraries string
	inputs              watch.Snapshot
	overlaid            sets.Set[string]
	// fingerprints holds that of each package which a compilation imports from the build cache.
	fingerprints map[string]string
	// complete is set once compiles has the user's packages, even those that are in the build cache.
	complete bool
	// refusal is why the program has no index. No other attempt is made while the plan holds.
	refusal error
}

var errChanged = errors.New("files were written during the build")

// dryRun runs `go build -n`, with the overlay that has been written to dir.
func (s *shortcut) dryRun(ctx context.Context, dir scratchDir, flags ...string) (script, error) {
	text, err := s.goCommand(ctx, dir, append(flags, "-n", "-o", dir.path("plan"))...).CombinedOutput()
	if err != nil {
		return script{}, fmt.Errorf("go build -n failed: %w", err)
	} else if !s.Inputs.Unchanged() {
		return script{}, errChanged
	}
	return parseScript(string(text), s.Recipe.Dir), nil
}

// newPlan asks the go command what it would do now.
func (s *shortcut) newPlan(ctx context.Context, dir scratchDir) (*plan, error) {
	found, err := s.dryRun(ctx, dir)
	if err != nil {
		return nil, err
	}
	p := &plan{
		script: found, settings: s.settings, libraries: s.libraries(), inputs: s.Inputs.Seen,
		overlaid: sets.KeySet(s.failpoints.files), fingerprints: map[string]string{},
	}
	own, libraries := s.ownFiles(dir), 0
	for _, c := range p.compiles {
		if !own.Has(c.files[0]) {
			libraries++
		}
	}
	switch {
	case len(p.unknown) > 0:
		return nil, fmt.Errorf("%s needs more than the compiler, such as the assembler", cmp.Or(sets.List(p.unknown)[0], "the build"))
	case p.main == "":
		return nil, errors.New("the build links no program")
	case libraries > s.builder.longBuild.packages:
		// Only the go command reports progress, and fills the build cache for tests and for the next loop.
		return nil, fmt.Errorf("the build cache lacked %d packages", libraries)
	}
	for _, c := range p.compiles {
		for path := range c.archives {
			if _, compiled := p.compiles[path]; !compiled && err == nil {
				_, err = p.cached(path)
			}
		}
	}
	return p, err
}

// ownFiles returns the Go files that the user is likely to edit, under the paths at which the compiler reads them.
func (s *shortcut) ownFiles(dir scratchDir) sets.Set[string] {
	own := sets.New(ownSources(s.Inputs.Seen.Paths(), s.Recipe.Modules.Ownership())...)
	for path := range s.failpoints.files {
		own.Insert(overlayPath(dir, path))
	}
	return own
}

// cached returns a package's archive in the build cache, and keeps its fingerprint.
func (p *plan) cached(path string) (_ archive, err error) {
	if p.fingerprints[path] == "" {
		p.fingerprints[path], err = fingerprintOf(p.link.archives[path])
	}
	return archive{path: p.link.archives[path], fingerprint: p.fingerprints[path]}, err
}

// covers reports whether the go command would make the plan's calls again, and no others. p may be nil.
func (p *plan) covers(s *shortcut, dir scratchDir) bool {
	seen := s.Inputs.Seen
	if p == nil || s.settings != p.settings || seen.Shape() != p.inputs.Shape() || !p.overlaid.Equal(sets.KeySet(s.failpoints.files)) {
		return false
	}
	compiled := sets.New[string]()
	for _, c := range p.compiles {
		compiled.Insert(c.files...)
	}
	// A package that the plan does not compile may embed a file too, and only the go command knows what a pattern matches.
	return !slices.ContainsFunc(seen.Changed(p.inputs), func(path string) bool {
		return !compiled.HasAny(path, overlayPath(dir, path)) || s.Inputs.Set.Embeds(path)
	})
}
