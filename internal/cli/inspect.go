package cli

import (
	"cmp"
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
		Short: "Show a failed scenario, and what has changed in its namespaces since",
		Long: "Show the latest failure, or that of the named scenario or namespace.\n\n" +
			"The loop need not be running. If the cluster is gone, it shows the saved evidence.\n" +
			"--shell starts $SHELL with KUBECONFIG and DEVLOOP_NAMESPACE set, for the named namespace or else the scenario's first.\n" +
			"If your shell's start-up files set KUBECONFIG too, they win; check with `kubectl config current-context`.\n\n" +
			"The evidence is in .devloop/evidence/TIME-NAMESPACE/:\n" +
			"  summary.json  the scenario, build, revision, times and namespaces, and under gaps what could not be read\n" +
			"  output.log    the last 1 MiB of the test's output\n" +
			"  operator.log  the operator's raw lines about the namespaces, and its panics\n" +
			"  writes.log    the operator's writes, with the fields that each changed\n" +
			"  reconciles.log  each object's reconciles, as `devloop why` shows them\n" +
			"  objects.yaml  the namespaces' objects, and cluster-scoped ones that name them\n" +
			"  events.log    their events\n" +
			"  pods/         each container's last 5,000 lines; with several namespaces, in a folder for each\n" +
			"Of each log, the last 4 MiB are kept. Evidence beyond 50 failures or 512 MiB is deleted, oldest first. Of a namespace\n" +
			"that was there before the test, it has only what anyone wrote since the test's process began.\n\n" +
			"A failure leads with the operator's reconcile error if that was logged at least three times for one object. Conflicts\n" +
			"do not count.\n\n" +
			"A kept namespace has the labels devloop.dev/scenario, /scenario-of (the checkout's ID), /build, /time and /state\n" +
			"(running, kept or removing).",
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
	now := readNamespaces(ctx, root)
	// --keep all also keeps the namespaces of passed scenarios, which have no saved evidence.
	for _, r := range now.live {
		if r.Kept && !slices.ContainsFunc(records, func(saved api.Record) bool { return saved.Shares(r) }) {
			r.Evidence = ""
			records = append(records, r)
		}
	}
	// wanted is the namespace that the command line names, if it names one.
	var wanted string
	named, err := recordsNamed(slices.Clone(records), args, "failure")
	for _, word := range args {
		if i := slices.IndexFunc(records, func(r api.Record) bool { return slices.Contains(r.AllNamespaces(), word) }); i >= 0 {
			named, wanted, err = records[i:], word, nil
		}
	}
	switch {
	case err != nil:
		return err
	case len(named) == 0 && c.openShell:
		return errors.New("no namespace is kept; a scenario that fails in `devloop test` leaves one")
	case len(named) == 0:
		c.resultf("No failure is recorded.")
		return nil
	}
	r := named[0]
	present, notes := now.of(r)
	if c.openShell && r.Namespace == "" {
		return fmt.Errorf("%s ran on its own API server, which has stopped; leave out --shell to see its evidence", ui.OneLine(r.Scenario))
	} else if c.openShell {
		wanted = cmp.Or(wanted, append(present, r.Namespace)[0])
		if !slices.Contains(present, wanted) {
			return fmt.Errorf("the namespace %s %s; `devloop inspect %[1]s` shows its evidence", wanted, notes[wanted])
		}
		return c.runShell(namespace.Of(root), r.Scenario, wanted)
	}
	if err := ui.Evidence(c.Out, r, notes); err != nil {
		return err
	}
	if len(present) > 0 {
		c.showNamespaces(ctx, root, r, present)
	}
	var others []string
	for _, other := range now.live {
		if other.Kept && !slices.Contains(present, other.Namespace) {
			others = append(others, other.Namespace+", of "+ui.OneLine(other.Scenario))
		}
	}
	ui.Section(c.Out, "Also kept", others)
	return nil
}

// namespacesNow is what the cluster and the loop say of the scenarios' namespaces.
type namespacesNow struct {
	live []api.Record
	// busy has those whose scenarios may still be running.
	busy []string
	// unreachable, if set, completes the sentence "the namespace ..." for every namespace.
	unreachable string
}

func readNamespaces(ctx context.Context, root config.Root) namespacesNow {
	if _, ok := cluster.Recorded(root.StateDir()); !ok {
		return namespacesNow{unreachable: "has gone with its cluster"}
	}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	live, err := namespace.Of(root).Namespaces(ctx)
	if err != nil {
		return namespacesNow{unreachable: "is out of reach, as the cluster does not answer"}
	}
	now := namespacesNow{live: live}
	if slices.ContainsFunc(live, func(r api.Record) bool { return !r.Kept }) {
		now.busy, _ = api.NewClient(root).Busy(ctx)
	}
	return now
}

// of returns those of a scenario's namespaces that can be looked at. notes complete the sentence "the namespace ...".
func (n namespacesNow) of(r api.Record) (present []string, notes map[string]string) {
	notes = map[string]string{}
	for _, name := range r.AllNamespaces() {
		at := slices.IndexFunc(n.live, func(live api.Record) bool { return live.Namespace == name && r.Shares(live) })
		switch {
		case n.unreachable != "":
			notes[name] = n.unreachable
		case slices.Contains(r.Foreign, name):
			present, notes[name] = append(present, name), "was there before the test"
		case at < 0:
			notes[name] = "has been removed"
		// Evidence is saved at the failure, so the scenario may still be running.
		case !n.live[at].Kept && !slices.Contains(n.busy, name):
			notes[name] = "is not kept, and is being deleted"
		case n.live[at].Scenario != r.Scenario && n.live[at].Began.After(r.Began):
			present, notes[name] = append(present, name), "has since been used by "+ui.OneLine(n.live[at].Scenario)
		default:
			present = append(present, name)
		}
	}
	return present, notes
}

// showNamespaces prints what has changed since the failure, and commands for exploring the namespaces that are present.
func (c *inspectCommand) showNamespaces(ctx context.Context, root config.Root, r api.Record, present []string) {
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
	devloop := "devloop "
	if c.dir != "." {
		devloop += "-C " + shell.Command(root.Path) + " "
	}
	var commands []string
	for _, name := range present {
		kubectl := []string{"kubectl", "--kubeconfig", namespaces.Kubeconfig, "-n", name}
		for _, args := range namespaces.Suggestions(ctx, name) {
			commands = append(commands, shell.Command(slices.Concat(kubectl, args)...))
		}
		commands = append(commands, devloop+"inspect "+name+" --shell")
	}
	ui.Section(c.Out, "Look closer", commands)
}

func (c *inspectCommand) runShell(namespaces *namespace.Cluster, scenario, name string) error {
	cmd, err := namespaces.Shell(name, c.env)
	if err != nil {
		return err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.In, c.Out, c.Err
	c.progressf("kubectl now uses the namespace %s, of %s. Leave with `exit`.", name, ui.OneLine(scenario))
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
