package loop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
)

const (
	// progressInterval spaces the progress events of one stage; the status has every step.
	progressInterval = 5 * time.Second
	// recoveryPatience is how long scenarios wait for a crashed operator before they are refused.
	recoveryPatience = 30 * time.Second
)

// board is where the loop's goroutines post what they know. It keeps the Status, and turns each
// change into events. It is the deployer's Reporter.
type board struct {
	feed *feed
	// lost and freed wake the loop: the pod is out of reach, or the operator is free to go on.
	lost, freed chan struct{}
	noticed     sync.Map

	mu     sync.Mutex
	status Status
	// failure is the last round's problem, which hides the operator's own fault.
	failure *Problem
	fault   *deploy.OperatorError
	// recovery is until when an operator that has stopped working is expected back.
	recovery time.Time
	rounds   int
	told     time.Time
}

func newBoard(initial Status) *board {
	b := &board{feed: newFeed(), lost: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
	b.update(func(s *Status) { *s = initial })
	return b
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// update changes the status. What the status points to is shared with readers, so change must
// replace it rather than write to it; the current round is copied for that purpose.
func (b *board) update(change func(*Status)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r := b.status.Round; r != nil {
		b.status.Round = new(*r)
		b.status.Round.Stages = slices.Clone(r.Stages)
	}
	change(&b.status)
	if b.status.Problem = b.failure; b.failure == nil && b.fault != nil {
		b.status.Problem = problemOf(StageOperator, b.fault)
	}
	b.feed.publish(Event{Type: EventStatus, Status: new(b.status)})
}

func (b *board) current() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *board) beginRound(cause string, files []string) {
	b.update(func(s *Status) {
		b.rounds++
		s.Round = &Round{Number: b.rounds, Cause: cause, Files: files, Began: time.Now(), Stages: []Stage{}}
		s.Operator.Stale = s.Operator.Stale || len(files) > 0
		b.feed.publish(Event{Type: EventRoundBegan, Round: s.Round})
	})
}

func (b *board) endRound(outcome Outcome) {
	b.update(func(s *Status) {
		s.Last, s.Round = s.Round, nil
		s.Last.Outcome, s.Last.Seconds, s.Last.Operator = outcome, time.Since(s.Last.Began).Seconds(), new(s.Operator)
		b.feed.publish(Event{Type: EventRoundEnded, Round: s.Last})
	})
}

// want records the mode that a round was for, if it has failed to reach it.
func (b *board) want(mode config.Mode, failed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.status.WantedMode = ""; failed && mode != b.status.Mode {
		b.status.WantedMode = mode
	}
}

// idle records how things stand between rounds. behind says that the disk is ahead of the release.
func (b *board) idle(behind, held bool, profile string) {
	b.mu.Lock()
	stale := behind || b.failure != nil
	same := b.status.Operator.Stale == stale && b.status.Held == held && b.status.Profile == profile
	b.mu.Unlock()
	if !same {
		b.update(func(s *Status) { s.Operator.Stale, s.Held, s.Profile = stale, held, profile })
	}
}

// fail records why the code on disk does not run. nil says that it does.
func (b *board) fail(problem *Problem) {
	// Tools give the cause as text, among much else.
	const fullDisk = "; a disk is full: make room, and save or run `devloop reload`"
	if problem != nil && strings.Contains(strings.ToLower(problem.Error()), syscall.ENOSPC.Error()) && !strings.HasSuffix(problem.Message, fullDisk) {
		problem.Message += fullDisk
	}
	b.update(func(s *Status) {
		b.failure, s.Operator.Stale = problem, problem != nil
		if problem != nil {
			b.feed.publish(Event{Type: EventProblem, Problem: problem})
		}
	})
}

// Stage adds a stage to the round under way.
func (b *board) Stage(name string) (end func()) {
	began := time.Now()
	b.update(func(s *Status) {
		if b.told = began; s.Round != nil {
			s.Round.Stages = append(s.Round.Stages, Stage{Name: name, Began: began})
		}
	})
	return func() {
		b.onStage(name, func(stage *Stage) {
			*stage = Stage{Name: name, Began: stage.Began, Ended: true, Seconds: time.Since(stage.Began).Seconds()}
		})
	}
}

func (b *board) onStage(name string, change func(*Stage)) {
	b.update(func(s *Status) {
		if s.Round == nil {
			return
		}
		if i := slices.IndexFunc(s.Round.Stages, func(stage Stage) bool { return stage.Name == name && !stage.Ended }); i >= 0 {
			change(&s.Round.Stages[i])
		}
	})
}

// step tells what a stage is doing now.
func (b *board) step(stage, detail string) {
	b.feed.publish(Event{Type: EventProgress, Text: stage + ": " + detail})
	b.onStage(stage, func(s *Stage) { s.Detail = detail })
}

// compiled tells how far a long build has come.
func (b *board) compiled(done, total int) {
	detail := fmt.Sprintf("%d packages compiled", done)
	if total > 0 {
		detail = fmt.Sprintf("%d of %d packages compiled", done, total)
	}
	b.advance(stageBuild, detail, done, total)
}

// advance is step for a stage with many: only now and then is one an event.
func (b *board) advance(stage, detail string, done, total int) {
	b.onStage(stage, func(s *Stage) {
		if s.Done, s.Total, s.Detail = done, total, detail; time.Since(b.told) > progressInterval {
			b.told = time.Now()
			b.feed.publish(Event{Type: EventProgress, Text: stage + ": " + detail})
		}
	})
}

// Notice tells the user something that is no failure.
func (b *board) Notice(text string) { b.feed.publish(Event{Type: EventNotice, Text: text}) }

// NoticeOnce is Notice for what stays true from one round to the next.
func (b *board) NoticeOnce(text string) {
	if _, told := b.noticed.LoadOrStore(text, true); !told && text != "" {
		b.Notice(text)
	}
}

// warn is Notice for what the operator does wrong.
func (b *board) warn(text string) {
	b.feed.publish(Event{Type: EventNotice, Text: text, warning: true})
}

// Log passes on a line of the operator's.
func (b *board) Log(line deploy.LogLine) {
	b.feed.publish(Event{Type: EventLog, Time: line.Time, Text: line.Text, Earlier: line.Earlier})
}

// Lost wakes the loop to find the operator again.
func (b *board) Lost() { signal(b.lost) }

// Health records the operator's state.
func (b *board) Health(h deploy.Health) {
	b.update(func(s *Status) {
		// One that keeps crashing the same way is reported once.
		if h.Fault != nil && (b.fault == nil || b.fault.Reason != h.Fault.Reason || s.Operator.Build != shortBuild(h.Build)) {
			b.feed.publish(Event{Type: EventProblem, Problem: problemOf(StageOperator, h.Fault)})
		} else if b.fault != nil && h.State == deploy.Running && s.Round == nil {
			b.Notice("the operator is running again")
		}
		if b.fault = h.Fault; h.State == deploy.Running {
			b.recovery = time.Time{}
		} else if h.Fault != nil && b.recovery.IsZero() {
			b.recovery = time.Now().Add(recoveryPatience)
			time.AfterFunc(recoveryPatience, func() { signal(b.freed) })
		}
		s.Operator = Operator{State: h.State, Build: shortBuild(h.Build), Stale: s.Operator.Stale, ReadyBy: h.ReadyBy, Pod: h.Pod, PID: h.PID}

		was := s.Debug
		if s.Debug = (Debug{}); h.Debug != nil {
			s.Debug = Debug{Address: h.Debug.Address, State: *h.Debug, WebhooksBlocked: h.Webhooks && (h.Debug.Paused || h.Debug.Waiting)}
			if s.Debug.String() != was.String() {
				b.Notice("debugger: " + s.Debug.String())
			}
		}
		if was.busy() && !s.Debug.busy() || h.State == deploy.Running {
			signal(b.freed)
		}
	})
}

// obstacle returns the status's problem, and whether that is only a fault which a restart may yet clear.
func (b *board) obstacle() (problem *Problem, recovering bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status.Problem, b.failure == nil && b.fault != nil && time.Now().Before(b.recovery)
}

func shortBuild(sum string) string { return sum[:min(len(sum), 6)] }
