package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
)

// teardown carries out --down. It starts a process that runs `devloop down` once its standard input
// closes, so the cluster is deleted even if this process is killed.
type teardown struct {
	*environment
	// wanted is the --down flag, and self is devloop's executable.
	wanted bool
	root   config.Root
	self   string

	// tried is set by the first call of start. cmd is nil unless that call started the process.
	tried bool
	cmd   *exec.Cmd
	stdin io.Closer
	// hadCluster is whether the project had a cluster before this command.
	hadCluster bool
}

// start asks for the same confirmation as `devloop down`, and starts the process. Later calls do nothing.
func (t *teardown) start(ctx context.Context) error {
	if !t.wanted || t.tried {
		return nil
	}
	t.tried = true
	if err := confirmDown(ctx, t.environment, t.root); err != nil {
		return err
	}
	cmd := exec.Command(t.self, "test", "--down-later", "-C", t.root.Path)
	cmd.Env, cmd.Stdout, cmd.Stderr = t.env, t.Err, t.Err
	// Use a new process session, or the terminal would send Ctrl-C to the container engine's CLI too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("--down: %w", err)
	}
	// A second signal normally ends devloop at once. Catch and drop it, so that devloop waits for the deletion.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	t.cmd, t.stdin = cmd, stdin
	t.hadCluster = cluster.StatusWithoutLoop(t.root).Cluster.Name != ""
	return nil
}

// declined reports whether start has failed, which usually means that the user said no.
func (t *teardown) declined() bool { return t.tried && t.cmd == nil }

// finish deletes the cluster after a command that ended with runErr. After a usage or configuration
// error, it deletes only a cluster that this command created. After an interrupt before start, it does nothing.
func (t *teardown) finish(ctx context.Context, runErr error) error {
	badUsage := isUsageOrConfigError(runErr)
	if !badUsage && ctx.Err() == nil {
		if err := t.start(ctx); err != nil {
			return err
		}
	}
	if t.cmd == nil {
		return nil
	}
	if badUsage && t.hadCluster {
		_ = t.cmd.Process.Kill()
		_ = t.cmd.Wait()
		return nil
	}
	_ = t.stdin.Close()
	if t.cmd.Wait() != nil {
		t.progressf("The cluster may still be there; run `devloop down`.")
		return exitStatus(exitFailed)
	}
	return nil
}

// runTeardown is the body of the process that teardown starts.
func runTeardown(ctx context.Context, e *environment, root config.Root) error {
	// Finish the deletion even if the terminal, or the reader of the output, has gone.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGTERM, os.Interrupt)
	_, _ = io.Copy(io.Discard, e.In)
	down := downCommand{environment: e}
	return down.run(context.WithoutCancel(ctx), root)
}
