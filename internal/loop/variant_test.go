package loop

import (
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testrun"
)

func TestARunWithAVariantGetsProcessesOfItsOwn(t *testing.T) {
	race, cover := config.Variant{Race: true}, config.Variant{Cover: true}
	plainRun, raceRun, coverRun := testrun.Hold{Run: true}, testrun.Hold{Run: true, Variant: race}, testrun.Hold{Run: true, Variant: cover}
	debugging := api.Status{Operators: []api.NamedOperator{{Name: config.FirstOperator, Mode: config.ModeDebug}}}
	for name, c := range map[string]struct {
		variant config.Variant
		used    bool
		facts   facts
		// cause is that of the next round, if there is one.
		cause            string
		granted, refused int
	}{
		"it asks for its build":         {facts: facts{holds: []*hold{asked(raceRun)}}, cause: "a run with --race"},
		"and then gets it, alone":       {variant: race, facts: facts{holds: []*hold{asked(raceRun), asked(raceRun), asked(plainRun)}}, granted: 1},
		"its scenarios run":             {variant: race, used: true, facts: facts{holds: []*hold{granted(raceRun), asked(testrun.Hold{})}}, granted: 1},
		"other tests wait":              {variant: race, used: true, facts: facts{holds: []*hold{granted(raceRun), asked(coverRun), asked(testrun.Hold{ByHand: true})}}},
		"it waits for a plain run":      {facts: facts{holds: []*hold{granted(plainRun), asked(raceRun)}}},
		"the next gets new processes":   {variant: race, used: true, facts: facts{holds: []*hold{asked(raceRun)}}, cause: "a run with --race"},
		"the plain build comes back":    {variant: cover, used: true, cause: api.CausePlain},
		"unless the loop is to end":     {variant: cover, used: true, facts: facts{testsOnly: true}},
		"a plain run brings it back":    {variant: cover, facts: facts{testsOnly: true, holds: []*hold{asked(plainRun)}}, cause: api.CausePlain},
		"a failed build refuses it":     {variant: race, facts: facts{holds: []*hold{asked(raceRun)}, status: api.Status{Problem: &api.Problem{}}}, refused: 1},
		"debug mode refuses it at once": {facts: facts{holds: []*hold{asked(raceRun)}, status: debugging}, refused: 1},
	} {
		after, d := decide(steady(func(s *state) { s.wanted.variant, s.wanted.used = c.variant, c.used }), c.facts)
		cause := ""
		if d.next != nil {
			cause = d.next.cause
		}
		if cause != c.cause || len(d.grant) != c.granted || len(d.refuse) != c.refused {
			t.Errorf("%s: the next round is %q, with %d holds granted and %d refused", name, cause, len(d.grant), len(d.refuse))
		}
		if round := (api.Round{Cause: cause}); cause != "" && (!round.ByScenario() || !d.next.build || after.wanted.used) {
			t.Errorf("%s: the round %+v leaves %+v", name, d.next, after.wanted)
		} else if c.granted > 0 && !after.wanted.used {
			t.Errorf("%s: the processes are not marked as used", name)
		}
	}
}
