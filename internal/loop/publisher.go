package loop

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

const (
	// progressInterval spaces the progress events of one stage. The status has every step.
	progressInterval = 5 * time.Second
	// stageWait is the stage of a slow request that belongs to no other stage.
	stageWait = "wait"
)

// publisher keeps the loop's Status, and turns each change of it into events. It is the Reporter of
// both the release Builder and the Deployer, and is safe for concurrent use.
type publisher struct {
	feed *feed
	// lost tells the driver that the operator's pod is out of reach. unblocked tells it that a pause in the
	// debugger has ended, that the operator's recovery has succeeded or timed out, or that a patched process has died.
	lost, unblocked chan struct{}
	noticed         sync.Map

	mu     sync.Mutex
	status api.Status
	// roundProblem is why the code on disk does not run. It hides the operators' troubles in the status.
	roundProblem *api.Problem
	troubles     troubles
	rounds       int
	lastProgress time.Time
}

func newPublisher(initial api.Status) *publisher {
	p := &publisher{feed: newFeed(), troubles: troubles{}, lost: make(chan struct{}, 1), unblocked: make(chan struct{}, 1)}
	p.update(func(s *api.Status) { *s = initial })
	return p
}

// update changes the status. Readers share what the status points to, so change must replace that
// and not write to it. The exceptions are the round under way and the operators, which update copies first.
//
// Of the fields for the first operator, change sets only Operator.Stale, which holds for all. The rest are copied from Operators.
func (p *publisher) update(change func(*api.Status)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r := p.status.Round; r != nil {
		p.status.Round = new(*r)
		p.status.Round.Stages = slices.Clone(r.Stages)
	}
	p.status.Operators = slices.Clone(p.status.Operators)
	change(&p.status)
	for i := range p.status.Operators {
		p.status.Operators[i].Stale = p.status.Operator.Stale
	}
	p.status = p.status.For(config.FirstOperator)
	p.status.Problem = cmp.Or(p.roundProblem, p.troubles.problem(p.status.Operators))
	p.feed.publish(api.Event{Type: api.EventStatus, Status: new(p.status)})
}

func (p *publisher) current() api.Status {
	status, _, _ := p.forDecision()
	return status
}

// forDecision returns the status, and the facts of the same names.
func (p *publisher) forDecision() (status api.Status, recovering, patchDied bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, p.roundProblem == nil && p.troubles.mayClear(), p.troubles.patchDied()
}

func (p *publisher) beginRound(cause string, files []string) {
	p.update(func(s *api.Status) {
		p.rounds++
		s.Round = &api.Round{Number: p.rounds, Cause: cause, Files: files, Began: time.Now(), Stages: []api.Stage{}}
		s.Preparing = true
		s.Operator.Stale = s.Operator.Stale || len(files) > 0
		p.feed.publish(api.Event{Type: api.EventRoundBegan, Round: s.Round})
	})
}

// endRound also records the modes in wanted, which the round was for, if the round failed to reach them.
func (p *publisher) endRound(outcome api.RoundOutcome, wanted []config.Operator, failed bool) {
	p.update(func(s *api.Status) {
		for i, o := range s.Operators {
			s.Operators[i].WantedMode = ""
			differs := func(w config.Operator) bool {
				return w.Name == o.Name && (w.Mode != o.Mode || w.DebugInPod != o.DebugInPod)
			}
			if at := slices.IndexFunc(wanted, differs); failed && at >= 0 {
				s.Operators[i].WantedMode = wanted[at].Mode
			}
		}
		s.Last, s.Round = s.Round, nil
		s.Last.Outcome, s.Last.Seconds, s.Last.Operator = outcome, time.Since(s.Last.Began).Seconds(), new(s.Operator)
		if len(s.Operators) > 1 {
			s.Last.Operators = slices.Clone(s.Operators)
		}
		p.feed.publish(api.Event{Type: api.EventRoundEnded, Round: s.Last})
	})
}

// idle records how things stand between rounds. behind says that the disk is ahead of the release.
func (p *publisher) idle(behind, held bool, profile string) {
	p.mu.Lock()
	stale := behind || p.roundProblem != nil
	same := p.status.Operator.Stale == stale && p.status.Held == held && p.status.Profile == profile
	p.mu.Unlock()
	if !same {
		p.update(func(s *api.Status) { s.Operator.Stale, s.Held, s.Profile = stale, held, profile })
	}
}

