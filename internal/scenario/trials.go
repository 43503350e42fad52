package scenario

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/keep"
)

// Trial is one run of a scenario under faults.
type Trial struct {
	keep.Trial
	// Test, if set, narrows a Go test to the subtest of this full name.
	Test string
	// Limit, if set, takes the place of a longer configured timeout.
	Limit time.Duration
}

// Attempt is what came of a Trial.
type Attempt struct {
	Result Result
	// Endings has one for each namespace that the scenario and its subtests had.
	Endings []keep.Ending
}

// Try makes one trial. The error says why there is no attempt to judge.
type Try func(context.Context, Trial) (Attempt, error)

// Driver decides how often a scenario runs, and under which faults. Its trials come one at a time,
// and share one compilation and one hold on the operator.
type Driver func(context.Context, Try) error

func (r *run) drive(ctx context.Context) error {
	u := r.suites[0]
	if u.broken != nil {
		return fmt.Errorf("the scenarios in %s do not compile:\n%w", u.scenarios[0].Package, u.broken)
	}
	original, iteration := u.scenarios[0], 0
	return r.Drive(ctx, func(ctx context.Context, t Trial) (Attempt, error) {
		s, source := original, *original.source
		if subtest, ok := strings.CutPrefix(t.Test, s.Test+"/"); ok {
			s.Only = []string{subtest}
		}
		source.Timeout = min(s.timeout(), cmp.Or(t.Limit, s.timeout()))
		s.source = &source
		if err := r.keeper.Try(ctx, r.id, t.Trial); err != nil {
			return Attempt{}, cmp.Or(context.Cause(ctx), err)
		}
		iteration++
		r.results, r.problems = nil, nil
		(&execution{run: r, scenarios: []Scenario{s}, binary: u.binary, iteration: iteration, parallel: 1}).execute(ctx)
		result := r.results[0]
		if problems := append(r.problems, unmatchedAxes(r.Axes, r.results)...); ctx.Err() != nil {
			return Attempt{}, context.Cause(ctx)
		} else if len(problems) > 0 {
			return Attempt{}, fmt.Errorf("%s", strings.Join(problems, "\n"))
		} else if result.Status == NotRun {
			return Attempt{}, fmt.Errorf("%s did not run: %s", s.Name, result.Reason)
		}
		endings, err := r.keeper.Endings(ctx, r.id)
		return Attempt{Result: result, Endings: endings}, err
	})
}
