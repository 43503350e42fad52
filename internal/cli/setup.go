package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/doctor"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
	"github.com/devloop-k8s/devloop/internal/version"
)

func newInitCommand(e *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write the detected configuration to .devloop.yaml",
		Args:  cobra.NoArgs,
		RunE: e.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			var choose config.Chooser
			if isTerminal(e.In) && isTerminal(e.Err) {
				choose = func(question string, options []string) (int, error) { return e.choose(ctx, question, options) }
			}
			path, err := config.Init(root, choose, func(p *config.Project) []config.Operator { return manifest.DetectOffline(ctx, p) })
			if err == nil {
				e.resultf("Wrote %s", path)
			}
			return err
		}),
	}
}

// choose lists the options on the terminal, and asks until the answer is the number of one. Enter picks the first.
func (e *environment) choose(ctx context.Context, question string, options []string) (int, error) {
	e.progressf("%s The likeliest is first.", question)
	for i, option := range options {
		e.progressf("  %d. %s", i+1, option)
	}
	for {
		answer, err := e.ask(ctx, fmt.Sprintf("A number from 1 to %d [1]:", len(options)))
		if errors.Is(err, io.EOF) {
			return 0, errors.New("nothing was picked, so nothing was written; run `devloop init` again")
		} else if err != nil {
			return 0, err
		}
		if n, err := strconv.Atoi(cmp.Or(answer, "1")); err == nil && n >= 1 && n <= len(options) {
			return n - 1, nil
		}
	}
}

// ask shows a prompt, and returns the line that the user types on the terminal.
func (e *environment) ask(ctx context.Context, prompt string) (string, error) {
	_, _ = fmt.Fprint(e.Err, prompt, " ")
	// A read of the terminal cannot be cancelled. After an interrupt, this goroutine ends with the process.
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = bufio.NewReader(e.In).ReadString('\n')
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		return strings.TrimSpace(line), err
	}
}

func newIDECommand(e *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "ide",
		Short: "Add attach configurations for VS Code and GoLand",
		Long:  "Add attach configurations to .vscode/launch.json and .run/. Existing configurations are kept.",
		Args:  cobra.NoArgs,
		RunE: e.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			project, err := config.Load(root, config.Overrides{})
			if err != nil {
				return err
			}
			var targets []debug.Target
			for _, o := range project.AllOperators(manifest.DetectOffline(ctx, project)...) {
				targets = append(targets, debug.Target{Name: o.Name, Address: o.Debug.Address()})
			}
			targets = append(targets, debug.Target{Name: "scenario", Address: scenario.DebugAddress(project)})
			written, err := debug.WriteIDE(root.Path, asOpened(root, e.dir), targets...)
			for _, path := range written {
				e.resultf("Wrote %s", path)
			}
			if err == nil {
				e.progressf("Run `devloop mode debug`, then start the devloop configuration in your editor.")
				e.progressf("VS Code's Go extension asks for `dlv` even to attach: run its command \"Go: Install/Update Tools\" once.")
			}
			return err
		}),
	}
}

// asOpened returns the checkout's folder as dir spells it, which may be through a link or in another case. An editor
// that was started from the same shell uses that spelling.
func asOpened(root config.Root, dir string) string {
	for dir = disk.Absolute(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if disk.Same(dir, root.Path) {
			return dir
		}
	}
	return root.Path
}

func newSchemaCommand(e *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of .devloop.yaml, for editors",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := io.WriteString(e.Out, config.Schema)
			return err
		},
	}
}

func newDoctorCommand(e *environment) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and the configuration",
		Long: "Check this machine and the configuration, and say how to fix what is wrong.\n\n" +
			"It checks Go, the container engine, inotify, ports, the debugger and disk space, and changes nothing. It exits\n" +
			"with 1 if a check fails, but not for a warning.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := config.FindRoot(e.dir)
			if err != nil && cmd.Flags().Changed("dir") {
				return err
			}
			o, err := e.loopOptions(root)
			if err != nil {
				return err
			}
			report := doctor.Examine(cmd.Context(), doctor.Options{Root: root, Overrides: o.Overrides, Env: o.Env, CacheDir: o.CacheDir})
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if asJSON {
				err = writeJSON(e.Out, report)
			} else {
				ui.Doctor(e.Out, report)
			}
			if err == nil && !report.OK {
				return exitStatus(exitFailed)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newVersionCommand(e *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print devloop's version",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			e.resultf("devloop %s, %s, %s/%s", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
