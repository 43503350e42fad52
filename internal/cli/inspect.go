package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/shell"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// inspectTimeout bounds the first question to a cluster that may be stopped.
const inspectTimeout = 5 * time.Second

func (a *app) inspectCommand() *cobra.Command {
	var openShell bool
	cmd := &cobra.Command{
		Use:   "inspect [SCENARIO]",
		Short: "Show a failed scenario, and what has changed in its namespace since",
		Long:  "Shows the latest failure, or that of the named scenario or namespace. It needs no loop, and with no cluster\nit shows the saved evidence.",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.inProject(func(ctx context.Context, root config.Root, args []string) error {
			return a.inspect(ctx, root, args, openShell)
		}),
	}
	cmd.Flags().BoolVar(&openShell, "shell", false, "open a shell in which kubectl uses the kept namespace")
	return cmd
}

func (a *app) inspect(ctx context.Context, root config.Root, args []string, openShell bool) error {
	records, err := keep.List(loop.StateDir(root))
	if err != nil {
		return err
	}
	namespaces, absence := loop.Namespaces(root), "has been removed"
	asking, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	var live []keep.Record
	if _, ok := cluster.Recorded(loop.StateDir(root)); !ok {
		absence = "has gone with its cluster"
	} else if live, err = namespaces.Namespaces(asking); err != nil {
		absence = "is out of reach, as the cluster does not answer"
	}
	// Under --keep all, there are kept namespaces with no evidence.
	for _, r := range live {
		if r.Kept && !slices.ContainsFunc(records, func(saved keep.Record) bool { return saved.Namespace == r.Namespace }) {
			r.Evidence = ""
			records = append(records, r)
		}
	}
	if len(args) == 0 && len(records) == 0 {
		if openShell {
			return errors.New("no namespace is kept; a scenario that fails in `devloop test` leaves one")
		}
		a.resultf("No failure is recorded.")
		return nil
	}
	candidates := records
	if len(args) > 0 {
		if candidates, err = recordsNamed(records, args[0], "failure"); err != nil {
			return err
		}
	}
	r := candidates[0]
	at := slices.IndexFunc(live, func(l keep.Record) bool { return l.Namespace == r.Namespace })
	present := at >= 0
	if present && !live[at].Kept {
		// Evidence is saved at the failure, so the scenario may still be running.
		busy, _ := keep.NewClient(loop.SocketPath(root)).Busy(asking)
		present, absence = slices.Contains(busy, r.Namespace), "is not kept, and is on its way out"
	}
	if openShell && !present {
		return fmt.Errorf("the namespace %s %s; `devloop inspect %[1]s` shows its evidence", r.Namespace, absence)
	} else if openShell {
		return a.inspectShell(namespaces, r)
	}
	if present {
		absence = ""
	}
	if err := ui.Evidence(a.Out, r, absence); err != nil {
		return err
	}
	if present {
		a.inspectNamespace(ctx, root, r)
	}
	var others []string
	for _, other := range live {
		if other.Kept && other.Namespace != r.Namespace {
			others = append(others, other.Namespace+", of "+ui.OneLine(other.Scenario))
		}
	}
	ui.Section(a.Out, "Also kept", others)
	return nil
}

func (a *app) inspectNamespace(ctx context.Context, root config.Root, r keep.Record) {
	namespaces := loop.Namespaces(root)
	if r.Evidence != "" {
		changes, err := namespaces.Changes(ctx, r)
		if err != nil {
			changes = []string{"unknown: " + err.Error()}
		} else if len(changes) == 0 {
			changes = []string{"nothing"}
		}
		if status, err := loop.NewClient(root).Status(ctx); err == nil && status.Operator.Build != "" && status.Operator.Build != r.Build {
			changes = append(changes, "(the operator is now build "+status.Operator.Build+")")
		}
		ui.Section(a.Out, "Changed since", changes)
	}
	var commands []string
	for _, args := range namespaces.Suggestions(ctx, r.Namespace) {
		commands = append(commands, shell.Command(append([]string{"kubectl", "--kubeconfig", namespaces.Kubeconfig, "-n", r.Namespace}, args...)...))
	}
	devloop := "devloop "
	if a.dir != "." {
		devloop += "-C " + shell.Command(root.Path) + " "
	}
	ui.Section(a.Out, "Look closer", append(commands, devloop+"inspect "+r.Namespace+" --shell"))
}

func (a *app) inspectShell(namespaces *keep.Cluster, r keep.Record) error {
	cmd, err := namespaces.Shell(r.Namespace, a.env)
	if err != nil {
		return err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.In, a.Out, a.Err
	a.progressf("kubectl now uses the namespace %s, of %s. Leave with `exit`.", r.Namespace, ui.OneLine(r.Scenario))
	// Ctrl-C is the shell's, however often it is pressed.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return shown(max(exit.ExitCode(), exitFailed))
	} else if err != nil {
		return fmt.Errorf("cannot start the shell: %w; set SHELL to yours", err)
	}
	return nil
}
