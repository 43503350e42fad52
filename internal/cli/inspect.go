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

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/shell"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// clusterTimeout limits the first request to a cluster that may be stopped.
const clusterTimeout = 5 * time.Second

// inspectCommand is one `devloop inspect`.
type inspectCommand struct {
	*environment
	openShell bool
}

func newInspectCommand(e *environment) *cobra.Command {
	c := &inspectCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "inspect [SCENARIO]",
		Short: "Show a failed scenario, and what has changed in its namespace since",
		Long: "Show the latest failure, or that of the named scenario or namespace. The loop need not be running.\n" +
			"If the cluster is gone, show the saved evidence.\n\n" +
			"--shell starts $SHELL with KUBECONFIG and DEVLOOP_NAMESPACE set. If your shell's start-up files set KUBECONFIG\n" +
			"too, they win; check with `kubectl config current-context`.",
		Args: cobra.MaximumNArgs(1),
		RunE: e.inProject(c.run),
	}
	cmd.Flags().BoolVar(&c.openShell, "shell", false, "open a shell in which kubectl uses the kept namespace")
	return cmd
}

func (c *inspectCommand) run(ctx context.Context, root config.Root, args []string) error {
	records, err := evidence.List(root.StateDir())
	if err != nil {
		return err
	}
	// absence completes the sentence "the namespace ...", in case the namespace cannot be shown.
	namespaces, absence := namespace.Of(root), "has been removed"
	asking, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	var live []api.Record
	if _, ok := cluster.Recorded(root.StateDir()); ok {
		live, err = namespaces.Namespaces(asking)
		if err != nil {
			absence = "is out of reach, as the cluster does not answer"
		}
	} else {
		absence = "has gone with its cluster"
	}
	// --keep all also keeps the namespaces of passed scenarios, which have no saved evidence.
	for _, r := range live {
		if r.Kept && !slices.ContainsFunc(records, func(saved api.Record) bool { return saved.Namespace == r.Namespace }) {
			r.Evidence = ""
			records = append(records, r)
		}
	}
	records, err = recordsNamed(records, args, "failure")
	switch {
	case err != nil:
		return err
	case len(records) == 0 && c.openShell:
		return errors.New("no namespace is kept; a scenario that fails in `devloop test` leaves one")
	case len(records) == 0:
		c.resultf("No failure is recorded.")
		return nil
	}
	r := records[0]
	at := slices.IndexFunc(live, func(l api.Record) bool { return l.Namespace == r.Namespace })
	present := at >= 0
	if present && !live[at].Kept {
		// Evidence is saved at the failure, so the scenario may still be running.
		busy, _ := api.NewClient(root).Busy(asking)
		present, absence = slices.Contains(busy, r.Namespace), "is not kept, and is being deleted"
	}
	switch {
	case c.openShell && present:
		return c.runShell(namespaces, r)
	case c.openShell:
		return fmt.Errorf("the namespace %s %s; `devloop inspect %[1]s` shows its evidence", r.Namespace, absence)
	case present:
		absence = ""
	}
	if err := ui.Evidence(c.Out, r, absence); err != nil {
		return err
	}
	if present {
		c.showNamespace(ctx, root, r)
	}
	var others []string
	for _, other := range live {
		if other.Kept && other.Namespace != r.Namespace {
			others = append(others, other.Namespace+", of "+ui.OneLine(other.Scenario))
		}
	}
	ui.Section(c.Out, "Also kept", others)
	return nil
}

// showNamespace prints what has changed in a namespace since the failure, and commands for exploring it.
func (c *inspectCommand) showNamespace(ctx context.Context, root config.Root, r api.Record) {
	namespaces := namespace.Of(root)
	if r.Evidence != "" {
		changes, err := namespaces.Reader().Changes(ctx, r)
		if err != nil {
			changes = []string{"unknown: " + err.Error()}
		} else if len(changes) == 0 {
			changes = []string{"nothing"}
		}
		if status, err := api.NewClient(root).Status(ctx); err == nil && status.Operator.Build != "" && status.Operator.Build != r.Build {
			changes = append(changes, "(the operator is now build "+status.Operator.Build+")")
		}
		ui.Section(c.Out, "Changed since", changes)
	}
	var commands []string
	kubectl := []string{"kubectl", "--kubeconfig", namespaces.Kubeconfig, "-n", r.Namespace}
	for _, args := range namespaces.Suggestions(ctx, r.Namespace) {
		commands = append(commands, shell.Command(slices.Concat(kubectl, args)...))
	}
	devloop := "devloop "
	if c.dir != "." {
		devloop += "-C " + shell.Command(root.Path) + " "
	}
	ui.Section(c.Out, "Look closer", append(commands, devloop+"inspect "+r.Namespace+" --shell"))
}

func (c *inspectCommand) runShell(namespaces *namespace.Cluster, r api.Record) error {
	cmd, err := namespaces.Shell(r.Namespace, c.env)
	if err != nil {
		return err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.In, c.Out, c.Err
	c.progressf("kubectl now uses the namespace %s, of %s. Leave with `exit`.", r.Namespace, ui.OneLine(r.Scenario))
	// Ctrl-C is meant for the shell, so it must not end devloop, even when pressed twice.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitStatus(max(exit.ExitCode(), exitFailed))
	} else if err != nil {
		return fmt.Errorf("cannot start the shell: %w; set SHELL to yours", err)
	}
	return nil
}