// fail records and announces why the code on disk does not run. nil says that it does run.
func (p *publisher) fail(problem *api.Problem) {
	// Tools report a full disk only as text, among much other output.
	const fullDisk = "; a disk is full: make room, and save or run `devloop reload`"
	if problem != nil && strings.Contains(strings.ToLower(problem.Error()), syscall.ENOSPC.Error()) && !strings.HasSuffix(problem.Message, fullDisk) {
		problem.Message += fullDisk
	}
	p.update(func(s *api.Status) {
		p.roundProblem, s.Operator.Stale = problem, problem != nil
		if problem != nil {
			p.feed.publish(api.Event{Type: api.EventProblem, Problem: problem})
		}
	})
}

// failAgain is fail for a problem that has been announced already.
func (p *publisher) failAgain(problem *api.Problem) {
	p.update(func(*api.Status) { p.roundProblem = problem })
}

// Stage adds a stage to the round under way.
func (p *publisher) Stage(name string) (end func()) {
	began := time.Now()
	p.update(func(s *api.Status) {
		p.lastProgress = began
		if s.Round != nil {
			s.Round.Stages = append(s.Round.Stages, api.Stage{Name: name, Began: began})
		}
	})
	return func() {
		p.updateStage(name, func(stage *api.Stage) {
			*stage = api.Stage{Name: name, Began: stage.Began, Ended: true, Seconds: time.Since(stage.Began).Seconds()}
		})
	}
}

// updateStage changes the open stage of that name, if the round under way has one.
func (p *publisher) updateStage(name string, change func(*api.Stage)) {
	p.update(func(s *api.Status) {
		if s.Round == nil {
			return
		}
		if i := slices.IndexFunc(s.Round.Stages, func(stage api.Stage) bool { return stage.Name == name && !stage.Ended }); i >= 0 {
			change(&s.Round.Stages[i])
		}
	})
}

// waitingFor shows that the round under way waits for a server: in the stage that is open, or else
// in a stage of its own. It is a deadline.Reporter.
func (p *publisher) waitingFor(server string) (end func()) {
	round, detail := p.current().Round, "waiting for "+server
	if round == nil {
		return func() {}
	}
	for _, stage := range slices.Backward(round.Stages) {
		if !stage.Ended {
			p.Step(stage.Name, detail)
			return func() { p.updateStage(stage.Name, func(s *api.Stage) { s.Detail = stage.Detail }) }
		}
	}
	end = p.Stage(stageWait)
	p.Step(stageWait, detail)
	return end
}

// Step says what a stage does now.
func (p *publisher) Step(stage, detail string) {
	p.feed.publish(api.Event{Type: api.EventProgress, Text: stage + ": " + detail})
	p.updateStage(stage, func(s *api.Stage) { s.Detail = detail })
}

// Progress is Step for a stage with very many steps, of which only some become events.
func (p *publisher) Progress(stage, detail string, done, total int) {
	p.updateStage(stage, func(s *api.Stage) {
		s.Done, s.Total, s.Detail = done, total, detail
		if time.Since(p.lastProgress) > progressInterval {
			p.lastProgress = time.Now()
			p.feed.publish(api.Event{Type: api.EventProgress, Text: stage + ": " + detail})
		}
	})
}

// Notice tells the user something that is not a failure.
func (p *publisher) Notice(text string) { p.feed.publish(api.Event{Type: api.EventNotice, Text: text}) }

// NoticeOnce is Notice for a text that stays true from one round to the next.
func (p *publisher) NoticeOnce(text string) {
	if _, told := p.noticed.LoadOrStore(text, true); !told && text != "" {
		p.Notice(text)
	}
}

// warn is Notice for something that the operator does wrong. Test runs show it too.
func (p *publisher) warn(text string) {
	p.feed.publish(api.Event{Type: api.EventNotice, Text: text, Warning: true})
}

// Lost wakes the driver to find the operator again.
func (p *publisher) Lost() { signal(p.lost) }
