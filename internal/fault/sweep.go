package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

const (
	// DefaultWidth is how many points are tried at once, where they can be.
	DefaultWidth = 4
	// triesPerPoint is how often a point is tried before it counts as not reached: which writes an
	// operator makes can depend on a race.
	triesPerPoint = 3
	// The default timeout of a run with a fault is timeoutBase plus timeoutFactor times the duration of a clean run.
	timeoutBase   = 20 * time.Second
	timeoutFactor = 3
	// crowdedFactor is how much longer than a clean run a group may take before groups are made smaller.
	crowdedFactor = 2
	// groupSlack is added to the duration of a clean run, for the time that crashes wait for each other.
	groupSlack = 5 * time.Second
)

// Sweep injects each of some kinds of fault at each of the writes that the operator makes in a scenario.
type Sweep struct {
	Scenario scenario.Scenario
	Kinds    []api.SweepKind
	// At, if set, is the only point to try. Otherwise Only, which holds globs, and Shard may narrow the points.
	At    *api.Point
	Only  []string
	Shard scenario.Shard
	// Ignore holds what to leave out of end states, as evidence.CheckIgnore takes it.
	Ignore []string
	// Timeout is how long a run with a fault may take. If it is zero, it is derived from the clean runs,
	// or with At it is the scenario's own timeout.
	Timeout time.Duration
	// Width is how many points may be tried at once. If it is zero, that depends on the kind of scenario.
	Width int
	// FailFast stops at the first finding. Resume takes over the verdicts that Store has.
	FailFast, Resume bool
	Store            Store
	// Flags are extra flags for the replay commands.
	Flags []string
}

// NewReport returns the report of a sweep that has yet to try anything.
func (s Sweep) NewReport() SweepReport {
	report := SweepReport{Version: reportFormat, Scenario: s.Scenario.Name, Faults: s.Kinds, Points: []PointResult{}}
	if s.At != nil {
		report.Faults = []api.SweepKind{s.At.Fault.Kind()}
	}
	return report
}

// Noun is "crash" if the sweep has no other kind of fault, and otherwise "fault".
func (r SweepReport) Noun() string {
	if slices.ContainsFunc(r.Faults, func(kind api.SweepKind) bool { return kind != api.SweepCrash }) {
		return "fault"
	}
	return "crash"
}

// sweeper is one call of Sweep.Run.
type sweeper struct {
	Sweep
	trials   scenario.Trials
	progress func(Progress)
	report   SweepReport
	// subject is the digest of the operator and the test.
	subject string
	// unsaved is set once the user has been told that the store cannot be written.
	unsaved bool
	// earlier has the verdicts that are resumed, by storedID.
	earlier map[string]PointResult
	// queue has the points that have no verdict yet. times has the time that each finished point has cost.
	queue []*point
	times []time.Duration
}

// Run tries the points. After an error, the report has those that were tried.
func (s Sweep) Run(ctx context.Context, trials scenario.Trials, progress func(Progress)) (SweepReport, error) {
	return (&sweeper{Sweep: s, trials: trials, progress: progress, report: s.NewReport()}).run(ctx)
}

func (s *sweeper) run(ctx context.Context) (SweepReport, error) {
	began := time.Now()
	// Only the library's scenarios are written to run side by side. Two copies of any other may share a local port or a file.
	if s.Width == 0 && s.Scenario.Kind == scenario.Library {
		s.Width = DefaultWidth
	}
	points, err := s.prepare(ctx)
	for resumed := s.report.Findings; err == nil && len(s.queue) > 0 && (!s.FailFast || s.report.Findings == resumed); {
		err = s.tryNext(ctx)
	}
	order := map[string]int{}
	for _, p := range points {
		order[p.id()] = p.order
		if p.same != nil {
			order[p.same.id()] = p.same.order
		}
	}
	slices.SortFunc(s.report.Points, func(a, b PointResult) int { return order[a.id()] - order[b.id()] })
	if err == nil && s.report.Planned == 0 && len(s.report.Skipped) > 0 {
		err = errors.New("every point was skipped, so nothing was tested")
	}
	if err != nil {
		s.report.Problem = err.Error()
	}
	s.report.OK, s.report.Seconds = err == nil && s.report.Survived == s.report.Planned, time.Since(began).Seconds()
	return s.report, err
}

