package testrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/timing"
)

// verdict combines a scenario's earlier outcome, if any, with a newly reported one. A failure always wins.
func verdict(earlier, reported api.Outcome, debugged, hasEvidence bool) api.Outcome {
	switch {
	case earlier == api.Failed, reported == api.Failed:
		return api.Failed
	case earlier == api.Passed, earlier == api.Skipped:
		return earlier
	case reported == api.Abandoned && (debugged || hasEvidence):
		return api.Failed
	}
	return reported
}

// completed reports whether the test ran to its end, rather than being skipped or killed.
func completed(end api.End) bool { return end.Outcome == api.Passed || end.Outcome == api.Failed }

// failFor turns end into a failure if there are any reasons, and appends them to its output.
func failFor(end api.End, reasons []string) api.End {
	if len(reasons) > 0 {
		end.Outcome = api.Failed
		end.Output += strings.Join(reasons, "\n") + "\n"
	}
	return end
}

// end records an outcome, and keeps or removes the namespaces. It may be called more than once: by the
// test, by `devloop test` with the complete output, and when the test disconnects.
func (sc *scenario) end(end api.End) api.Record {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	s, r := sc.server, &sc.record
	end = sc.checkEndState(end)
	end = sc.closeFaults(end)
	seconds := time.Since(sc.began).Seconds()
	end = sc.checkOperator(end)
	earlier := r.Outcome
	outcome := verdict(earlier, end.Outcome, sc.request.Debugged, r.Evidence != "")
	if outcome == earlier && (end.Outcome != api.Failed || end.Output == "") {
		return *r
	}
	s.registry.markEnding(sc)
	// Pauses and injected faults would distort the timings.
	now := s.registry.current()
	disturbed := now.paused || now.resumed.After(sc.began) || sc.trial != nil || sc.request.Debugged
	r.Outcome = outcome
	if earlier == "" {
		r.Seconds = seconds
	}
	if len(end.Timings) > 0 {
		r.Timings = end.Timings
	}
	deciding := (earlier == "" || earlier == api.Abandoned) && outcome != api.Abandoned
	if deciding {
		sc.locate(outcome)
	}
	if outcome == api.Failed {
		if err := sc.saveEvidence(end.Output); err != nil {
			s.notice(err.Error())
		}
	}
	if deciding && sc.sandbox == nil {
		sc.keepOrRemove()
	} else if deciding && r.Within == "" {
		sc.sandbox.Release()
	}
	if outcome == api.Passed && !disturbed && !r.Setup {
		sc.recordTimings()
	}
	s.registry.markEnded(sc, *r)
	return *r
}

// closeFaults disarms the faults, and fails the scenario if one of them did not fire. The caller holds sc.mu.
func (sc *scenario) closeFaults(end api.End) api.End {
	unmet, first := sc.faults.close()
	if !first {
		return end
	}
	sc.closeTrial()
	if !completed(end) {
		return end
	}
	sc.record.Unmet = append(sc.record.Unmet, unmet...)
	return failFor(end, sc.record.Unmet)
}

// checkOperator fails a scenario that ran against an outdated build, or during which the operator
// crashed. The caller holds sc.mu.
func (sc *scenario) checkOperator(end api.End) api.End {
	// The scenarios within a Setup scenario answer for their own time, and the run's conclusion for the rest.
	if sc.crashesChecked || !completed(end) || sc.yielded.Load() {
		return end
	}
	sc.crashesChecked = true
	ctx, cancel := context.WithTimeout(sc.server.life, stepTimeout)
	defer cancel()
	if sc.request.Run == "" {
		// A test started by hand has no run whose conclusion would catch a late crash.
		_ = sleep.For(ctx, crashDelay)
	}
	unmet := describeCrashes(crashesSince(ctx, sc.server.Loop, sc.crashMark))
	sc.crashed = len(unmet) > 0
	if sc.state.Stale != "" {
		unmet = append(unmet, staleText(sc.state))
	}
	sc.record.Unmet = append(sc.record.Unmet, unmet...)
	return failFor(end, unmet)
}

func staleText(state State) string {
	if state.Stale == "" {
		return ""
	}
	return fmt.Sprintf("this test cannot pass, because the operator's build %s is older than the code on disk: %s", state.Build, state.Stale)
}

// keepOrRemove keeps an ended scenario's namespaces, and queues the given one for removal if it is not among them.
// The caller holds sc.mu.
func (sc *scenario) keepOrRemove() {
	s, r := sc.server, &sc.record
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), stepTimeout)
	defer cancel()
	if !sc.keeps(r.Outcome) {
		r.KeptNamespaces = nil
	}
	r.Kept = len(r.KeptNamespaces) > 0
	var kept []string
	for _, name := range r.KeptNamespaces {
		if err := s.Cluster.Keep(ctx, name, *r); err == nil {
			kept = append(kept, name)
		} else if name == sc.usage.given || !errors.Is(err, namespace.ErrDeleted) {
			s.notice(fmt.Sprintf("cannot keep the namespace %s of %s: %v", name, r.Scenario, err))
		}
	}
	// A scenario within this one may yet fail and keep the namespace. If none does, a later reap removes it.
	undecided, _ := s.registry.filter(func(in *scenario) bool { return in.request.Within == sc.id && in.progress.needsNamespace(in.run.open) })
	if r.Within == "" && len(undecided) == 0 && !slices.Contains(r.KeptNamespaces, sc.id) {
		s.cleaner.enqueue(sc.id)
	}
	r.Kept, r.KeptNamespaces = len(kept) > 0, kept
	if r.Evidence != "" {
		if err := evidence.UpdateSummary(*r, s.secrets.Redactor(ctx, sc.usage.ofProcess())); err != nil {
			s.notice(fmt.Sprintf("cannot complete the evidence of %s: %v", r.Scenario, err))
		}
	}
	if r.Kept || r.Evidence != "" {
		s.enforceLimits(ctx, sc.run)
		_, _ = s.publishKept(ctx)
	}
}

