package loop

import (
	"context"
	"errors"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/keep"
)

// round does what a cause calls for.
func (l *Loop) round(c cause) (Outcome, error) {
	l.spare.abandon()
	ctx, cancel := context.WithCancelCause(l.life)
	defer cancel(nil)
	requests := l.begin(cancel)
	for _, r := range requests {
		c = l.adopt(r.Request, c)
	}
	l.board.beginRound(c.describe(l.Root.Path))
	var err error
	for _, r := range requests {
		if r.version != nil {
			r.refusal = l.pin(ctx, *r.version)
			err = r.refusal
		}
	}
	if err == nil {
		err = l.work(ctx, cancel, c)
	}

	outcome := Failed
	switch {
	case ctx.Err() != nil:
		outcome = Superseded
	case err == nil:
		outcome = Succeeded
	case errors.Is(err, deploy.ErrDebugging):
		outcome = Deferred
	}
	l.board.want(l.settings().Mode, outcome == Failed)
	l.board.endRound(l.shownOutcome(outcome))
	if outcome != Superseded {
		l.answer(requests)
		l.pruneBinaries()
	}
	return outcome, err
}

// shownOutcome tells a round that the end of the loop cut short from one that a newer change did.
func (l *Loop) shownOutcome(outcome Outcome) Outcome {
	if outcome != Superseded || l.life.Err() == nil {
		return outcome
	} else if _, failed := errors.AsType[*Problem](context.Cause(l.life)); failed {
		return Failed
	}
	return Interrupted
}

func (l *Loop) work(ctx context.Context, supersede context.CancelCauseFunc, c cause) error {
	if l.ensuring == nil || (c.repair || c.insist || l.deployer == nil) && !l.clusterAnswers() {
		l.ensureCluster()
	}
	if c.make {
		l.unmade = l.survey(c)
	}
	guard := try(ctx, func(ctx context.Context) error { return l.guard(ctx, supersede) })
	defer guard.abandon()
	if c.make && l.unmade == nil {
		l.unmade = l.makeRelease(ctx, supersede)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if c.make && l.unmade != nil {
		l.board.fail(problemOf(stageBuild, l.unmade))
	}

	// A failure leaves the last good release to run, which a superseded round may not have finished with.
	if l.unmade != nil && l.converged && !c.repair && !c.interrupt {
		return l.unmade
	}
	err := l.converge(ctx, c)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return l.conclude(err)
}

// conclude records what came of converging, and returns the round's error.
func (l *Loop) conclude(err error) error {
	_, operatorsFault := errors.AsType[*deploy.OperatorError](err)
	_, refused := errors.AsType[*deploy.ManifestError](err)
	l.converged, l.deferred = err == nil || operatorsFault, errors.Is(err, deploy.ErrDebugging)
	var problem *Problem
	switch {
	case l.deferred:
		problem = &Problem{Stage: StageDebugger, Message: "the new build waits, so as not to end the debugging session; detach, or run `devloop reload`"}
	case !l.converged:
		problem = problemOf(stageDeploy, err)
		problem.transient, err = !refused, problem
	}
	if l.unmade != nil {
		// It has been reported, and is still the first thing to mend.
		l.board.update(func(*Status) { l.board.failure = problemOf(stageBuild, l.unmade) })
		if l.converged || l.deferred {
			return l.unmade
		}
		return err
	}
	if refused && l.started != nil && l.started != l.release {
		// What the cluster refuses is no good release: a repair goes back to the one that runs.
		l.release, l.unmade, l.converged = l.started, problem, true
	}
	l.board.fail(problem)
	return err
}

// survey looks at the disk and runs the generators.
func (l *Loop) survey(c cause) error {
	l.maker.inputs.changed(true)
	if problem, ok := errors.AsType[*Problem](l.unmade); ok && c.insist && problem.Stage == stageRender {
		// Their output may have been deleted, which their inputs do not show.
		l.maker.forgetGenerated()
	}
	if c.insist {
		l.maker.doubt()
	}
	was := l.maker.project.Operator
	if err := l.maker.configure(); err != nil {
		return err
	}
	l.scenarios.configure(l.maker.project)
	// The latest word counts, whether it came from a command or from the file.
	if l.maker.project.Operator.Mode != was.Mode {
		l.choice.Mode = ""
	}
	if l.maker.project.Operator.Reload != was.Reload {
		l.choice.Reload = ""
	}
	mode := l.settings().Mode
	if err := CheckMode(l.cluster.Info(), mode); err != nil {
		return in(StageConfig, err)
	}
	return l.maker.survey(l.life, mode)
}

func (l *Loop) makeRelease(ctx context.Context, supersede context.CancelCauseFunc) error {
	release, err := l.maker.release(ctx, l.settings(), l.cluster.Images() != nil)
	if err != nil {
		// A file that is half written, or half switched to another branch, is not worth a message.
		if len(l.maker.inputs.changed(false)) > 0 || errors.Is(err, errSuperseded) {
			supersede(errSuperseded)
		}
		return err
	}
	release.WaitForDebugger = l.choice.Wait && release.Settings.Mode == config.ModeDebug
	l.release, l.profiles, l.converged = release, l.maker.project.Profiles, false
	return nil
}

// guard supersedes the round as soon as an input really changes.
func (l *Loop) guard(ctx context.Context, supersede context.CancelCauseFunc) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-l.maker.inputs.watcher.C():
			if !l.board.current().Paused && !l.held() && len(l.maker.inputs.changed(false)) > 0 {
				supersede(errSuperseded)
			}
		}
	}
}

// converge makes the cluster run the last good release.
func (l *Loop) converge(ctx context.Context, c cause) error {
	if err := l.awaitEnsured(ctx); err != nil {
		return err
	}
	if l.deployer == nil {
		deployer, err := deploy.New(deploy.Options{Project: l.maker.project, Cluster: l.cluster, Builder: l.maker.builder, Report: l.board, Tap: l.tap, Transient: keep.Transient,
			StateDir: StateDir(l.Root), CacheDir: l.CacheDir, RunDir: runDir(), Self: l.Self, Env: l.Env})
		if err != nil {
			return err
		}
		l.deployer = deployer
	}
	if l.release == nil {
		if l.deployer.Adopt(ctx) {
			return errors.New("the operator's pod does not answer yet")
		}
		return nil
	}
	// What was lost before now, this call finds again.
	select {
	case <-l.board.lost:
	default:
	}
	release := l.wanted()
	settings := release.Settings
	moving := settings.Mode != l.board.current().Mode
	l.profileLingers = l.profileLingers || l.profile != ""
	started, err := l.deployer.Converge(ctx, release, deploy.Effort{Reapply: c.repair || c.insist, Interrupt: c.interrupt || moving, Restart: c.restart, Confirm: c.confirm})
	if started {
		l.started, l.pinLingers, l.profileLingers = l.release, l.pinned != nil, l.profile != ""
		l.board.update(func(s *Status) { s.Mode, s.Reload = settings.Mode, settings.Reload })
		l.scenarios.failpoints.Store(new(release.Operator.Binary.Failpoints))
		l.scenarios.images.Store(new(l.deployer.Images()))
	}
	return err
}

// pruneBinaries keeps the builds that may still be run or packaged.
func (l *Loop) pruneBinaries() {
	if l.converged && l.unmade == nil && !l.pinLingers {
		l.maker.builder.Prune(l.maker.binaries())
	}
}
