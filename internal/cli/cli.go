// Package cli is devloop's command line: one file per command, each parsing flags and making a
// call. It is the only package that prints, picks exit codes or reads the environment.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// The exit codes.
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

// app is what every command has at hand.
type app struct {
	Streams
	env []string
	// dir is the value of -C.
	dir string
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// shown is a failure that has been reported already, with the exit code that it calls for.
type shown int

func (s shown) Error() string { return fmt.Sprint("exit status ", int(s)) }

// Main runs devloop, and returns its exit code.
func Main(args, env []string, streams Streams) int {
	if code, handled := build.RunChild(args, env, streams.In, streams.Out, streams.Err); handled {
		return code
	}
	if code, handled := debug.RunChild(args, streams.Out, streams.Err); handled {
		return code
	}
	// Libraries log by themselves, into the middle of our output.
	log.SetOutput(io.Discard)
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	a := &app{Streams: streams, env: env}
	root, started := a.rootCommand(), false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if ctx.Err() != nil {
		return exitInterrupted
	} else if err == nil {
		return 0
	} else if code, ok := errors.AsType[shown](err); ok {
		return int(code)
	}
	a.progressf("devloop: %s", strings.TrimSpace(err.Error()))
	if _, misused := errors.AsType[usageError](err); misused || !started {
		a.progressf("See `%s --help`.", cmd.CommandPath())
		return exitUsage
	}
	return exitCode(err)
}

func exitCode(err error) int {
	_, misconfigured := errors.AsType[*config.Error](err)
	if problem, ok := errors.AsType[*loop.Problem](err); misconfigured || ok && problem.Stage == loop.StageConfig {
		return exitUsage
	}
	return exitFailed
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "devloop",
		Short: "The inner loop for Kubernetes operators",
		Long: "devloop keeps a cluster running, and on every save rebuilds your operator and runs it there.\n" +
			"In a kubebuilder project, `devloop up` is all it takes.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.PersistentFlags().StringVarP(&a.dir, "dir", "C", ".", "look for the project upward from `DIR`")
	root.AddCommand(a.upCommand(), a.reloadCommand(), a.modeCommand(), a.statusCommand(), a.logsCommand(), a.kubeconfigCommand(),
		a.testCommand(), a.downCommand(), a.initCommand(), a.ideCommand(), a.versionCommand())
	root.AddCommand(a.inspectCommand(), a.cleanCommand(), a.timingsCommand(), a.doctorCommand(), a.schemaCommand())
	a.addCompletions(root)
	return root
}

// inProject makes a command's body, which gets the project that -C leads to.
func (a *app) inProject(run func(ctx context.Context, root config.Root, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		root, err := config.FindRoot(a.dir)
		if err != nil {
			return err
		}
		return run(cmd.Context(), root, args)
	}
}

// loopOptions gathers what a loop needs to know about this machine.
func (a *app) loopOptions(root config.Root) (loop.Options, error) {
	o := loop.Options{Root: root, Env: a.env, CacheDir: child.Getenv(a.env, "DEVLOOP_CACHE_DIR"), Overrides: config.Overrides{NodeImage: child.Getenv(a.env, "DEVLOOP_NODE_IMAGE")}}
	var err error
	if o.CacheDir == "" {
		if o.CacheDir, err = os.UserCacheDir(); err != nil {
			return o, fmt.Errorf("%w; set DEVLOOP_CACHE_DIR to a folder for devloop's cache", err)
		}
		o.CacheDir = filepath.Join(o.CacheDir, "devloop")
	}
	if o.CacheDir, err = filepath.Abs(o.CacheDir); err != nil {
		return o, err
	}
	o.Self, err = os.Executable()
	return o, err
}

func (a *app) resultf(format string, args ...any) {
	_, _ = fmt.Fprintln(a.Out, ui.Inert(fmt.Sprintf(format, args...)))
}

func (a *app) progressf(format string, args ...any) {
	_, _ = fmt.Fprintln(a.Err, ui.Inert(fmt.Sprintf(format, args...)))
}

// interactive reports whether a person is at the other end of both streams.
func (a *app) interactive() bool {
	in, fromFile := a.In.(*os.File)
	out, toFile := a.Out.(*os.File)
	return fromFile && toFile && term.IsTerminal(int(in.Fd())) && term.IsTerminal(int(out.Fd()))
}