// saveEarlyEvidence saves the evidence of a scenario that has failed but not ended, before its clean-up changes anything.
func (sc *scenario) saveEarlyEvidence(_ context.Context, end api.End) (api.Record, error) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.record.Outcome == "" && sc.record.Evidence == "" {
		sc.record.Seconds = time.Since(sc.began).Seconds()
		sc.recordInjection()
		sc.locate(api.Failed)
	}
	err := sc.saveEvidence(end.Output)
	return sc.record, err
}

// saveEvidence saves everything the first time, and afterwards only the summary and the output. The caller holds sc.mu.
func (sc *scenario) saveEvidence(output string) (err error) {
	s, r := sc.server, &sc.record
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), stepTimeout)
	defer cancel()
	if r.Evidence == "" && sc.sandbox != nil {
		r.Evidence, err = sc.saveSandbox(ctx, output)
	} else if r.Evidence == "" {
		scope := sc.usage.scope()
		scope.Namespaces, scope.Foreign = r.AllNamespaces(), r.Foreign
		// The scenario does not follow the Secrets of a namespace that only an earlier one wrote to.
		s.secrets.Follow(scope.Namespaces...)
		for _, name := range scope.Namespaces {
			defer s.secrets.Release(context.WithoutCancel(ctx), name)
		}
		// What a spec looks at may have gone wrong during the set-up, or in an earlier spec.
		since := sc.began
		if !sc.usage.wrote() {
			since = scope.Since
		}
		failure := evidence.Failure{
			Output: output, Snapshot: s.Cluster.Reader().Snapshot(ctx, scope), Writes: timeline(ctx, s.Tap, scope.Namespaces, since),
		}
		failure.Reconciles = explainer{s}.explainAll(ctx, scope.Namespaces, since)
		var lines []string
		failure.OperatorLog, lines = logsAbout(scope.Namespaces, s.Loop.Log(since))
		// A slow snapshot may have used up ctx, and without the Secrets no log could be saved.
		secrets := s.secrets.Redactor(context.WithoutCancel(ctx), sc.usage.ofProcess())
		r.ReconcileError = evidence.RepeatedError(lines, scope.Namespaces, secrets)
		if sc.trial != nil {
			r.ReconcileError = cmp.Or(evidence.RepeatedError(lines, scope.Namespaces, secrets, sc.trial.Usual...), r.ReconcileError)
		}
		failure.Summary = evidence.Summary{
			Record: *r, Provider: sc.state.Provider, Mode: sc.state.Mode, Profile: sc.request.Profile, Revision: sc.run.revision(),
		}
		r.Evidence, err = evidence.Save(s.Cluster.StateDir, failure, secrets)
	} else {
		secrets := s.secrets.Redactor(ctx, sc.usage.ofProcess())
		err = errors.Join(evidence.ReplaceOutput(*r, secrets, output), evidence.UpdateSummary(*r, secrets))
	}
	if err != nil {
		return fmt.Errorf("cannot save the evidence of %s: %w", r.Scenario, err)
	}
	return nil
}

// logsAbout returns the operators' lines that concern the namespaces, and all their lines. With several
// operators, each one's part of the text follows its name.
func logsAbout(namespaces nsset.Set, logs []OperatorLog) (text string, all []string) {
	for _, log := range logs {
		all = append(all, log.Lines...)
		lines := logline.About(namespaces.MentionedIn, log.Lines)
		if len(logs) > 1 && lines != "" {
			text += "==> " + log.Operator + " <==\n"
		}
		text += lines
	}
	return text, all
}

// recordTimings appends the scenario's durations to the project's timings. The caller holds sc.mu.
func (sc *scenario) recordTimings() {
	secrets := sc.server.secrets.Known(sc.usage.ofProcess())
	sample := func(kind timing.Kind, name string, seconds float64) timing.Sample {
		series := timing.Series{
			Kind: kind, Scenario: secrets.TestName(sc.record.Scenario), Name: secrets.Name(name), Provider: sc.state.Provider, Mode: sc.state.Mode,
		}
		return timing.Sample{Series: series, Time: time.Now(), Seconds: seconds, Revision: sc.run.revision()}
	}
	samples := []timing.Sample{sample(timing.Scenario, "", sc.record.Seconds)}
	for _, t := range sc.record.Timings {
		samples = append(samples, sample(timing.Named, t.Name, t.Seconds))
	}
	if err := timing.Append(timing.Path(sc.server.Cluster.StateDir), samples...); err != nil {
		sc.server.notice("cannot record timings: " + err.Error())
	}
}
