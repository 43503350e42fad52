package scenario

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/api"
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

// Trials is what a Driver can ask of its run.
type Trials struct {
	// Try runs trials side by side, as one api.Group. It returns an error if one could not be completed, but not if a
	// scenario failed.
	Try func(context.Context, ...Trial) ([]Attempt, error)
	// Digest returns a digest of the operator, the cluster and the scenarios, with their files and their environment.
	Digest func(context.Context) (string, error)
}

// TryOne runs one trial alone.
func (t Trials) TryOne(ctx context.Context, trial Trial) (Attempt, error) {
	attempts, err := t.Try(ctx, trial)
	if err != nil {
		return Attempt{}, err
	}
	return attempts[0], nil
}

// Driver decides how often a scenario runs, and under which faults. Its trials share one compilation and one hold on the operator.
type Driver func(context.Context, Trials) error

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

// SweepFile returns where to keep what sweeps have learnt of the chosen scenarios.
func (o Options) SweepFile() string {
	hash := sha256.New()
	for _, s := range o.Scenarios {
		_, _ = fmt.Fprintf(hash, "%q %q %t\n", s.ID, s.Only, s.needed)
	}
	_, _ = fmt.Fprintf(hash, "%q", o.Axes)
	return filepath.Join(stateDir(o.Project), "sweeps", fmt.Sprintf("%x.json", hash.Sum(nil)[:8]))
}

// driven is a run under a Driver. Each trial is one iteration, and has that iteration's number.
type driven struct {
	run      *run
	schedule *schedule
	trials   int
}

func (r *run) drive(ctx context.Context, sc *schedule) error {
	d := &driven{run: r, schedule: sc}
	return r.Drive(ctx, Trials{Try: d.try, Digest: d.digest})
}

func (d *driven) try(ctx context.Context, trials ...Trial) ([]Attempt, error) {
	h, first := d.run.hostOf(d.run.Scenarios[0]), d.trials+1
	d.trials, d.run.results = d.trials+len(trials), nil
	for i, t := range trials {
		t.Number, t.Group.First, t.Group.Size = first+i, first, len(trials)
		if err := h.client.Try(ctx, h.id, t.Trial); err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	attempts := make([]Attempt, len(trials))
	var running errgroup.Group
	for i, t := range trials {
		running.Go(func() (err error) {
			attempts[i], err = d.attempt(ctx, t, first+i)
			return err
		})
	}
	err := running.Wait()
	if len(d.run.problems) > 0 {
		err, d.run.problems = errors.New(strings.Join(d.run.problems, "\n")), nil
	}
	return attempts, cmp.Or(context.Cause(ctx), err)
}

// attempt runs a trial that the host knows by its number.
func (d *driven) attempt(ctx context.Context, t Trial, number int) (Attempt, error) {
	h, scenarios := d.run.hostOf(d.run.Scenarios[0]), t.narrow(d.run.Scenarios)
	d.schedule.iterate(ctx, scenarios, number, false)
	d.run.mu.Lock()
	results := slices.DeleteFunc(slices.Clone(d.run.results), func(r Result) bool { return r.Iteration != number })
	d.run.mu.Unlock()
	if t.Test == "" {
		d.run.addProblems(unmatchedAxes(d.run.Axes, results)...)
	}
	// This also tells the trial's group not to wait for it, which matters most after an interrupt.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	endings, err := h.client.Endings(closing, h.id, number)
	result := decisive(scenarios, results)
	if result.Status == NotRun {
		err = fmt.Errorf("%s did not run: %s", result.Name, result.Reason)
	}
	return Attempt{Result: result, Endings: endings}, err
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
