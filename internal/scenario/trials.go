package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// Trial is one run of a scenario under faults.
type Trial struct {
	api.Trial
	// Test, if set, narrows a Go test to the subtest of this full name.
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

func (r *run) drive(ctx context.Context) error {
	u := r.suites[0]
	if u.compileErr != nil {
		return fmt.Errorf("the scenarios in %s do not compile:\n%w", u.scenarios[0].Package, u.compileErr)
	}
	original, iteration := u.scenarios[0], 0
	return r.Drive(ctx, func(ctx context.Context, t Trial) (Attempt, error) {
		s, source := original, *original.source
		if subtest, ok := strings.CutPrefix(t.Test, s.Test+"/"); ok {
			s.Only = []string{subtest}
		}
		source.Timeout = min(s.timeout(), cmp.Or(t.Limit, s.timeout()))
		s.source = &source
		if err := r.loop.Try(ctx, r.id, t.Trial); err != nil {
			return Attempt{}, cmp.Or(context.Cause(ctx), err)
		}
		iteration++
		r.results = nil
		e := &execution{run: r, scenarios: []Scenario{s}, binary: u.binary, iteration: iteration, parallel: 1}
		e.execute(ctx)
		result, problems := r.results[0], append(r.problems, unmatchedAxes(r.Axes, r.results)...)
		r.problems = nil
		if ctx.Err() != nil {
			return Attempt{}, context.Cause(ctx)
		} else if len(problems) > 0 {
			return Attempt{}, errors.New(strings.Join(problems, "\n"))
		} else if result.Status == NotRun {
			return Attempt{}, fmt.Errorf("%s did not run: %s", s.Name, result.Reason)
		}
		endings, err := r.loop.Endings(ctx, r.id)
		return Attempt{Result: result, Endings: endings}, err
	})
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
