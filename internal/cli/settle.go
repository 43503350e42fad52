package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
)

// settleCommand is one `devloop settle`.
type settleCommand struct {
	*environment
	request api.SettleRequest
	timeout time.Duration
}

func newSettleCommand(e *environment) *cobra.Command {
	c := &settleCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "settle",
		Short: "Wait until the operator has dealt with every change",
		Long: "Wait until the operator has dealt with every change: in the running scenario's namespaces, or else everywhere.\n\n" +
			"Use it where a script or a chainsaw step would sleep. It prints nothing once the operator has settled. At the\n" +
			"timeout it says what the operator still does, and exits with 1. It finds the scenario by DEVLOOP_SOCKET and\n" +
			"DEVLOOP_NAMESPACE, unless -C is given. An operator that serves no controller-runtime metrics needs --quiet-period.\n\n" +
			"Outside a scenario, a kept object that keeps failing prevents settling; use --namespace, or devloop clean. The timeout\n" +
			"runs on while the debugger pauses the operator.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context(), cmd.Flags().Changed("dir")) },
	}
	cmd.Flags().StringVarP(&c.request.Namespace, "namespace", "n", "", "wait only for `NAMESPACE`")
	cmd.Flags().DurationVar(&c.timeout, "timeout", time.Minute, "give up after `D`; 0 is never")
	cmd.Flags().DurationVar(&c.request.Quiet, "quiet-period", 0, "also wait until the operator has changed nothing for `D`")
	return cmd
}

func (c *settleCommand) run(ctx context.Context, dirGiven bool) error {
	switch name := c.request.Namespace; {
	case name != "" && len(validation.IsDNS1123Label(name)) > 0:
		return usagef("%q is not the name of a namespace", name)
	case c.timeout < 0 || c.request.Quiet < 0:
		return usagef("--timeout and --quiet-period must not be negative")
	case c.timeout > 0 && c.request.Quiet >= c.timeout:
		return usagef("--quiet-period %s cannot pass within the timeout of %s; raise --timeout", c.request.Quiet, c.timeout)
	}
	socket, scenario := child.Getenv(c.env, api.EnvSocket), cmp.Or(child.Getenv(c.env, api.EnvEnvtest), child.Getenv(c.env, api.EnvNamespace))
	if dirGiven || c.request.Namespace != "" {
		scenario = ""
	}
	if dirGiven || socket == "" {
		root, err := config.FindRoot(c.dir)
		if err != nil {
			return err
		}
		socket = api.SocketPath(root)
	}
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	var why string
	last, err := api.NewSocketClient(socket).Settle(ctx, scenario, c.request, func(now string) { why = now })
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the operator has not settled in %s: %s", c.timeout, cmp.Or(why, "the first check has not ended; raise --timeout"))
	case last.Impossible != "":
		return errors.New(last.Impossible)
	}
	return err
}
