package loop

import (
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
)

// This file has the part of the publisher that follows the operators.

// recoveryTimeout is how long scenarios wait for a crashed operator before they are refused.
const recoveryTimeout = 30 * time.Second

// trouble is what is known of an operator that has stopped working, and is not running again yet.
type trouble struct {
	// err is nil while the operator is being started again.
	err *runner.OperatorError
	// recoverBy is until when the operator is expected back.
	recoverBy time.Time
	// patchDied is runner.Health.PatchDied.
	patchDied bool
}

// troubles holds the operators' troubles, by their names.
type troubles map[string]trouble

// problem returns the failure to show, or nil. A crash comes first, since the other operators may be waiting for that one.
func (t troubles) problem(operators []api.NamedOperator) (problem *api.Problem) {
	for _, o := range operators {
		if err := t[o.Name].err; err != nil && o.State == api.Crashed {
			return operatorProblem(err)
		} else if err != nil && problem == nil {
			problem = operatorProblem(err)
		}
	}
	return problem
}

// mayClear reports whether some operators have failed, and all of those are still expected back.
func (t troubles) mayClear() (some bool) {
	for _, trouble := range t {
		if trouble.err != nil && !time.Now().Before(trouble.recoverBy) {
			return false
		}
		some = some || trouble.err != nil
	}
	return some
}

func (t troubles) patchDied() (some bool) {
	for _, trouble := range t {
		some = some || trouble.patchDied
	}
	return some
}

func operatorProblem(err *runner.OperatorError) *api.Problem {
	return &api.Problem{Stage: api.StageOperator, Message: err.Reason, Output: strings.Join(err.Output, "\n")}
}

// Operators sets the list of operators. One that is known keeps its state and its mode.
func (p *publisher) Operators(all []config.Operator) {
	p.update(func(s *api.Status) {
		known, names := s.Operators, s.Names()
		s.Operators = nil
		for _, o := range all {
			entry := api.NamedOperator{Name: o.Name, Operator: api.Operator{State: api.Starting}, Mode: o.Mode, DebugInPod: o.DebugInPod, Reload: o.Reload}
			if i := slices.Index(names, o.Name); i >= 0 {
				entry = known[i]
			}
			s.Operators = append(s.Operators, entry)
		}
		for name := range p.troubles {
			if !slices.Contains(s.Names(), name) {
				delete(p.troubles, name)
			}
		}
	})
}

// Started records where an operator now runs.
func (p *publisher) Started(settings config.Operator) {
	p.update(func(s *api.Status) {
		if i := slices.Index(s.Names(), settings.Name); i >= 0 {
			s.Operators[i].Mode, s.Operators[i].Reload = settings.Mode, settings.Reload
			s.Operators[i].DebugInPod = settings.DebugInPod
		}
	})
}

// notPatched records why each operator's saves use the stock linker.
func (p *publisher) notPatched(reasons map[string]string) {
	p.update(func(s *api.Status) {
		for i, o := range s.Operators {
			s.Operators[i].NotPatched = reasons[o.Name]
		}
	})
}

// Log passes on a line of an operator's output.
func (p *publisher) Log(operator string, line runner.LogLine) {
	e := api.Event{Type: api.EventLog, Time: line.Time, Text: line.Text, Earlier: line.Earlier}
	if operator != config.FirstOperator {
		e.Operator = operator
	}
	p.feed.publish(e)
}

// Health records an operator's state.
func (p *publisher) Health(operator string, h runner.Health) {
	p.update(func(s *api.Status) {
		i := slices.Index(s.Names(), operator)
		if i < 0 {
			return
		}
		o, build, before := &s.Operators[i], h.Build[:min(len(h.Build), 6)], p.troubles[operator]
		now := trouble{recoverBy: before.recoverBy, patchDied: h.PatchDied}
		if h.Err != nil {
			now.err = h.Err.About(operator)
		}
		// An operator that keeps crashing in the same way is announced once.
		if now.err != nil && (before.err == nil || before.err.Reason != now.err.Reason || o.Build != build) {
			p.feed.publish(api.Event{Type: api.EventProblem, Problem: operatorProblem(now.err)})
		} else if before.err != nil && h.State == api.Running && s.Round == nil {
			p.Notice(config.About(operator, "the operator is running again"))
		}
		if h.State == api.Running {
			now.recoverBy = time.Time{}
		} else if h.Err != nil && now.recoverBy.IsZero() {
			now.recoverBy = time.Now().Add(recoveryTimeout)
			time.AfterFunc(recoveryTimeout, func() { signal(p.unblocked) })
		}
		p.troubles[operator] = now
		o.Operator = api.Operator{State: h.State, Build: build, Patched: h.Patched, ReadyBy: h.ReadyBy, Pod: h.Pod, PID: h.PID}

		debugger := o.Debug
		o.Debug = debugStatus(h)
		if h.Debug != nil && o.Debug.String() != debugger.String() {
			p.Notice(config.About(operator, "debugger: "+o.Debug.String()))
		}
		if debugger.Busy() && !o.Debug.Busy() || h.State == api.Running || h.PatchDied {
			signal(p.unblocked)
		}
	})
}

func debugStatus(h runner.Health) api.Debug {
	d := h.Debug
	if d == nil {
		return api.Debug{}
	}
	return api.Debug{
		Address: d.Address, PID: d.PID, Clients: d.Clients, Waiting: d.Waiting, Paused: d.Paused, HoldsSaves: d.HoldsSaves,
		Reason: d.Reason, File: d.File, Line: d.Line, FileSum: d.FileSum, Function: d.Function, Panic: d.Panic, EditorReady: d.EditorReady,
		WebhooksBlocked: h.Webhooks && (d.Paused || d.Waiting),
	}
}
