package loop

import (
	"fmt"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// This file has the rules for runs with --race or --cover. Such a run gets new processes, which serve no other test: the
// race detector reports each race once per process, and counters cannot tell two runs apart. The rules are pure.

// nextVariant returns the variant to build next, and whether that needs a round. The hold that has waited longest chooses.
func nextVariant(w wanted, f facts) (v config.Variant, due bool) {
	if len(f.holds) > 0 {
		v = f.holds[0].Variant
	}
	if slices.ContainsFunc(f.holds, isGranted) || len(f.holds) == 0 && f.testsOnly || variantProblem(v, f.status) != nil {
		return w.variant, false
	}
	return v, !w.serves(v)
}

// serves reports whether a run, or a test started by hand, that wants a variant may use the operator's present processes.
func (w wanted) serves(v config.Variant) bool {
	return v == w.variant && (!v.Instrumented() || !w.used)
}

// variantProblem returns why a run cannot have its variant, or nil.
func variantProblem(v config.Variant, status api.Status) *api.Problem {
	for _, o := range status.Operators {
		if v.Instrumented() && o.Mode == config.ModeDebug {
			text := fmt.Sprintf("%s restarts the operator, which is under the debugger; run `devloop mode pod` or `devloop mode host` first", v)
			return &api.Problem{Stage: api.StageConfig, Message: config.About(o.Name, text)}
		}
	}
	return nil
}

func variantCause(v config.Variant) string {
	if v.Instrumented() {
		return api.CauseVariant + v.String()
	}
	return api.CausePlain
}
