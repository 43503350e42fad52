package loop

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/keep"
)

// cause is the reason for a round, and what it has to do.
type cause struct {
	// why is in words; where it is empty, the files say it.
	why   string
	files []string
	// make takes a new release from the disk. Without it the round converges on the last good one.
	make bool
	// repair trusts nothing that is known about the cluster.
	repair bool
	// insist is the user's own reload, which applies everything again.
	insist bool
	// confirm lets stored objects lose by a CRD change.
	confirm bool
	// restart replaces the operator's process in any case, and interrupt even while it is being debugged.
	restart, interrupt bool
}

// again is the cause of the round that takes a superseded one's place.
func (c cause) again(files []string) cause {
	c.files = slices.Concat(files, slices.DeleteFunc(c.files, func(f string) bool { return slices.Contains(files, f) }))
	c.make = true
	return c
}

func (c cause) describe(root string) (text string, files []string) {
	for _, file := range c.files {
		if relative, err := filepath.Rel(root, file); err == nil {
			file = relative
		}
		files = append(files, file)
	}
	switch {
	case c.why != "" && (len(files) == 0 || c.why != whyReload):
		return c.why, files
	case len(files) == 0:
		return "a change that was undone", nil
	case len(files) == 1:
		return files[0], files
	}
	return fmt.Sprintf("%s and %d more", files[0], len(files)-1), files
}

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
	if mode == config.ModePod && l.cluster.Images() == nil {
		return in(StageConfig, noPods(l.cluster.Info()))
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
		deployer, err := deploy.New(deploy.Options{Project: l.maker.project, Cluster: l.cluster, Builder: l.maker.builder, Report: l.board, Tap: l.tap, Passing: keep.Passing,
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
	started, err := l.deployer.Converge(ctx, release, deploy.Effort{Reapply: c.repair || c.insist, Interrupt: c.interrupt || moving, Restart: c.restart, Confirm: c.confirm})
	if started {
		l.started, l.abroad = l.release, l.pinned != nil
		l.board.update(func(s *Status) { s.Mode, s.Reload = settings.Mode, settings.Reload })
		l.scenarios.failpoints.Store(new(l.release.Operator.Binary.Failpoints))
		l.scenarios.images.Store(new(l.deployer.Images()))
	}
	return err
}

func (l *Loop) clusterAnswers() bool {
	if l.deployer != nil {
		return l.deployer.Ping(l.life) == nil && access(l.Root) == l.access
	}
	select {
	case <-l.ensuring.done:
		return l.ensuring.err == nil
	default:
		return true
	}
}

// ensureCluster starts to bring the cluster up, beside whatever the round does first.
func (l *Loop) ensureCluster() {
	first := l.ensuring == nil
	if l.deployer != nil {
		l.deployer.Close()
		l.deployer, l.converged = nil, false
		l.board.Health(deploy.Health{State: deploy.Stopped})
	}
	end := l.board.Stage(stageCluster)
	l.ensuring = try(l.life, func(ctx context.Context) error {
		err := in(stageCluster, l.ensure(ctx, first))
		end()
		if err != nil && first && ctx.Err() == nil {
			l.board.fail(problemOf(stageCluster, err))
			l.stop(err)
		}
		return err
	})
}

// ensure also makes up for a state folder that was deleted under the loop, as by `git clean`.
func (l *Loop) ensure(ctx context.Context, first bool) error {
	if !first {
		if err := disk.MakeIgnored(StateDir(l.Root)); err != nil {
			return err
		}
		l.scenarios.announce()
	}
	err := l.cluster.Ensure(ctx)
	l.access = access(l.Root)
	return err
}

func (l *Loop) awaitEnsured(ctx context.Context) error {
	select {
	case <-l.ensuring.done:
		return l.ensuring.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pruneBinaries keeps the builds that may still be run or packaged.
func (l *Loop) pruneBinaries() {
	if l.converged && l.unmade == nil && !l.abroad {
		l.maker.builder.Prune(l.maker.binaries())
	}
}
