package fault

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// tryNext runs the next group of points. Each then has its verdict, or is in the queue again.
func (s *sweeper) tryNext(ctx context.Context) error {
	group, rest := nextGroup(s.queue, s.Width)
	var trials []scenario.Trial
	for _, p := range group {
		trials = append(trials, s.trialOf(p, len(group)))
	}
	began := time.Now()
	attempts, err := s.trials.Try(ctx, trials...)
	if err != nil && ctx.Err() == nil && len(group) > 1 {
		// A suite's set-up may create something that can exist only once. An error of any other kind will come again.
		first, _, _ := strings.Cut(err.Error(), "\n")
		s.Width = 1
		s.progress(Progress{Note: "the runs cannot share the cluster, so they now take turns: " + first})
		return nil
	} else if err != nil {
		return err
	}
	s.queue = rest
	took := time.Since(began)
	// On a machine with nothing to spare, more runs at once only make each slower, until they time out.
	narrower := len(group) > 2 && took > crowdedFactor*group[0].test.Slowest+groupSlack
	for i, p := range group {
		p.took += took
		result := s.resultOf(p)
		result.judge(attempts[i], p.test.Test, trials[i].Limit, s.Scenario.Kind == scenario.Library)
		ending := endingOf(attempts[i], p.test.Test)
		switch next(p, result, ending, len(group)) {
		case tryAgain:
			narrower = narrower || p.failedBeside != nil && p.tries == 0
			p.tries++
			s.queue = append(s.queue, p)
		case tryWithFewer:
			narrower, s.queue = true, slices.Insert(s.queue, 0, p)
		case tryAlone:
			p.failedBeside, p.tries, s.queue = result.Failure, 0, slices.Insert(s.queue, 0, p)
			s.progress(Progress{Note: p.id() + " failed beside other runs; trying it again alone"})
		case tryLonger:
			p.slow, s.queue = true, slices.Insert(s.queue, 0, p)
			s.progress(Progress{Note: p.id() + " ran out of time while the operator was still making progress; trying it again with twice the time"})
		case decided:
			s.conclude(p, s.orSkipped(p, result, ending), took/time.Duration(len(group)))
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
	// tryWithFewer is for a run that the others of its group left behind or slowed down, and tryAlone for a failure that they may have caused.
	tryWithFewer
	tryAlone
	// tryLonger is for a run that may only have been slow.
	tryLonger
)

// next decides what follows a point's trial in a group of the given size.
func next(p *point, result PointResult, e api.Ending, size int) decision {
	switch {
	case e.Overtaken, size > 1 && result.CutShort > 0 && p.test.wasProgressing(e):
		return tryWithFewer
	case result.Failure != nil && size > 1:
		return tryAlone
	case result.CutShort > 0 && !p.slow && p.test.wasProgressing(e):
		return tryLonger
	case p.tries+1 >= triesPerPoint:
	case result.Verdict == NotReached && result.Why == "" && (result.Failure == nil || result.Unanswered):
		return tryAgain
	// A race in the operator may show in only some runs, so one pass does not outweigh a failure.
	case result.Verdict == Survived && p.failedBeside != nil:
		return tryAgain
	}
	return decided
}

// orSkipped returns the final result of a point that may not have been reached. e is the ending of its last run.
func (s *sweeper) orSkipped(p *point, result PointResult, e api.Ending) PointResult {
	if result.Verdict != NotReached {
		return result
	}
	result.Same = ""
	made := 0
	for _, step := range e.Timed {
		write := step.Point
		write.Fault, write.Nth = p.Fault, p.Nth
		if write == p.Point {
			made++
		}
	}
	if made > 0 && made < p.Nth && result.Failure == nil {
		result.Why = fmt.Sprintf("the operator makes this write a varying number of times, and the last run passed with only %d", made)
	}
	if result.Why != "" && result.Failure == nil && s.At == nil {
		result.Verdict = Skipped
	}
	return result
}

// conclude reports and stores a point's verdict. cost is its share of its last group's time.
func (s *sweeper) conclude(p *point, result PointResult, cost time.Duration) {
	if p.failedBeside != nil && result.Failure == nil {
		note := fmt.Sprintf("%s failed beside other runs, but not in %d alone; its evidence is %s",
			p.id(), triesPerPoint, cmp.Or(p.failedBeside.Evidence, "missing"))
		s.report.Notes = append(s.report.Notes, note)
		s.progress(Progress{Note: note})
	}
	s.record(p, result)
	if s.At == nil && result.Verdict != NotReached {
		s.noteUnsaved(s.Store.saveResults(s.subject, map[string]*PointResult{s.storedID(p): &result}))
	}
	s.times = append(s.times, cost)
	done, total := len(s.report.Points), s.report.Planned
	s.progress(Progress{Done: done, Total: total, Left: estimate(s.times, total-done), Point: &result})
}

func (s *sweeper) trialOf(p *point, size int) scenario.Trial {
	ignore := slices.Concat(s.Ignore, p.test.Sampled)
	t := scenario.Trial{Test: p.test.Test, Limit: s.Timeout, Trial: api.Trial{
		Faults: api.RunFaults{At: &p.Point}, Baseline: &api.Baseline{Clean: p.test.Clean, Ignore: ignore},
		Restless: p.test.Restless != "", Usual: p.test.Errors, Replay: s.resultOf(p).Replay,
	}}
	if p.test.Checkpoints != nil {
		t.Checkpoint = &api.Baseline{Clean: *p.test.Checkpoints, Ignore: ignore}
	}
	if s.At == nil {
		t.Limit = cmp.Or(t.Limit, (timeoutBase + timeoutFactor*p.test.Slowest).Round(time.Second))
	}
	if p.slow {
		t.Limit *= 2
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
	result := PointResult{
		Name: p.test.Name, Point: p.String(), Fault: p.Fault.Kind(), Moment: p.Fault.Moment(), Write: p.step.Text,
		Seconds: p.took.Seconds(), Replay: testCommand(append(replay, p.test.Name)...),
	}
	if p.same != nil {
		result.Same = p.same.String()
	}
	return result
}
