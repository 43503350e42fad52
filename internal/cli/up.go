package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/session"
	"github.com/devloop-k8s/devloop/internal/ui"
	"github.com/devloop-k8s/devloop/internal/ui/tui"
)

// upCommand is one `devloop up`.
type upCommand struct {
	*environment
	loopFlags                      loopFlags
	plain, json, detach, wait, pod bool
	// background marks the loop's own process, which package session starts.
	background bool

	options loop.Options
	session *session.Session
}

func newUpCommand(e *environment) *cobra.Command {
	c := &upCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the loop: keep a cluster up, and reload the operator on every save",
		Long: "Run the loop: create or reuse the project's cluster, deploy the operator, and reload it on every save.\n\n" +
			"On a terminal, it shows a full-screen view; press ? for the keys.\n" +
			"Quitting keeps the cluster. If the project's loop is already running, attach to it.\n\n" +
			"The operator counts as running once each controller has logged \"Starting workers\", its webhooks and APIServices\n" +
			"answer, and its readiness probe reports no server error. Without such a log, devloop uses the probe alone, or else\n" +
			"waits 2 seconds. In a pod, the liveness probe must also pass once. After 45 seconds, or what a startup probe allows,\n" +
			"the operator is unready. It may exit once while it starts, as after making its own certificate, unless it panics.\n" +
			"Every other exit fails the reload, and one with an error always fails a running scenario.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.loopFlags.mode, "mode", "", "where the operator runs: pod, host or debug")
	flags.StringVar(&c.loopFlags.reload, "reload", "", "how a save reaches the pod: swap or image")
	flags.StringVar(&c.loopFlags.cluster, "cluster", "", "which cluster to use: auto, kind, embedded or existing")
	flags.BoolVar(&c.wait, "wait", false, "in debug mode, do not start the operator until an editor attaches")
	flags.BoolVar(&c.pod, "pod", false, "in debug mode, run Delve in the operator's pod")
	flags.BoolVar(&c.plain, "plain", false, "print plain lines, even on a terminal")
	flags.BoolVar(&c.json, "json", false, "print one JSON event per line")
	flags.BoolVar(&c.detach, "detach", false, "run in the background, and return once the operator is reconciling or has failed to start")
	flags.BoolVar(&c.background, "background", false, "")
	_ = flags.MarkHidden("background")
	return cmd
}

func (c *upCommand) run(ctx context.Context) error {
	if c.background {
		return runLoop(ctx, c.In)
	}
	root, err := config.FindRoot(c.dir)
	if err != nil {
		return err
	}
	c.options, err = c.loopOptions(root)
	if err != nil {
		return err
	}
	c.options.WaitForDebugger, c.options.Overrides.DebugInPod = c.wait, c.pod
	err = c.loopFlags.parse(&c.options.Overrides)
	switch {
	case err != nil:
		return err
	case c.plain && c.json:
		return usagef("--plain and --json cannot be combined")
	case c.wait && c.options.Overrides.Mode != config.ModeDebug:
		return usagef("--wait needs --mode debug")
	case c.pod && c.options.Overrides.Mode != config.ModeDebug:
		return usagef("--pod needs --mode debug")
	}
	c.session, err = joinLoop(ctx, c.environment, c.options, true)
	if err != nil {
		return err
	}
	defer c.session.Close()
	request, err := requestForFlags(c.options, c.session.Status)
	if err != nil {
		return err
	}
	interactive := isTerminal(c.In) && isTerminal(c.Out) && child.Getenv(c.env, "TERM") != "dumb"
	if interactive && !c.detach && !c.plain && !c.json {
		return c.showScreen(ctx, request)
	}
	defer c.warnOfSuspension(ctx, root)()
	view := ui.Plain(c.Out)
	if c.json {
		view = ui.JSON(c.Out)
	} else if c.detach {
		view = c.showProgress
	}
	if c.detach {
		return c.runDetached(ctx, request, view)
	}
	return c.printEvents(ctx, request, view)
}

