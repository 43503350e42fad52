package cli

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func newStatusCommand(e *environment) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the loop, the cluster and the operator",
		Args:  cobra.NoArgs,
		RunE: e.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			status, err := api.NewClient(root).Status(ctx)
			if errors.Is(err, api.ErrNotRunning) {
				status = cluster.StatusWithoutLoop(root)
				status.Kept = namespace.KeptNow(ctx, root)
				if asJSON {
					status.Operators = append(status.Operators, furtherOperators(ctx, root, status.Operator)...)
				}
			} else if err != nil {
				return err
			}
			if asJSON {
				return writeJSON(e.Out, status)
			}
			_, err = io.WriteString(e.Out, ui.Status(status))
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// furtherOperators lists a project's operators after the first, all in the same state, for a status with no loop. It
// lists none if the configuration is broken, since the status must be available then too.
func furtherOperators(ctx context.Context, root config.Root, state api.Operator) (further []api.NamedOperator) {
	project, err := config.Load(root, config.Overrides{})
	if err != nil {
		return nil
	}
	for _, o := range project.AllOperators(manifest.DetectOffline(ctx, project)...)[1:] {
		further = append(further, api.NamedOperator{Name: o.Name, Operator: state})
	}
	return further
}

func newKubeconfigCommand(e *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print the path of the cluster's private kubeconfig",
		Example: `  export KUBECONFIG="$(devloop kubeconfig)"`,
		Args:    cobra.NoArgs,
		RunE: e.inProject(func(_ context.Context, root config.Root, _ []string) error {
			// Print the path even on failure: with an empty KUBECONFIG, kubectl would use the user's own cluster.
			path := cluster.KubeconfigPath(root.StateDir())
			e.resultf("%s", path)
			if _, err := os.Stat(path); err != nil {
				return errors.New("this project has no cluster yet; run `devloop up`")
			}
			return nil
		}),
	}
}

func newReloadCommand(e *environment) *cobra.Command {
	request := api.Request{Force: true}
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Reload the operator now, and wait until it matches the source",
		Long: "Reload the operator now, and wait until it matches the source on disk. If it cannot, print the reason.\n" +
			"Every object is applied again, and an outdated operator is restarted even while it is paused.\n\n" +
			"Every reload finds the order of the objects by itself:\n" +
			"  - One that waits for a namespace, a kind, an APIService or a webhook is applied again and again while the operator\n" +
			"    starts, and for 30 seconds after that. An error then lists what is missing.\n" +
			"  - An APIService is applied once the operator's process has started.\n" +
			"  - An instance of a CRD that the operator registers is applied when the kind appears.\n" +
			"  - A custom resource that the operator's webhooks check is applied once they answer. If the operator fails or is not\n" +
			"    ready after 5 seconds, it is applied past them, and they see it later as an update.\n\n" +
			"An operator that failed before everything was applied is started again, in a new pod if a Secret or ConfigMap that it\n" +
			"mounts has changed. Unlike kubectl, devloop applies a list with a repeated key, such as a variable, as it is written,\n" +
			"and a key that leaves a Secret's stringData leaves the Secret.",
		Args: cobra.NoArgs,
		RunE: e.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			return sendRequest(ctx, e, root, request)
		}),
	}
	cmd.Flags().BoolVar(&request.Confirm, "confirm", false, "apply a CRD change that needs confirmation; if there is none, "+
		"delete the custom resources and other protected objects that were removed from the manifests")
	return cmd
}

