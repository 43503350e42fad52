package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/timing"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func (a *app) saveTimings(present git.Revision, samples []timing.Sample, file string) error {
	if samples = timing.At(samples, present); len(samples) == 0 {
		return fmt.Errorf("no timings are recorded for the present source (%s); run `devloop test` first", present.Short())
	}
	if err := timing.Save(file, samples); err != nil {
		return fmt.Errorf("cannot write %s: %w", file, err)
	}
	a.resultf("Saved %d timings (%s) to %s.", len(samples), present.Short(), file)
	return nil
}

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
	if samples = timing.At(samples, git.Revision{Commit: commit}); len(samples) == 0 {
		return nil, fmt.Errorf("no timings are recorded for %s (%.7s); check it out with no changes and run `devloop test`, or compare with a file from --save", name, commit)
	}
	return samples, nil
}

// compareTimings leaves exit status 1 to a slowdown, so that a script can tell it from having nothing to compare.
func (a *app) compareTimings(ctx context.Context, repository git.Repository, samples []timing.Sample, name string, percent float64) error {
	before, err := timingBaseline(ctx, repository, samples, name)
	if err != nil {
		return usageError{err}
	}
	present := repository.Revision(ctx)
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
