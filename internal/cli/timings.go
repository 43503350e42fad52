package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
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
		git := timing.Git{Dir: root.Path, Env: a.env}
		switch {
		case baseline != "":
			return a.compareTimings(ctx, git, samples, baseline, percent)
		case save != "":
			return a.saveTimings(git.Revision(ctx), samples, save)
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

func (a *app) saveTimings(present timing.Revision, samples []timing.Sample, file string) error {
	if samples = timing.At(samples, present); len(samples) == 0 {
		return fmt.Errorf("no timings are recorded for the present source (%s); run `devloop test` first", present.Short())
	}
	if err := timing.Save(file, samples); err != nil {
		return fmt.Errorf("cannot write %s: %w", file, err)
	}
	a.resultf("Saved %d timings (%s) to %s.", len(samples), present.Short(), file)
	return nil
}

func timingBaseline(ctx context.Context, git timing.Git, samples []timing.Sample, name string) ([]timing.Sample, error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		saved, err := timing.Read(name)
		if err == nil && len(saved) == 0 {
			err = errors.New("it holds no timings; write it with `devloop timings --save`")
		}
		if err != nil {
			return nil, fmt.Errorf("cannot compare with the file %s: %w", name, err)
		}
		return saved, nil
	}
	commit, ok := git.Resolve(ctx, name)
	if !ok {
		return nil, fmt.Errorf("%q is neither a file nor a git revision", name)
	}
	if samples = timing.At(samples, timing.Revision{Commit: commit}); len(samples) == 0 {
		return nil, fmt.Errorf("no timings are recorded for %s (%.7s); check it out with no changes and run `devloop test`, or compare with a file from --save", name, commit)
	}
	return samples, nil
}

// compareTimings leaves exit status 1 to a slowdown, so that a script can tell it from having nothing to compare.
func (a *app) compareTimings(ctx context.Context, git timing.Git, samples []timing.Sample, name string, percent float64) error {
	before, err := timingBaseline(ctx, git, samples, name)
	if err != nil {
		return usageError{err}
	}
	present := git.Revision(ctx)
	changes := timing.Compare(before, timing.Without(timing.At(samples, present), before), percent/100)
	if len(changes) == 0 {
		return usagef("nothing to compare: the present source (%s) has no timings but those of %s; run `devloop test` on the changed source first", present.Short(), name)
	}
	lines, judged, slower := []string{"WHAT\tWHERE\tBEFORE\tNOW\tCHANGE\tVERDICT"}, 0, 0
	for _, c := range changes {
		was, change := "-", "-"
		if c.Before.Median > 0 {
			was, change = fmt.Sprintf("%.2fs (%d)", c.Before.Median, c.Before.Count), fmt.Sprintf("%+.0f%%", 100*(c.After.Median/c.Before.Median-1))
		}
		lines = append(lines, fmt.Sprintf("%s\t%s, %s\t%s\t%.2fs (%d)\t%s\t%s", ui.OneLine(c.Title()), c.Provider, c.Mode, was, c.After.Median, c.After.Count, change, c.Verdict))
		if c.Judged() {
			judged++
		}
		if c.Verdict == timing.Slower {
			slower++
		}
	}
	a.timingTable(lines)
	if judged == 0 {
		return usagef("nothing to compare: %s has none of these on the same provider and in the same mode; run the same scenarios on both sides", name)
	} else if slower > 0 {
		return fmt.Errorf("%d of %d timings are slower than in %s, by more than %g%% and the noise", slower, judged, name, percent)
	}
	a.resultf("None of %d timings is slower than in %s by more than %g%% and the noise.", judged, name, percent)
	return nil
}
