package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// startTimeout bounds the wait for a loop that has claimed its project to answer.
const startTimeout = time.Minute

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

// tether ties a loop in the background to this process: the loop stops when its standard input
// closes, which not even SIGKILL prevents. Being another process, it cannot write over the
// screen, and its panic cannot leave the terminal raw.
type tether struct {
	stdin *os.File
	// ended gets the result of waiting for the loop's process.
	ended chan error
}

// untilInputEnds is the loop's side of a tether.
func (a *app) untilInputEnds(ctx context.Context) context.Context {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, a.In)
	}()
	return ctx
}

func loopLogPath(o loop.Options) string { return filepath.Join(loop.StateDir(o.Root), "loop.log") }

// switchTo is the request that makes a running loop follow the flags.
func switchTo(o loop.Options, status loop.Status) (loop.Request, error) {
	want := o.Overrides
	if want.Provider != "" && want.Provider != config.ProviderAuto && want.Provider != status.Cluster.Provider {
		return loop.Request{}, usagef("the running loop uses the %s cluster; run `devloop down` first", status.Cluster.Provider)
	}
	var request loop.Request
	if want.Mode != status.Mode {
		request.Mode, request.Wait = want.Mode, o.WaitForDebugger
	}
	if want.Reload != status.Reload {
		request.Reload = want.Reload
	}
	return request, loop.CheckMode(status.Cluster, want.Mode)
}
