package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// logsCommand is one `devloop logs`.
type logsCommand struct {
	*environment
	follow          bool
	operator, level string
	printer         logPrinter
}

func newLogsCommand(e *environment) *cobra.Command {
	c := &logsCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "logs",
		Short: "Print the operator's output",
		Long: "Print the operator's output, across reloads and modes. With no loop running, print its pod's log.\n\n" +
			"A line of zap, klog or slog, as text or JSON, is rewritten: time, level, controller, object, message, error, and\n" +
			"then every other field. Any other line stays as it is, and counts as info. A line and its stack trace are one entry\n" +
			"for --level, --namespace and --tail. An entry with no namespace field is in each namespace that it mentions.",
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&c.follow, "follow", "f", false, "keep printing new lines")
	flags.StringVar(&c.operator, "operator", "", "print the output of the operator with this `NAME`, instead of the first")
	flags.StringVar(&c.level, "level", "", "print only this `LEVEL` and above: debug, info, warn or error")
	flags.StringVarP(&c.printer.filter.Namespace, "namespace", "n", "", "print only the entries about the namespace `NS`")
	flags.IntVar(&c.printer.tail, "tail", 0, "start with the last `N` entries that pass the filters")
	flags.BoolVar(&c.printer.raw, "raw", false, "print the lines as the operator wrote them")
	cmd.RunE = e.inProject(func(ctx context.Context, root config.Root, _ []string) error {
		c.printer.out, c.printer.holding = e.inColour(e.Out), flags.Changed("tail")
		return c.run(ctx, root)
	})
	return cmd
}

func (c *logsCommand) run(ctx context.Context, root config.Root) error {
	filter := &c.printer.filter
	if err := parseFlag("level", c.level, logline.ParseLevel, &filter.Level); err != nil {
		return err
	} else if filter.Namespace != "" && validation.IsDNS1123Label(filter.Namespace) != nil {
		return usagef("--namespace: %.80q cannot be a namespace, whose name has up to 63 lower-case letters, digits and hyphens", filter.Namespace)
	} else if c.printer.tail < 0 {
		return usagef("--tail must be 0 or more; leave it out to print the whole log")
	}
	client, operator := api.NewClient(root), cmp.Or(c.operator, config.FirstOperator)
	status, err := client.Status(ctx)
	if info := cluster.StatusWithoutLoop(root).Cluster; errors.Is(err, api.ErrNotRunning) && info.TakesImages() {
		if cause := c.fromPod(ctx, info.Kubeconfig, root.ID, operator); cause != nil {
			return fmt.Errorf("%w, and %w", cause, err)
		}
		return nil
	} else if err := cmp.Or(err, status.CheckOperator(c.operator)); err != nil {
		return err
	}
	return c.fromLoop(ctx, client, operator)
}

// fromPod prints the pod's log. With --tail it first reads the log without following, to learn where it ends.
func (c *logsCommand) fromPod(ctx context.Context, kubeconfig, checkout, operator string) error {
	seen := 0
	if c.printer.holding {
		err := runner.PodLogs(ctx, kubeconfig, checkout, operator, false, func(line string) {
			seen++
			c.printer.add(line)
		})
		c.printer.release()
		if err != nil || !c.follow {
			return err
		}
	}
	return runner.PodLogs(ctx, kubeconfig, checkout, operator, c.follow, func(line string) {
		seen--
		if seen < 0 {
			c.printer.add(line)
		}
	})
}

// fromLoop prints the past lines and then the new ones. It subscribes to the new ones first, so that none is lost
// between the two requests, and skips those that both have.
func (c *logsCommand) fromLoop(ctx context.Context, client *api.Client, operator string) error {
	future, err := client.Events(ctx, api.Span{Follow: c.follow})
	if err != nil {
		return err
	}
	past, err := client.Events(ctx, api.Span{History: true})
	if err != nil {
		return err
	}
	type identity struct {
		time int64
		text string
	}
	wanted := func(e api.Event) bool {
		return e.Type == api.EventLog && cmp.Or(e.Operator, config.FirstOperator) == operator
	}
	printed := map[identity]bool{}
	for e := range past {
		if wanted(e) {
			printed[identity{e.Time.UnixNano(), e.Text}] = true
			c.printer.add(e.Text)
		}
	}
	c.printer.release()
	for e := range future {
		if wanted(e) && !printed[identity{e.Time.UnixNano(), e.Text}] {
			printed = nil
			c.printer.add(e.Text)
		}
	}
	return nil
}

// logPrinter prints the entries of a log that pass a filter, each line as soon as that is known.
type logPrinter struct {
	out    io.Writer
	filter logline.Filter
	raw    bool
	// While holding is set, nothing is printed, and held has the last tail entries that passed.
	holding bool
	tail    int
	held    []*logline.Entry

	entry *logline.Entry
	// passed is whether the entry passes the filter.
	passed bool
}

func (p *logPrinter) add(line string) {
	if entry := p.entry.Add(line); entry != p.entry {
		p.entry, p.passed = entry, false
	}
	unprinted := []string{line}
	if !p.passed && p.filter.Passes(p.entry) {
		p.passed, unprinted = true, p.entry.Lines
		if p.holding {
			p.held = append(p.held, p.entry)
			p.held = p.held[max(0, len(p.held)-p.tail):]
		}
	}
	if p.passed && !p.holding {
		p.print(unprinted)
	}
}

// release prints the held entries, and ends the holding.
func (p *logPrinter) release() {
	for _, entry := range p.held {
		p.print(entry.Lines)
	}
	p.holding, p.held = false, nil
}

func (p *logPrinter) print(lines []string) {
	if !p.raw {
		lines = slices.Concat(logline.Full(lines[0]), lines[1:])
	}
	for _, line := range lines {
		ui.Linef(p.out, "%s", line)
	}
}
