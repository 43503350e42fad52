package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
)

// whyCommand is one `devloop why`.
type whyCommand struct {
	*environment
	query  api.WhyQuery
	asJSON bool
}

func newWhyCommand(e *environment) *cobra.Command {
	c := &whyCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "why KIND/NAME",
		Short: "Show an object's recent reconciles, each with what set it off and what it wrote",
		Long: "Show an object's last 50 reconciles, each with what set it off, what it wrote, its error and how long it took.\n\n" +
			"KIND is as for kubectl. The loop must be running, and remembers deleted objects too. Fields are named, and their values\n" +
			"are not shown. The namespace defaults to DEVLOOP_NAMESPACE, and else to that of `devloop kubeconfig`.\n\n" +
			"A cause is a watch event of the object or of one that it owns, with the field manager that made the change; or a retry,\n" +
			"a requeue or the operator's start. A write is certain if it is to such an object, and no other controller was at\n" +
			"work. A link that rests on timing alone is marked as inferred.\n\n" +
			"To learn when a reconcile runs, devloop compiles a file into the operator that wraps controller-runtime's log.Log. That\n" +
			"needs version 0.16 or later, and a manager with no Logger of its own. Otherwise reconciles are inferred from writes.",
		Args: cobra.RangeArgs(1, 2),
		RunE: e.inProject(c.run),
	}
	cmd.Flags().StringVarP(&c.query.Namespace, "namespace", "n", "", "the object's `NAMESPACE`")
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print JSON")
	return cmd
}

func (c *whyCommand) run(ctx context.Context, root config.Root, args []string) error {
	q := c.query
	q.Kind, q.Name, _ = strings.Cut(strings.Join(args, "/"), "/")
	q.Namespace = cmp.Or(q.Namespace, child.Getenv(c.env, api.EnvNamespace))
	if q.Kind == "" || q.Name == "" || strings.Contains(q.Name, "/") {
		return usagef("%q is not KIND/NAME, as in `devloop why deployment/web -n shop`", strings.Join(args, " "))
	} else if q.Namespace != "" && len(validation.IsDNS1123Label(q.Namespace)) > 0 {
		return usagef("%q is not the name of a namespace", q.Namespace)
	}
	answer, err := api.NewClient(root).Why(ctx, q)
	if err != nil {
		return err
	} else if c.asJSON {
		return writeJSON(c.Out, answer)
	}
	c.resultf("%s", answer)
	return nil
}
