// Package cli is devloop's command line: it parses flags, calls the other packages and prints the
// results. It is the only package that prints, picks exit codes or reads the environment.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/envtest"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/shim"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// The exit codes other than 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Streams are the process's standard streams. Results go to Out, and progress to Err.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitStatus is the error of a command that has already reported its failure. Main prints nothing for it.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// Main runs devloop, and returns its exit code.
func Main(args, env []string, streams Streams) int {
	if code, handled := build.RunChild(args, env, streams.In, streams.Out, streams.Err); handled {
		return code
	}
	if code, handled := shim.RunChild(args, env, streams.In, streams.Out, streams.Err); handled {
		return code
	}
	if code, handled := envtest.RunChild(args, env, streams.Out, streams.Err); handled {
		return code
	}
	if scenario.RunChild(args) {
		return 0
	}
	if code, handled := debug.RunChild(args, streams.Out, streams.Err); handled {
		return code
	}
	// Libraries would log into the middle of a command's output. The default slog logger writes through
	// package log, so that runLoop can redirect both with one call, which is safe while goroutines log.
	log.SetOutput(io.Discard)
	klog.SetSlogLogger(slog.Default())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	e := &environment{Streams: streams, env: env}
	root, started := newRootCommand(e), false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if ctx.Err() != nil {
		return exitInterrupted
	} else if err == nil {
		return 0
	} else if code, ok := errors.AsType[exitStatus](err); ok {
		return int(code)
	}
	e.progressf("devloop: %s", strings.TrimSpace(err.Error()))
	if isA[usageError](err) || !started {
		e.progressf("See `%s --help`.", cmd.CommandPath())
		return exitUsage
	}
	if isUsageOrConfigError(err) {
		return exitUsage
	}
	return exitFailed
}

// isA reports whether err wraps an error of type E.
func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// isUsageOrConfigError reports whether err calls for the exit code exitUsage.
func isUsageOrConfigError(err error) bool {
	problem, isProblem := errors.AsType[*api.Problem](err)
	return isA[usageError](err) || isA[*config.Error](err) || isProblem && problem.Stage == api.StageConfig
}

func newRootCommand(e *environment) *cobra.Command {
	root := &cobra.Command{
		Use:   "devloop",
		Short: "The inner loop for Kubernetes operators",
		Long: "devloop keeps a cluster running, and on every save rebuilds your operator and runs it there.\n" +
			"In a kubebuilder project, `devloop up` needs no configuration.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(e.Out)
	root.SetErr(e.Err)
	root.PersistentFlags().StringVarP(&e.dir, "dir", "C", ".", "look for the project upward from `DIR`")
	root.AddCommand(
		newUpCommand(e), newDownCommand(e), newReloadCommand(e), newModeCommand(e),
		newStatusCommand(e), newLogsCommand(e), newKubeconfigCommand(e), newDoctorCommand(e), newVersionCommand(e),
		newTestCommand(e), newSettleCommand(e), newWhyCommand(e), newInspectCommand(e), newCleanCommand(e), newTimingsCommand(e),
		newInitCommand(e), newIDECommand(e), newSchemaCommand(e),
	)
	completer{e}.register(root)
	return root
}

// environment is what all commands share: the process's streams and variables, and the -C flag.
type environment struct {
	Streams
	env []string
	// dir is the value of -C.
	dir string
}

// inProject returns a command's body, which finds the project that -C leads to and calls run.
func (e *environment) inProject(run func(ctx context.Context, root config.Root, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		root, err := config.FindRoot(e.dir)
		if err != nil {
			return err
		}
		defer e.warnOfSuspension(cmd.Context(), root)()
		return run(cmd.Context(), root, args)
	}
}

// warnOfSuspension prints a note if the project's loop is suspended before stop is called. A command
// that waits for the loop would otherwise hang in silence.
func (e *environment) warnOfSuspension(ctx context.Context, root config.Root) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		api.WatchSuspension(ctx, root, func(err *api.SuspendedError) { e.progressf("note: %v", err) })
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// loopOptions gathers what a loop needs to know about this machine.
func (e *environment) loopOptions(root config.Root) (o loop.Options, err error) {
	o = loop.Options{Root: root, Env: e.env}
	o.Overrides.NodeImage = child.Getenv(e.env, "DEVLOOP_NODE_IMAGE")
	cacheDir := child.Getenv(e.env, "DEVLOOP_CACHE_DIR")
	if cacheDir == "" {
		userCache, err := os.UserCacheDir()
		if err != nil {
			return o, fmt.Errorf("%w; set DEVLOOP_CACHE_DIR to a folder for devloop's cache", err)
		}
		cacheDir = filepath.Join(userCache, "devloop")
	}
	o.CacheDir, err = filepath.Abs(cacheDir)
	if err != nil {
		return o, err
	}
	o.Self, err = os.Executable()
	return o, err
}

// resultf prints a line to standard output, with terminal control characters made harmless.
func (e *environment) resultf(format string, args ...any) { ui.Linef(e.Out, format, args...) }

// progressf is resultf for standard error.
func (e *environment) progressf(format string, args ...any) { ui.Linef(e.Err, format, args...) }

// showProgress is the ui.View of the loop's steps on standard error. It omits the operator's log, and
// problems, which the command returns as its error.
func (e *environment) showProgress(event api.Event) {
	if event.Type != api.EventLog && event.Type != api.EventProblem {
		ui.Plain(e.Err)(event)
	}
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// inColour returns a stream on which package ui shows the colours of other programs' output, if it is a terminal
// and the user has not turned colours off.
func (e *environment) inColour(stream io.Writer) io.Writer {
	if isTerminal(stream) && child.Getenv(e.env, "NO_COLOR") == "" && child.Getenv(e.env, "TERM") != "dumb" {
		return ui.ColourTerminal{Writer: stream}
	}
	return stream
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
