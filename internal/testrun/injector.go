package testrun

import (
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// injector follows one scenario's writes, and injects its trial's fault at the trial's point. faults.mu guards it.
type injector struct {
	faults *faults
	trial  *trial
	tracer *tracer
	injection
	// waiting is set once the scenario has reached a crash that its group shares, and gaveUp once the group no longer waits for it.
	waiting, gaveUp bool
	// hiding is set once the tap has been asked to hide the write at the point.
	hiding bool
}

// injection is what a trial has done to a scenario.
type injection struct {
	// injected is nil until the fault has taken effect. Its texts are not redacted.
	injected *api.Injected
	steps    []api.Step
	// overtaken and impossible are as in an api.Ending.
	overtaken  bool
	impossible string
}

func (in *injector) hooks() tap.Faults {
	wanted := in.trial.Faults
	hooks := tap.Faults{Delays: (*wire.Delays)(wanted.Delays), Measure: wanted.Trace, Touched: in.touched}
	hooks.Scope = func() (nsset.Set, time.Time) {
		scope := in.tracer.scope()
		return scope.Namespaces, scope.Since
	}
	if wanted.At != nil || wanted.Trace {
		hooks.AtWrite = in.atWrite
	}
	return hooks
}

func (in *injector) atWrite(moment api.Moment, w tap.Write) tap.Reaction {
	in.faults.mu.Lock()
	defer in.faults.mu.Unlock()
	// To its scenario the operator is dead from the point on, although it still works for the rest of the group.
	if in.waiting && in.trial.group.alive() && w.Concerns(in.tracer.scope().Namespaces) && !w.Bookkeeping() {
		return tap.Suspend
	}
	point, isStep := in.tracer.observe(moment, w)
	wanted := in.trial.Faults.At
	if !isStep || wanted == nil || in.injected != nil || in.impossible != "" || in.faults.closed {
		return tap.Proceed
	}
	point.Fault = wanted.Fault
	switch {
	case point != *wanted:
		return tap.Proceed
	case !point.Fault.CanMeet(api.Step{Conditional: w.Circumstances.Conditional, Watched: true}):
		in.impossible = "the write has no resource version, so it cannot conflict"
		return tap.Proceed
	// The write's watch event can come before its response, so the hiding has to begin earlier.
	case point.Fault == api.StaleCache && moment == api.Before:
		in.hiding = true
		return tap.HideFromCache
	case point.Fault.Moment() != moment:
		return tap.Proceed
	}
	reaction, ok := in.inject(point.Fault)
	if ok {
		in.injected = &api.Injected{Point: point.String(), Text: point.Fault.At(w.Verb + " " + w.Object()), Replay: in.trial.Replay, Time: time.Now()}
	}
	return reaction
}

// inject returns the reaction that injects a fault, or false if it is too late. The caller holds faults.mu.
func (in *injector) inject(fault api.Injection) (reaction tap.Reaction, ok bool) {
	switch group := in.trial.group; {
	case fault == api.Conflict:
		return tap.Conflict, true
	case fault == api.StaleCache:
		return tap.Proceed, in.hiding
	case fault.Kind() == api.SweepError:
		return tap.Fail, true
	case group == nil:
		return tap.Crash, in.faults.beginCrash()
	case group.arrive(in.trial.Number, in.faults):
		in.waiting = true
		return tap.Suspend, in.faults.beginCrash()
	}
	in.overtaken = true
	return tap.Proceed, false
}

// touched takes the result of an attempt to bring about a conflict.
func (in *injector) touched(err error) {
	in.faults.mu.Lock()
	defer in.faults.mu.Unlock()
	if err != nil {
		in.injected, in.impossible = nil, "devloop cannot change the object first, as a conflict needs: "+err.Error()
	}
}

// giveUp tells the scenario's group, if it has one, not to wait for it any longer.
func (in *injector) giveUp() {
	in.faults.mu.Lock()
	defer in.faults.mu.Unlock()
	if group := in.trial.group; group != nil && !in.waiting && !in.gaveUp {
		in.gaveUp, in.overtaken = true, in.overtaken || !group.leave(in.trial.Number)
	}
}

func (in *injector) result() injection {
	in.faults.mu.Lock()
	defer in.faults.mu.Unlock()
	result := in.injection
	result.steps = slices.Clone(in.tracer.steps)
	return result
}
