package loop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// checkInterval is how often an idle loop checks the cluster and the state folder.
	checkInterval = 5 * time.Second
	// retryInterval spaces attempts after a failure that may clear by itself.
	retryInterval = 10 * time.Second
)

// source makes releases. Only Changed is called concurrently with the other methods.
type source interface {
	// Changed returns the files that differ from what the last Scan saw.
	Changed() []string
	// Choose records the mode and the reload that a command asks for, and Settings returns the outcome for each operator.
	Choose(api.Request)
	Settings() []config.Operator
	// Instrument records the variant that a test run asks for.
	Instrument(config.Variant)
	// Scan reads the configuration and the inputs, and runs the generators. With force it trusts no cache.
	Scan(force bool) error
	// Build returns a release of what Scan saw. Where its code is that of running, it has the same binaries.
	Build(ctx context.Context, running *release.Release) (*release.Release, error)
	// Stock returns r with the stock binary of each patched one, or r itself if it has none.
	Stock(ctx context.Context, r *release.Release) (*release.Release, error)
	// PrepareSaves does the work that lets later saves be patched. It returns, by operator, why some will not be.
	PrepareSaves(ctx context.Context, r *release.Release) (notPatched map[string]string)
	// Version returns the release of another version.
	Version(ctx context.Context, name string, working *release.Release) (*release.Release, error)
	// Retain keeps the binaries that the state may still need.
	Retain(state)
}

// target is the cluster that runs releases. Check, LoadImages and Prebuild are called only between rounds.
type target interface {
	// Prepare starts to bring the cluster up, unless it is known to be up. With recheck it asks the
	// cluster first. It reports whether it has dropped what was known of the cluster.
	Prepare(recheck bool) (reset bool)
	// Converge makes the cluster run r. With a nil r, it follows whatever an earlier loop left running.
	Converge(ctx context.Context, r *release.Release, options deploy.ConvergeOptions) (convergence, error)
	// CheckLosses returns an error if converging on r would strip stored objects.
	CheckLosses(ctx context.Context, r *release.Release) error
	// Say shows a text to the editors that debug an operator.
	Say(text string)
	// Check returns the trigger of a repair, if one is needed.
	Check(ctx context.Context) *trigger
	// LoadImages gives the nodes and the pods the stock binaries of what runs, so that they need no loop.
	LoadImages(ctx context.Context, s state) error
	// Prebuild prepares the pods for the next patch and, if their platform is not the host's, a move between the two.
	Prebuild(ctx context.Context, w wanted) error
}

// convergence is how far Converge has come, whatever its error.
type convergence struct {
	started, unfinished bool
}

// driver runs one round at a time, and between rounds asks decide what to do. One goroutine calls its
// methods. That one starts the others (the preparation, the check and a round's watch for saves), and waits for them.
type driver struct {
	life context.Context
	// root is the project's folder.
	root      string
	source    source
	changes   <-chan struct{}
	target    target
	queue     *queue
	publisher *publisher
	users     *users
	log       *slog.Logger
	// forOneRun is set if `devloop test` has started the loop for one run.
	forOneRun bool

	state state
	// preparing is the work that followed the last round.
	preparing *task
}

// step runs a round, and returns the trigger of the next one when there is one, or when the loop ends.
func (d *driver) step(t trigger) trigger {
	outcome, retry := d.round(t)
	if outcome == api.RoundSuperseded {
		return t.again(d.source.Changed())
	}
	d.state.observed.unprepared = true
	return d.idle(outcome == api.RoundFailed, retry)
}

// idle answers clients until there is a reason to run a round.
func (d *driver) idle(justFailed, retry bool) trigger {
	var retryAt <-chan time.Time
	if retry {
		retryAt = time.After(retryInterval)
	}
	// The check runs in the background, since a slow cluster must not delay a save or a command.
	repair := make(chan trigger, 1)
	checking := startTask(d.life, func(ctx context.Context) error { return d.checkRegularly(ctx, repair) })
	defer checking.abandon()
	for ; ; justFailed = false {
		if next := d.decide(justFailed); next != nil {
			return *next
		}
		select {
		case <-d.life.Done():
			return trigger{}
		case t := <-repair:
			return t
		case <-d.publisher.lost:
			return trigger{cause: "the operator's pod went away", repair: true, stock: true}
		case <-retryAt:
			return trigger{cause: "another try", repair: true}
		case <-d.changes:
		case <-d.queue.wake:
		case <-d.publisher.unblocked:
		}
	}
}

