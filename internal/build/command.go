package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

// command prepares a program in a process group of its own, all of which dies with ctx, or with devloop.
func command(ctx context.Context, dir string, env []string, program string, args ...string) *child.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = dir, env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if errors.Is(err, syscall.ESRCH) {
			return os.ErrProcessDone
		}
		return err
	}
	cmd.WaitDelay = 5 * time.Second
	return child.Guarded(cmd)
}

// findGo locates the go command as ko would, but in env rather than in this process's PATH.
func findGo(env []string) (string, error) {
	program := cmp.Or(getenv(env, "KO_GO_PATH"), "go")
	if strings.ContainsRune(program, filepath.Separator) {
		return program, nil
	}
	for _, dir := range filepath.SplitList(getenv(env, "PATH")) {
		if !filepath.IsAbs(dir) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH: install Go from https://go.dev/dl", program)
}
