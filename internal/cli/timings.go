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

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/timing"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// timingRevisions is how many revisions of each series are shown.
const timingRevisions = 5

// timingsCommand is one `devloop timings`.
type timingsCommand struct {
	*environment
	prometheus                bool
	save, baseline, threshold string
	// given reports whether a flag is on the command line.
	given func(name string) bool
}

func newTimingsCommand(e *environment) *cobra.Command {
	c := &timingsCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "timings [SCENARIO|STAGE...]",
		Short: "Show how long scenarios and reloads have taken, or compare revisions",
		Long: "Show how long scenarios and reloads have taken, or compare revisions.\n\n" +
			"devloop records each passed scenario, the steps that a scenario times with its Time method, and the stages of the\n" +
			"start and of each reload, such as reload/build. Runs under a debugger are left out. Each number is the median of a\n" +
			"revision's last 20 samples. With uncommitted changes, only the samples taken since the latest edit are used.\n\n" +
			"--compare runs nothing, and compares only samples from the same kind of cluster and mode. A timing is slower if its median\n" +
			"has grown by more than both the threshold and the noise. The noise is twice the combined spread of the two sides,\n" +
			"and at least 0.1 seconds; the spread is a standard deviation estimated from the median absolute deviation.\n" +
			"A stage gets a verdict only with three samples on each side. If a file and a revision have the same name, it takes the file.\n\n" +
			"The history is .devloop/timings.jsonl, and --save writes the same format. Delete the history to start afresh.\n\n" +
			"The gauges of --prometheus are devloop_scenario_duration_seconds{scenario},\n" +
			"devloop_timing_duration_seconds{scenario,name} and devloop_stage_duration_seconds{name}. Each also has the labels\n" +
			"provider, mode, dirty and revision.",
		Example: "  devloop timings reload\n" +
			"  devloop timings --compare main\n" +
			"  devloop timings --save baseline.jsonl\n" +
			"  devloop timings --compare baseline.jsonl --threshold 50%",
		RunE: e.inProject(c.run),
	}
	flags := cmd.Flags()
	c.given = flags.Changed
	flags.BoolVar(&c.prometheus, "prometheus", false, "print the latest medians in Prometheus's text format")
	flags.StringVar(&c.save, "save", "", "write the current revision's timings to `FILE`, for --compare")
	flags.StringVar(&c.baseline, "compare", "", "compare the current revision with a git revision or a saved file (`REF|FILE`), "+
		"and exit 1 on a slowdown")
	flags.StringVar(&c.threshold, "threshold", "20%", "the slowdown that --compare allows, as a `PERCENT`")
	return cmd
}

func (c *timingsCommand) run(ctx context.Context, root config.Root, names []string) error {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(c.threshold, "%"), 64)
	switch {
	case err != nil || percent < 0 || math.IsNaN(percent) || math.IsInf(percent, 0):
		return usagef("--threshold takes a percentage, such as 20%%, not %q", c.threshold)
	case c.given("threshold") && !c.given("compare"):
		return usagef("--threshold needs --compare")
	case c.given("compare") && c.baseline == "", c.given("save") && c.save == "":
		return usagef("--compare and --save cannot take an empty value")
	case c.prometheus && c.baseline != "", c.save != "" && (c.prometheus || c.baseline != ""):
		return usagef("use one of --prometheus, --save and --compare at a time")
	}
	samples, err := timingsOf(root, names)
	if err != nil {
		return err
	}
	repository := git.Repository{Dir: root.Path, Env: c.env}
	switch {
	case c.baseline != "":
		return c.compare(ctx, repository, samples, percent)
	case c.save != "":
		return c.saveCurrent(repository.Revision(ctx), samples)
	case len(samples) == 0:
		c.progressf("No timings are recorded yet; `devloop test` and `devloop up` record them.")
	case c.prometheus:
		_, err = io.WriteString(c.Out, timing.Prometheus(printable(samples)))
	default:
		c.printHistory(printable(samples))
	}
	return err
}

// timingName is a sample's name on the command line: its scenario, or else its stage of the loop.
func timingName(s timing.Sample) string { return cmp.Or(s.Scenario, s.Name) }

// printable returns a copy of samples whose names fit on one line. A saved file keeps the original names.
func printable(samples []timing.Sample) []timing.Sample {
	samples = slices.Clone(samples)
	for i, s := range samples {
		samples[i].Scenario, samples[i].Name = ui.OneLine(s.Scenario), ui.OneLine(s.Name)
	}
	return samples
}