func (d *driver) checkRegularly(ctx context.Context, repair chan<- trigger) error {
	for sleep.For(ctx, checkInterval) == nil {
		if t := d.target.Check(ctx); t != nil {
			repair <- *t
			break
		}
	}
	return nil
}

// decide gathers the facts, and carries out the decision. It returns the trigger of the next round, if one is due.
func (d *driver) decide(justFailed bool) *trigger {
	f := facts{justFailed: justFailed, testing: d.users.testing(), testsOnly: d.forOneRun && !d.users.forSaves()}
	f.requests, f.holds = d.queue.pending()
	f.files = d.source.Changed()
	f.status, f.recovering, f.patchDied = d.publisher.forDecision()
	next, decision := decide(d.state, f)

	if next.wanted.reload && !d.state.wanted.reload {
		d.publisher.Notice("scenarios are running; generators, render commands and manifests are run again when they have ended")
	}
	d.state = next
	for _, r := range decision.postpone {
		if !r.postponed {
			r.postponed = true
			d.publisher.Notice("scenarios are running; the reload follows when they have ended")
		}
	}
	if len(decision.grant)+len(decision.refuse) > 0 {
		d.log.Info("holds", "granted", len(decision.grant), "refused", len(decision.refuse), "profile", decision.profile)
	}
	d.queue.answer(decision.answer)
	d.queue.admit(decision.admission)
	if decision.prepare {
		d.preparing = startTask(d.life, func(ctx context.Context) error { return d.prepare(ctx, next) })
	}
	if decision.next == nil {
		d.publisher.idle(len(f.files) > 0, d.queue.held(), d.state.wanted.profile)
	}
	return decision.next
}

// round does what a trigger and the open requests call for. retry says that its failure may clear by itself.
func (d *driver) round(t trigger) (outcome api.RoundOutcome, retry bool) {
	d.preparing.abandon()
	ctx, supersede := context.WithCancelCause(d.life)
	defer supersede(nil)
	requests, held := d.queue.beginRound(supersede)
	for _, r := range requests {
		t = t.with(r)
		d.source.Choose(r.Request)
	}
	// Scenarios see one build from start to end, whatever the round has to repair.
	keepBuild := held && d.state.observed.release != nil
	t.build, t.stock = t.build && !keepBuild, t.stock || held
	if t.build && d.state.wanted.variant.Instrumented() {
		// Races and coverage count from this build on, so a process that already runs the same binary is replaced too.
		t.restart = []string{""}
	}
	d.source.Instrument(d.state.wanted.variant)
	cause, files := t.describe(d.root)
	d.publisher.beginRound(cause, files)
	d.log.Info("round began", "cause", cause, "build", t.build, "repair", t.repair, "force", t.force, "stock", t.stock, "held", held, "requests", len(requests))

	var res result
	for _, r := range requests {
		if r.version != nil {
			r.err = d.switchVersion(ctx, *r.version)
			res.err = r.err
		}
	}
	if res.err == nil {
		res = d.work(ctx, supersede, t, keepBuild)
	}
	outcome = outcomeOf(ctx, res.err)
	d.log.Info("round ended", "outcome", outcome, "converged", d.state.observed.converged, "retry", res.retry)
	d.publisher.endRound(shownOutcome(d.life, outcome), d.source.Settings(), outcome == api.RoundFailed)
	if problem := d.publisher.current().Problem; problem != nil && outcome != api.RoundSuperseded {
		d.target.Say(strings.TrimSpace(problem.Error()))
	}
	if outcome != api.RoundSuperseded {
		d.queue.answer(requests)
		d.source.Retain(d.state)
	}
	return outcome, res.retry
}

func outcomeOf(round context.Context, err error) api.RoundOutcome {
	switch {
	case round.Err() != nil:
		return api.RoundSuperseded
	case err == nil:
		return api.RoundSucceeded
	case errors.Is(err, runner.ErrDebugging):
		return api.RoundDeferred
	}
	return api.RoundFailed
}

