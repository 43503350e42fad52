package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// Trial is one run of a scenario under faults.
type Trial struct {
	api.Trial
	// Test, if set, narrows a Go test to the subtest of this full name, or a suite to this spec.
	Test string
	// Limit, if set, replaces the configured timeout if it is shorter.
	Limit time.Duration
}

// Attempt is the outcome of a Trial.
type Attempt struct {
	Result Result
	// Endings has one entry for each namespace of the scenario and its subtests.
	Endings []api.Ending
}

// Try runs one trial. It returns an error if the trial could not be completed, but not if the scenario failed.
type Try func(context.Context, Trial) (Attempt, error)

// Driver decides how often a scenario runs, and under which faults. Its trials run one at a time,
// and share one compilation and one hold on the operator.
type Driver func(context.Context, Try) error

// Subject returns what a Driver would test: the only scenario that was chosen, or else one that stands for the chosen
// specs, or envtest tests, of one package. Its Name is then the only one of the Selection's names, or the package's folder.
func (o Options) Subject(names []string) (subject Scenario, ok bool) {
	chosen := slices.DeleteFunc(slices.Clone(o.Scenarios), func(s Scenario) bool { return s.needed })
	if len(chosen) == 0 {
		return subject, false
	} else if len(chosen) == 1 {
		return chosen[0], len(chosen[0].Only) <= 1
	}
	first := chosen[0]
	apart := func(s Scenario) bool {
		return s.source != first.source || s.Dir != first.Dir || !s.IsSpec() && s.inCluster()
	}
	subject = Scenario{Name: cmp.Or(strings.Join(names, ""), "./"+first.Package), Kind: first.Kind}
	return subject, len(names) <= 1 && !slices.ContainsFunc(chosen, apart)
}

func (r *run) drive(ctx context.Context, sc *schedule) error {
	h, iteration := r.hostOf(r.Scenarios[0]), 0
	return r.Drive(ctx, func(ctx context.Context, t Trial) (Attempt, error) {
		// The specs that come first only because a later one needs them run with no faults.
		scenarios, arm := t.narrow(r.Scenarios), sync.OnceValue(func() error { return h.client.Try(ctx, h.id, t.Trial) })
		first := arm
		if slices.ContainsFunc(scenarios, func(s Scenario) bool { return s.needed }) {
			first = func() error { return h.client.Try(ctx, h.id, api.Trial{}) }
		}
		if err := first(); err != nil {
			return Attempt{}, cmp.Or(context.Cause(ctx), err)
		}
		iteration++
		r.results, r.arm = nil, arm
		sc.iterate(ctx, scenarios, iteration, false)
		problems := append(r.problems, unmatchedAxes(r.Axes, r.results)...)
		r.problems = nil
		if ctx.Err() != nil {
			return Attempt{}, context.Cause(ctx)
		}
		result := decisive(scenarios, r.results)
		if len(problems) > 0 {
			return Attempt{}, errors.New(strings.Join(problems, "\n"))
		} else if result.Status == NotRun {
			return Attempt{}, fmt.Errorf("%s did not run: %s", result.Name, result.Reason)
		}
		endings, err := h.client.Endings(ctx, h.id)
		return Attempt{Result: result, Endings: endings}, err
	})
}

// armFor arms the faults of the current trial, if there is one, before a scenario begins that is under test.
func (r *run) armFor(s Scenario) error {
	if r.arm == nil || s.needed {
		return nil
	}
	return r.arm()
}

// narrow returns the scenarios of a run as the trial runs them.
func (t Trial) narrow(all []Scenario) []Scenario {
	scenarios := slices.Clone(all)
	if i := slices.IndexFunc(all, func(s Scenario) bool { return s.IsSpec() && s.Test == t.Test }); i >= 0 {
		only := all[i]
		only.needed, only.inWhole = false, false
		scenarios = widen(all, []Scenario{only})
	}
	for i, s := range scenarios {
		if subtest, ok := strings.CutPrefix(t.Test, s.Test+"/"); ok && s.isGoTest() {
			scenarios[i].Only = []string{subtest}
		}
		if !s.needed {
			scenarios[i].limit = t.Limit
		}
	}
	return scenarios
}

// decisive returns the result that speaks for a trial: the first failure, or else the worst of those under test.
func decisive(scenarios []Scenario, results []Result) Result {
	for _, status := range []Status{Failed, NotRun, Passed, Skipped} {
		for _, r := range results {
			needed := slices.ContainsFunc(scenarios, func(s Scenario) bool { return s.ID == r.ID && s.needed })
			if r.Status == Failed && status == Failed && len(results) > 1 {
				r.Reason = strings.TrimSuffix(r.Name+" failed: "+r.Reason, ": ")
				return r
			} else if r.Status == status && (!needed || status == Failed) {
				return r
			}
		}
	}
	return resultOf(scenarios[0], 0, NotRun, notStarted)
}

// faultReportFormat is the version of the JSON of a SweepReport and a StressReport. Within a version, fields are only added.
const faultReportFormat = 1

// TrialFailure describes a failed trial, and where its evidence is.
type TrialFailure struct {
	ReconcileError *api.ReconcileError `json:"reconcileError,omitempty"`
	// Reason is how the trial failed, if Output does not show that.
	Reason    string `json:"reason,omitempty"`
	Output    string `json:"output,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Kept      bool   `json:"kept,omitempty"`
	Evidence  string `json:"evidence,omitempty"`
	// KeptNamespaces is as in a Result.
	KeptNamespaces []string `json:"keptNamespaces,omitempty"`
}

// failureOf returns nil for an attempt that did not fail.
func failureOf(a Attempt) *TrialFailure {
	i := slices.IndexFunc(a.Endings, func(e api.Ending) bool { return e.Outcome == api.Failed })
	if i < 0 && a.Result.Status != Failed {
		return nil
	}
	var f TrialFailure
	var reasons []string
	for _, r := range a.Result.All() {
		if r.Status == Failed {
			f.Output, reasons = f.Output+r.Output, append(reasons, r.Reason)
			f.ReconcileError = cmp.Or(f.ReconcileError, r.ReconcileError)
		}
	}
	if i >= 0 {
		e := a.Endings[i]
		f.Namespace, f.Kept, f.Evidence, f.KeptNamespaces = e.Namespace, e.Kept, e.Evidence, e.KeptNamespaces
		reasons = append(reasons, e.Unmet...)
		if e.Unread != "" {
			reasons = append(reasons, "the end state cannot be read: "+e.Unread)
		}
	}
	f.Reason = strings.Join(slices.Compact(slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })), "; ")
	return &f
}

// testCommand returns a `devloop test` command line, quoted for a shell. The last of args is the scenario.
func testCommand(args ...string) string {
	if last := len(args) - 1; strings.HasPrefix(args[last], "-") {
		args = slices.Concat(args[:last], []string{"--"}, args[last:])
	}
	return "devloop test " + shell.Command(args...)
}
