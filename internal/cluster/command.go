package cluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

// output runs a program and returns its standard output, even if it fails. An error holds what the program said.
func output(ctx context.Context, env []string, stdin io.Reader, path string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, stdin, &stdout, &stderr
	cmd.WaitDelay = time.Second
	if err := child.Guarded(cmd).Run(); err != nil {
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		said := stderr.String()
		if strings.TrimSpace(said) == "" {
			said = stdout.String()
		}
		return stdout.String(), &commandError{command: filepath.Base(path) + " " + strings.Join(args, " "), said: lastLines(said), err: err}
	}
	return stdout.String(), nil
}

type commandError struct {
	command, said string
	err           error
}

func (e *commandError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", e.command, e.err, e.said))
}

func (e *commandError) Unwrap() error { return e.err }

// lastLines returns the end of a program's output, where the cause of a failure usually is.
func lastLines(text string) string {
	const most = 25
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}