// showScreen runs the TUI until the user quits or the loop ends.
func (c *upCommand) showScreen(ctx context.Context, request api.Request) error {
	// SIGQUIT would end the process with the terminal still in raw mode.
	showing, stop := signal.NotifyContext(ctx, syscall.SIGQUIT)
	defer stop()
	ending := tui.Ending{LoopEnded: true}
	events, err := c.session.Follow(showing, request)
	if err == nil {
		o := c.options
		envtests := newEnvtestServer(o, nil)
		defer envtests.close()
		backend := tui.NewBackend(o.Root, o.Overrides, scenario.Options{Env: o.Env, Self: o.Self, CacheDir: o.CacheDir, Envtest: envtests.socket, Keep: api.KeepFailed})
		ending, err = tui.Run(showing, tui.Options{In: c.In, Out: c.Out, Env: c.env, Events: events, Backend: backend, Attached: !c.session.Started()})
	}
	userQuit := !ending.LoopEnded || showing.Err() != nil
	stop()
	if !userQuit {
		return cmp.Or(c.explainLoopEnd(ctx, ending.Status), err)
	}
	return errors.Join(err, c.leave(ctx, func() { c.progressf("Stopping the loop.") }, c.showProgress))
}

// runDetached returns once the operator is reconciling or has failed to start, and leaves the loop
// running in both cases. After an interrupt, the loop is not detached.
func (c *upCommand) runDetached(ctx context.Context, request api.Request, view ui.View) error {
	status, err := syncLoop(ctx, c.session.Client, request, view, c.session.NeedsHistory())
	if ctx.Err() != nil {
		return err
	}
	if detachErr := c.session.Detach(ctx); detachErr != nil {
		return cmp.Or(c.session.LoopFailure(err), err, detachErr)
	}
	if !c.json {
		if err == nil {
			c.resultf("%s", ui.StatusLine(status))
		}
		c.progressf("The loop runs in the background, pid %d. `devloop up` shows it; `devloop down` ends it.", c.session.Status.PID)
	}
	return err
}

// printEvents prints the loop's events until the user interrupts or the loop ends.
func (c *upCommand) printEvents(ctx context.Context, request api.Request, view ui.View) error {
	if !c.session.Started() {
		c.progressf("Attached to the running loop, pid %d.", c.session.Status.PID)
	}
	events, err := c.session.Follow(ctx, request)
	if err != nil && ctx.Err() != nil {
		return c.leave(ctx, nil, view)
	} else if err != nil {
		return cmp.Or(c.session.LoopFailure(err), err)
	}
	var last api.Status
	for e := range events {
		view(e)
		if e.Type == api.EventStatus {
			last = *e.Status
		}
	}
	if ctx.Err() != nil {
		return c.leave(ctx, nil, view)
	}
	return c.explainLoopEnd(ctx, last)
}

// leave ends the session, and tells the user what keeps running.
func (c *upCommand) leave(ctx context.Context, beforeStop func(), view ui.View) error {
	stopped, err := c.session.Leave(ctx, beforeStop, view)
	if err == nil && stopped {
		sayClusterIsKept(c.environment, c.options.Root)
	} else if err == nil {
		c.progressf("The loop keeps running, pid %d. `devloop up` shows it; `devloop down` ends it.", c.session.Status.PID)
	}
	return err
}

// explainLoopEnd says why the loop ended while the user was watching it. last is its last status.
func (c *upCommand) explainLoopEnd(ctx context.Context, last api.Status) error {
	switch err := c.session.AwaitExit(ctx); {
	case err != nil:
		return err
	case c.session.Started():
		c.progressf("The loop was stopped from elsewhere.")
	case last.Running:
		return fmt.Errorf("the loop ended unexpectedly; see %s, and start it again with `devloop up`", session.LogPath(c.options.Root))
	case last.Problem != nil:
		return fmt.Errorf("the loop has ended; its last problem was: %w", last.Problem)
	default:
		c.progressf("The loop has ended.")
	}
	return nil
}
