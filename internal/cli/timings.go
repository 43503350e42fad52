package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/timing"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// timingRevisions is how far back the history of each series is shown.
const timingRevisions = 5

func (a *app) timingsCommand() *cobra.Command {
	var prometheus bool
	var save, baseline, threshold string
	cmd := &cobra.Command{
		Use:   "timings [SCENARIO|STAGE...]",
		Short: "Show how long scenarios and reloads have taken, or compare revisions",
		Example: "  devloop timings reload\n" +
			"  devloop timings --compare main\n" +
			"  devloop timings --save baseline.jsonl\n" +
			"  devloop timings --compare baseline.jsonl --threshold 50%",
	}
	cmd.RunE = a.inProject(func(ctx context.Context, root config.Root, names []string) error {
		flags := cmd.Flags()
		percent, err := strconv.ParseFloat(strings.TrimSuffix(threshold, "%"), 64)
		switch {
		case err != nil || percent < 0 || math.IsNaN(percent) || math.IsInf(percent, 0):
			return usagef("--threshold takes a percentage, such as 20%%, not %q", threshold)
		case flags.Changed("threshold") && !flags.Changed("compare"):
			return usagef("--threshold needs --compare")
		case flags.Changed("compare") && baseline == "", flags.Changed("save") && save == "":
			return usagef("--compare and --save cannot take an empty value")
		case prometheus && baseline != "", save != "" && (prometheus || baseline != ""):
			return usagef("use one of --prometheus, --save and --compare at a time")
		}
		samples, err := timingsOf(root, names)
		if err != nil {
			return err
		}
		repository := git.Repository{Dir: root.Path, Env: a.env}
		switch {
		case baseline != "":
			return a.compareTimings(ctx, repository, samples, baseline, percent)
		case save != "":
			return a.saveTimings(repository.Revision(ctx), samples, save)
		case len(samples) == 0:
			a.progressf("No timings are recorded yet; `devloop test` and `devloop up` record them.")
		case prometheus:
			_, err = io.WriteString(a.Out, timing.Prometheus(printable(samples)))
		default:
			a.timingHistory(printable(samples))
		}
		return err
	})
	cmd.Flags().BoolVar(&prometheus, "prometheus", false, "print the latest medians in Prometheus's text format")
	cmd.Flags().StringVar(&save, "save", "", "write the present revision's timings to `FILE`, for --compare")
	cmd.Flags().StringVar(&baseline, "compare", "", "compare the present revision with a git revision or a saved file (`REF|FILE`), and exit 1 on a slowdown")
	cmd.Flags().StringVar(&threshold, "threshold", "20%", "the slowdown that --compare allows, as a `PERCENT`")
	return cmd
}

// timingName is what the command line calls a sample: its scenario, or else its stage of the loop.
func timingName(s timing.Sample) string { return cmp.Or(s.Scenario, s.Name) }

// printable is for showing. A saved file keeps the names as they are.
func printable(samples []timing.Sample) []timing.Sample {
	samples = slices.Clone(samples)
	for i, s := range samples {
		samples[i].Scenario, samples[i].Name = ui.OneLine(s.Scenario), ui.OneLine(s.Name)
	}
	return samples
}

func timingsOf(root config.Root, names []string) ([]timing.Sample, error) {
	samples, err := timing.Read(timing.Path(loop.StateDir(root)))
	if err != nil || len(names) == 0 {
		return samples, err
	}
	var known []keep.Record
	wanted := map[string]bool{}
	for _, s := range samples {
		if _, seen := wanted[timingName(s)]; !seen {
			wanted[timingName(s)], known = false, append(known, keep.Record{Scenario: timingName(s)})
		}
	}
	for _, name := range names {
		found, err := recordsNamed(known, keep.ScenarioName(name), "timings")
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			wanted[r.Scenario] = true
		}
	}
	return slices.DeleteFunc(samples, func(s timing.Sample) bool { return !wanted[timingName(s)] }), nil
}

// timingTable prints lines whose columns are divided by tabs.
func (a *app) timingTable(lines []string) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, strings.Join(lines, "\n"))
	_ = table.Flush()
	a.resultf("%s", text.String())
}

func (a *app) timingHistory(samples []timing.Sample) {
	lines := []string{"WHAT\tWHERE\tREVISION\tRUNS\tMEDIAN\tSPREAD"}
	var previous timing.Series
	for _, row := range timing.History(samples, timingRevisions) {
		what := "\t"
		if row.Series != previous {
			what, previous = fmt.Sprintf("%s\t%s, %s", row.Title(), row.Provider, row.Mode), row.Series
		}
		lines = append(lines, fmt.Sprintf("%s\t%s\t%d\t%.2fs\t±%.2fs", what, row.Short(), row.Count, row.Median, row.Spread))
	}
	a.timingTable(lines)
}
