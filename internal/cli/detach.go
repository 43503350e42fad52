package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// startTimeout bounds the wait for a loop that has claimed its project to answer.
const startTimeout = time.Minute

func (a *app) upDetached(ctx context.Context, o loop.Options, f upFlags) error {
	client := loop.NewClient(o.Root)
	status, started, err := a.ensureLoop(ctx, client, o, nil)
	if err != nil {
		return err
	}
	request, err := switchTo(o, status)
	if err != nil {
		return err
	}
	view := ui.JSON(a.Out)
	if !f.json {
		view = progressView(a)
	}
	if status, err = a.sync(ctx, client, request, view, started); ctx.Err() != nil && started {
		_ = client.Quit(context.WithoutCancel(ctx))
	} else if err == nil && !f.json {
		a.resultf("%s", ui.Result(status))
	}
	if status.Running && !f.json {
		a.progressf("The loop runs in the background, pid %d. `devloop up` shows it; `devloop down` ends it.", status.PID)
	}
	return err
}

// ensureLoop starts a loop in the background unless the project has one. tie may be nil.
func (a *app) ensureLoop(ctx context.Context, client *loop.Client, o loop.Options, tie *tether) (status loop.Status, started bool, err error) {
	if status, err = client.Status(ctx); !errors.Is(err, loop.ErrNotRunning) {
		return status, false, err
	}
	// Checked here, where there is still someone to tell.
	if err := loop.Check(ctx, o); err != nil {
		return status, false, err
	}
	logPath := loopLogPath(o)
	logFile, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return status, false, err
	}
	defer func() { _ = logFile.Close() }()
	cmd := exec.Command(o.Self, "up", "--background", "-C", o.Root.Path, "--mode="+string(o.Overrides.Mode), "--reload="+string(o.Overrides.Reload),
		"--cluster="+string(o.Overrides.Provider), fmt.Sprint("--wait=", o.WaitForDebugger))
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = o.Env, logFile, logFile, &syscall.SysProcAttr{Setsid: true}
	if tie != nil {
		cmd.Args, cmd.Stdin = append(cmd.Args, "--tethered"), tie.stdin
	}
	if err := cmd.Start(); err != nil {
		return status, false, err
	}
	failed := make(chan time.Time)
	go func() {
		err := cmd.Wait()
		if tie != nil {
			tie.ended <- err
		}
		// It ends well if another loop won the project, and that one is then awaited.
		if err == nil {
			<-time.After(startTimeout)
		}
		close(failed)
	}()
	if status, err = awaitLoop(ctx, client, failed); errors.Is(err, loop.ErrNotRunning) {
		output, _ := os.ReadFile(logPath)
		err = fmt.Errorf("the loop did not start:\n%s", output)
	} else if err != nil {
		_ = cmd.Process.Signal(syscall.SIGTERM)
	}
	return status, status.PID == cmd.Process.Pid, err
}

// awaitLoop waits for a loop that is starting to answer.
func awaitLoop(ctx context.Context, client *loop.Client, giveUp <-chan time.Time) (loop.Status, error) {
	for {
		status, err := client.Status(ctx)
		if !errors.Is(err, loop.ErrNotRunning) {
			return status, err
		}
		select {
		case <-giveUp:
			return status, err
		case <-time.After(10 * time.Millisecond):
		}
	}
}