// prepare makes or reuses the clean runs, and fills the queue. It returns all the sweep's points.
func (s *sweeper) prepare(ctx context.Context) (points []*point, err error) {
	s.subject, err = s.trials.Digest(ctx)
	if err != nil {
		return nil, err
	}
	known := s.Store.read(s.subject)
	tests := known.Tests
	// What kept the operator busy may have been another namespace, which has gone since.
	s.report.Reused = len(tests) > 0 && (s.Resume || !slices.ContainsFunc(tests, func(t *sweptTest) bool { return t.Restless != "" }))
	if s.report.Reused {
		s.progress(Progress{Note: "the operator and the test are unchanged, so the last sweep's writes and end state still hold"})
	} else {
		tests, err = s.learn(ctx)
		if err != nil {
			return nil, err
		}
		s.noteUnsaved(s.Store.saveTests(s.subject, tests))
	}
	s.describe(tests)
	points, err = s.plan(tests)
	if err != nil {
		return nil, err
	}
	if s.Resume {
		s.earlier = known.Results
	}
	for _, p := range likeliestFirst(points, known.Findings) {
		s.enqueue(p)
	}
	if s.Resume && !s.report.Reused {
		s.progress(Progress{Note: "there is nothing to resume: no sweep has run since the operator, the cluster, the test or its environment last changed"})
	} else if s.Resume {
		s.progress(Progress{Note: fmt.Sprintf("resuming: %d of %d points have a verdict", len(s.report.Points), s.report.Planned)})
	} else if s.At == nil {
		s.noteUnsaved(s.Store.saveResults(s.subject, s.forgotten()))
	}
	var estimates []time.Duration
	for queue := s.queue; len(queue) > 0; {
		estimates = append(estimates, queue[0].test.Slowest)
		_, queue = nextGroup(queue, s.Width)
	}
	if len(s.queue) > 0 {
		note := fmt.Sprintf("trying a %s at each point, the likeliest first", s.report.Noun())
		s.progress(Progress{Total: len(s.queue), Left: estimate(estimates, len(estimates)), Note: note})
	}
	return points, nil
}

// enqueue plans a point, and queues it unless an earlier sweep has its verdict.
func (s *sweeper) enqueue(p *point) {
	s.report.Planned++
	if result, ok := s.earlier[s.storedID(p)]; ok {
		result.Resumed = true
		s.record(p, result)
	} else {
		s.queue = append(s.queue, p)
	}
}

// record adds a verdict to the report. If the point was not tried after all, the one that it stood for takes its place.
func (s *sweeper) record(p *point, result PointResult) {
	s.report.add(result)
	if p.same != nil && result.Same == "" {
		s.enqueue(p.same)
	}
}

// describe tells the user what the clean runs mean for the comparison.
func (s *sweeper) describe(tests []*sweptTest) {
	for _, t := range tests {
		if t.Quiet > 0 && s.report.QuietSeconds == 0 {
			s.report.QuietSeconds = t.Quiet.Seconds()
			s.progress(Progress{Note: fmt.Sprintf("the operator serves no controller-runtime metrics, "+
				"so each end state is taken after %s with no traffic; the scenario itself must wait for any write that comes later", t.Quiet)})
		}
		if t.Restless != "" {
			s.progress(Progress{Note: fmt.Sprintf("%s leaves the operator busy even without a %s, "+
				"so the sweep will not count that as a failure: %s", t.Name, s.report.Noun(), t.Restless)})
		}
		if t.tidiesUp() {
			note := t.Name + " deletes every object that the operator wrote before it ends, so those are not compared, and only its own checks can find a fault in them"
			s.report.Notes = append(s.report.Notes, note)
			s.progress(Progress{Note: note})
		}
		varying := append(evidence.Varying(api.Baseline{Clean: t.Clean}), t.Sampled...)
		if t.Checkpoints != nil {
			varying = append(varying, evidence.Varying(api.Baseline{Clean: *t.Checkpoints})...)
		}
		for _, name := range varying {
			if !slices.Contains(s.report.Varying, name) {
				s.report.Varying = append(s.report.Varying, name)
			}
		}
	}
}

// storedID tells apart the verdicts of one point under different flags.
func (s *sweeper) storedID(p *point) string {
	return fmt.Sprintf("%s %q %s", p.id(), s.Ignore, s.Timeout)
}

// forgotten returns the changes that remove the queue's earlier verdicts, which a later --resume must not take for this sweep's.
func (s *sweeper) forgotten() map[string]*PointResult {
	changes := map[string]*PointResult{}
	for _, p := range s.queue {
		changes[s.storedID(p)] = nil
	}
	return changes
}

func (s *sweeper) noteUnsaved(err error) {
	if err != nil && !s.unsaved {
		s.unsaved = true
		s.progress(Progress{Note: "a later sweep cannot build on this one: " + err.Error()})
	}
}
