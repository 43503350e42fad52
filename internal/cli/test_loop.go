package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/session"
)

// testLoop is the connection of `devloop test` to the project's loop.
type testLoop struct {
	*environment
	root config.Root
	// session is nil until join succeeds.
	session *session.Session
	// drained is set if the run itself waits for namespaces to be deleted, and reports those that are stuck.
	drained bool
	// unneeded is set while only envtest suites are chosen.
	unneeded bool
	// debug puts the operator under the debugger, and undoDebug, if set, moves it back.
	debug, debugInPod bool
	undoDebug         func() (note string)
	// coverage is that of the latest run.
	coverage *scenario.Coverage
}

// join opens the session, unless it is open or unneeded. A running loop must already match --mode, --reload and --cluster.
func (l *testLoop) join(ctx context.Context, o loop.Options) error {
	if l.session != nil || l.unneeded {
		return nil
	}
	s, err := joinLoop(ctx, l.environment, l.toStart(o), false)
	if err != nil {
		return err
	}
	request, err := requestForFlags(o, s.Status)
	// Either kind of debug mode will do.
	if err == nil && request.Mode != "" && request.Mode != s.Status.Mode {
		err = usagef("the running loop is in %s mode; run `devloop mode %s` first", s.Status.Mode, request.Mode)
	} else if err == nil && request.Reload != "" {
		err = usagef("the running loop reloads by %s; stop it with `devloop down --keep-cluster`, or leave --reload out", s.Status.Reload)
	}
	if err != nil {
		s.Close()
		return err
	}
	l.session = s
	return l.debugOperator(ctx)
}

// failure returns why a loop that this command started has ended, if that is the cause of a run's error.
func (l *testLoop) failure(runErr error) error {
	if l.unneeded {
		return nil
	}
	return l.session.LoopFailure(runErr)
}

// run calls scenario.Run, and shows the loop's steps until the operator is ready for the scenarios.
func (l *testLoop) run(ctx context.Context, o scenario.Options, view func(scenario.Event)) (report scenario.Report, _ error) {
	defer func() { l.coverage = report.Coverage }()
	if l.unneeded {
		return scenario.Run(ctx, o, view)
	}
	showing, cancel := context.WithCancel(ctx)
	span := api.Span{History: l.session.NeedsHistory(), Follow: true}
	var progress sync.WaitGroup
	progress.Go(func() {
		// Ignore an error: scenario.Run reports a loop that does not answer.
		if events, err := l.session.Client.Events(showing, span); err == nil {
			for e := range events {
				l.showProgress(e)
			}
		}
	})
	stopProgress := func() {
		cancel()
		progress.Wait()
	}
	defer stopProgress()
	return scenario.Run(ctx, o, func(e scenario.Event) {
		if e.Type == scenario.EventStarted {
			stopProgress()
		}
		view(e)
	})
}

// leave ends the session. If no other command uses the loop, the loop stops, but only after the
// operator has finalized the namespaces of passed scenarios. down is the --down flag, which skips that wait.
func (l *testLoop) leave(ctx context.Context, down bool) {
	if l.session == nil {
		return
	}
	if l.undoDebug != nil && !down {
		if note := l.undoDebug(); note != "" {
			l.progressf("note: %s", note)
		}
	}
	drain := func() {
		if down || ctx.Err() != nil {
			return
		}
		l.awaitOtherScenarios(ctx)
		stuck, _ := l.session.Client.Drain(ctx)
		if !l.drained {
			for _, reason := range stuck {
				l.progressf("note: %s", reason)
			}
		}
	}
	stopped, err := l.session.Leave(ctx, drain, func(api.Event) {})
	if stopped && err == nil && !down {
		sayClusterIsKept(l.environment, l.root)
	}
}

// awaitOtherScenarios waits for the tests that someone has started on this loop with `go test`.
func (l *testLoop) awaitOtherScenarios(ctx context.Context) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	events, err := l.session.Client.Events(watching, api.Span{Follow: true})
	if err != nil {
		return
	}
	notice := time.AfterFunc(5*time.Second, func() { l.progressf("Other scenarios use this loop; it stops when they have ended.") })
	defer notice.Stop()
	for e := range events {
		if e.Type == api.EventStatus && !e.Status.Held {
			return
		}
	}
}

// watchTests runs the scenarios again after each reload or edit of a test. It ends if the first run has
// a usage or configuration error, or if the loop ends. Errors that later edits cause are only printed.
func watchTests(ctx context.Context, c *testCommand) error {
	edits := scenario.NewEdits(c.options.Root, c.options.Overrides, c.scenarioEnv, func(notice string) { c.progressf("note: %s", notice) })
	defer edits.Close()
	c.edits = edits
	var idleSince time.Time
	run := func(first bool) error {
		c.testedRound = -1
		ended := edits.Running()
		err := c.runOnce(ctx)
		ended()
		if ctx.Err() != nil || first && isUsageOrConfigError(err) || c.teardown.declined() {
			return cmp.Or(err, ctx.Err())
		} else if err != nil && !isA[exitStatus](err) {
			c.progressf("error: %s", strings.TrimSpace(err.Error()))
		}
		// The run may have failed before it joined the loop.
		if err := c.begin(ctx); err != nil {
			return err
		}
		if c.loop.unneeded {
			c.progressf("Waiting for an edit of a test or of what it imports. Ctrl-C ends it.")
			return nil
		} else if c.testedRound < 0 {
			// The run did not start. Wait for a round after the current one.
			status, err := c.loop.session.Client.Status(ctx)
			if err != nil {
				return err
			}
			c.testedRound = lastRound(status)
		}
		idleSince = time.Now()
		c.progressf("Waiting for a reload or an edit of a test. Ctrl-C ends it.")
		return nil
	}
	return edits.Rerun(ctx, run, func(ctx context.Context) error { return c.loop.awaitReload(ctx, c.testedRound, idleSince) })
}

// awaitReload returns when a round later than afterRound has succeeded, unless a scenario caused it.
// Meanwhile it shows the loop's events that are newer than since.
func (l *testLoop) awaitReload(ctx context.Context, afterRound int, since time.Time) error {
	if l.unneeded {
		<-ctx.Done()
		return ctx.Err()
	}
	events, err := l.session.Client.Events(ctx, api.Span{History: true, Follow: true})
	if err != nil {
		return err
	}
	for e := range events {
		if e.Time.After(since) && e.Type == api.EventProblem {
			l.progressf("error: %s", e.Problem.Error())
		} else if e.Time.After(since) {
			l.showProgress(e)
		}
		if e.Type == api.EventRoundEnded && e.Round.Number > afterRound && e.Round.Outcome == api.RoundSucceeded && !e.Round.ByScenario() {
			return nil
		}
	}
	return errors.New("the loop has ended; start it again with `devloop up`")
}
