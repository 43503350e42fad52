package testrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// armedFault is a fault that a test has armed itself. It is guarded by faults.mu.
type armedFault struct {
	api.Fault
	// terms is set for a failpoint that does not crash the operator, and tracer for a crash at a write.
	terms  *failpoint.Terms
	tracer *tracer
	// reached counts how often the operator got to the fault, and hits how often the fault fired.
	reached, hits int
	off           bool
}

// newArmedFault checks a test's fault. failpoints maps the operator's failpoints to their types.
func newArmedFault(fault api.Fault, scope func() evidence.Scope, failpoints map[string]string) (*armedFault, error) {
	if fault.Write != nil {
		return &armedFault{Fault: fault, tracer: newTracer(scope)}, fault.Write.Check()
	}
	markerType, ok := failpoints[fault.Failpoint]
	if !ok {
		names := slices.Sorted(maps.Keys(failpoints))
		advice := "it has " + strings.Join(names, ", ")
		if near, ok := phrase.Nearest(fault.Failpoint, names); ok {
			advice = fmt.Sprintf("did you mean %q?", near)
		} else if len(names) == 0 {
			advice = "it has none: mark one in its code with `// gofail: var Name struct{}`"
		}
		return nil, fmt.Errorf("the operator has no failpoint %q; %s", fault.Failpoint, advice)
	}
	if fault.Crash {
		return &armedFault{Fault: fault}, nil
	}
	terms, err := failpoint.ParseTerms(fault.Terms)
	if err == nil {
		err = terms.Fit(markerType)
	}
	if err != nil {
		return nil, fmt.Errorf("failpoint %s: %w", fault.Failpoint, err)
	}
	return &armedFault{Fault: fault, terms: terms}, nil
}

// atWrite records a write, and reports whether the fault should fire at this moment.
func (a *armedFault) atWrite(moment api.Moment, w tap.Write) bool {
	p, isStep := a.tracer.observe(moment, w)
	if !isStep || !a.Write.Matches(p, w.Name) {
		return false
	}
	nth := a.reached + 1
	if moment == api.After {
		a.reached++
	}
	return moment == a.Write.Moment && nth >= a.Write.Nth
}

// missed reports whether the fault should have fired and did not. Terms with a probability only have to be reached.
func (a *armedFault) missed() bool {
	return a.hits == 0 && (a.terms == nil || !a.terms.Random() || a.reached == 0)
}

// explainMiss says what the operator did instead of hitting the fault.
func (a *armedFault) explainMiss() string {
	const (
		maxWrites = 12
		advice    = "; arm it before the write that leads there"
	)
	if a.Write == nil {
		text := fmt.Sprintf("failpoint %s was armed and never hit: ", a.Failpoint)
		if a.reached > 0 {
			return text + fmt.Sprintf("the operator reached it %d times, but its terms %#q never fired", a.reached, a.Terms)
		}
		return text + "the operator did not reach its marker" + advice
	}
	text := fmt.Sprintf("the crash %s was armed and never hit: since then the operator has ", a.Write)
	if len(a.tracer.steps) == 0 {
		return text + "changed nothing in the scenario's namespace" + advice
	}
	return text + "made these writes:\n  " + strings.Join(phrase.Few(a.tracer.written, maxWrites), "\n  ")
}
