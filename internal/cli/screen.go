package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui/tui"
)

// screen shows the project's loop on the terminal, and starts one for that time if there is none.
func (a *app) screen(ctx context.Context, o loop.Options) error {
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = stdin.Close(), lifeline.Close() }()
	client, tie := loop.NewClient(o.Root), &tether{stdin, make(chan error, 1)}
	status, own, err := a.ensureLoop(ctx, client, o, tie)
	if err != nil {
		return err
	}
	request, err := switchTo(o, status)
	if err != nil {
		return err
	}

	// SIGQUIT would end the process with the terminal still raw.
	showing, stop := signal.NotifyContext(ctx, syscall.SIGQUIT)
	defer stop()
	ending := tui.Ending{LoopEnded: true}
	events, err := client.Events(showing, loop.Span{History: true, Follow: true})
	if err == nil {
		if !own {
			// Its result comes as events.
			go func() { _, _ = client.Sync(showing, request) }()
		}
		ending, err = tui.Run(showing, tui.Options{In: a.In, Out: a.Out, Env: a.env, Events: events, Backend: tui.NewBackend(o), Attached: !own})
	}
	left := !ending.LoopEnded || showing.Err() != nil
	stop()

	switch {
	case own:
		if left {
			a.quitLoop(context.WithoutCancel(ctx), client)
		}
		_ = lifeline.Close()
		if failure := loopFailure(o, <-tie.ended); failure != nil {
			return failure
		} else if !left {
			a.progressf("The loop was stopped from elsewhere.")
			return err
		}
		a.sayKept(o.Root)
	case left:
		a.progressf("The loop keeps running, pid %d. `devloop up` shows it; `devloop down` ends it.", status.PID)
	case ending.Status.Running:
		return fmt.Errorf("the loop ended unexpectedly; see %s, and start it again with `devloop up`", loopLogPath(o))
	case ending.Status.Problem != nil:
		return fmt.Errorf("the loop has ended; its last problem was: %w", ending.Status.Problem)
	default:
		a.progressf("The loop has ended.")
	}
	return err
}

// quitLoop stops the loop, and shows its last steps. If it does not answer, its tether stops it.
func (a *app) quitLoop(ctx context.Context, client *loop.Client) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.progressf("Stopping the loop.")
	events, err := client.Events(ctx, loop.Span{Follow: true})
	if err != nil || client.Quit(ctx) != nil {
		return
	}
	view := a.progressView()
	for e := range events {
		view(e)
	}
}

// loopFailure is what a loop's process has said, if it ended badly.
func loopFailure(o loop.Options, waited error) error {
	if exit, ok := errors.AsType[*exec.ExitError](waited); waited == nil || ok && exit.ExitCode() == exitInterrupted {
		return nil
	}
	output, _ := os.ReadFile(loopLogPath(o))
	if reason, ok := strings.CutPrefix(string(output), "devloop: "); ok {
		return errors.New(reason)
	}
	return fmt.Errorf("the loop ended unexpectedly (%w); `devloop up` starts it again\n%s", waited, output)
}
