package fault

import (
	"cmp"
	"context"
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
	// queue has the points that have no verdict yet. times has the time that each finished point has cost.
	queue []*point
	times []time.Duration
}

// Run tries the points. After an error, the report has those that were tried.
func (sweep Sweep) Run(ctx context.Context, trials scenario.Trials, progress func(Progress)) (SweepReport, error) {
	began, s := time.Now(), &sweeper{Sweep: sweep, trials: trials, progress: progress, report: sweep.NewReport()}
	// Plain Go tests, specs and kuttl's tests take turns under their own runners, so they may share more than a cluster.
	if s.Width == 0 && slices.Contains([]scenario.Kind{scenario.Library, scenario.Command, scenario.Chainsaw}, s.Scenario.Kind) {
		s.Width = DefaultWidth
	}
	points, err := s.prepare(ctx)
	for err == nil && len(s.queue) > 0 && (!s.FailFast || s.report.Findings == 0) {
		err = s.tryNext(ctx)
	}
	order := map[string]int{}
	for _, p := range points {
		order[p.id()] = p.order
	}
	slices.SortFunc(s.report.Points, func(a, b PointResult) int { return order[a.id()] - order[b.id()] })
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
	s.report.Reused = len(tests) > 0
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
	s.report.Planned = len(points)
	var estimates []time.Duration
	for _, p := range likeliestFirst(points, known.Findings) {
		if earlier, ok := known.Results[s.storedID(p)]; ok && s.Resume {
			earlier.Resumed = true
			s.report.add(earlier)
		} else {
			s.queue = append(s.queue, p)
		}
	}
	if s.Resume {
		s.progress(Progress{Note: fmt.Sprintf("resuming: %d of %d points have a verdict for this operator and test", len(points)-len(s.queue), len(points))})
	} else if s.At == nil {
		s.noteUnsaved(s.Store.saveResults(s.subject, s.forgotten()))
	}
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
		for _, name := range evidence.Varying(api.Baseline{Clean: t.Clean}) {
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
	if err != nil {
		s.progress(Progress{Note: "a later sweep cannot build on this one: " + err.Error()})
	}
}

// tryNext runs the next group of points. Each then has its verdict, or is in the queue again.
func (s *sweeper) tryNext(ctx context.Context) error {
	group, rest := nextGroup(s.queue, s.Width)
	var trials []scenario.Trial
	for _, p := range group {
		trials = append(trials, s.trialOf(p, len(group)))
	}
	began := time.Now()
	attempts, err := s.trials.Try(ctx, trials...)
	if err != nil {
		return err
	}
	s.queue = rest
	took, narrower := time.Since(began), false
	for i, p := range group {
		p.took += took
		result := s.resultOf(p)
		result.judge(attempts[i], p.test.Test, trials[i].Limit, s.Scenario.Kind == scenario.Library)
		switch next(p, result, endingOf(attempts[i], p.test.Test), len(group)) {
		case tryAgain:
			p.tries++
			s.queue = append(s.queue, p)
		case tryWithFewer:
			narrower, s.queue = true, slices.Insert(s.queue, 0, p)
		case tryAlone:
			p.failedBeside, s.queue = result.Failure, slices.Insert(s.queue, 0, p)
			s.progress(Progress{Note: p.id() + " failed beside other runs; trying it again alone"})
		case decided:
			narrower = narrower || p.failedBeside != nil && result.Failure == nil
			s.conclude(p, result, took/time.Duration(len(group)))
		}
	}
	if narrower {
		s.Width = max(1, s.Width/2)
	}
	return nil
}

// decision is what to do with a point after a trial.
type decision int

const (
	decided decision = iota
	tryAgain
	// tryWithFewer is for a run that the others of its group left behind, and tryAlone for a failure that they may have caused.
	tryWithFewer
	tryAlone
)

// next decides what follows a point's trial in a group of the given size.
func next(p *point, result PointResult, e api.Ending, size int) decision {
	switch {
	case e.Overtaken:
		return tryWithFewer
	case result.Failure != nil && size > 1:
		return tryAlone
	case result.Verdict == NotReached && result.Why == "" && (result.Failure == nil || result.Unanswered) && p.tries+1 < triesPerPoint:
		return tryAgain
	}
	return decided
}

// conclude reports and stores a point's verdict. cost is its share of its last group's time.
func (s *sweeper) conclude(p *point, result PointResult, cost time.Duration) {
	if result.Verdict == NotReached && result.Failure == nil && s.At == nil {
		if p.Nth > 1 {
			result.Why = cmp.Or(result.Why, "the operator makes this write a varying number of times, and passing runs have made it fewer")
		}
		if result.Why != "" {
			result.Verdict = Skipped
		}
	}
	if p.failedBeside != nil && result.Failure == nil {
		note := fmt.Sprintf("%s failed beside other runs and not alone, so fewer now run at once; its evidence is %s", p.id(), cmp.Or(p.failedBeside.Evidence, "missing"))
		s.report.Notes = append(s.report.Notes, note)
		s.progress(Progress{Note: note})
	}
	s.report.add(result)
	if s.At == nil && result.Verdict != NotReached {
		s.noteUnsaved(s.Store.saveResults(s.subject, map[string]*PointResult{s.storedID(p): &result}))
	}
	s.times = append(s.times, cost)
	done, total := len(s.report.Points), s.report.Planned
	s.progress(Progress{Done: done, Total: total, Left: estimate(s.times, total-done), Point: &result})
}

func (s *sweeper) trialOf(p *point, size int) scenario.Trial {
	t := scenario.Trial{Test: p.test.Test, Limit: s.Timeout, Trial: api.Trial{
		Faults: api.RunFaults{At: &p.Point}, Baseline: &api.Baseline{Clean: p.test.Clean, Ignore: s.Ignore},
		Restless: p.test.Restless != "", Replay: s.resultOf(p).Replay,
	}}
	if s.At == nil {
		t.Limit = cmp.Or(t.Limit, (timeoutBase + timeoutFactor*p.test.Slowest).Round(time.Second))
	}
	if size > 1 && p.crashes() {
		t.Group.Wait = p.test.Slowest + groupSlack
		t.Limit += t.Group.Wait
	}
	return t
}

// resultOf returns a point's result with no verdict.
func (s *sweeper) resultOf(p *point) PointResult {
	replay := slices.Concat([]string{"--fault-at", p.String()}, s.Flags)
	if p.crashes() {
		replay[0] = "--crash-at"
	}
	for _, text := range s.Ignore {
		replay = append(replay, "--ignore", text)
	}
	return PointResult{
		Name: p.test.Name, Point: p.String(), Fault: p.Fault.Kind(), Moment: p.Fault.Moment(), Write: p.step.Text, Same: p.same,
		Seconds: p.took.Seconds(), Replay: testCommand(append(replay, p.test.Name)...),
	}
}