// shownOutcome tells a round that the end of the loop cut short from one that a newer change superseded.
func shownOutcome(life context.Context, outcome api.RoundOutcome) api.RoundOutcome {
	if outcome != api.RoundSuperseded || life.Err() == nil {
		return outcome
	}
	if _, failed := errors.AsType[*api.Problem](context.Cause(life)); failed {
		return api.RoundFailed
	}
	return api.RoundInterrupted
}

// switchVersion makes the version that a scenario asks for the wanted one. If it fails, nothing has changed.
func (d *driver) switchVersion(ctx context.Context, name string) error {
	w := &d.state.wanted
	if name == "" {
		w.version = nil
		return nil
	}
	version, err := d.source.Version(ctx, name, w.release.WithProfile(w.profile))
	if err == nil {
		err = d.target.CheckLosses(ctx, version)
	}
	if err != nil {
		problem := *problemOf(api.StageVersion, err)
		problem.Message = fmt.Sprintf("cannot switch to %s: %s", name, problem.Message)
		return &problem
	}
	if w.variant.Instrumented() {
		d.publisher.warn(fmt.Sprintf("%s applies only to the code on disk, so %s runs without it", w.variant, name))
	}
	w.version, d.state.observed.otherVersion = version, true
	return nil
}

// work builds a release if the trigger asks for one, and converges on the last good release.
func (d *driver) work(ctx context.Context, supersede context.CancelCauseFunc, t trigger, keepBuild bool) result {
	s := &d.state
	if d.target.Prepare(t.repair || t.force) {
		s.observed.converged = false
	}
	if t.build {
		s.wanted.releaseErr = d.source.Scan(t.force)
	}
	// This starts after the scan, since what a generator writes must not supersede its own round.
	watching := startTask(ctx, func(ctx context.Context) error { return d.supersedeOnSave(ctx, supersede) })
	defer watching.abandon()
	if t.build && s.wanted.releaseErr == nil {
		s.wanted.releaseErr = d.build(ctx, supersede)
	}
	if ctx.Err() != nil {
		return result{err: ctx.Err()}
	}
	if t.build && s.wanted.releaseErr != nil {
		d.publisher.fail(problemOf(api.StageBuild, s.wanted.releaseErr))
	}
	// After a failed build the last good release is still deployed, if a superseded round left that half done.
	if s.wanted.releaseErr != nil && s.observed.converged && !t.repair && !t.interrupt && !t.stock && t.restart == nil {
		return result{err: s.wanted.releaseErr}
	}

	err := d.converge(ctx, t, keepBuild)
	if errors.Is(err, runner.ErrPatchFailed) && ctx.Err() == nil {
		d.log.Info("running the stock binary", "reason", err)
		t.stock = true
		err = d.converge(ctx, t, keepBuild)
	}
	if ctx.Err() != nil {
		return result{err: ctx.Err()}
	}
	next, res, problem := s.afterConverge(err)
	// A failed build has been announced already, in this round or in an earlier one.
	if s.wanted.releaseErr == nil {
		d.publisher.fail(problem)
	} else {
		d.publisher.failAgain(problem)
	}
	*s = next
	return res
}

func (d *driver) build(ctx context.Context, supersede context.CancelCauseFunc) error {
	built, err := d.source.Build(ctx, d.state.observed.release)
	if err != nil {
		// An error in a file that is half written, or half switched to another branch, is not worth a message.
		if errors.Is(err, release.ErrSuperseded) || len(d.source.Changed()) > 0 {
			supersede(release.ErrSuperseded)
		}
		return err
	}
	d.state.wanted.release, d.state.observed.converged = built, false
	return nil
}

// supersedeOnSave cancels the round as soon as the content of an input changes.
func (d *driver) supersedeOnSave(ctx context.Context, supersede context.CancelCauseFunc) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-d.changes:
			if !d.publisher.current().Paused && !d.queue.held() && len(d.source.Changed()) > 0 {
				supersede(release.ErrSuperseded)
			}
		}
	}
}
