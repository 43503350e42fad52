package envtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	// standInArg starts devloop as a stand-in. The server's socket, the parent's PID, and the program with its arguments follow.
	standInArg = "__envtest"
	// pathStandIn takes a report, and answers with a command.
	pathStandIn = "/envtest/stand-in"
	// orphanInterval is how often a stand-in checks that the test and the server are still there.
	orphanInterval = 100 * time.Millisecond
)

// stage is where a stand-in has got to.
type stage string

const (
	starting stage = "starting"
	// stopping and orphaned come before the program is ended, so that the server can still read the objects.
	stopping stage = "stopping"
	orphaned stage = "orphaned"
	stopped  stage = "stopped"
)

// report is what a stand-in tells the server.
type report struct {
	Stage             stage
	Scenario, Program string
	// PID is the stand-in's, and Parent that of the process that started it.
	PID, Parent int
	Dir         string
	Args        []string
}

// command is what a stand-in that is starting must run.
type command struct {
	Path string
	Args []string
}

// writeStandIns writes a script for each program, since envtest takes a path and no arguments.
func writeStandIns(dir, self, socket string) (err error) {
	// A process that is forked while a script is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for _, program := range []string{etcd, kubeAPIServer} {
		script := fmt.Sprintf("#!/bin/sh\nexec %s \"$PPID\" %s \"$@\"\n", shellescape.QuoteCommand([]string{self, standInArg, socket}), program)
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, program), []byte(script), 0o700))
	}
	return err
}

// RunChild runs a stand-in, if args ask for one, and returns its exit code.
func RunChild(args, env []string, stdout, stderr io.Writer) (code int, handled bool) {
	if len(args) < 4 || args[0] != standInArg {
		return 0, false
	}
	s := standIn{socket: args[1], report: report{Scenario: child.Getenv(env, api.EnvEnvtest), PID: os.Getpid(), Program: args[3], Args: args[4:]}}
	s.Parent, _ = strconv.Atoi(args[2])
	s.Dir, _ = os.Getwd()
	code, err := s.run(env, stdout, stderr)
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "devloop cannot start %s: %v\n", s.Program, err)
		return 1, true
	}
	return code, true
}

// standIn runs one program of the control plane in envtest's place. Unlike envtest, it ends the program if the test is killed.
type standIn struct {
	report
	socket string
}

func (s standIn) tell(now stage) (command, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s.Stage = now
	return api.Call[command](ctx, api.NewSocketClient(s.socket), pathStandIn, s.report)
}

func (s standIn) run(env []string, stdout, stderr io.Writer) (code int, err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	c, err := s.tell(starting)
	if err != nil {
		return 0, err
	}
	// The tap must have left its port before envtest sees the exit, since envtest may start again on the same one.
	defer func() { _, _ = s.tell(stopped) }()
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	// The program has its own process group, so that envtest's signal does not reach it before the objects have been read.
	cmd := child.Group(ctx, "", env, c.Path, c.Args...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for ticks := time.Tick(orphanInterval); ; {
		select {
		case <-exited:
			// The code is -1 for a program that a signal ended.
			return cmd.ProcessState.ExitCode() & 0xff, nil
		case <-signals:
			_, _ = s.tell(stopping)
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM)
		case <-ticks:
			if os.Getppid() == s.Parent && disk.Exists(s.socket) {
				continue
			}
			_, _ = s.tell(orphaned)
			kill()
			<-exited
			s.removeFolder()
			return 1, nil
		}
	}
}

// removeFolder removes the temporary folder that envtest made for the program, as its Stop would have. etcd's has over 100 MB.
func (s standIn) removeFolder() {
	for _, flag := range []string{"data-dir", "cert-dir"} {
		if dir := flagValue(s.Args, flag); strings.HasPrefix(filepath.Base(dir), "k8s_test_framework_") {
			_ = os.RemoveAll(dir)
		}
	}
}

// flagValue returns the last value of a flag, which is the one that counts, or "".
func flagValue(args []string, name string) (value string) {
	for i, arg := range args {
		if after, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = after
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}