// timingRecords returns a record for each distinct name of the samples, because recordsNamed matches names only in records.
func timingRecords(samples []timing.Sample) (records []api.Record) {
	seen := sets.New[string]()
	for _, s := range samples {
		if name := timingName(s); !seen.Has(name) {
			seen.Insert(name)
			records = append(records, api.Record{Scenario: name})
		}
	}
	return records
}

// timingsOf returns the recorded samples that match any of the names, or all samples if there are no names.
func timingsOf(root config.Root, names []string) ([]timing.Sample, error) {
	samples, err := timing.Read(timing.Path(root.StateDir()))
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		names[i] = api.ScenarioName(name)
	}
	found, err := recordsNamed(timingRecords(samples), names, "timings")
	wanted := sets.New(scenariosOf(found)...)
	return slices.DeleteFunc(samples, func(s timing.Sample) bool { return !wanted.Has(timingName(s)) }), err
}

func (c *timingsCommand) printHistory(samples []timing.Sample) {
	lines := []string{"WHAT\tWHERE\tREVISION\tRUNS\tMEDIAN\tSPREAD"}
	var previous timing.Series
	for _, row := range timing.History(samples, timingRevisions) {
		what := "\t"
		if row.Series != previous {
			what, previous = fmt.Sprintf("%s\t%s, %s", row.Title(), row.Provider, row.Mode), row.Series
		}
		lines = append(lines, fmt.Sprintf("%s\t%s\t%d\t%.2fs\t±%.2fs", what, row.Short(), row.Count, row.Median, row.Spread))
	}
	ui.Table(c.Out, lines)
}

func (c *timingsCommand) saveCurrent(current git.Revision, samples []timing.Sample) error {
	samples = timing.At(samples, current)
	if len(samples) == 0 {
		return fmt.Errorf("no timings are recorded for the present source (%s); run `devloop test` first", current.Short())
	}
	if err := timing.Save(c.save, samples); err != nil {
		return fmt.Errorf("cannot write %s: %w", c.save, err)
	}
	c.resultf("Saved %d timings (%s) to %s.", len(samples), current.Short(), c.save)
	return nil
}

// timingBaseline returns the samples of the file with this name, or else those of the git revision with this name.
func timingBaseline(ctx context.Context, repository git.Repository, samples []timing.Sample, name string) ([]timing.Sample, error) {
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
	commit, ok := repository.Commit(ctx, name)
	if !ok {
		return nil, fmt.Errorf("%q is neither a file nor a git revision", name)
	}
	samples = timing.At(samples, git.Revision{Commit: commit})
	if len(samples) == 0 {
		return nil, fmt.Errorf("no timings are recorded for %s (%.7s); "+
			"check it out with no changes and run `devloop test`, or compare with a file from --save", name, commit)
	}
	return samples, nil
}

// compare exits with 1 only for a slowdown. Having nothing to compare is a usage error, so that a script can tell the two apart.
func (c *timingsCommand) compare(ctx context.Context, repository git.Repository, samples []timing.Sample, percent float64) error {
	name := c.baseline
	before, err := timingBaseline(ctx, repository, samples, name)
	if err != nil {
		return usageError{err}
	}
	current := repository.Revision(ctx)
	changes := timing.Compare(before, timing.Without(timing.At(samples, current), before), percent/100)
	if len(changes) == 0 {
		return usagef("nothing to compare: the present source (%s) has no timings that are not already in %s; "+
			"run `devloop test` on the changed source first", current.Short(), name)
	}
	lines, judged, slower := []string{"WHAT\tWHERE\tBEFORE\tNOW\tCHANGE\tVERDICT"}, 0, 0
	for _, change := range changes {
		was, growth := "-", "-"
		if change.Before.Median > 0 {
			was = fmt.Sprintf("%.2fs (%d)", change.Before.Median, change.Before.Count)
			growth = fmt.Sprintf("%+.0f%%", 100*(change.After.Median/change.Before.Median-1))
		}
		lines = append(lines, fmt.Sprintf("%s\t%s, %s\t%s\t%.2fs (%d)\t%s\t%s",
			ui.OneLine(change.Title()), change.Provider, change.Mode, was, change.After.Median, change.After.Count, growth, change.Verdict))
		if change.Judged() {
			judged++
		}
		if change.Verdict == timing.Slower {
			slower++
		}
	}
	ui.Table(c.Out, lines)
	if judged == 0 {
		return usagef("nothing to compare: %s has none of these on the same provider and in the same mode, or too few samples; "+
			"run the same scenarios on both sides", name)
	} else if slower > 0 {
		return fmt.Errorf("%d of %d timings are slower than in %s, by more than %g%% and by more than the noise", slower, judged, name, percent)
	}
	c.resultf("None of %d timings is slower than in %s by more than %g%% and by more than the noise.", judged, name, percent)
	return nil
}