// modeHelp is the help of `devloop mode`. Only its first paragraph goes into the manual.
const modeHelp = "Move the operator into its pod, onto this machine, or under Delve, and wait until it is reconciling there.\n\n" +
	"In debug mode, an editor stays attached until you leave that mode, change the port, or the cluster is started again:\n" +
	"  - Conditions, hit counts and log points are set in each new process, where hit counts start again. Watchpoints and\n" +
	"    breakpoints on instructions end with their process.\n" +
	"  - A breakpoint whose line has gone is unverified, and comes back if you undo the edit.\n" +
	"  - A compile error leaves the old build running, and shows in the editor's console. JSON-RPC (GoLand, dlv connect)\n" +
	"    has no console, so read devloop's log.\n" +
	"  - While a scenario runs, saves wait, and the editor's restart button restarts the same build.\n" +
	"  - An editor's \"terminate\" ends its session and restarts the operator.\n" +
	"  - With two editors attached, only the one that resumed the operator sees its next stop.\n" +
	"  - A paused JSON-RPC client is not told if something else restarts the operator. Its next continue shows the next stop.\n\n" +
	"With --pod, the operator has its real network, volumes and sidecars:\n" +
	"  - It works under the restricted Pod Security level, with no shell and a read-only root. Delve opens no port.\n" +
	"  - The first use compiles Delve for the node, which needs Go 1.26 and Go's module proxy. operator.debug.dlv and\n" +
	"    operator.host apply only on the host.\n" +
	"  - The container loses its probes and its memory limit, so the switch may replace the pod. Under a ResourceQuota or\n" +
	"    a LimitRange, the limit is raised as far as they allow, by up to 2Gi. Saves always swap the process.\n" +
	"  - When the loop ends, the debug build carries on without Delve; if the loop is killed, after 10 seconds.\n" +
	"  - An older version that a scenario upgrades from runs without the debugger.\n" +
	"  - It needs kind, or an existing cluster with cluster.registry, and a node that allows ptrace."

func newModeCommand(e *environment) *cobra.Command {
	var wait, pod bool
	var operator string
	cmd := &cobra.Command{
		Use:   "mode pod|host|debug",
		Short: "Move the operator into its pod, onto this machine, or under Delve",
		Long:  modeHelp,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("name one mode: pod, host or debug")
			}
			return nil
		},
		ValidArgs: []string{string(config.ModePod), string(config.ModeHost), string(config.ModeDebug)},
		RunE: e.inProject(func(ctx context.Context, root config.Root, args []string) error {
			mode, err := config.ParseMode(args[0])
			if err != nil {
				return usageError{err}
			} else if wait && mode != config.ModeDebug {
				return usagef("--wait is for debug mode")
			} else if pod && mode != config.ModeDebug {
				return usagef("--pod is for debug mode")
			}
			return sendRequest(ctx, e, root, api.Request{Operator: operator, Mode: mode, Wait: wait, Pod: pod})
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "in debug mode, do not start the operator until an editor attaches")
	cmd.Flags().BoolVar(&pod, "pod", false, "in debug mode, run Delve in the operator's pod")
	cmd.Flags().StringVar(&operator, "operator", "", "move the operator with this `NAME`, instead of the first")
	return cmd
}

// sendRequest sends a request to the running loop, and prints its progress and its result.
func sendRequest(ctx context.Context, e *environment, root config.Root, request api.Request) error {
	client := api.NewClient(root)
	if err := checkOperator(ctx, e, client, request.Operator); err != nil {
		return err
	}
	status, err := syncLoop(ctx, client, request, e.showProgress, false)
	if err == nil {
		e.resultf("%s", ui.StatusLine(status))
	}
	return err
}

// checkOperator returns an error unless name is empty, or the loop has such an operator once it has caught up with the disk.
func checkOperator(ctx context.Context, e *environment, client *api.Client, name string) error {
	if name == "" {
		return nil
	}
	status, err := client.Status(ctx)
	if err != nil || status.CheckOperator(name) == nil {
		return err
	}
	// The operator may have been added a moment ago. If the reload fails, that may be why it is unknown.
	status, err = syncLoop(ctx, client, api.Request{}, e.showProgress, false)
	if unknown := status.CheckOperator(name); unknown != nil && status.Operators != nil {
		return errors.Join(unknown, err)
	} else if unknown != nil {
		return err
	}
	return nil
}
