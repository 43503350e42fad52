package loop

import (
	"fmt"
	"maps"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// admission is the answer to the holds that were not yet granted. Those that it leaves out go on waiting.
type admission struct {
	grant  []*hold
	refuse []refusal
	// profile is the one that the operator should run under next.
	profile string
	// needsStock is set if a hold waits for the stock binaries, since no verdict may rest on a patch.
	needsStock bool
}

type refusal struct {
	hold    *hold
	problem *api.Problem
}

// occupancy sums up the granted holds.
type occupancy struct {
	// run is whether a test run has a hold, scenario whether a scenario has, and alone whether one shuts the others out.
	run, scenario, alone bool
}

func (o occupancy) with(h *hold) occupancy {
	return occupancy{run: o.run || h.Run, scenario: o.scenario || !h.Run, alone: o.alone || h.Alone}
}

// fits reports whether a scenario can start beside those that run.
func (o occupancy) fits(h *hold) bool { return !o.alone && (!h.Alone || !o.scenario) }

func isGranted(h *hold) bool { return h.granted }

// admit decides which holds are granted. It is pure.
//
// A scenario that fits beside those that run goes ahead of those that wait, which groups a suite by
// profile. A suite is finite, so no scenario waits for ever.
func admit(w wanted, f facts) admission {
	var taken occupancy
	for _, h := range f.holds {
		if h.granted {
			taken = taken.with(h)
		}
	}
	a, problem := admission{profile: w.profile}, f.status.Problem
	var waiting []*hold
	for _, h := range f.holds {
		switch {
		case h.granted:
		case (h.Run || h.ByHand) && len(f.files) > 0:
			// It waits for the round that builds those files.
		case variantProblem(h.Variant, f.status) != nil:
			a.refuse = append(a.refuse, refusal{h, variantProblem(h.Variant, f.status)})
		case (h.Run || h.ByHand) && (!w.serves(h.Variant) || h.Variant.Instrumented() && taken.run):
			// It waits for the other tests to end, and then for its variant.
		case h.Run && w.version != nil:
			// It waits for the working version.
		case w.release != nil && !hasProfile(w.release.Profiles, h.Profile):
			a.refuse = append(a.refuse, refusal{h, unknownProfile(h.Profile, w.release.Profiles)})
		case w.release != nil && !h.Run && (h.Profile != w.profile || !taken.fits(h) || f.recovering):
			waiting = append(waiting, h)
		// A single test may be just what the person at the debugger is waiting for. So it runs against
		// the older build, and fails at its end.
		case problem != nil && (h.Run || problem.Stage != api.StageDebugger):
			a.refuse = append(a.refuse, refusal{h, problem})
		case w.patched():
			a.needsStock = true
		default:
			a.grant, taken = append(a.grant, h), taken.with(h)
		}
	}
	switch {
	case taken.scenario:
	case len(waiting) > 0:
		a.profile = waiting[0].Profile
	case !taken.run:
		// Within a run the profile stays, since the next scenario may well want it too.
		a.profile = ""
	}
	return a
}

func hasProfile(profiles map[string]config.Profile, name string) bool {
	_, known := profiles[name]
	return known || name == ""
}

func unknownProfile(name string, profiles map[string]config.Profile) *api.Problem {
	text := fmt.Sprintf("there is no profile %q under `profiles` in %s", name, config.FileName)
	if near, ok := phrase.Nearest(name, slices.Sorted(maps.Keys(profiles))); ok {
		text += fmt.Sprintf("; did you mean %q?", near)
	}
	return &api.Problem{Stage: api.StageConfig, Message: text}
}
