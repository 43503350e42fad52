package timing

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/devloop-k8s/devloop/internal/git"
)

const (
	// leastNoise, in seconds, is what scheduling alone can add to anything.
	leastNoise = 0.1
	// stageSamples is how many samples a stage needs on each side, because one cold build is not a slowdown.
	stageSamples = 3
)

// Stats summarize the latest samples of a series, in seconds.
type Stats struct {
	Count  int
	Median float64
	// Spread estimates the standard deviation from the median absolute deviation, which an outlier does not move.
	Spread float64
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func statsOf(samples []Sample) Stats {
	var values []float64
	for _, s := range samples[max(0, len(samples)-window):] {
		values = append(values, s.Seconds)
	}
	middle := median(values)
	for i, v := range values {
		values[i] = math.Abs(v - middle)
	}
	return Stats{Count: len(values), Median: middle, Spread: 1.4826 * median(values)}
}

func bySeries(samples []Sample) (order []Series, groups map[Series][]Sample) {
	groups = map[Series][]Sample{}
	for _, s := range samples {
		groups[s.Series] = append(groups[s.Series], s)
	}
	stage := func(s Series) int {
		if s.Kind == Stage {
			return 1
		}
		return 0
	}
	return slices.SortedFunc(maps.Keys(groups), func(a, b Series) int {
		return cmp.Or(stage(a)-stage(b), cmp.Compare(a.Scenario, b.Scenario), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Kind, a.Kind),
			cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Mode, b.Mode))
	}), groups
}

// At returns the samples of a revision. With uncommitted changes, each series has only the samples of its latest edit.
func At(samples []Sample, r git.Revision) []Sample {
	samples = slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return s.Commit != r.Commit || s.Dirty != r.Dirty })
	latest := map[Series]string{}
	for _, s := range samples {
		latest[s.Series] = s.Edit
	}
	return slices.DeleteFunc(samples, func(s Sample) bool { return s.Edit != latest[s.Series] })
}

// Without leaves out the samples that are in others too, so that nothing is compared with itself.
func Without(samples, others []Sample) []Sample {
	type key struct {
		Series
		time int64
	}
	known := map[key]bool{}
	for _, s := range others {
		known[key{s.Series, s.Time.UnixNano()}] = true
	}
	return slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return known[key{s.Series, s.Time.UnixNano()}] })
}

// Row is a series at one revision.
type Row struct {
	Series
	git.Revision
	Stats
}

// History returns the latest revisions of each series, newest first.
func History(samples []Sample, revisions int) (rows []Row) {
	order, groups := bySeries(samples)
	for _, series := range order {
		seen := map[git.Revision]bool{}
		for _, s := range slices.Backward(groups[series]) {
			if r := (git.Revision{Commit: s.Commit, Dirty: s.Dirty}); !seen[r] && len(seen) < revisions {
				seen[r] = true
				rows = append(rows, Row{series, r, statsOf(At(groups[series], r))})
			}
		}
	}
	return rows
}

// Verdict is the result of comparing one series.
type Verdict string

// The verdicts. TooFew and New mean that the series could not be compared.
const (
	Slower Verdict = "SLOWER"
	Faster Verdict = "faster"
	Same   Verdict = "same"
	Noisy  Verdict = "within the noise"
	TooFew Verdict = "too few samples"
	New    Verdict = "no baseline"
)

// Change compares a series with its baseline.
type Change struct {
	Series
	Before, After Stats
	Verdict       Verdict
}

// Judged reports whether there was enough to compare.
func (c Change) Judged() bool { return c.Verdict != TooFew && c.Verdict != New }

// Compare judges every series of after. threshold is a fraction of the earlier median.
func Compare(before, after []Sample, threshold float64) (changes []Change) {
	_, baseline := bySeries(before)
	order, groups := bySeries(after)
	for _, series := range order {
		c := Change{Series: series, After: statsOf(groups[series]), Verdict: New}
		if len(baseline[series]) > 0 {
			c.Before = statsOf(baseline[series])
			c.Verdict = c.judge(threshold)
		}
		changes = append(changes, c)
	}
	return changes
}

func (c Change) judge(threshold float64) Verdict {
	difference := c.After.Median - c.Before.Median
	switch {
	case c.Kind == Stage && min(c.Before.Count, c.After.Count) < stageSamples:
		return TooFew
	case math.Abs(difference) <= threshold*c.Before.Median:
		return Same
	case math.Abs(difference) <= max(leastNoise, 2*math.Hypot(c.Before.Spread, c.After.Spread)):
		return Noisy
	case difference < 0:
		return Faster
	}
	return Slower
}
